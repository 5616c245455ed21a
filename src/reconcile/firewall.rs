//! Proves that peers can dial a host that has no member yet, by listening on its peer port for a moment.

use futures_util::future::join_all;

use super::{Fleet, PortChecks};
use crate::model::{Holdings, Image, Observed, Trouble};
use crate::plan::{Site, Sites};
use crate::util::lock;

impl Fleet<'_> {
    /// A failure for each peer that is turned away. It is tried once in a run, and only where the port is known to be free.
    pub(super) async fn check_firewall(
        &self,
        site: &Site<'_>,
        sites: &Sites<'_>,
        observed: &Observed,
        image: &Image,
    ) -> Vec<Trouble> {
        if let Some(known) = lock(&self.memory).firewall_checks.get(&site.id) {
            return known.clone();
        }
        let is_peer = |peer: &&Site| peer.in_file || peer.member.is_some_and(|member| observed.serves(member.id));
        let peers = sites.iter().filter(|peer| peer.id != site.id && peer.host.is_ok()).filter(is_peer);
        let peers: Vec<_> = peers.filter_map(|peer| Some((peer.name(), self.host(&peer.id).ok()?))).collect();
        // Another run may be about to start a member on that port.
        let is_empty = |host: &Holdings| !host.is_occupied() && host.locked_by.is_none();
        let is_due = self.manner.port_checks == PortChecks::Run && site.host.is_ok_and(is_empty) && !peers.is_empty();
        let Some(host) = self.host(&site.id).ok().filter(|_| is_due) else { return Vec::new() };

        let settings = &self.target.spec.settings;
        let url = &settings.peer_url(site.node);
        let dialling = async {
            let results = join_all(peers.iter().map(|(peer, from)| from.check_path(peer, site.name(), url, true)));
            results.await.into_iter().filter_map(Result::err).collect()
        };
        let troubles = host.while_listening(image, settings.peer_port, dialling).await;
        lock(&self.memory).firewall_checks.insert(site.id.clone(), troubles.clone());
        troubles
    }
}
