//! The snapshot that is saved before data is given up.

use crate::model::Diagnostic;
use crate::planner::memory::Event;
use crate::planner::view::View;
use crate::planner::{Flow, Purpose, Step, Task, run, stop};

fn attempts(events: &[Event]) -> impl DoubleEndedIterator<Item = &Event> {
    events.iter().filter(|event| matches!(event.step, Step::SaveSnapshot(..)))
}

fn is_saved_in(view: &View, events: &[Event]) -> bool {
    view.goal.no_snapshot || attempts(events).any(|event| event.outcome.is_ok())
}

/// Why no snapshot is saved, after a try through a member that answers.
fn failure(events: &[Event]) -> Option<Diagnostic> {
    let attempt = attempts(events).next_back()?;
    attempt.failure().map(|diagnostic| explain(diagnostic.clone().at(&attempt.member)))
}

pub fn explain(cause: Diagnostic) -> Diagnostic {
    Diagnostic::new(cause.code, "can't save a snapshot of the present data first")
        .because([cause])
        .hint("fix the cause, or go on without a snapshot by adding `--no-snapshot`")
}

/// Breaks until a snapshot is saved from a member that serves, else from the most advanced that answers, if one does.
pub fn save(view: &View, label: &'static str) -> Flow {
    save_unless_in(view, label, view.memory.events())
}

/// The same, but one from before this run's last reload or restore doesn't count.
pub fn save_afresh(view: &View, label: &'static str) -> Flow {
    let mut stretches = view
        .memory
        .events()
        .rsplit(|event| matches!(event.purpose, Purpose::Reload | Purpose::Cutover | Purpose::CloseRestore));
    save_unless_in(view, label, stretches.next().unwrap_or_default())
}

fn save_unless_in(view: &View, label: &'static str, events: &[Event]) -> Flow {
    if is_saved_in(view, events) {
        return Flow::Continue(());
    }
    failure(events).map_or(Flow::Continue(()), stop)?;
    let voters = view.observed.voters().filter_map(|member| Some((member, view.observed.answers.get(&member.id)?)));
    let best = voters.max_by_key(|(_, answer)| (answer.serves, (!answer.serves).then_some(answer.applied_index)));
    run(best.map(|(member, _)| {
        let task = Task::local(Purpose::Snapshot, "keep the present data");
        Task { member: view.nodes.name_of(member), ..task }.then(Step::SaveSnapshot(member.id, label))
    }))
}
