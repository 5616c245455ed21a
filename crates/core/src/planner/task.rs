//! Stages and tasks, and what the engine must do when one fails or is interrupted.

use super::{Action, HostStep, Step};
use crate::model::HostId;

/// Tasks that may run side by side. The engine observes again after each stage, except as `bookkeeping` allows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub tasks: Vec<Task>,
}

impl Stage {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.tasks.iter().flat_map(|task| &task.steps)
    }
}

/// Steps for one member that run in order and end at the first failure.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub purpose: Purpose,
    pub action: Action,
    pub policy: Policy,
    /// Empty for a task on the state folder alone. One on a user of etcd has that user's name.
    pub member: String,
    pub host: Option<HostId>,
    pub reason: String,
    /// Shown before the first step: once the task has run, no later run may know to give it.
    pub warning: Option<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub on_failure: OnFailure,
    pub on_interrupt: OnInterrupt,
    /// Whether it fails if its host can't flush what was written. A rollback starts a member on older files, so it doesn't.
    pub needs_flush: bool,
    /// Whether a stop ends etcd at once. Its log has every acknowledged write. When a whole cluster stops, etcd would
    /// serve nobody for 7 s while it waits for watches to end and for a stopped peer to take the leadership.
    pub kills: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// The run ends, once what the task began is undone.
    Halt,
    /// The rule that made the task says what follows. Most often, the run does what is safe without that member.
    GoOn,
}

/// What Ctrl-C does to a task. A step that writes always runs to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnInterrupt {
    /// It doesn't begin, and its waits and transfers end at once.
    Cancel,
    /// It doesn't begin. Once it has, a working member is down, so it runs until that is back.
    FinishIfBegun,
    /// It finishes or undoes what was begun, so it runs as if nothing had happened.
    Always,
}

/// What a task is for. [`RunMemory`](super::RunMemory) files each outcome under this.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Bootstrap,
    Join,
    MoveLeader,
    Remove,
    /// Takes what is Quorate's off a host.
    Clear,
    Reload,
    Restart,
    Drain,
    /// Runs the operator's command on a host.
    Roll,
    Readdress,
    Repair,
    Wait,
    Renew,
    Trust,
    /// Brings a host's list of certificates, and so its revocation list, up to date.
    Revoke,
    Adopt,
    Defrag,
    Disarm,
    Grant,
    RevokeAccess,
    EnableAuth,
    DisableAuth,
    Downgrade,
    AwaitVersion,
    CheckSchedule,
    Schedule,
    Pull,
    /// Finds where a stopped member's log ends.
    Read,
    Snapshot,
    CheckSnapshot,
    BeginRestore,
    /// Makes a new data folder from a snapshot.
    Fill,
    /// Stops a member for good.
    Stop,
    CommitRestore,
    /// Switches a host to its restored member, or starts that.
    Cutover,
    CloseRestore,
    UndoRestore,
    RollBack,
    /// A wait or a reading on which a rollback depends.
    Verify,
    Tidy,
    /// Leaves a change's trace on a host.
    Record,
    Save,
}

