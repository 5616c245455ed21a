//! The loop: observe, plan, lock, apply one stage, and observe again.

mod backend;
mod event;
mod stage;

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

pub use backend::{Backend, StepError};
pub use event::Event;
use futures_util::FutureExt;
use futures_util::future::{Either, select};

use crate::model::{Code, Diagnostic, HostId, Observed, Spec};
use crate::planner::{self, Decision, Goal, Purpose, RunMemory, Stage, Step};

/// The pause before a call that etcd wasn't ready for is planned again.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// etcd changes its members only once they have been connected for 5 s, so no timeout may be shorter than this.
const ETCD_WARM_UP: Duration = Duration::from_secs(10);
/// For this long after its end, an observation is as good as a new one, which would take as long on a distant host.
const STILL_FRESH: Duration = Duration::from_millis(100);
/// A stage that succeeds this often, with nothing new done between, and is still planned has no lasting effect.
const MOST_REPEATS: usize = 6;
/// The same for a save of the state folder, which comes several times in each repeated join.
const MOST_SAVES: usize = 5 * MOST_REPEATS;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How long etcd may put a call off.
    pub timeout: Duration,
    /// Whether to take the locks from a run that has them.
    pub break_lock: bool,
}

/// How a run ended.
#[derive(Debug, Default)]
pub struct Ending {
    pub diagnostic: Option<Diagnostic>,
    pub memory: RunMemory,
    /// The first observation and the last.
    pub before: Observed,
    pub after: Observed,
}

/// Drives a goal to its end. Dropping the future is like killing the command.
pub async fn run(backend: &impl Backend, goal: &Goal, spec: &Spec, options: Options) -> Ending {
    let mut run = Run {
        backend,
        goal,
        spec,
        options,
        ending: Ending::default(),
        stages: Vec::new(),
        unsettled_since: BTreeMap::new(),
        freshness: Freshness::Observed,
        observed_at: Duration::ZERO,
        locks_to_break: Vec::new(),
    };
    run.ending.diagnostic = run.until_done().await.err();
    run.ending
}

/// Runs `work` to its end, unless the operator interrupts first.
async fn unless_interrupted<T>(backend: &impl Backend, work: impl Future<Output = T>) -> Result<T, Diagnostic> {
    match select(pin!(backend.interruption()), pin!(work)).await {
        Either::Left(_) => Err(Diagnostic::new(Code::Interrupted, "interrupted")),
        Either::Right((done, _)) => Ok(done),
    }
}

struct Run<'a, B> {
    backend: &'a B,
    goal: &'a Goal,
    spec: &'a Spec,
    options: Options,
    ending: Ending,
    /// What each stage was for that ran with every step settled, and how often it has since the last new one.
    stages: Vec<(Vec<Aim>, usize)>,
    /// When etcd first put off each call that it has yet to take.
    unsettled_since: BTreeMap<String, Duration>,
    freshness: Freshness,
    observed_at: Duration,
    /// Hosts and their locks' holders, which the planner isn't shown.
    locks_to_break: Vec<(HostId, String)>,
}

/// A task's purpose, member and reason.
type Aim = (Purpose, String, String);

/// How much the last observation is good for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Freshness {
    /// It is from before a stage that only saved the state, and no longer fresh.
    Reused,
    Observed,
    Diagnosed,
}

