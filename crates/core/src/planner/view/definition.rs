//! Says which definition members must run.

use super::{NodeView, NodeViews};
use crate::model::{Age, DEFINITION, Definition, HostStatus, Observed, Phase};
use crate::planner::Goal;

/// The latest that the state folder or any container has. Only a founding, or the operator's wish, goes beyond that.
pub fn wanted(goal: &Goal, observed: &Observed, nodes: &NodeViews) -> Definition {
    let Some(state) = &observed.state else { return Definition::LATEST };
    let containers = nodes.reached().flat_map(|(_, host)| host.containers.values());
    let held = containers.map(|container| container.identity.definition()).fold(state.definition(), Ord::max);
    let is_founding = matches!(state.phase, Phase::Preparing | Phase::Starting) && held.number == DEFINITION;
    let is_ready = || {
        let mut members = observed.members.iter().map(|member| nodes.of(member.id));
        observed.has_quorum() && members.all(|node| node.is_some_and(|it| is_joining(it) || is_ready(observed, it)))
    };
    if is_founding || (goal.upgrade_definition && is_ready()) {
        held.max(Definition { number: DEFINITION, has_peer_name: !observed.pki.lacks_peer_name })
    } else {
        held
    }
}

/// Whether a host lacks a file that definition 2 needs, or has another key for tokens than the rest.
pub fn lacks_files(observed: &Observed, host: &HostStatus) -> bool {
    host.leaves.lack_crl || host.key_files.token_key.as_ref() != observed.token_key()
}

pub fn needs_keys(observed: &Observed, host: &HostStatus) -> bool {
    lacks_files(observed, host) || (host.leaves.lack_peer_name && !observed.pki.lacks_peer_name)
}

/// A learner that was just added gets its keys before its container.
fn is_joining(node: &NodeView) -> bool {
    node.voter().is_none() && !node.holds_member() && node.host.is_ok_and(|host| host.containers.is_empty())
}

/// An adopted container shows its old certificates, whatever the key folder has.
pub fn is_ready(observed: &Observed, node: &NodeView) -> bool {
    node.holds_member()
        && node.host.is_ok_and(|host| {
            host.keys.is_some()
                && host.leaves.age != Age::Expired
                && !needs_keys(observed, host)
                && host.containers.values().all(|container| !container.identity.is_foreign())
        })
}
