//! Says which hosts must be checked before they get a member, and against which peers.

use super::{Site, Sites};
use crate::model::{Data, Holdings, Observed, Settings};

/// Whether a run may start a new member on this host, or its member at a new peer URL.
pub fn may_get_a_member(site: &Site, settings: &Settings, observed: &Observed) -> bool {
    let keeps_its_member = |data| data == Data::Present && (site.holds_member() || !observed.has_quorum());
    // A member that nobody can dial still serves over the connections that it makes, so a move is checked too.
    let is_moving = site.voter().is_some_and(|it| it.peer_urls != [settings.peer_url(site.node)]);
    site.host.is_ok_and(|host| if host.is_running() { is_moving } else { !keeps_its_member(host.data) })
}

/// A host that a new member must be able to dial.
pub struct Peer<'a> {
    pub site: &'a Site<'a>,
    pub url: String,
    /// Otherwise it is a newcomer too, and nothing listens there yet.
    pub is_serving: bool,
}

/// The members that work, and the other newcomers. Before there is a cluster, all are peers.
pub fn peers<'a>(site: &Site, sites: &'a Sites<'a>, settings: &Settings, observed: &Observed) -> Vec<Peer<'a>> {
    let peers = sites.reached().filter(|(peer, _)| peer.id != site.id).filter_map(|(peer, host)| {
        let serving = peer.member.filter(|member| peer.holds_member() && observed.serves(member.id));
        let is_newcomer = peer.in_file && (!observed.has_quorum() || !host.is_occupied());
        let listed = serving.and_then(|member| member.peer_urls.first().cloned());
        let url = listed.or(is_newcomer.then(|| settings.peer_url(peer.node)))?;
        Some(Peer { site: peer, url, is_serving: serving.is_some() })
    });
    peers.collect()
}

/// The hosts that are to dial a listener on this one's peer port. There are none unless that port is known to be free.
pub fn firewall_testers<'a>(site: &Site, sites: &'a Sites<'a>, observed: &Observed) -> Vec<&'a Site<'a>> {
    // Another run may be about to start a member on that port.
    let is_empty = site.host.is_ok_and(|host: &Holdings| !host.is_occupied() && host.locked_by.is_none());
    let is_peer = |peer: &&Site| peer.in_file || peer.member.is_some_and(|member| observed.serves(member.id));
    sites.iter().filter(|peer| is_empty && peer.id != site.id && peer.host.is_ok()).filter(is_peer).collect()
}
