//! Proves that peers can dial a host that has no member yet, by listening on its peer port for a moment.

use quorate_core::planner::preflight;
use futures_util::future::join_all;
use quorate_core::model::{Image, Observed, Trouble};
use quorate_core::planner::{Site, Sites};
use quorate_adapters::util::lock;

use super::Preflight;
use super::{PortChecks};

impl Preflight<'_> {
    /// A failure for each peer that is turned away. It is tried once in a run, and only where the port is known to be free.
    pub(super) async fn check_firewall(
        &self,
        site: &Site<'_>,
        sites: &Sites<'_>,
        observed: &Observed,
        image: &Image,
    ) -> Vec<Trouble> {
        if let Some(known) = lock(self.memory).firewall_checks.get(&site.id) {
            return known.clone();
        }
        let peers = preflight::firewall_testers(site, sites, observed).into_iter();
        let peers: Vec<_> = peers.filter_map(|peer| Some((peer.name(), self.hosts.get(&peer.id).ok()?))).collect();
        let is_due = self.manner.port_checks == PortChecks::Run && !peers.is_empty();
        let Some(host) = self.hosts.get(&site.id).ok().filter(|_| is_due) else { return Vec::new() };

        let settings = &self.target.spec.settings;
        let url = &settings.peer_url(site.node);
        let dialling = async {
            let results = join_all(peers.iter().map(|(peer, from)| from.check_path(peer, site.name(), url, true)));
            results.await.into_iter().filter_map(Result::err).collect()
        };
        let troubles = host.while_listening(image, settings.peer_port, dialling).await;
        lock(self.memory).firewall_checks.insert(site.id.clone(), troubles.clone());
        troubles
    }
}
