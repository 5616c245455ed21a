//! What the engine must find out for the planner, beyond the usual observation.

use crate::model::{Code};
use super::{Decision, Goal, Purpose, RunMemory, Stage, Step, Work};

/// The parts of an observation that cost calls of their own.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// What would keep a host from getting a new member.
    pub obstacles: bool,
    /// The sizes that say whether a host has room for a copy of data.
    pub room_for_copies: bool,
}

impl Goal {
    pub fn needs(&self) -> Needs {
        use Work::{Converge, Recover, Remove, Restore, Rotate, UndoRestore};
        Needs {
            obstacles: matches!(self.work, Converge | Restore | Recover | Rotate(_)),
            room_for_copies: matches!(self.work, Restore | Recover | Remove | UndoRestore) || self.allow_downgrade,
        }
    }

    /// Whether it stops the members to save their data, so that the snapshot's destination must be tried first.
    pub fn saves_stopped_members(&self) -> bool {
        matches!(self.work, Work::Restore | Work::Recover | Work::Remove) && !self.no_snapshot
    }

    /// Only a run that may found or adopt a cluster makes the state folder.
    pub fn may_create_state(&self) -> bool {
        matches!(self.work, Work::Converge | Work::Restore | Work::Adopt)
    }

    /// Whether a decision ends the run with a word on the members' health, and so needs their diagnosis. A restore or
    /// rotation that has reached its end must not fail for a full disk, since it would be run again.
    pub fn needs_diagnosis(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Done => matches!(self.work, Work::Converge | Work::Restart | Work::Defrag(_)),
            Decision::Stop(trouble) => matches!(trouble.code, Code::Unhealthy | Code::NoQuorum | Code::Quorum),
            _ => false,
        }
    }

    /// Whether a stage is the run's first change that the state folder may have to record.
    pub fn needs_writable_state(&self, stage: &Stage, memory: &RunMemory) -> bool {
        let counts = |purpose, step: &Step| {
            use Purpose::{Cutover, Repair, RollBack, Tidy};
            step.changes_cluster() && !matches!(purpose, Repair | RollBack | Cutover | Tidy)
        };
        !matches!(self.work, Work::Restart | Work::Defrag(_))
            && stage.tasks.iter().any(|task| task.steps.iter().any(|step| counts(task.purpose, step)))
            && !memory.events().iter().any(|event| counts(event.purpose, &event.step))
    }
}
