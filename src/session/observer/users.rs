//! Reads etcd's users, for a cluster whose file has or had `clients`.
//!
//! Each of these questions goes through Raft, so only one member is asked, while the hosts' files are read.

use futures_util::FutureExt;
use quorate_adapters::etcd::{Etcd, UserQuery};
use quorate_core::model::{Auth, MemberId, Observed, Users};
use tokio::sync::OnceCell;

use super::{Local, Observer};
use crate::host::Depth;

/// What the first member to be reached has said, if anything.
pub type FirstReply = OnceCell<Option<(MemberId, Users)>>;

impl Observer<'_> {
    fn query(&self, depth: Depth, is_patient: bool) -> UserQuery<'_> {
        UserQuery { clients: self.target.spec.listed_clients(), tries_passwords: depth == Depth::Files, is_patient }
    }

    /// Asks this member, unless another has been asked.
    pub(super) async fn ask_for_users(&self, local: &Local, id: MemberId, client: &Etcd, depth: Depth) {
        let has_had_clients = local.state.as_ref().is_some_and(|state| state.auth != Auth::Unmanaged);
        if has_had_clients || self.target.spec.clients.is_some() {
            let ask = async || Some((id, client.users(self.query(depth, false)).boxed().await.ok()?));
            local.users.get_or_init(ask).await;
        }
    }

    /// Keeps that reply if its member has proved to serve. Otherwise it asks one that does.
    pub(super) async fn add_users(&self, local: &Local, depth: Depth, observed: &mut Observed) {
        if !observed.needs_users(&self.target.spec) {
            return;
        }
        let first = local.users.get().cloned().flatten().filter(|(id, _)| observed.serves(*id));
        let serving = observed.answers.keys().filter(|id| observed.serves(**id)).find_map(|id| self.client(*id));
        observed.users = match (first, serving) {
            (Some((_, users)), _) => Some(Ok(users)),
            (None, Some(client)) => Some(client.users(self.query(depth, true)).boxed().await),
            (None, None) => None,
        };
    }
}
