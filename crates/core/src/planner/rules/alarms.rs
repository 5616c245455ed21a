//! Clears the quota's alarm.

use super::admit;
use super::drift::is_settled;
use crate::model::{Observed, State};
use crate::planner::view::View;
use crate::planner::{Flow, MemberStep, Purpose, Step, Task, run};

/// Breaks if the quota's alarm has outlived its cause, as it does when the quota is raised.
pub fn disarm_if_there_is_room(view: &View, state: &State) -> Flow {
    if is_full(view) && is_settled(view, state) && has_room(view) {
        disarm(view)?;
    }
    Flow::Continue(())
}

/// Any other alarm is a sign of damage, and only the operator may disarm it.
pub fn is_full(view: &View) -> bool {
    view.observed.alarms().iter().eq([Observed::QUOTA_ALARM])
}

pub fn has_room(view: &View) -> bool {
    largest(view) < admit::quota_in_force(view) / 10 * 9
}

pub fn largest(view: &View) -> u64 {
    view.observed.answers.values().map(|answer| answer.db_size).max().unwrap_or_default()
}

/// An alarm that comes back after one try is left to the verdict.
pub fn disarm(view: &View) -> Flow {
    let is_tried = view.memory.has_tried(Purpose::Disarm);
    let Some(call @ Step::Member(via, _)) = view.call(None, MemberStep::DisarmAlarms).filter(|_| !is_tried) else {
        return Flow::Continue(());
    };
    let member = view.observed.member(via).map(|member| view.nodes.name_of(member)).unwrap_or_default();
    let task = Task { member, ..Task::local(Purpose::Disarm, "the database is within its quota") };
    run([task.then(call).then(Step::Member(via, MemberStep::TryWrite))])
}
