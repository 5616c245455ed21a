//! Replaces the cluster's data with a snapshot's.
//!
//! New folders are filled beside the old ones, the old members are stopped, and one save of the state commits the
//! restore. Before that save, all that was made can be thrown away, so a run that was cut short starts over. From it
//! on, `cutover` takes over, in this run or in any later one, and `old_data` saves what was replaced.

mod absent;
mod begin;
pub mod cutover;
mod fill;
mod kind;
pub mod old_data;
mod owner;
pub mod rollback;
mod source;
pub mod undo;

use std::collections::BTreeSet;

pub use begin::begin;
pub use kind::Kind;

use super::tasks::{save, stop_for_good};
use super::{certs, salvage};
use crate::model::{Code, Diagnostic, Epochs, Filling, Source, State};
use crate::planner::view::View;
use crate::planner::{Decision, Flow, HostStep, Purpose, Step, refuse_if_any, run, stop};

enum RestorePhase<'a> {
    NotBegun,
    /// This run has begun one, under this epoch's number.
    Filling(u32),
    Filled(&'a Filling),
    /// This run or an earlier one has committed one, whose members are yet to form a quorum.
    Committed,
    Serving,
    /// This run's restore has failed for this reason, and is taken back.
    RollingBack(Diagnostic),
}

impl<'a> RestorePhase<'a> {
    fn of(view: &View<'a>, state: &State, kind: Kind) -> Self {
        let filling = view.memory.events().iter().find_map(|event| match &event.step {
            Step::Host(_, HostStep::Fill(filling)) => Some(&**filling),
            _ => None,
        });
        match view.memory.restore.epoch {
            _ if cutover::pending(view, state).is_some() => Self::Committed,
            Some(epoch) if epoch == view.epoch => Self::Serving,
            Some(epoch) => match why_give_up(view, kind) {
                Flow::Break(Decision::Stop(diagnostic)) => Self::RollingBack(diagnostic),
                _ => filling.map_or(Self::Filling(epoch), Self::Filled),
            },
            None if was_cut_short_at_the_end(view, state, kind) => Self::Serving,
            None => Self::NotBegun,
        }
    }
}

/// Continues with the state once the restored members serve.
pub fn advance<'a>(view: &View<'a>, kind: Kind) -> Flow<&'a State> {
    let Some(state) = view.state() else { return begin(view, kind) };
    certs::prepare(view)?;
    close_the_last_restore(view, state, kind)?;
    let or_roll_back = |flow| match flow {
        Flow::Break(Decision::Stop(diagnostic)) => roll_back(view, state, diagnostic),
        flow => flow,
    };
    match RestorePhase::of(view, state, kind) {
        RestorePhase::NotBegun => {
            rollback::discard(view, state)?;
            if view.memory.restore.is_undone {
                rollback::old_members(view)?;
            }
            begin(view, kind)
        }
        RestorePhase::Filling(epoch) => or_roll_back(fill_folders(&kind.view(view), state, kind, epoch)),
        RestorePhase::Filled(filling) => or_roll_back(stop_and_commit(&kind.view(view), state, kind, filling)),
        RestorePhase::Committed => {
            // This lets a run go on only past an earlier restore that can't form a quorum.
            cutover::finish(view, state)?;
            begin(view, kind)
        }
        RestorePhase::Serving => Flow::Continue(state),
        RestorePhase::RollingBack(diagnostic) => roll_back(view, state, diagnostic),
    }
}

/// An earlier restore whose members serve already may have taken writes, so finishing it wouldn't give the snapshot's
/// data. Breaks until it counts as over, and this run restores anew.
fn close_the_last_restore(view: &View, state: &State, kind: Kind) -> Flow {
    let has_started_them = view.memory.has_tried(Purpose::Cutover) || view.memory.restore.epoch.is_some();
    let epochs = view.epochs(state);
    if kind != Kind::Restore || epochs.source.is_none() || has_started_them || !view.observed.has_quorum() {
        return Flow::Continue(());
    }
    view.end_if_halted()?;
    run([save(State { epochs: Epochs { source: None, ..epochs }, ..state.clone() })])
}

