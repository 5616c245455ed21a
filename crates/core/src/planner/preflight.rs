//! Says which hosts must be checked before they get a member, and against which peers.

use super::{NodeView, NodeViews};
use crate::model::{Data, HostStatus, Observed, Settings};

/// Whether a run may start a new member on this host, or its member at a new peer URL.
pub fn may_get_a_member(node: &NodeView, settings: &Settings, observed: &Observed) -> bool {
    let keeps_its_member = |data| data == Data::Present && (node.holds_member() || !observed.has_quorum());
    // A member that nobody can dial still serves over the connections that it makes, so a move is checked too.
    let is_moving = node.voter().is_some_and(|it| it.peer_urls != [settings.peer_url(node.spec)]);
    node.host.is_ok_and(|host| if host.is_running() { is_moving } else { !keeps_its_member(host.data) })
}

/// A host that a new member must be able to dial.
pub struct Peer<'a> {
    pub node: &'a NodeView<'a>,
    pub url: String,
    /// Otherwise it is a newcomer too, and nothing listens there yet.
    pub is_serving: bool,
}

/// The members that work, and the other newcomers. Before there is a cluster, all are peers.
pub fn peers<'a>(node: &NodeView, nodes: &'a NodeViews<'a>, settings: &Settings, observed: &Observed) -> Vec<Peer<'a>> {
    let peers = nodes.reached().filter(|(peer, _)| peer.id != node.id).filter_map(|(peer, host)| {
        let serving = peer.member.filter(|member| peer.holds_member() && observed.serves(member.id));
        let is_newcomer = peer.in_file && (!observed.has_quorum() || !host.is_occupied());
        let listed = serving.and_then(|member| member.peer_urls.first().cloned());
        let url = listed.or(is_newcomer.then(|| settings.peer_url(peer.spec)))?;
        Some(Peer { node: peer, url, is_serving: serving.is_some() })
    });
    peers.collect()
}

/// The hosts that are to dial a listener on this one's peer port. There are none unless that port is known to be free.
pub fn firewall_testers<'a>(node: &NodeView, nodes: &'a NodeViews<'a>, observed: &Observed) -> Vec<&'a NodeView<'a>> {
    // Another run may be about to start a member on that port.
    let is_empty = node.host.is_ok_and(|host: &HostStatus| !host.is_occupied() && host.locked_by.is_none());
    let is_peer = |peer: &&NodeView| peer.in_file || peer.member.is_some_and(|member| observed.serves(member.id));
    nodes.iter().filter(|peer| is_empty && peer.id != node.id && peer.host.is_ok()).filter(is_peer).collect()
}
