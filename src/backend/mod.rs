//! The real hosts as the engine's backend.

mod history;
mod roll;
mod service;
mod start;
mod steps;
mod wait;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use history::HistoryWriter;
use quorate_core::engine::{self, Backend, Ending, Event, StepError};
use quorate_core::model::{Code, Diagnostic, HostId, Observed};
use quorate_core::planner::{Goal, LockState, Needs, Output, Question, Stage, Step, Task};
use tokio::sync::{Mutex, SetOnce};
use tokio::time::Instant;

use crate::backup::Backups;
use crate::host::{Depth, Host};
use crate::session::{Cleanup, Session, unless_interrupted};

struct Hosts<'a> {
    session: &'a Session<'a>,
    backups: &'a Backups<'a>,
    goal: &'a Goal,
    history: HistoryWriter<'a>,
    may_write_state: bool,
    began: Instant,
    /// The last member with data that this run started. The lock is its successor's turn.
    last_started: Mutex<Option<HostId>>,
    /// Set once this run has tried to start a member with no data.
    has_started_one: SetOnce<()>,
}

/// Drives a goal to its end, and deletes the helpers that dead runs have left.
pub async fn run(backups: &Backups<'_>, goal: &Goal) -> Ending {
    let session = backups.session;
    let may_write_state = goal.may_create_state() || session.target.folder.path().exists();
    if may_write_state {
        Cleanup(session).note_new_hosts();
    }
    let history = HistoryWriter::new(session, goal);
    let hosts = Hosts {
        session,
        backups,
        goal,
        history,
        may_write_state,
        began: Instant::now(),
        last_started: None.into(),
        has_started_one: SetOnce::new(),
    };
    let options =
        engine::Options { timeout: session.run_options.timeout(), break_lock: session.run_options.break_lock };
    let mut ending = engine::run(&hosts, goal, &session.target.spec, options).boxed().await;
    while hosts.outwaits_lock(&mut ending).boxed().await {
        ending = engine::run(&hosts, goal, &session.target.spec, options).boxed().await;
    }
    if ending.diagnostic.as_ref().is_none_or(|diagnostic| diagnostic.code != Code::LockLost) {
        hosts.history.finish(&ending).boxed().await;
    }
    // Another run holds the lock, so the helper containers that we saw are in use. Leave them.
    if !ending.diagnostic.as_ref().is_some_and(|diagnostic| matches!(diagnostic.code, Code::Locked | Code::LockLost)) {
        Cleanup(session).sweep().await;
    }
    ending
}

/// The observation that the planner goes by.
pub async fn observe(session: &Session<'_>, needs: Needs) -> Result<Observed, Diagnostic> {
    let mut observed = session.observer().observe(Depth::Files).boxed().await?;
    session.add_history(&mut observed);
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

impl Hosts<'_> {
    /// Whether the run met another's lock, and that run has ended within `--lock-timeout`.
    async fn outwaits_lock(&self, ending: &mut Ending) -> bool {
        let locked = ending.diagnostic.as_ref().filter(|diagnostic| diagnostic.code == Code::Locked);
        let Some((locked, patience)) = locked.zip(self.session.run_options.lock_timeout) else { return false };
        self.tell(Event::Note(&format!("waiting: {}", locked.message)));
        let waited = match self.session.await_locks(self.began + patience).await {
            Ok(true) => self.catch_up().await.map(|()| true),
            waited => waited,
        };
        waited.unwrap_or_else(|diagnostic| {
            ending.diagnostic = Some(diagnostic);
            false
        })
    }

    /// Another run may have ended since the session began.
    async fn catch_up(&self) -> Result<(), Diagnostic> {
        if self.history.is_new() {
            self.session.catch_up().boxed().await?;
        }
        self.session.store.folder().save_unsaved()
    }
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
            return self.catch_up().await.map(|()| true);
        }
        locks.take_state_folder().await?;
        self.history.before(stage, observed).boxed().await;
        Ok(false)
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
