//! The snapshot that is saved before data is given up.

use super::history::Event;
use super::view::View;
use super::{Action, Flow, Step, Task, run, stop};
use crate::model::Trouble;

fn attempts<'a>(view: &'a View) -> impl DoubleEndedIterator<Item = &'a Event> {
    view.history.events().iter().filter(|event| event.action == Action::Snapshot)
}

/// Whether this run has saved one, or needn't.
pub fn is_saved(view: &View) -> bool {
    view.goal.no_snapshot || attempts(view).any(|event| event.outcome.is_ok())
}

/// Why no snapshot is saved, after a try through a member that answers.
fn failure(view: &View) -> Option<Trouble> {
    let attempt = attempts(view).rfind(|event| matches!(event.step, Step::SaveSnapshot(..)))?;
    attempt.failure().map(|trouble| explain(trouble.clone().at(&attempt.member)))
}

pub fn explain(cause: Trouble) -> Trouble {
    Trouble::new(cause.code, "can't save a snapshot of the present data first")
        .because([cause])
        .hint("mend the cause, or go on without a snapshot by adding `--no-snapshot`")
}

/// Breaks until a snapshot is saved from the most advanced member that answers, if one does.
pub fn save(view: &View, label: &'static str) -> Flow {
    if is_saved(view) {
        return Flow::Continue(());
    }
    failure(view).map_or(Flow::Continue(()), stop)?;
    let voters = view.observed.voters().filter_map(|member| Some((member, view.observed.answers.get(&member.id)?)));
    let best = voters.max_by_key(|(_, answer)| (answer.serves, answer.applied_index));
    run(best.map(|(member, _)| {
        let task = Task::local(Action::Snapshot, "keep the present data");
        Task { member: view.sites.name_of(member), ..task }.then(Step::SaveSnapshot(member.id, label))
    }))
}
