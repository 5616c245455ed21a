//! Undoes a committed restore because the operator asks for that.

use super::{Kind, absent, cutover, rollback};
use crate::model::{Code, Diagnostic};
use crate::planner::rules::salvage;
use crate::planner::view::View;
use crate::planner::{Decision, Flow, Purpose, Question, stop};

/// Undoes an unfinished restore, whatever it may have served.
pub fn on_request(view: &View) -> Flow {
    let nothing = || {
        Diagnostic::new(Code::Usage, "no restore is unfinished, so there is none to undo").hint(
            "to go back on a finished one, restore the `before-restore` snapshot that `quorate snapshot list` shows",
        )
    };
    let Some(state) = view.state() else { return stop(nothing()) };
    if let Some(cutover) = cutover::pending(view, state).filter(|_| !cutover::has_been_healthy(view)) {
        view.end_if_halted()?;
        absent::check(view, Kind::Recover)?;
        if !view.memory.agreed.iter().any(|question| matches!(question, Question::Rewind(_))) {
            let first = format!("This gives up the restore from {}, to {}:", cutover.source, cutover::undoing(view));
            let lines = [first, "whatever clients have written to the restored cluster leaves it".to_owned()];
            return Flow::Break(Decision::Ask(Question::Rewind(
                lines.into_iter().chain(absent::lines(view)).collect(),
            )));
        }
        salvage::stop_and_save(
            view,
            cutover::switched(view),
            (Purpose::RollBack, "the restore is undone"),
            "before-undo",
        )?;
        let restored =
            view.nodes.reached().filter_map(|(node, _)| node.instance).filter(|instance| instance.epoch == view.epoch);
        return cutover::undo(state, cutover, restored.map(|instance| instance.member_id));
    }
    rollback::discard(view, state)?;
    rollback::old_members(view)?;
    view.end_if_halted()?;
    if view.memory.events().is_empty() { stop(nothing()) } else { Flow::Continue(()) }
}
