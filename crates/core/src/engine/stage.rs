//! Runs a stage's tasks side by side, and each task's steps in order.

use futures_util::future::join_all;

use super::{Backend, Event, StepError, unless_interrupted};
use crate::model::{Code, Observed};
use crate::planner::{Output, Stage, Step, Task, check_locks};

pub type StepResult = Result<Output, StepError>;

/// The results of each task's steps, as far as it got. A step that was cancelled has none.
pub async fn run(backend: &impl Backend, stage: &Stage, observed: &Observed) -> Vec<Vec<StepResult>> {
    backend.tell(Event::StageBegan(stage));
    join_all(stage.tasks.iter().map(|task| run_task(backend, task, observed))).await
}

async fn run_task(backend: &impl Backend, task: &Task, observed: &Observed) -> Vec<StepResult> {
    backend.tell(Event::TaskBegan(task));
    let (mut results, mut is_cancelled) = (Vec::new(), false);
    for step in &task.steps {
        backend.begin_step(task, step).await;
        let applying = run_step(backend, task, step, observed);
        let result =
            if task.may_cancel(step) { unless_interrupted(backend, applying).await.ok() } else { Some(applying.await) };
        match &result {
            Some(Ok(_)) => backend.tell(Event::StepEnded(task, step, None)),
            Some(Err(StepError::Failed(diagnostic))) => backend.tell(Event::StepEnded(task, step, Some(diagnostic))),
            Some(Err(StepError::Unsettled(_))) => {}
            None => is_cancelled = true,
        }
        results.extend(result);
        if is_cancelled || results.last().is_some_and(Result::is_err) {
            break;
        }
    }
    if let (Err(diagnostic), Some(last @ Ok(_))) = (backend.flush(task).await, results.last_mut()) {
        *last = Err(diagnostic.into());
    }
    match results.last() {
        _ if is_cancelled => {}
        Some(Err(StepError::Unsettled(diagnostic))) => backend.tell(Event::Waiting(task, &diagnostic.message)),
        Some(Err(StepError::Failed(diagnostic))) => backend.tell(Event::TaskEnded(task, Some(diagnostic))),
        _ => backend.tell(Event::TaskEnded(task, None)),
    }
    results
}

async fn run_step(backend: &impl Backend, task: &Task, step: &Step, observed: &Observed) -> StepResult {
    match check_locks(&backend.lock_states(Some(step)).await) {
        Err(diagnostic) if step.writes() || diagnostic.code == Code::LockLost => Err(diagnostic.into()),
        _ => backend.apply(task, step, observed).await,
    }
}
