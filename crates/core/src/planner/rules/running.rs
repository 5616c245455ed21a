//! What the operations on a running cluster do first.

use super::restore::rollback;
use super::{certs, guards, repair, settle};
use crate::model::{Code, Diagnostic, Member, Phase, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, stop};

/// Breaks until there is a cluster with quorum, and with every member up that can be.
pub fn cluster<'a>(view: &View<'a>, verb: &str) -> Flow<&'a State> {
    let Some(state) = view.state().filter(|state| state.phase != Phase::Preparing) else {
        let diagnostic = Diagnostic::new(Code::NoCluster, format!("there is no cluster to {verb}"));
        return stop(diagnostic.hint("run `quorate up` to found one"));
    };
    guards::not_restoring(view, state)?;
    certs::prepare(view)?;
    members(view, state)?;
    Flow::Continue(state)
}

/// The voters that the operation is for. Breaks with a refusal if the operator has named anything else.
pub fn chosen_voters<'v>(view: &'v View) -> Flow<Vec<(&'v NodeView<'v>, &'v Member)>> {
    let chosen = view.nodes.iter().filter(|node| view.is_chosen(node) && node.holds_member());
    let voters: Vec<_> = chosen.filter_map(|node| Some((node, node.voter()?))).collect();
    let mut named = view.goal.members.iter();
    if let Some(name) = named.find(|name| voters.iter().all(|(node, _)| node.name() != *name)) {
        let diagnostic = Diagnostic::new(Code::Unsettled, format!("{name} isn't a voter of cluster {}", view.name));
        return stop(diagnostic.hint("see `quorate status`; `quorate up` makes the members match the file"));
    }
    Flow::Continue(voters)
}

/// Breaks with a refusal if a member runs on without its data.
pub fn all_would_start_again(view: &View) -> Flow {
    let Some(node) = view.nodes.iter().find(|node| view.has_lost_data(node)) else { return Flow::Continue(()) };
    let message = format!("{} has lost its data, and wouldn't start again", node.title());
    stop(Diagnostic::new(Code::DataLost, message).hint("run `quorate up` to rebuild it first"))
}

/// Breaks until what an earlier run left half-changed is finished or undone, and the members have a quorum.
pub fn members(view: &View, state: &State) -> Flow {
    rollback::discard(view, state)?;
    settle::settle(view, state)?;
    repair::members(view, state)?;
    view.end_if_halted()?;
    repair::require_quorum(view)
}
