//! Drives a goal to its end.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::apply::Outcome;
use super::operator::unless_interrupted;
use super::{Event, Fleet};
use crate::host::Depth;
use crate::model::{Code, HostId, Observed, Trouble};
use crate::plan::{Action, Decision, Goal, History, HostStep, Margin, Stage, Step, Task, Work, plan, road};

/// The pause before a call that etcd wasn't ready for is planned again.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// etcd changes its members only once they have been connected for 5 s, so no timeout may be shorter than this.
const ETCD_WARM_UP: Duration = Duration::from_secs(10);
/// A stage that succeeds this often and is still planned has no effect.
const MOST_REPEATS: usize = 6;

/// How a run ended.
#[derive(Debug, Default)]
pub struct Ending {
    pub trouble: Option<Trouble>,
    pub history: History,
    /// The first look and the last.
    pub before: Observed,
    pub after: Observed,
    pub is_adoption: bool,
    /// Whether a membership call was left with its outcome unknown.
    has_unsettled_call: bool,
}

impl Ending {
    pub fn changed_cluster(&self) -> bool {
        self.has_unsettled_call || self.history.changed_cluster()
    }
}

/// Runs the loop, and leaves no lock or helper behind.
pub async fn run(fleet: &Fleet<'_>, goal: Goal) -> Ending {
    if may_write(fleet, &goal) {
        fleet.note_new_hosts();
    }
    let mut run = Run {
        fleet,
        ending: Ending { is_adoption: goal.work == Work::Adopt, ..Ending::default() },
        goal,
        stages: Vec::new(),
        unsettled_since: BTreeMap::new(),
        is_diagnosed: false,
        may_break_locks: fleet.manner.break_lock,
        locks_to_break: Vec::new(),
    };
    run.ending.trouble = run.until_done().await.err();
    // What looked like litter before this run met another's lock is that run's.
    if run.ending.trouble.as_ref().is_some_and(|trouble| matches!(trouble.code, Code::Locked | Code::LockLost)) {
        fleet.close().await;
    } else {
        let visits = fleet.target.folder.visits();
        let revisiting = Box::pin(fleet.revisit(visits.clone()));
        let unswept = unless_interrupted(&*fleet.operator, revisiting).await.ok();
        fleet.sweep_and_close().await;
        if let Some(unswept) = unswept.filter(|unswept| *unswept != visits) {
            let _ = fleet.folder().save_visits(&unswept);
        }
    }
    run.ending
}

/// Only a run that may found or adopt a cluster makes the state folder.
fn may_write(fleet: &Fleet, goal: &Goal) -> bool {
    matches!(goal.work, Work::Converge | Work::Restore | Work::Adopt) || fleet.target.folder.path().exists()
}

struct Run<'a> {
    fleet: &'a Fleet<'a>,
    goal: Goal,
    ending: Ending,
    /// The stages that ran with every step settled.
    stages: Vec<Stage>,
    unsettled_since: BTreeMap<String, Instant>,
    /// Whether the last look has been followed by a closer one.
    is_diagnosed: bool,
    may_break_locks: bool,
    /// Hosts and their locks' holders, which the planner isn't shown.
    locks_to_break: Vec<(HostId, String)>,
}

