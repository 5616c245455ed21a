//! Tells when the last observation still holds after a stage, so that the hosts needn't be asked again.

use super::{Decision, HostStep, MemberStep, Purpose, RunMemory, Stage, Step};
use crate::model::{Observed, Slot, Spec, State};

impl Stage {
    /// The state that this stage has just saved, if that is all that it did and an observation would find the same under it.
    pub fn mere_bookkeeping(&self, spec: &Spec, observed: &Observed, memory: &RunMemory) -> Option<&State> {
        let [task] = self.tasks.as_slice() else { return None };
        let [step @ Step::SaveState(new)] = task.steps.as_slice() else { return None };
        let is_saved = memory.events().last().is_some_and(|last| last.step == *step && last.outcome.is_ok());
        let old = observed.state.as_ref()?;
        let image = |state: &State| spec.image.resolve(state.release.as_ref().map(|release| &release.image));
        let former_hosts = |state: &State| {
            let formers = state.hosts.iter().filter(|it| !spec.nodes.iter().any(|node| node.access == it.node.access));
            formers.map(|it| (it.node.clone(), it.instance.clone())).collect::<Vec<_>>()
        };
        let guides_alike = (old.cluster, &old.epochs, &old.adoption) == (new.cluster, &new.epochs, &new.adoption)
            && old.given_up == new.given_up
            && observed.more_hosts.is_empty()
            && image(old) == image(new)
            && former_hosts(old) == former_hosts(new);
        (task.purpose == Purpose::Save && is_saved && guides_alike).then_some(new)
    }
}

impl Decision {
    /// Whether it may rest on an observation from before such a stage. Whatever could cost a vote or data may not, nor may a verdict.
    pub fn only_adds(&self) -> bool {
        use HostStep::{Await, Create, MakeFolders, Start, WriteKeys, WriteRecord};
        let adds = |step: &Step| match step {
            Step::Host(_, step) => matches!(
                step,
                WriteRecord(_) | WriteKeys { .. } | MakeFolders(_) | Create(Slot::Current, _) | Start | Await(_)
            ),
            Step::Member(_, step) => matches!(step, MemberStep::AddLearner { .. }),
            step => matches!(step, Step::SaveState(_)),
        };
        let is_growth =
            |purpose| matches!(purpose, Purpose::Bootstrap | Purpose::Join | Purpose::Tidy | Purpose::Record);
        matches!(self, Self::Run(stage) if stage.steps().all(adds) && stage.tasks.iter().all(|it| is_growth(it.purpose)))
    }
}