impl Task {
    /// A task on no host, with no steps yet. All tasks of one purpose get the same label and policy.
    pub(super) fn local(purpose: Purpose, reason: impl Into<String>) -> Self {
        use OnFailure::{GoOn, Halt};
        use OnInterrupt::{Always, Cancel, FinishIfBegun};
        let (action, on_failure, on_interrupt) = match purpose {
            Purpose::Bootstrap => (Action::Found, Halt, Cancel),
            Purpose::Join => (Action::Join, Halt, Cancel),
            Purpose::MoveLeader => (Action::Lead, Halt, Cancel),
            Purpose::Remove => (Action::Remove, Halt, Cancel),
            Purpose::Clear => (Action::Clear, GoOn, Cancel),
            Purpose::Reload => (Action::Reload, Halt, FinishIfBegun),
            Purpose::Restart => (Action::Restart, Halt, FinishIfBegun),
            Purpose::Drain => (Action::Drain, Halt, Cancel),
            Purpose::Roll => (Action::Run, Halt, FinishIfBegun),
            Purpose::Readdress => (Action::Readdress, Halt, FinishIfBegun),
            Purpose::Repair => (Action::Repair, GoOn, Cancel),
            Purpose::Wait => (Action::Wait, GoOn, Cancel),
            Purpose::Renew => (Action::Renew, Halt, Cancel),
            Purpose::Trust => (Action::Trust, Halt, Cancel),
            Purpose::Revoke => (Action::Revoke, GoOn, Cancel),
            Purpose::Adopt => (Action::Adopt, Halt, Cancel),
            Purpose::Defrag => (Action::Defrag, Halt, Cancel),
            Purpose::Disarm => (Action::Disarm, Halt, Cancel),
            Purpose::Grant => (Action::Grant, Halt, Cancel),
            Purpose::RevokeAccess => (Action::RevokeAccess, Halt, Cancel),
            Purpose::EnableAuth => (Action::Enable, Halt, Cancel),
            Purpose::DisableAuth => (Action::Disable, Halt, Cancel),
            Purpose::Downgrade => (Action::Downgrade, Halt, Cancel),
            Purpose::AwaitVersion | Purpose::CheckSchedule | Purpose::CheckSnapshot => (Action::Check, Halt, Cancel),
            Purpose::Schedule => (Action::Schedule, GoOn, Cancel),
            Purpose::Pull => (Action::Pull, Halt, Cancel),
            Purpose::Read => (Action::Read, GoOn, Cancel),
            Purpose::Snapshot => (Action::Snapshot, GoOn, Cancel),
            Purpose::BeginRestore | Purpose::Fill => (Action::Fill, Halt, Cancel),
            Purpose::Stop | Purpose::CommitRestore => (Action::Stop, Halt, Cancel),
            Purpose::Cutover | Purpose::CloseRestore => (Action::Restore, GoOn, Always),
            Purpose::UndoRestore | Purpose::RollBack => (Action::RollBack, Halt, Always),
            Purpose::Verify => (Action::Wait, GoOn, Always),
            Purpose::Tidy => (Action::Tidy, GoOn, Always),
            Purpose::Record => (Action::Record, GoOn, Cancel),
            Purpose::Save => (Action::Save, Halt, Always),
        };
        let (needs_flush, kills) = (purpose != Purpose::RollBack, purpose == Purpose::Stop);
        let policy = Policy { on_failure, on_interrupt, needs_flush, kills };
        let (member, reason) = (String::new(), reason.into());
        Self { purpose, action, policy, member, host: None, reason, warning: None, steps: Vec::new() }
    }

    pub(super) fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Adds steps on the task's own host.
    pub(super) fn doing(mut self, steps: impl IntoIterator<Item = HostStep>) -> Self {
        if let Some(host) = &self.host {
            self.steps.extend(steps.into_iter().map(|step| Step::Host(host.clone(), step)));
        }
        self
    }

    /// Makes one step of a record and the keys that follow it into the same folder. Rules see them apart.
    pub(super) fn merge_uploads(&mut self) {
        for mut step in std::mem::take(&mut self.steps) {
            if let (
                Some(Step::Host(_, HostStep::WriteRecord(first))),
                Step::Host(_, HostStep::WriteKeys { instance, record, .. }),
            ) = (self.steps.last(), &mut step)
                && (&first.instance.keys_dir, first.instance.owner) == (&instance.keys_dir, instance.owner)
            {
                *record = Some(first.clone());
                self.steps.pop();
            }
            self.steps.push(step);
        }
    }

    /// Whether a plan shows it in one line with the member's last task, which had this label.
    pub fn continues(&self, last: Action) -> bool {
        self.action == last && last != Action::Repair && !self.steps.first().is_some_and(Step::begins_a_reload)
    }

    /// Whether it stops a working member for a while.
    pub fn takes_a_member_down(&self) -> bool {
        matches!(self.purpose, Purpose::Reload | Purpose::Restart | Purpose::Readdress)
    }
}
