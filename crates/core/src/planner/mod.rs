//! Decides what to do next. Pure: no I/O, no clock, no randomness but the goal's seed.

mod action;
pub mod adoption;
mod auth_step;
mod bookkeeping;
pub mod external_ca;
mod gate;
mod goal;
mod interrupt;
mod locks;
mod memory;
mod needs;
mod ops;
pub mod pods;
mod predict;
pub mod preflight;
mod preview;
mod rules;
mod saved_plan;
mod step;
mod task;
mod view;

pub use action::Action;
pub use auth_step::AuthStep;
pub use gate::Margin;
pub use goal::{Adopted, Decision, Defrag, Goal, HostCommand, Operation, Question, Rotation};
pub use locks::{LockState, check_locks};
pub use memory::RunMemory;
pub use needs::Needs;
pub use preview::{Preview, interruption, preview};
pub use rules::schedule::missing_schedulers;
pub use rules::users::warnings::{ended_tokens, outdated_users, unmanaged_users};
pub use saved_plan::SavedPlan;
pub use step::{HostStep, MemberStep, Output, Patience, PkiStep, Ready, Step, Wait};
pub use task::{OnFailure, OnInterrupt, Purpose, Stage, Task};
pub use view::{NodeView, NodeViews};

use rules::restore::Kind;
use view::View;

use crate::model::{Code, Diagnostic, Observed, Spec};

/// The next stage towards a goal, or the reason why there is none.
pub fn plan(goal: &Goal, file: &Spec, observed: &Observed, memory: &RunMemory) -> Decision {
    let spec = file.with_inherited(observed.state.as_ref());
    let view = View::new(goal, &spec, observed, memory);
    let mut decision = operation(&view).break_value().unwrap_or(Decision::Done);
    decision = check(&view, &spec, &mut decision).break_value().unwrap_or(decision);
    decision = saved_plan::check(&view, file, &decision).break_value().unwrap_or(decision);
    if let Decision::Run(stage) = &mut decision {
        rules::mounts::add_to_records(&view, stage);
        stage.tasks.iter_mut().for_each(Task::merge_uploads);
    }
    if memory.is_interrupted { interrupt::restrict(decision, memory) } else { decision }
}

fn operation(view: &View) -> Flow {
    rules::options::check(view)?;
    match view.goal.operation {
        Operation::Converge => ops::up::plan(view),
        Operation::Adopt => ops::adopt::plan(view),
        Operation::Defrag(wish) => ops::defrag::plan(view, wish),
        Operation::Revoke => ops::revoke::plan(view),
        Operation::Restart => ops::restart::plan(view),
        Operation::MoveLeader => ops::move_leader::plan(view),
        Operation::Drain => ops::drain::plan(view),
        Operation::Resume => ops::drain::resume(view),
        Operation::Roll => ops::roll::plan(view),
        Operation::Rotate(wish) => ops::rotate::plan(view, wish),
        Operation::Remove => ops::remove::plan(view),
        Operation::Restore => ops::restore::plan(view, Kind::Restore),
        Operation::Recover => ops::restore::plan(view, Kind::Recover),
        Operation::UndoRestore => ops::restore::undo(view),
    }
}

/// The rules that hold whatever the operation. Each may put something else before the decision.
fn check(view: &View, spec: &Spec, decision: &mut Decision) -> Flow {
    if let Some(refusal) = rules::schedule::refusal(view, decision) {
        *decision = Decision::Stop(refusal);
    }
    rules::drained::check(view, decision)?;
    rules::revert::check(view, spec, decision)?;
    let Decision::Run(stage) = decision else { return Flow::Continue(()) };
    rules::uncommitted::check(view, stage)?;
    rules::other_epochs::check(view, stage)?;
    rules::restore::old_data::check(view, stage)
}

/// A rule either breaks with a decision, or has nothing to say and lets the next rule speak.
type Flow<T = ()> = std::ops::ControlFlow<Decision, T>;

/// Breaks with these tasks as one stage, if there are any.
fn run(tasks: impl IntoIterator<Item = Task>) -> Flow {
    let tasks: Vec<_> = tasks.into_iter().collect();
    if tasks.is_empty() { Flow::Continue(()) } else { Flow::Break(Decision::Run(Stage { tasks })) }
}

fn run_one<T>(task: Task) -> Flow<T> {
    Flow::Break(Decision::Run(Stage { tasks: vec![task] }))
}

fn stop<T>(diagnostic: Diagnostic) -> Flow<T> {
    Flow::Break(Decision::Stop(diagnostic))
}

fn refuse_if_any(code: Code, message: &str, causes: impl IntoIterator<Item = Diagnostic>) -> Flow {
    let diagnostic = Diagnostic::new(code, message).because(causes);
    if diagnostic.causes.is_empty() { Flow::Continue(()) } else { stop(diagnostic) }
}
