//! Moves a cluster to the newest definition, when the operator asks for that.
//!
//! A member that demands the peers' name refuses every peer without it, so all get their keys before the first restarts.
//! From then on that member's container makes the others out of date, and any `up` finishes the move. If the first one
//! fails and is put back, nothing is left of the move but the keys.

use super::certs;
use crate::model::{Code, DEFINITION, Definition, Diagnostic, HostStatus, Slot, State};
use crate::planner::view::definition::{is_ready, needs_keys};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, Purpose, run};

/// What the state folder should remember: the definition of a container that has passed its trial.
pub fn settled(view: &View, state: &State) -> Definition {
    let hosts = view.nodes.reached().filter(|(_, host)| host.containers.keys().eq([&Slot::Current]));
    hosts.filter_map(|(node, _)| Some(node.current()?.identity.definition())).fold(state.definition(), Ord::max)
}

/// Breaks until each member has the keys that the newest definition needs, if the operator has asked for that.
pub fn prepare(view: &View) -> Flow {
    let why = |_: &NodeView, host: &HostStatus| {
        (view.goal.upgrade_definition && needs_keys(view.observed, host))
            .then_some("the new definition needs other keys")
    };
    run(certs::new_leaves(view, Purpose::Renew, why))
}

/// Why the move that was asked for can't begin, if it can't.
pub fn blocked(view: &View) -> Option<Diagnostic> {
    let reachable = Definition { number: DEFINITION, has_peer_name: !view.observed.pki.lacks_peer_name };
    if !view.goal.upgrade_definition || view.definition >= reachable {
        return None;
    }
    let unready = view.nodes.iter().filter(|node| node.member.is_some() && !is_ready(view.observed, node));
    let message = format!("can't move to definition {DEFINITION}: every member must have its new keys first");
    let hint = format!("bring those members back, or drop them from {}, and run the command again", view.goal.file);
    Some(Diagnostic::new(Code::Unsettled, message).because(unready.map(|node| view.fault(node))).hint(hint))
}
