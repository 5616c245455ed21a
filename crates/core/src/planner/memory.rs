//! The little that a run must remember, because no observation shows it.

use super::{Action, HostStep, OnFailure, Output, Purpose, Question, Step, Task};
use crate::model::{Diagnostic, HostId, MemberInstance, Position};

/// A step that ran to an end.
#[derive(Clone, Debug)]
pub struct Event {
    pub purpose: Purpose,
    pub action: Action,
    pub member: String,
    pub host: Option<HostId>,
    pub step: Step,
    pub outcome: Result<Output, Diagnostic>,
    /// Whether it failed, and that ends the run.
    pub halts: bool,
}

impl Event {
    pub fn failure(&self) -> Option<&Diagnostic> {
        self.outcome.as_ref().err()
    }

    /// Whether the step starts a member or waits for one. The member's health says how that went.
    pub fn is_about_starting(&self) -> bool {
        matches!(self.step, Step::Host(_, HostStep::Await(_) | HostStep::Start | HostStep::Restart))
    }
}

/// A new run starts with an empty one, so nothing here may be needed for safety.
#[derive(Clone, Debug, Default)]
pub struct RunMemory {
    /// The operator wants the run to end. A restore that isn't committed yet is then taken back.
    pub is_interrupted: bool,
    /// The questions that the operator has answered with yes.
    pub agreed: Vec<Question>,
    /// Whether a membership call was left with its outcome unknown.
    pub has_unsettled_call: bool,
    pub restore: RestoreMemory,
    events: Vec<Event>,
}

/// Which of a restore's saves this run has tried. One that failed counts, since only its reply may have been lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct RestoreMemory {
    /// The number that this run took for a restore of its own.
    pub epoch: Option<u32>,
    pub is_committed: bool,
    pub is_undone: bool,
    pub is_closed: bool,
}

impl RunMemory {
    pub fn record(&mut self, task: &Task, step: &Step, outcome: Result<Output, Diagnostic>) {
        match (task.purpose, step) {
            (Purpose::BeginRestore, Step::SaveState(state)) => self.restore.epoch = Some(state.epochs.last),
            (Purpose::CommitRestore, _) => self.restore.is_committed = true,
            (Purpose::UndoRestore, _) => self.restore.is_undone = true,
            (Purpose::CloseRestore, _) => self.restore.is_closed = true,
            _ => {}
        }
        self.events.push(Event {
            purpose: task.purpose,
            action: task.action,
            member: task.member.clone(),
            host: task.host.clone(),
            step: step.clone(),
            halts: outcome.is_err() && task.policy.on_failure == OnFailure::Halt,
            outcome,
        });
    }

    /// Oldest first.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// A failed step counts, since it may have got part of the way.
    pub fn changed_cluster(&self) -> bool {
        self.has_unsettled_call || self.events.iter().any(|event| event.step.changes_cluster())
    }

    pub fn on<'a>(&'a self, host: &'a HostId) -> impl DoubleEndedIterator<Item = &'a Event> {
        self.events.iter().filter(move |event| event.host.as_ref() == Some(host))
    }

    /// The failures that end the run.
    pub fn halting(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.halts)
    }

    pub fn is_halted(&self) -> bool {
        self.halting().next().is_some()
    }

    /// Whether a task of this kind has failed, for this host or, with none, for no host.
    pub fn has_failed(&self, host: Option<&HostId>, purpose: Purpose) -> bool {
        self.events
            .iter()
            .any(|event| event.host.as_ref() == host && event.purpose == purpose && event.outcome.is_err())
    }

    pub fn has_tried(&self, purpose: Purpose) -> bool {
        self.events.iter().any(|event| event.purpose == purpose)
    }

    pub fn has_tried_on(&self, host: &HostId, purpose: Purpose) -> bool {
        self.on(host).any(|event| event.purpose == purpose)
    }

    pub fn has_tried_step(&self, step: &Step) -> bool {
        self.events.iter().any(|event| event.step == *step)
    }

    pub fn has_stopped(&self, host: &HostId) -> bool {
        self.on(host).any(|event| matches!(event.step, Step::Host(_, HostStep::Stop)))
    }

    /// The host's events since its container was last stopped or renamed, newest first.
    pub fn since_stop<'a>(&'a self, host: &'a HostId) -> impl Iterator<Item = &'a Event> {
        let is_stop = |event: &&Event| matches!(event.step, Step::Host(_, HostStep::Stop | HostStep::Rename { .. }));
        self.on(host).rev().take_while(move |event| !is_stop(event))
    }

    /// Where an instance's log ended when this run read it, unless a step since then may have outdated it.
    pub fn log_end(&self, host: &HostId, instance: &MemberInstance) -> Option<Result<Position, &Diagnostic>> {
        let last = self.events.iter().rfind(|event| match &event.step {
            Step::Host(id, HostStep::ReadLog(read)) => id == host && read == instance,
            Step::Host(id, HostStep::Start | HostStep::Stop | HostStep::Rename { .. }) => id == host,
            step => matches!(step, Step::SaveState(_)),
        });
        match &last.filter(|event| matches!(event.step, Step::Host(_, HostStep::ReadLog(_))))?.outcome {
            Ok(Output::LogEnd(position)) => Some(Ok(*position)),
            outcome => outcome.as_ref().err().map(Err),
        }
    }

    /// An operator's command counts, since it may have rebooted the host.
    pub fn has_started(&self, host: &HostId) -> bool {
        use HostStep::{Restart, RunCommand, Start};
        self.on(host).any(|event| matches!(event.step, Step::Host(_, Start | Restart | RunCommand)))
    }

    /// The outcomes since the host's member was last started, that start's failure included, newest first.
    pub fn waits<'a>(&'a self, host: &'a HostId) -> impl Iterator<Item = &'a Result<Output, Diagnostic>> {
        let is_fresh_start = |event: &&Event| match event.step {
            Step::Host(_, HostStep::Start | HostStep::Restart) => event.outcome.is_ok(),
            Step::Host(_, HostStep::Rename { .. } | HostStep::Stop) => true,
            _ => false,
        };
        self.on(host)
            .rev()
            .take_while(move |event| !is_fresh_start(event))
            .filter(|event| event.is_about_starting())
            .map(|event| &event.outcome)
    }

    /// Why the host's member didn't come up, if this run has given up on it.
    pub fn gave_up<'a>(&'a self, host: &'a HostId) -> Option<&'a Diagnostic> {
        self.waits(host).next()?.as_ref().err()
    }
}
