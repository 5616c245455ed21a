//! What this run has done so far, and what has failed.

use super::{Action, HostStep, Step, Task};
use crate::model::{HostId, State, Trouble};

/// A step that ran to an end.
#[derive(Clone, Debug)]
pub struct Event {
    pub action: Action,
    pub member: String,
    pub host: Option<HostId>,
    pub step: Step,
    pub outcome: Result<(), Trouble>,
}

impl Event {
    pub fn failure(&self) -> Option<&Trouble> {
        self.outcome.as_ref().err()
    }

    /// Whether the step starts a member or waits for one. The member's health says how that went.
    pub fn is_about_starting(&self) -> bool {
        matches!(self.step, Step::Host(_, HostStep::Await(_) | HostStep::Start | HostStep::Restart))
    }
}

/// The events of one run, oldest first. A new run starts with none, so nothing here may be needed for safety.
#[derive(Clone, Debug, Default)]
pub struct History(Vec<Event>);

impl History {
    pub fn push(&mut self, task: &Task, step: &Step, outcome: Result<(), Trouble>) {
        let Task { action, member, host, .. } = task;
        self.0.push(Event { action: *action, member: member.clone(), host: host.clone(), step: step.clone(), outcome });
    }

    pub fn events(&self) -> &[Event] {
        &self.0
    }

    /// A failed step counts, since it may have got part of the way.
    pub fn changed_cluster(&self) -> bool {
        self.0.iter().any(|event| event.step.changes_cluster())
    }

    pub fn on<'a>(&'a self, host: &'a HostId) -> impl DoubleEndedIterator<Item = &'a Event> {
        self.0.iter().filter(move |event| event.host.as_ref() == Some(host))
    }

    /// The failures that end the run.
    pub fn halting(&self) -> impl Iterator<Item = &Event> {
        self.0.iter().filter(|event| event.outcome.is_err() && event.action.halts())
    }

    pub fn is_halted(&self) -> bool {
        self.halting().next().is_some()
    }

    /// Whether a task of this kind has failed, for this host or, with none, for no host.
    pub fn has_failed(&self, host: Option<&HostId>, action: Action) -> bool {
        self.0.iter().any(|event| event.host.as_ref() == host && event.action == action && event.outcome.is_err())
    }

    /// The state that this run last saved, or tried to, in a task of this kind.
    pub fn saved_for(&self, action: Action) -> Option<&State> {
        self.0.iter().rev().find_map(|event| match &event.step {
            Step::SaveState(state) if event.action == action => Some(&**state),
            _ => None,
        })
    }

    /// The host's events since its container was last stopped or renamed, newest first.
    pub fn since_stop<'a>(&'a self, host: &'a HostId) -> impl Iterator<Item = &'a Event> {
        let is_stop = |event: &&Event| matches!(event.step, Step::Host(_, HostStep::Stop | HostStep::Rename { .. }));
        self.on(host).rev().take_while(move |event| !is_stop(event))
    }

    /// How this run's reading of the host's log went, unless a step since then may have outdated it.
    pub fn log_reading(&self, host: &HostId) -> Option<&Result<(), Trouble>> {
        let last = self.0.iter().rfind(|event| match &event.step {
            Step::Host(id, step) => {
                id == host
                    && matches!(step, HostStep::ReadLog(_) | HostStep::Start | HostStep::Stop | HostStep::Rename { .. })
            }
            step => matches!(step, Step::SaveState(_)),
        });
        last.filter(|event| matches!(event.step, Step::Host(_, HostStep::ReadLog(_)))).map(|event| &event.outcome)
    }

    pub fn has_started(&self, host: &HostId) -> bool {
        self.on(host).any(|event| matches!(event.step, Step::Host(_, HostStep::Start | HostStep::Restart)))
    }

    /// The outcomes since the host's member was last started, that start's failure included, newest first.
    pub fn waits<'a>(&'a self, host: &'a HostId) -> impl Iterator<Item = &'a Result<(), Trouble>> {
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
    pub fn gave_up<'a>(&'a self, host: &'a HostId) -> Option<&'a Trouble> {
        self.waits(host).next()?.as_ref().err()
    }
}
