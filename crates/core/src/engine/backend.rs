//! What the loop needs of the world: real hosts and an operator, or the simulation's.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Event;
use crate::model::{Diagnostic, HostId, Observed};
use crate::planner::{LockState, Needs, Output, Question, Stage, Step, Task};

/// Why a step gave no output.
#[derive(Debug)]
pub enum StepError {
    Failed(Diagnostic),
    /// etcd wasn't ready, or its reply was lost. The call may yet take effect.
    Unsettled(Diagnostic),
}

impl From<Diagnostic> for StepError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Failed(diagnostic)
    }
}

/// It carries out what it is told, and decides nothing.
#[expect(async_fn_in_trait, reason = "the simulation's futures aren't Send, and the hosts' are")]
pub trait Backend {
    /// Fails only if the state folder can't be used. What fails on hosts is part of the result.
    async fn observe(&self, needs: Needs) -> Result<Observed, Diagnostic>;

    /// The same observation, with the reason why each member is down or may soon be.
    async fn diagnose(&self, observed: &Observed) -> Observed;

    /// Makes the next observation read everything anew.
    fn forget_observations(&self);

    /// Fails unless a snapshot of the present data could be stored now.
    async fn check_snapshot_store(&self, observed: &Observed) -> Result<(), Diagnostic>;

    /// Fails unless the state could be saved now.
    fn check_state_store(&self) -> Result<(), Diagnostic>;

    /// Takes the locks that this stage needs and the run lacks. Returns whether there were any.
    async fn lock(&self, stage: &Stage, observed: &Observed) -> Result<bool, Diagnostic>;

    /// Ends other runs' locks, given by host and holder.
    async fn break_locks(&self, locks: &[(HostId, String)]) -> Result<(), Diagnostic>;

    /// How each of the run's locks stands. Only the hosts that this step depends on need to be asked.
    async fn lock_states(&self, step: Option<&Step>) -> BTreeMap<HostId, LockState>;

    /// Comes before each step, whether or not that is then applied.
    async fn begin_step(&self, task: &Task, step: &Step);

    async fn apply(&self, task: &Task, step: &Step, observed: &Observed) -> Result<Output, StepError>;

    /// Gets what a task has written onto its host's disk.
    async fn flush(&self, task: &Task) -> Result<(), Diagnostic>;

    fn tell(&self, event: Event);

    /// Blocks until the operator agrees, or returns the refusal.
    fn confirm(&self, question: &Question) -> Result<(), Diagnostic>;

    /// Ends once the operator has asked the run to stop.
    async fn interruption(&self);

    /// The time since some moment before the run.
    fn now(&self) -> Duration;

    async fn sleep(&self, time: Duration);
}
