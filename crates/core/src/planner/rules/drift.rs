//! How a member differs from what the file asks for, and so what it needs.

use std::collections::BTreeSet;

use crate::model::{Address, Age, HostStatus, Slot, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Purpose, gate};

/// Why a voter of the file must be taken out and joined again, if it must.
pub fn why_rebuild(view: &View, state: &State, node: &NodeView) -> Option<&'static str> {
    let member = node.voter().filter(|_| node.in_file)?;
    let has_rejoined =
        view.memory.on(&node.id).any(|event| matches!(event.purpose, Purpose::Join | Purpose::Bootstrap));
    if view.has_lost_data(node) && member.name.is_empty() {
        Some("it never took part, so it will join afresh")
    } else if view.has_lost_data(node) {
        Some("its data is gone, so it will join again")
    } else if view.goal.replace.contains(node.name()) && !has_rejoined {
        Some("to rebuild it from the others, as asked")
    } else if node.host.is_ok() && !view.has_right_instance(state, node, member.id) {
        Some("its folders or their owner changed, so it will join again")
    } else if is_moving(view, node) && view.serves(node) && node.host.is_ok() && !gate::may_readdress(view.observed) {
        Some("its peer URL changes, and with two voters it is safer to join again")
    } else {
        None
    }
}

pub fn is_outdated(view: &View, state: &State, node: &NodeView) -> bool {
    let is_settled = node.in_file && node.voter().is_some() && node.current().is_some() && !view.has_lost_data(node);
    // No peer would accept it at an address that its certificates lack, so their repair must succeed first.
    let lists_it = |names: &BTreeSet<Address>, host: &HostStatus| {
        if view.observed.pki.is_finished {
            host.leaves.age == Age::Fresh
        } else {
            names.contains(&node.spec.peer_address)
        }
    };
    let has_keys = || node.host.is_ok_and(|host| host.keys.iter().any(|names| lists_it(names, host)));
    is_settled && has_keys() && (!view.is_up_to_date(state, node) || is_moving(view, node))
}

/// A working member tries new settings on its old instance even if it is to be rebuilt, since only a reload can be undone.
pub fn needs_reload(view: &View, state: &State, node: &NodeView) -> bool {
    is_outdated(view, state, node)
        && (why_rebuild(view, state, node).is_none() || (view.serves(node) && !is_moving(view, node)))
}

pub fn is_moving(view: &View, node: &NodeView) -> bool {
    node.voter().is_some_and(|member| member.peer_urls != [view.peer_url(node)])
}

/// Whether the members are just the file's, all healthy and alike.
pub fn is_settled(view: &View, state: &State) -> bool {
    let is_ready = |node: &NodeView| {
        node.holds_member()
            && view.serves(node)
            && node.host.is_ok_and(|host| host.containers.keys().eq([&Slot::Current]))
            && view.is_up_to_date(state, node)
    };
    view.leavers().next().is_none() && view.nodes.in_file().all(is_ready)
}
