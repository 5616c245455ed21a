//! The real hosts as the engine's backend.

mod roll;
mod service;
mod start;
mod steps;
mod wait;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use quorate_core::engine::{self, Backend, Ending, Event, StepError};
use quorate_core::model::{Code, Diagnostic, HostId, Observed};
use quorate_core::planner::{Goal, LockState, Needs, Output, Question, Stage, Step, Task};
use tokio::time::Instant;

use crate::backup::Backups;
use crate::host::{Depth, Host};
use crate::session::{Cleanup, Session, unless_interrupted};

struct Hosts<'a> {
    session: &'a Session<'a>,
    backups: &'a Backups<'a>,
    goal: &'a Goal,
    may_write_state: bool,
    began: Instant,
    /// The last member with data that this run started. The lock is its successor's turn.
    last_started: tokio::sync::Mutex<Option<HostId>>,
}

/// Drives a goal to its end, and deletes the helpers that dead runs have left.
pub async fn run(backups: &Backups<'_>, goal: &Goal) -> Ending {
    let session = backups.session;
    let may_write_state = goal.may_create_state() || session.target.folder.path().exists();
    if may_write_state {
        Cleanup(session).note_new_hosts();
    }
    let hosts = Hosts { session, backups, goal, may_write_state, began: Instant::now(), last_started: None.into() };
    let options =
        engine::Options { timeout: session.run_options.timeout(), break_lock: session.run_options.break_lock };
    let ending = engine::run(&hosts, goal, &session.target.spec, options).boxed().await;
    // Another run holds the lock, so the helper containers that we saw are in use. Leave them.
    if !ending.diagnostic.as_ref().is_some_and(|diagnostic| matches!(diagnostic.code, Code::Locked | Code::LockLost)) {
        Cleanup(session).sweep().await;
    }
    ending
}

/// The observation that the planner goes by.
pub async fn observe(session: &Session<'_>, needs: Needs) -> Result<Observed, Diagnostic> {
    let mut observed = session.observer().observe(Depth::Files).boxed().await?;
    if needs.obstacles {
        session.preflight().find_obstacles(&mut observed).boxed().await;
    }
    if needs.room_for_copies {
        session.preflight().measure_for_copies(&mut observed).await;
    }
    Ok(observed)
}

async fn flush(task: &Task, host: &Host) -> Result<(), Diagnostic> {
    host.sync().await.or_else(|diagnostic| if task.policy.needs_flush { Err(diagnostic) } else { Ok(()) })
}

impl Backend for Hosts<'_> {
    async fn observe(&self, needs: Needs) -> Result<Observed, Diagnostic> {
        let observed = observe(self.session, needs).await?;
        if self.may_write_state {
            self.session.save_pins()?;
        }
        Ok(observed)
    }

    async fn diagnose(&self, observed: &Observed) -> Observed {
        self.session.observer().diagnose(observed).boxed().await
    }

    fn forget_observations(&self) {
        self.session.hosts.forget_files();
    }

    async fn check_snapshot_store(&self, observed: &Observed) -> Result<(), Diagnostic> {
        self.backups.check_automatic_snapshot(observed).boxed().await
    }

    fn check_state_store(&self) -> Result<(), Diagnostic> {
        self.session.target.folder.check_writable()
    }

    async fn lock(&self, stage: &Stage, observed: &Observed) -> Result<bool, Diagnostic> {
        let locks = self.session.locks();
        if locks.lock_hosts(stage, observed).boxed().await? {
            return Ok(true);
        }
        locks.take_state_folder().await.map(|()| false)
    }

    async fn break_locks(&self, locks: &[(HostId, String)]) -> Result<(), Diagnostic> {
        self.session.locks().break_locks(locks).boxed().await
    }

    async fn lock_states(&self, step: Option<&Step>) -> BTreeMap<HostId, LockState> {
        self.session.locks().states(|host| step.is_some_and(|step| step.asks_for_lock(host))).await
    }

    async fn begin_step(&self, task: &Task, step: &Step) {
        self.tell(Event::StepBegan(task, step));
    }

    async fn apply(&self, task: &Task, step: &Step, observed: &Observed) -> Result<Output, StepError> {
        self.apply_step(task, step, observed).boxed().await
    }

    async fn flush(&self, task: &Task) -> Result<(), Diagnostic> {
        match task.host.as_ref().map(|id| self.session.hosts.get(id)) {
            Some(Ok(host)) if host.has_unsynced() => flush(task, &host).await,
            _ => Ok(()),
        }
    }

    fn tell(&self, event: Event) {
        self.session.ui.tell(event);
    }

    fn confirm(&self, question: &Question) -> Result<(), Diagnostic> {
        self.session.ui.confirm(question)
    }

    async fn interruption(&self) {
        let _ = unless_interrupted(&*self.session.ui, std::future::pending::<()>()).await;
    }

    fn now(&self) -> Duration {
        self.began.elapsed()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }
}
