//! What the engine must find out for the planner, beyond the usual observation.

use super::{Decision, Goal, Operation, Purpose, RunMemory, Stage, Step};
use crate::model::Code;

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
        use Operation::{Converge, Recover, Remove, Restore, Rotate, UndoRestore};
        Needs {
            obstacles: matches!(self.operation, Converge | Restore | Recover | Rotate(_)),
            room_for_copies: matches!(self.operation, Restore | Recover | Remove | UndoRestore) || self.allow_downgrade,
        }
    }

    /// Whether it stops the members to save their data, so that the snapshot's destination must be tried first.
    pub fn saves_stopped_members(&self) -> bool {
        matches!(self.operation, Operation::Restore | Operation::Recover | Operation::Remove) && !self.no_snapshot
    }

    /// Only a run that may found or adopt a cluster makes the state folder.
    pub fn may_create_state(&self) -> bool {
        matches!(self.operation, Operation::Converge | Operation::Restore | Operation::Adopt)
    }

    /// Whether a decision ends the run with a word on the members' health, and so needs their diagnosis. A restore or
    /// rotation that has reached its end must not fail for a full disk, since it would be run again.
    pub fn needs_diagnosis(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Done => matches!(self.operation, Operation::Converge | Operation::Restart | Operation::Defrag(_)),
            Decision::Stop(diagnostic) => matches!(diagnostic.code, Code::Unhealthy | Code::NoQuorum | Code::Quorum),
            _ => false,
        }
    }

    /// Whether a stage is the run's first change that the state folder may have to record.
    pub fn needs_writable_state(&self, stage: &Stage, memory: &RunMemory) -> bool {
        let counts = |purpose, step: &Step| {
            use Purpose::{Cutover, Repair, RollBack, Tidy};
            step.changes_cluster() && !matches!(purpose, Repair | RollBack | Cutover | Tidy)
        };
        !matches!(self.operation, Operation::Restart | Operation::Defrag(_))
            && stage.tasks.iter().any(|task| task.steps.iter().any(|step| counts(task.purpose, step)))
            && !memory.events().iter().any(|event| counts(event.purpose, &event.step))
    }
}
