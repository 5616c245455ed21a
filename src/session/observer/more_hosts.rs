//! Finds hosts of the cluster that neither the file nor the state folder's list of hosts names.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_adapters::net::Connector;
use quorate_adapters::pki::Credentials;
use quorate_adapters::util::lock;
use quorate_core::model::{Address, KnownHost, Observed};
use tokio::time::timeout;

use super::Observer;
use crate::host::Host;

/// Hosts that were given up are most often gone for good, and every run pays this for them.
const PROBE_TIME: Duration = Duration::from_secs(1);

impl Observer<'_> {
    /// The hosts that a restore gave up, and on which something listens at the old member's peer port again.
    pub(super) async fn returned_hosts(&self, observed: &Observed) -> Vec<KnownHost> {
        let Some(via) = self.any_reached(observed) else { return Vec::new() };
        let given_up = observed.state.iter().flat_map(|state| &state.given_up);
        let unvisited = given_up.filter(|known| !observed.hosts.contains_key(&known.node.access.id()));
        let via = &via;
        let probes = join_all(unvisited.map(|known| async move {
            let has_returned = self.hosts.has_opened(&known.node.access.id()) || self.listens(via, known).await;
            has_returned.then(|| known.clone())
        }));
        probes.await.into_iter().flatten().collect()
    }

    /// Asks the replaced members whose hosts refuse SSH whether they run, through a host that was reached.
    pub(super) async fn ask_replaced_members(&self, observed: &mut Observed, credentials: &Credentials) {
        let Some(via) = self.any_reached(observed) else { return };
        let (via, epoch) = (&via, observed.epoch());
        let unreached = observed.known_hosts().filter(|known| {
            observed.hosts.get(&known.node.access.id()).is_some_and(Result::is_err)
                && known.instance.as_ref().is_some_and(|instance| instance.epoch < epoch)
        });
        let answers = join_all(unreached.map(|known| async move {
            if !self.listens(via, known).await {
                return None;
            }
            let client = via.etcd(&known.node.peer_address, self.target.spec.settings.client_port, credentials).await;
            let (id, answer) = Box::pin(client.ok()?.ask()).await.ok()?;
            (id == known.instance.as_ref()?.member_id).then_some((id, answer))
        }));
        let answers = answers.await;
        observed.replaced.extend(answers.into_iter().flatten());
    }

    fn any_reached(&self, observed: &Observed) -> Option<std::sync::Arc<Host>> {
        observed.hosts.iter().filter(|(_, host)| host.is_ok()).find_map(|(id, _)| self.hosts.get(id).ok())
    }

    /// A member that takes no connection isn't tried again in this run.
    async fn listens(&self, via: &Host, known: &KnownHost) -> bool {
        let Some(id) = known.instance.as_ref().map(|instance| instance.member_id) else { return false };
        if lock(self.memory).silent.contains(&id) {
            return false;
        }
        let usual = || (known.node.peer_address.clone(), self.target.spec.settings.peer_port);
        let (address, port) = known.peer_url.as_deref().and_then(Address::of_url).unwrap_or_else(usual);
        let listens =
            timeout(PROBE_TIME, via.link.open_tcp(&address.to_string(), port)).await.is_ok_and(|it| it.is_ok());
        lock(self.memory).silent.extend((!listens).then_some(id));
        listens
    }
}