impl Run<'_> {
    async fn until_done(&mut self) -> Result<(), Trouble> {
        let (fleet, operator) = (self.fleet, &*self.fleet.operator);
        operator.tell(Event::Looking);
        let first_look = unless_interrupted(operator, self.look()).await;
        if may_write(fleet, &self.goal) {
            fleet.save_pins()?;
        }
        first_look??;
        self.ending.before = self.ending.after.clone();
        if matches!(self.goal.work, Work::Restore | Work::Recover | Work::Remove) && !self.goal.no_snapshot {
            Box::pin(fleet.check_automatic_snapshot(&self.ending.after)).await?;
        }

        let mut is_look_kept = false;
        loop {
            self.goal.is_interrupted = *operator.interruption().borrow();
            let decision = plan(&self.goal, &fleet.target.spec, &self.ending.after, &self.ending.history);
            if std::mem::take(&mut is_look_kept) && (self.goal.is_interrupted || !decision.only_adds()) {
                self.look().await?;
                continue;
            }
            if !self.is_diagnosed && !self.goal.is_interrupted && self.is_verdict(&decision) {
                let diagnosing = unless_interrupted(operator, Box::pin(fleet.diagnose(&self.ending.after))).await;
                if let Ok(diagnosed) = diagnosing {
                    self.ending.after = diagnosed;
                }
                self.is_diagnosed = true;
                continue;
            }
            let stage = match decision {
                Decision::Done => return self.break_locks().await.map(drop),
                Decision::Stop(trouble) => return Err(trouble),
                Decision::Run(stage) if !self.goal.is_interrupted || self.settles(&stage) => stage,
                Decision::Ask(question) if !self.goal.is_interrupted => {
                    operator.confirm(&question)?;
                    self.goal.agreed.push(question);
                    // The answer may have taken hours.
                    fleet.forget_files();
                    self.look().await?;
                    continue;
                }
                _ => return Err(self.interrupted()),
            };
            if self.is_first_to_need_saving(&stage) {
                fleet.target.folder.check_writable()?;
            }
            // What was seen before the lock may be out of date, so the stage is planned again.
            if stage.steps().any(Step::writes) {
                if self.break_locks().await? | fleet.lock_hosts(&stage, &self.ending.after).await? {
                    self.look().await?;
                    continue;
                }
                fleet.take_state_folder().await?;
            }
            self.apply(stage.clone()).await?;
            match stage.mere_bookkeeping(&fleet.target.spec, &self.ending.after, &self.ending.history) {
                Some(saved) => (self.ending.after.state, is_look_kept) = (Some(saved.clone()), true),
                None => self.look().await?,
            }
        }
    }

    /// Whether a decision ends the run with a word on the members' health. A restore or rotation that has reached its
    /// end must not fail for a full disk, since it would be run again.
    fn is_verdict(&self, decision: &Decision) -> bool {
        match decision {
            Decision::Done => matches!(self.goal.work, Work::Converge | Work::Restart | Work::Defrag(_)),
            Decision::Stop(trouble) => matches!(trouble.code, Code::Unhealthy | Code::NoQuorum | Code::Quorum),
            _ => false,
        }
    }

    /// Comes only after the planner's guards and the operator's answers: the lock may be another cluster's.
    async fn break_locks(&mut self) -> Result<bool, Trouble> {
        let locks = std::mem::take(&mut self.locks_to_break);
        self.may_break_locks = false;
        self.fleet.break_locks(&locks).await.map(|()| !locks.is_empty())
    }

    async fn look(&mut self) -> Result<(), Trouble> {
        let mut observed = self.fleet.observe(Depth::Files).await?;
        if matches!(self.goal.work, Work::Converge | Work::Restore | Work::Recover | Work::Rotate(_)) {
            self.fleet.find_obstacles(&mut observed).await;
        }
        if matches!(self.goal.work, Work::Restore | Work::Recover | Work::Remove | Work::UndoRestore)
            || self.goal.allow_downgrade
        {
            self.fleet.measure_for_copies(&mut observed).await;
        }
        if self.may_break_locks {
            let hosts = observed.hosts.iter_mut();
            self.locks_to_break =
                hosts.filter_map(|(id, host)| Some((id.clone(), host.as_mut().ok()?.locked_by.take()?))).collect();
        }
        (self.ending.after, self.is_diagnosed) = (observed, false);
        // Hosts that have cut this run off look unreachable, and the planner would give advice for that.
        match self.fleet.check_locks(|_| false).await {
            Err(trouble) if trouble.code == Code::LockLost => Err(trouble),
            _ => Ok(()),
        }
    }

    async fn apply(&mut self, stage: Stage) -> Result<(), Trouble> {
        if let Some(step) =
            stage.steps().next().filter(|_| self.stages.iter().filter(|done| **done == stage).count() >= MOST_REPEATS)
        {
            return Err(
                Trouble::new(Code::Internal, format!("this step has no effect: {step}")).hint("see `quorate status`")
            );
        }
        let outcomes = self.fleet.apply(&stage, &self.ending.after).await;
        let (mut is_settled, mut lost_lock) = (true, None);
        for (task, outcomes) in stage.tasks.iter().zip(outcomes) {
            for (step, outcome) in task.steps.iter().zip(outcomes) {
                let call = format!("{} {step}", task.member);
                let result = match outcome {
                    Outcome::Settled(Err(trouble)) if trouble.code == Code::LockLost => {
                        lost_lock = Some(trouble);
                        continue;
                    }
                    Outcome::Settled(result) => result,
                    Outcome::Cancelled => continue,
                    Outcome::Unsettled(trouble) => {
                        self.ending.has_unsettled_call = true;
                        let timeout = self.fleet.manner.timeout;
                        if self.unsettled_since.entry(call.clone()).or_insert_with(Instant::now).elapsed()
                            < timeout.max(ETCD_WARM_UP)
                        {
                            is_settled = false;
                            continue;
                        }
                        Err(Trouble::new(Code::Timeout, format!("couldn't {step} in time")).because([trouble]))
                    }
                };
                self.unsettled_since.remove(&call);
                self.ending.history.push(task, step, result);
            }
        }
        if is_settled {
            self.stages.push(stage);
        } else {
            sleep(RETRY_AFTER).await;
        }
        lost_lock.map_or(Ok(()), Err)
    }

    /// Whether a stage is this run's first change that the state folder may have to record.
    fn is_first_to_need_saving(&self, stage: &Stage) -> bool {
        let counts =
            |action: Action, step: &Step| step.changes_cluster() && action != Action::Repair && !action.settles();
        !matches!(self.goal.work, Work::Restart | Work::Defrag(_))
            && stage.tasks.iter().any(|task| task.steps.iter().any(|step| counts(task.action, step)))
            && !self.ending.history.events().iter().any(|event| counts(event.action, &event.step))
    }

    /// Whether a stage only finishes what this run began.
    fn settles(&self, stage: &Stage) -> bool {
        let brings_back = |task: &Task| {
            let mut events = task.host.iter().flat_map(|host| self.ending.history.on(host));
            let was_stopped =
                events.any(|event| matches!(event.step, Step::Host(_, HostStep::Stop | HostStep::Restart)));
            was_stopped && task.steps.iter().all(|step| matches!(step, Step::Host(_, HostStep::Start)))
        };
        let is_mere_saving = stage.tasks.iter().all(|task| task.action == Action::Save);
        stage.tasks.iter().all(|task| task.action.settles() || brings_back(task))
            && (self.ending.changed_cluster() || !is_mere_saving)
    }

    /// Says where things stand.
    fn interrupted(&self) -> Trouble {
        let observed = &self.ending.after;
        let Margin { voters, healthy } = Margin::of(observed);
        let mut trouble = Trouble::new(Code::Interrupted, "interrupted, and stopped at a safe point");
        if voters > 0 {
            trouble = trouble.cause(format!("{healthy} of {voters} voters are healthy"));
        }
        let has_road = matches!(self.goal.work, Work::Converge | Work::Remove);
        let rest = if has_road { road(&self.goal, &self.fleet.target.spec, observed).legs } else { Vec::new() };
        let rest: Vec<_> = rest.iter().map(|leg| format!("{} {}", leg.action.word(), leg.member)).collect();
        if !rest.is_empty() {
            trouble = trouble.cause(format!("still to do: {}", rest.join(", ")));
        }
        trouble.hint("run the command again to finish")
    }
}
