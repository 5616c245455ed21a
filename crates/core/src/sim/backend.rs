//! The model as the engine's backend. The checker judges each stage and each step on its way in.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::task::Poll;
use std::time::Duration;

use super::faults::Mishap;
use super::file::{peer_addresses, ssh_addresses};
use super::machine::Condition;
use super::run::{Ending, Entry, Run, TIMEOUT};
use super::{auth, checker, disks, last_copy, revocation, team, tls};
use crate::engine::{Backend, Event, StepError};
use crate::model::{Diagnostic, HostId, Observed};
use crate::planner::{HostStep, LockState, MemberStep, Needs, Output, Question, Stage, Step, Task};

/// Enough to repair and replace each of nine members, and to take them through five minor versions.
const MOST_OBSERVATIONS: usize = 500;

pub struct Simulated<'a>(pub RefCell<Run<'a>>);

impl Simulated<'_> {
    /// Never returns if this ends the run.
    async fn with<T>(&self, act: impl FnOnce(&mut Run) -> Result<T, Ending>) -> T {
        let result = act(&mut self.0.borrow_mut());
        match result {
            Ok(value) => value,
            Err(ending) => {
                self.0.borrow_mut().cut_short = Some(ending);
                pending().await
            }
        }
    }
}

impl Backend for Simulated<'_> {
    async fn observe(&self, _: Needs) -> Result<Observed, Diagnostic> {
        let observe = |run: &mut Run| {
            run.observations += 1;
            run.log.push(Entry::Observation);
            if run.observations > MOST_OBSERVATIONS {
                return Err(Ending::Broken("doesn't end the run".to_owned()));
            }
            // etcd reads its users through Raft, behind any edit of them.
            if matches!(run.world.in_flight, Some((_, MemberStep::Auth(_)))) {
                run.world.land();
            }
            run.world.unseen.clear();
            Ok(run.links.observe(run.world, run.file, run.rng))
        };
        Ok(self.with(observe).await)
    }

    /// The model's members log nothing.
    async fn diagnose(&self, observed: &Observed) -> Observed {
        observed.clone()
    }

    fn forget_observations(&self) {}

    async fn check_snapshot_store(&self, _: &Observed) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn check_state_store(&self) -> Result<(), Diagnostic> {
        Ok(())
    }

    async fn lock(&self, stage: &Stage, observed: &Observed) -> Result<bool, Diagnostic> {
        let run = &mut *self.0.borrow_mut();
        let has_new_locks = run.locks.take(observed);
        if !has_new_locks {
            run.world.team.begin(run.goal, stage);
        }
        Ok(has_new_locks)
    }

    async fn break_locks(&self, _: &[(HostId, String)]) -> Result<(), Diagnostic> {
        unreachable!("`Upset::BreakLock` stands for the run that breaks a lock")
    }

    async fn lock_states(&self, _: Option<&Step>) -> BTreeMap<HostId, LockState> {
        let run = self.0.borrow();
        run.locks.states(&run.links.dropped)
    }

    async fn begin_step(&self, task: &Task, step: &Step) {
        let id = std::ptr::from_ref(task);
        self.0.borrow_mut().turns.ready.insert(id, matches!(step, Step::Host(_, HostStep::Await(_))));
        poll_fn(|_| self.0.borrow_mut().turns.next.take_if(|next| *next == id).map_or(Poll::Pending, Poll::Ready))
            .await;
        let upset = |run: &mut Run| {
            run.turns.ready.remove(&id);
            run.mishap = run.draw_upset(task, step)?;
            run.is_interrupted |= run.mishap == Some(Mishap::CtrlC);
            if run.mishap == Some(Mishap::KillBefore) { Err(Ending::Killed) } else { Ok(()) }
        };
        self.with(upset).await;
    }

    async fn apply(&self, task: &Task, step: &Step, _: &Observed) -> Result<Output, StepError> {
        self.with(|run| run.judge_and_perform(task, step)).await
    }

    async fn flush(&self, _: &Task) -> Result<(), Diagnostic> {
        Ok(())
    }

    fn tell(&self, event: Event) {
        if let Event::StageBegan(stage) = event {
            let run = &mut *self.0.borrow_mut();
            run.cut_short = run.begin_stage(stage).err().map(Ending::Broken);
        }
    }

    fn confirm(&self, question: &Question) -> Result<(), Diagnostic> {
        let run = &mut *self.0.borrow_mut();
        run.log.push(Entry::Question(question.clone()));
        run.agreed.push(question.clone());
        Ok(())
    }

    async fn interruption(&self) {
        poll_fn(|_| if self.0.borrow().is_interrupted { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    fn now(&self) -> Duration {
        self.0.borrow().clock
    }

    /// So a call that etcd puts off is tried three times.
    async fn sleep(&self, _: Duration) {
        self.0.borrow_mut().clock += TIMEOUT / 2;
    }
}

impl Run<'_> {
    fn begin_stage(&mut self, stage: &Stage) -> Result<(), String> {
        self.turns.tasks = stage.tasks.iter().map(std::ptr::from_ref).collect();
        self.log.extend(stage.tasks.iter().cloned().map(Entry::Task));
        checker::stage(self, stage)?;
        last_copy::note_forfeit(self.world, self.goal);
        last_copy::stage(self.world, stage)?;
        disks::check_stage(self.world, self.file, stage)?;
        stage.tasks.iter().filter_map(|task| task.warning.as_ref()).for_each(|warning| self.warn(warning));
        Ok(())
    }

    /// A warning comes before its task, which may be the last that knows of the hosts that it names.
    fn warn(&mut self, warning: &str) {
        for (index, machine) in self.world.machines.iter_mut().enumerate() {
            let mut addresses = ssh_addresses(index).into_iter().chain(peer_addresses(index).map(|it| it.to_string()));
            let is_named = addresses.any(|address| warning.contains(&format!("({address})")));
            machine.conditions.extend(is_named.then_some(Condition::GivenUp));
        }
    }

    fn judge_and_perform(&mut self, task: &Task, step: &Step) -> Result<Result<Output, StepError>, Ending> {
        self.judge_step(step).map_err(Ending::Broken)?;
        let outcome = self.perform(step);
        self.judge_world().map_err(Ending::Broken)?;
        if matches!(self.mishap, Some(Mishap::KillDuring | Mishap::KillAfter)) {
            return Err(Ending::Killed);
        }
        Ok(outcome.map_err(|diagnostic| {
            self.log.push(Entry::Note(format!("{}: can't {step}: {}", task.member, diagnostic.message)));
            let is_put_off = matches!(step, Step::Member(..)) && self.mishap != Some(Mishap::Fail);
            if is_put_off { StepError::Unsettled(diagnostic) } else { StepError::Failed(diagnostic) }
        }))
    }

    fn judge_step(&self, step: &Step) -> Result<(), String> {
        self.locks.judge(step)?;
        checker::step(self, step)?;
        auth::check_step(self, step)?;
        team::check_step(self.world, step)?;
        tls::check_step(self.world, self.goal.operation, &self.agreed, step)
    }

    fn judge_world(&mut self) -> Result<(), String> {
        tls::check_world(self.world)?;
        revocation::check_world(self.world)?;
        checker::note_consent(self.world, self.goal);
        last_copy::note_forfeit(self.world, self.goal);
        checker::world(self.world)
    }
}
