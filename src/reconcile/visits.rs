//! Remembers hosts that a run uses while the state doesn't know them. If it is killed and the file then drops them,
//! only this leads the next run to the helpers that it left there.

use futures_util::future::join_all;

use super::Fleet;
use crate::model::{Access, Node};

impl Fleet<'_> {
    /// Notes the file's hosts that the state doesn't know yet.
    pub(super) fn note_new_hosts(&self) {
        let state = self.target.folder.state().ok().flatten();
        let is_new = |node: &&Node| !state.as_ref().is_some_and(|state| state.knows(&node.access.id()));
        self.note(self.target.spec.nodes.iter().filter(is_new).map(|node| node.access.clone()));
    }

    /// Notes the hosts that this run has reached, before the state that knows them is set aside.
    pub(super) fn note_known_hosts(&self) {
        let known = self.target.folder.state().ok().flatten().into_iter().flat_map(|state| state.hosts);
        self.note(known.map(|known| known.node.access).filter(|access| self.has_opened(&access.id())));
    }

    /// Only litter is at stake, so a folder that can't be read or written is no failure.
    fn note(&self, hosts: impl Iterator<Item = Access>) {
        let visits = self.target.folder.visits();
        let new: Vec<_> = hosts.filter(|access| !visits.contains(access)).collect();
        if !new.is_empty() {
            let _ = self.folder().save_visits(&[visits, new].concat());
        }
    }

    /// Connects, once, to those that this run had no reason to. Returns those that it reached and has lost.
    pub(super) async fn revisit(&self, visits: Vec<Access>) -> Vec<Access> {
        let lost = join_all(visits.into_iter().map(|access| async move {
            if self.has_opened(&access.id()) {
                return self.host(&access.id()).is_err().then_some(access);
            }
            self.connect(&access).await.ok()?.find_litter().await;
            None
        }));
        lost.await.into_iter().flatten().collect()
    }
}
