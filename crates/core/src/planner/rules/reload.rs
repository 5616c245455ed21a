//! Gives the members containers with the file's settings, one member at a time.

use super::drift::{is_moving, is_outdated, needs_reload};
use super::settle;
use crate::model::{Address, Diagnostic, Slot, State};
use crate::planner::view::{NodeView, View, raft_snapshot};
use crate::planner::{Flow, MemberStep, Purpose, Task, gate, run};

/// Followers go first, so that the leadership moves once. A member that is down goes when no other can.
pub fn next(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    let mut outdated: Vec<_> = view
        .nodes
        .reached()
        .filter(|(node, host)| needs_reload(view, state, node) && host.containers.keys().eq([&Slot::Current]))
        .filter_map(|(node, _)| Some((node, node.member?, node.instance?)))
        .collect();
    outdated
        .sort_by_key(|(node, member, _)| (!view.serves(node), !raft_snapshot::is_taken(node), view.is_leader(member)));
    let mut first_refusal = None;
    for (node, member, instance) in outdated {
        match gate::may_stop(view, node) {
            Ok(()) => {
                view.hand_over(member, |heir| needs_reload(view, state, heir))?;
                return run([settle::begin(view, state, node, instance)]);
            }
            Err(why) => first_refusal = first_refusal.or(Some(why.explain(view, "restart", node.name()))),
        }
    }
    blocked.extend(first_refusal);
    Flow::Continue(())
}

/// A lone voter serves even when its peer URL leads nowhere, but then no other member could join it.
pub fn move_the_only_voter(view: &View, state: &State) -> Flow {
    let listens_elsewhere =
        |node: &NodeView| node.current().is_some_and(|it| it.identity.peer_url != view.peer_url(node));
    let movers = view.nodes.in_file().filter(|node| view.observed.voters().count() == 1 && view.serves(node));
    let movers =
        movers.filter(|node| (is_moving(view, node) || listens_elsewhere(node)) && is_outdated(view, state, node));
    run(movers.filter_map(|node| Some(settle::begin(view, state, node, node.instance?))))?;

    // One that is about to leave keeps its container, so a move that was cut short is undone in the list.
    let leavers = view.nodes.iter().filter(|node| !node.in_file && view.observed.voters().count() == 1);
    run(leavers.filter_map(|node| {
        let member = node.voter()?;
        let (address, listed) = Address::of_url(member.peer_urls.first()?)?;
        let (_, port) = Address::of_url(&node.current()?.identity.peer_url).filter(|(_, port)| *port != listed)?;
        let step = view.call(None, MemberStep::SetPeerUrl(member.id, address.url(port)))?;
        Some(Task::on(node, Purpose::Readdress, format!("it listens on port {port}")).then(step))
    }))
}
