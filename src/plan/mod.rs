//! Decides what to do next. Pure: no I/O, no clock, no randomness but the goal's seed.

mod bookkeeping;
mod certs;
mod course;
mod definition;
mod gate;
mod goal;
mod goals;
mod guards;
mod history;
mod inventory;
mod keepsake;
mod locks;
mod mend;
mod mounts;
mod options;
mod other_eras;
pub mod pods;
mod predict;
mod raft_snapshot;
mod revert;
mod road;
mod room;
mod salvage;
mod schedule;
mod settle;
mod step;
mod tasks;
mod verdict;
mod view;

#[cfg(test)]
mod tests;

pub use gate::Margin;
pub use goal::{Decision, Defrag, Goal, Question, Rotation, Takeover, Work};
pub use history::History;
pub use locks::{LockState, check_locks};
pub use road::{Road, road};
pub use schedule::missing_schedulers;
pub use step::{Action, HostStep, MemberStep, Patience, PkiStep, Ready, Stage, Step, Task, Wait};
pub use view::{Site, Sites};

use crate::model::{Observed, Spec};

/// The next stage towards a goal, or the reason why there is none.
pub fn plan(goal: &Goal, spec: &Spec, observed: &Observed, history: &History) -> Decision {
    let spec = spec.with_kept(observed.state.as_ref());
    let view = view::View::new(goal, &spec, observed, history);
    if let Flow::Break(refusal) = options::check(&view) {
        return refusal;
    }
    let flow = match goal.work {
        Work::Converge => goals::converge::plan(&view),
        Work::Adopt => goals::adopt::plan(&view),
        Work::Defrag(wish) => goals::defrag::plan(&view, wish),
        Work::Revoke => goals::revoke::plan(&view),
        Work::Restart => goals::restart::plan(&view),
        Work::Rotate(wish) => goals::rotate::plan(&view, wish),
        Work::Remove => goals::remove::plan(&view),
        Work::Restore | Work::Recover | Work::Downgrade => goals::restore::plan(&view),
        Work::UndoRestore => goals::switch::undo_on_request(&view),
    };
    let mut decision = flow.break_value().unwrap_or(Decision::Done);
    decision = check(&view, &mut decision).break_value().unwrap_or(decision);
    if let Decision::Run(stage) = &mut decision {
        mounts::add_to_records(&view, stage);
    }
    decision
}

/// The rules that hold whatever the goal. Each may put something else before the decision.
fn check(view: &view::View, decision: &mut Decision) -> Flow {
    if let Some(refusal) = schedule::refusal(view, decision) {
        *decision = Decision::Stop(refusal);
    }
    revert::check(view, decision)?;
    if let Decision::Run(stage) = decision { other_eras::check(view, stage) } else { Flow::Continue(()) }
}

/// A rule either breaks with a decision, or has nothing to say and lets the next rule speak.
type Flow<T = ()> = std::ops::ControlFlow<Decision, T>;

/// Breaks with these tasks as one stage, if there are any.
fn run(tasks: impl IntoIterator<Item = Task>) -> Flow {
    let tasks: Vec<_> = tasks.into_iter().collect();
    if tasks.is_empty() { Flow::Continue(()) } else { Flow::Break(Decision::Run(Stage { tasks })) }
}

fn stop<T>(trouble: crate::model::Trouble) -> Flow<T> {
    Flow::Break(Decision::Stop(trouble))
}
