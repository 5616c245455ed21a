//! What a run tells whoever started it.

use crate::model::Diagnostic;
use crate::planner::{Stage, Step, Task};

/// Something that a run has to tell.
#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// It is connecting to hosts, or looking at them.
    Observing,
    StageBegan(&'a Stage),
    TaskBegan(&'a Task),
    StepBegan(&'a Task, &'a Step),
    StepEnded(&'a Task, &'a Step, Option<&'a Diagnostic>),
    /// Why a task takes its time.
    Waiting(&'a Task, &'a str),
    TaskEnded(&'a Task, Option<&'a Diagnostic>),
    /// What is being copied or read, how many bytes are done, and of how many. 0 is an unknown total.
    Transfer(&'a str, u64, u64),
    TransferEnded(&'a str),
    Note(&'a str),
    Warning(&'a str),
}

impl<'a> Event<'a> {
    pub fn warning(self) -> Option<&'a str> {
        match self {
            Self::Warning(text) => Some(text),
            Self::TaskBegan(task) => task.warning.as_deref(),
            _ => None,
        }
    }
}
