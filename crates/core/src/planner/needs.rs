//! What each operation needs of the engine and of the shared rules.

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

/// How the rules that hold for every operation treat one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Property {
    /// It works on the members as they are. It needs no writable state folder, and goes ahead whatever the file says of
    /// flags and backups.
    OnlyMaintains,
    /// It makes containers from the file, so the file's flags must suit the release.
    MakesMembers,
    /// It may give a host a new member, so hosts are checked first.
    PlacesMembers,
    /// It stops the members to save their data.
    SavesStoppedMembers,
    /// It copies data on the hosts, so their room is measured.
    CopiesData,
    /// It may found or adopt a cluster, and so make the state folder.
    CreatesState,
    /// It ends with a word on the members' health. A restore or rotation that has reached its end must not fail for a
    /// full disk, since it would be run again.
    EndsWithDiagnosis,
}

impl Operation {
    pub(super) fn has(self, property: Property) -> bool {
        use Property::{
            CopiesData, CreatesState, EndsWithDiagnosis, MakesMembers, OnlyMaintains, PlacesMembers,
            SavesStoppedMembers,
        };
        let properties: &[_] = match self {
            Self::Converge => &[MakesMembers, PlacesMembers, CreatesState, EndsWithDiagnosis],
            Self::Adopt => &[MakesMembers, CreatesState],
            Self::Restore => &[MakesMembers, PlacesMembers, SavesStoppedMembers, CopiesData, CreatesState],
            Self::Recover => &[MakesMembers, PlacesMembers, SavesStoppedMembers, CopiesData],
            Self::UndoRestore => &[CopiesData],
            Self::Remove => &[SavesStoppedMembers, CopiesData],
            Self::Rotate(_) => &[MakesMembers, PlacesMembers],
            Self::Revoke => &[],
            Self::Restart | Self::Resume | Self::Roll | Self::Defrag(_) => &[OnlyMaintains, EndsWithDiagnosis],
            Self::MoveLeader | Self::Drain => &[OnlyMaintains],
        };
        properties.contains(&property)
    }
}

impl Goal {
    pub fn needs(&self) -> Needs {
        Needs {
            obstacles: self.operation.has(Property::PlacesMembers),
            room_for_copies: self.operation.has(Property::CopiesData) || self.allow_downgrade,
        }
    }

    /// Whether it stops the members to save their data, so that the snapshot's destination must be tried first.
    pub fn saves_stopped_members(&self) -> bool {
        self.operation.has(Property::SavesStoppedMembers) && !self.no_snapshot
    }

    pub fn may_create_state(&self) -> bool {
        self.operation.has(Property::CreatesState)
    }

    /// Whether a decision ends the run with a word on the members' health, and so needs their diagnosis.
    pub fn needs_diagnosis(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Done => self.operation.has(Property::EndsWithDiagnosis),
            Decision::Stop(diagnostic) => matches!(diagnostic.code, Code::Unhealthy | Code::NoQuorum | Code::Quorum),
            _ => false,
        }
    }

    /// Whether the hosts must be locked before a stage. `up` asks no question after it has tried the image, so it
    /// takes the locks meanwhile.
    pub fn locks_before(&self, stage: &Stage) -> bool {
        let tries_image = stage.tasks.iter().any(|task| task.purpose == Purpose::Pull);
        stage.steps().any(Step::writes) || (tries_image && self.operation == Operation::Converge)
    }

    /// Whether the run must be in the hosts' history before this stage. A saved plan no longer fits once the trace has
    /// changed, unless the history says that it was begun.
    pub fn enters_history_before(&self, stage: &Stage) -> bool {
        let counted = stage.tasks.iter().filter(|task| task.purpose != Purpose::Record || self.plan.is_some());
        counted.flat_map(|task| &task.steps).any(Step::changes_cluster)
    }

    /// Whether a stage is the run's first change that the state folder may have to record.
    pub fn needs_writable_state(&self, stage: &Stage, memory: &RunMemory) -> bool {
        let counts = |purpose, step: &Step| {
            use Purpose::{Cutover, Repair, RollBack, Tidy};
            step.changes_cluster() && !matches!(purpose, Repair | RollBack | Cutover | Tidy)
        };
        !self.operation.has(Property::OnlyMaintains)
            && stage.tasks.iter().any(|task| task.steps.iter().any(|step| counts(task.purpose, step)))
            && !memory.events().iter().any(|event| counts(event.purpose, &event.step))
    }
}