/// Whether an earlier run had committed this very restore, and this one has only had to finish it.
fn was_cut_short_at_the_end(view: &View, state: &State, kind: Kind) -> bool {
    let wanted = view.goal.source.as_ref().map(|source| &source.sha256);
    let is_same = view.epochs(state).source.is_some_and(|it| kind == Kind::Recover || Some(&it) == wanted);
    // A run that has gone on to match the file stays with that, even while one of its changes pauses the cluster.
    let is_matching = |purpose| {
        use Purpose::{
            AwaitVersion, CheckSchedule, Clear, Join, MoveLeader, Readdress, Reload, Remove, Repair, Schedule, Tidy,
            Wait,
        };
        matches!(
            purpose,
            Join | MoveLeader
                | Remove
                | Clear
                | Reload
                | Repair
                | Readdress
                | Schedule
                | CheckSchedule
                | AwaitVersion
                | Wait
                | Tidy
        )
    };
    let has_gone_on = view.memory.events().iter().any(|event| is_matching(event.purpose));
    (is_same && view.observed.has_quorum()) || has_gone_on || view.memory.restore.is_closed
}

/// Breaks with the reason why this run's restore can't go on, if there is one.
fn why_give_up(view: &View, kind: Kind) -> Flow {
    kind.view(view).end_if_halted()?;
    if view.memory.restore.is_committed {
        return stop(cutover::never_formed(view));
    }
    if view.memory.is_interrupted {
        return stop(Diagnostic::new(Code::Interrupted, "interrupted before the restore took effect"));
    }
    let lost = view.nodes.iter().filter(|node| view.observed.lost.contains(&node.id)).map(|node| view.fault(node));
    refuse_if_any(Code::Unreachable, "a host was lost before the restore took effect", lost)?;
    // Once the old members are being brought back, there is no going forward again.
    let since_begin = view.memory.events().iter().rev().take_while(|it| it.purpose != Purpose::BeginRestore);
    if since_begin.clone().any(|event| event.purpose == Purpose::RollBack) {
        salvage::failure(view, since_begin)
            .map_or(Flow::Continue(()), |cause| stop(source::explain(view, kind, cause)))?;
        if kind == Kind::Recover {
            source::is_due(view)?;
        }
        return stop(Diagnostic::new(Code::Docker, "the hosts changed while the restore was being prepared"));
    }
    Flow::Continue(())
}

const ENDING: (Purpose, &str) = (Purpose::Stop, "the old cluster ends");

/// Breaks until there is a snapshot to fill the folders from.
fn snapshot(view: &View, kind: Kind) -> Flow<Source> {
    let stop_the_old = || stop_for_good(view.nodes.iter(), ENDING.0, ENDING.1);
    match kind {
        Kind::Restore => {
            let unnamed = || stop(Diagnostic::new(Code::Internal, "no snapshot is named"));
            view.goal.source.clone().map_or_else(unnamed, Flow::Continue)
        }
        Kind::Recover => {
            // A survivor that ran on could win a quorum back, and take writes that the copy lacks.
            source::is_due(view)?;
            stop_the_old()?;
            source::best_copy(view)
        }
        Kind::Downgrade => {
            // With every member stopped, no client can write what the snapshot would lack.
            stop_the_old()?;
            source::all_that_was_written(view)
        }
    }
}

fn fill_folders<T>(view: &View, state: &State, kind: Kind, epoch: u32) -> Flow<T> {
    fill::fill(view, state, (kind, epoch), &snapshot(view, kind)?)
}

fn stop_and_commit<T>(view: &View, state: &State, kind: Kind, filling: &Filling) -> Flow<T> {
    // An old member may have been started again since the folders were filled.
    snapshot(view, kind)?;
    fill::check_filled(view, filling.instance.epoch)?;
    if kind == Kind::Restore {
        salvage::stop_for_saving(view, view.nodes.iter(), ENDING, old_data::LABEL)?;
    }
    // The other kinds were filled from a copy of the old data.
    let unsaved = if kind == Kind::Restore { old_data::members(view) } else { BTreeSet::new() };
    fill::commit(view, state, filling, unsaved)
}

fn roll_back<T>(view: &View, state: &State, diagnostic: Diagnostic) -> Flow<T> {
    rollback::discard(view, state)?;
    rollback::old_members(view)?;
    stop(rollback::report(view, diagnostic))
}
