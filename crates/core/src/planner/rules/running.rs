//! What the operations on a running cluster do first.

use super::restore::rollback;
use super::{certs, guards, repair, settle};
use crate::model::{Code, Diagnostic, Phase, State};
use crate::planner::view::View;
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

/// Breaks until what an earlier run left half-changed is finished or undone, and the members have a quorum.
pub fn members(view: &View, state: &State) -> Flow {
    rollback::discard(view, state)?;
    settle::settle(view, state)?;
    repair::members(view, state)?;
    view.end_if_halted()?;
    repair::require_quorum(view)
}
