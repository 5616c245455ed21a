//! What a run may still do after Ctrl-C: finish or undo what it began, and nothing else.

use super::{Decision, HostStep, OnInterrupt, Purpose, RunMemory, Stage, Step, Task};
use crate::model::Code;

/// The decision that an interrupted run takes in place of this one.
pub fn restrict(decision: Decision, memory: &RunMemory) -> Decision {
    match decision {
        Decision::Run(stage) if !only_finishes(&stage, memory) => Decision::Interrupted,
        Decision::Ask(_) => Decision::Interrupted,
        // Ctrl-C also ends a Docker credential helper, so the pull may fail before the run hears of it.
        Decision::Stop(why) if why.code == Code::Image && !memory.changed_cluster() => Decision::Interrupted,
        decision => decision,
    }
}

fn only_finishes(stage: &Stage, memory: &RunMemory) -> bool {
    let brings_back = |task: &Task| {
        let mut events = task.host.iter().flat_map(|host| memory.on(host));
        let was_stopped = events.any(|event| {
            matches!(event.step, Step::Host(_, HostStep::Stop | HostStep::Restart | HostStep::RunCommand))
        });
        was_stopped && task.steps.iter().all(|step| matches!(step, Step::Host(_, HostStep::Start)))
    };
    let is_mere_saving = stage.tasks.iter().all(|task| task.purpose == Purpose::Save);
    stage.tasks.iter().all(|task| task.policy.on_interrupt == OnInterrupt::Always || brings_back(task))
        && (memory.changed_cluster() || !is_mere_saving)
}

impl Task {
    /// Whether Ctrl-C ends one of its steps half-way.
    pub fn may_cancel(&self, step: &Step) -> bool {
        self.policy.on_interrupt == OnInterrupt::Cancel && step.can_be_cut_short()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Diagnostic;

    #[test]
    fn only_a_failure_that_ctrl_c_can_cause_counts_as_the_interruption() {
        let after = |code| restrict(Decision::Stop(Diagnostic::new(code, "it failed")), &RunMemory::default());
        assert!(matches!(after(Code::Image), Decision::Interrupted));
        assert!(matches!(after(Code::Docker), Decision::Stop(_)));
    }
}