impl<B: Backend> Run<'_, B> {
    async fn until_done(&mut self) -> Result<(), Diagnostic> {
        let backend = self.backend;
        backend.tell(Event::Observing);
        unless_interrupted(backend, self.observe()).await??;
        self.ending.before = self.ending.after.clone();
        if self.goal.saves_stopped_members() {
            backend.check_snapshot_store(&self.ending.after).await?;
        }
        loop {
            match self.decide().await? {
                Decision::Run(stage) => self.lock_and_apply(stage).await?,
                Decision::Ask(question) => {
                    backend.confirm(&question)?;
                    self.ending.memory.agreed.push(question);
                    // The answer may have taken hours.
                    backend.forget_observations();
                    self.observe().await?;
                }
                Decision::Done => return self.break_locks().await.map(drop),
                Decision::Stop(diagnostic) => return Err(diagnostic),
                Decision::Interrupted => return Err(planner::interruption(self.goal, self.spec, &self.ending.after)),
            }
        }
    }

    /// Plans, and observes more closely whenever the last observation can't bear the decision.
    async fn decide(&mut self) -> Result<Decision, Diagnostic> {
        loop {
            let is_interrupted = self.backend.interruption().now_or_never().is_some();
            self.ending.memory.is_interrupted = is_interrupted;
            let decision = planner::plan(self.goal, self.spec, &self.ending.after, &self.ending.memory);
            match self.freshness {
                Freshness::Reused if is_interrupted || !decision.only_adds() => self.observe().await?,
                Freshness::Observed if !is_interrupted && self.goal.needs_diagnosis(&decision) => {
                    if let Ok(diagnosed) =
                        unless_interrupted(self.backend, self.backend.diagnose(&self.ending.after)).await
                    {
                        self.ending.after = diagnosed;
                    }
                    self.freshness = Freshness::Diagnosed;
                }
                _ => return Ok(decision),
            }
        }
    }

    async fn observe(&mut self) -> Result<(), Diagnostic> {
        let mut observed = self.backend.observe(self.goal.needs()).await?;
        if self.options.break_lock {
            let hosts = observed.hosts.iter_mut();
            self.locks_to_break =
                hosts.filter_map(|(id, host)| Some((id.clone(), host.as_mut().ok()?.locked_by.take()?))).collect();
        }
        (self.ending.after, self.freshness, self.observed_at) = (observed, Freshness::Observed, self.backend.now());
        // Hosts that have cut this run off look unreachable, and the planner would give advice for that.
        match planner::check_locks(&self.backend.lock_states(None).await) {
            Err(diagnostic) if diagnostic.code == Code::LockLost => Err(diagnostic),
            _ => Ok(()),
        }
    }

    /// Comes only after the planner's guards and the operator's answers, since the lock may be another cluster's.
    async fn break_locks(&mut self) -> Result<bool, Diagnostic> {
        let locks = std::mem::take(&mut self.locks_to_break);
        self.options.break_lock = false;
        if locks.is_empty() { Ok(false) } else { self.backend.break_locks(&locks).await.map(|()| true) }
    }

    async fn lock_and_apply(&mut self, stage: Stage) -> Result<(), Diagnostic> {
        if self.goal.needs_writable_state(&stage, &self.ending.memory) {
            self.backend.check_state_store()?;
        }
        let has_new_locks = self.goal.locks_before(&stage)
            && (self.break_locks().await? | self.backend.lock(&stage, &self.ending.after).await?);
        // What was seen before the lock may be out of date, so a stage that writes is planned again.
        if has_new_locks && stage.steps().any(Step::writes) {
            return self.observe().await;
        }
        self.apply(&stage).await?;
        let Some(saved) = stage.mere_bookkeeping(self.spec, &self.ending.after, &self.ending.memory) else {
            return self.observe().await;
        };
        self.ending.after.state = Some(saved.clone());
        if self.backend.now() > self.observed_at + STILL_FRESH {
            self.freshness = Freshness::Reused;
        }
        Ok(())
    }

    async fn apply(&mut self, stage: &Stage) -> Result<(), Diagnostic> {
        // Steps are no guide: a founding that is begun again and again has new ids each time.
        let aims: Vec<_> =
            stage.tasks.iter().map(|task| (task.purpose, task.member.clone(), task.reason.clone())).collect();
        let known = self.stages.iter().position(|(done, _)| *done == aims);
        let repeats = known.map_or(0, |index| self.stages[index].1);
        let most = if aims.iter().all(|(purpose, ..)| *purpose == Purpose::Save) { MOST_SAVES } else { MOST_REPEATS };
        if let Some(step) = stage.steps().next().filter(|_| repeats >= most) {
            let diagnostic = Diagnostic::new(Code::Internal, format!("this step has no effect: {step}"));
            return Err(diagnostic.hint("see `quorate status`"));
        }
        let results = stage::run(self.backend, stage, &self.ending.after).await;
        let (mut is_settled, mut lost_lock) = (true, None);
        for (task, results) in stage.tasks.iter().zip(results) {
            for (step, result) in task.steps.iter().zip(results) {
                let call = format!("{} {step}", task.member);
                let outcome = match result {
                    Ok(output) => Ok(output),
                    Err(StepError::Failed(diagnostic)) if diagnostic.code == Code::LockLost => {
                        lost_lock = Some(diagnostic);
                        continue;
                    }
                    Err(StepError::Failed(diagnostic)) => Err(diagnostic),
                    Err(StepError::Unsettled(diagnostic)) => {
                        self.ending.memory.has_unsettled_call = true;
                        let now = self.backend.now();
                        let since = *self.unsettled_since.entry(call.clone()).or_insert(now);
                        if now < since + self.options.timeout.max(ETCD_WARM_UP) {
                            is_settled = false;
                            continue;
                        }
                        Err(Diagnostic::new(Code::Timeout, format!("couldn't {step} in time")).because([diagnostic]))
                    }
                };
                self.unsettled_since.remove(&call);
                self.ending.memory.record(task, step, outcome);
            }
        }
        match known {
            _ if !is_settled => self.backend.sleep(RETRY_AFTER).await,
            Some(index) => self.stages[index].1 += 1,
            None => {
                self.stages.iter_mut().for_each(|(_, repeats)| *repeats = 0);
                self.stages.push((aims, 1));
            }
        }
        lost_lock.map_or(Ok(()), Err)
    }
}
