//! Proves that peers can dial a host that has no member yet, by listening on its peer port for a moment.

use futures_util::future::join_all;
use quorate_adapters::util::lock;
use quorate_core::model::{Diagnostic, Image, Observed};
use quorate_core::planner::preflight;
use quorate_core::planner::{NodeView, NodeViews};

use super::PortChecks;
use super::Preflight;

impl Preflight<'_> {
    /// A failure for each peer that is turned away. It is tried once in a run, and only where the port is known to be free.
    pub(super) async fn check_firewall(
        &self,
        node: &NodeView<'_>,
        nodes: &NodeViews<'_>,
        observed: &Observed,
        image: &Image,
    ) -> Vec<Diagnostic> {
        if let Some(known) = lock(self.memory).firewall_checks.get(&node.id) {
            return known.clone();
        }
        let peers = preflight::firewall_testers(node, nodes, observed).into_iter();
        let peers: Vec<_> = peers.filter_map(|peer| Some((peer.name(), self.hosts.get(&peer.id).ok()?))).collect();
        let is_due = self.run_options.port_checks == PortChecks::Run && !peers.is_empty();
        let Some(host) = self.hosts.get(&node.id).ok().filter(|_| is_due) else { return Vec::new() };

        let settings = &self.target.spec.settings;
        let url = &settings.peer_url(node.spec);
        let dial = || async {
            let results = join_all(peers.iter().map(|(peer, from)| from.check_path(peer, node.name(), url, true)));
            results.await.into_iter().filter_map(Result::err).collect()
        };
        let diagnostics = host.while_listening(image, settings.peer_port, dial).await;
        lock(self.memory).firewall_checks.insert(node.id.clone(), diagnostics.clone());
        diagnostics
    }
}
