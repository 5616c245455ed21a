//! Enters a run in the hosts' history and, for a file with operators, keeps their copies of the state up to date.
//!
//! A host that can't take either holds nothing up.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use quorate_adapters::util::lock;
use quorate_core::engine::{Ending, Event};
use quorate_core::model::{Diagnostic, History, HistoryEntry, Observed, State};
use quorate_core::planner::{Goal, Operation, Rotation, RunMemory, Stage};

use crate::session::{Session, user};

const UPLOAD_TIME: Duration = Duration::from_secs(10);
const MOST_SETTINGS: usize = 40;

pub struct HistoryWriter<'a> {
    session: &'a Session<'a>,
    goal: &'a Goal,
    /// This run's entry, and the history before it. The hosts that had that may be gone by the run's end.
    begun: Mutex<Option<(HistoryEntry, History)>>,
    is_counted: AtomicBool,
}

fn command(goal: &Goal) -> String {
    let words = match goal.operation {
        Operation::Revoke => return format!("cert revoke {}", goal.client),
        Operation::Converge if goal.plan.is_some() => "up --plan",
        Operation::Converge => "up",
        Operation::Restart => "restart",
        Operation::MoveLeader => "leader",
        Operation::Drain => "drain",
        Operation::Resume => "resume",
        Operation::Roll => "roll",
        Operation::Remove => "remove",
        Operation::Restore => "snapshot restore",
        Operation::Recover => "recover",
        Operation::UndoRestore => "snapshot restore --undo",
        Operation::Rotate(Rotation::Leaves) => "cert rotate",
        Operation::Rotate(Rotation::Begin) => "cert rotate --rotate-ca",
        Operation::Rotate(Rotation::Reissue) => "cert rotate --continue reissue",
        Operation::Rotate(Rotation::Drop) => "cert rotate --continue drop",
        Operation::Rotate(Rotation::Abort) => "cert rotate --abort",
        Operation::Adopt => "adopt",
        Operation::Defrag(_) => "defrag",
    };
    words.to_owned()
}

/// Each action of a run, with the members that it was for.
fn steps(memory: &RunMemory) -> Vec<String> {
    let mut actions: Vec<(&str, Vec<&str>)> = Vec::new();
    for event in memory.events().iter().filter(|event| event.action.is_listed() && !event.member.is_empty()) {
        match actions.iter_mut().find(|(word, _)| *word == event.action.word()) {
            Some((_, members)) if members.contains(&&*event.member) => {}
            Some((_, members)) => members.push(&event.member),
            None => actions.push((event.action.word(), vec![&event.member])),
        }
    }
    actions.into_iter().map(|(word, members)| format!("{word} {}", members.join(", "))).collect()
}

impl<'a> HistoryWriter<'a> {
    pub fn new(session: &'a Session<'a>, goal: &'a Goal) -> Self {
        Self { session, goal, begun: Mutex::default(), is_counted: AtomicBool::new(false) }
    }

    fn has_operators(&self) -> bool {
        !self.session.target.spec.operators.is_empty()
    }

    /// Whether this run has yet to write anything, so that the hosts may know more than it does.
    pub fn is_new(&self) -> bool {
        !self.is_counted.load(Ordering::Relaxed)
    }

    fn count_run(&self) -> Result<(), Diagnostic> {
        let is_first = !self.is_counted.swap(true, Ordering::Relaxed);
        if is_first && self.has_operators() { self.session.store.folder().count_run() } else { Ok(()) }
    }

    /// Comes before each stage that writes, with the locks held.
    pub async fn before(&self, stage: &Stage, observed: &Observed) {
        if lock(&self.begun).is_some() || !self.goal.enters_history_before(stage) {
            return;
        }
        let target = self.session.target;
        let entry = HistoryEntry {
            number: observed.history.next_number(),
            id: self.goal.id(),
            time: format!("{:.0}", jiff::Timestamp::now()),
            operator: target.operator().map(str::to_owned),
            user: user(),
            command: command(self.goal),
            checkout: self.session.checkout().cloned(),
            file: target.team.digest.clone(),
            plan: self.goal.plan.as_ref().map(|plan| plan.id.clone()),
            ..HistoryEntry::default()
        };
        *lock(&self.begun) = Some((entry, observed.history.clone()));
        // A restart needs no folder that can be written.
        let _ = self.count_run();
        self.upload(observed).await;
    }

    pub async fn save_state(&self, state: &State, observed: &Observed) -> Result<(), Diagnostic> {
        let folder = self.session.store.folder();
        self.count_run()?;
        if self.has_operators() {
            folder.count_save()?;
        }
        folder.save_state(state)?;
        // A founding has no host to take its entry until its first save.
        if self.has_operators() || observed.history.entries.is_empty() {
            self.upload(observed).await;
        }
        Ok(())
    }

    /// Only a run that still has its locks may call this.
    pub async fn finish(&self, ending: &Ending) {
        let result = ending.diagnostic.as_ref().map_or(HistoryEntry::DONE, |diagnostic| diagnostic.code.word());
        match lock(&self.begun).as_mut() {
            Some((entry, _)) => (entry.steps, entry.result) = (steps(&ending.memory), Some(result.to_owned())),
            None => return,
        }
        if !self.upload(&ending.after).await && ending.diagnostic.is_none() {
            self.session.ui.tell(Event::Warning("no host could note the end of this run in the history"));
        }
    }

    /// Returns false if there are hosts to take it, and none did.
    async fn upload(&self, observed: &Observed) -> bool {
        let history = lock(&self.begun).as_mut().map(|(entry, earlier)| {
            // The first trace has every setting.
            if let Some(trace) = observed.trace().filter(|trace| trace.number > 1) {
                let own = trace.settings.iter().filter(|(_, setting)| setting.change.as_ref() == Some(&entry.id));
                entry.settings = own.map(|(name, _)| name.clone()).take(MOST_SETTINGS).collect();
            }
            History::merge([&*entry].into_iter().chain(&earlier.entries).chain(&observed.history.entries))
        });
        let records =
            || observed.hosts.iter().filter_map(|(id, host)| Some((id, host.as_ref().ok()?.record.as_ref()?)));
        let hosts_trust = |trust: &str| records().any(|(_, record)| record.trust == trust);
        let state = self.has_operators().then(|| self.session.store.folder().copy(hosts_trust).ok()?).flatten();
        let (history, state) = (history.as_ref(), state.as_ref());
        if history.is_none() && state.is_none() {
            return true;
        }
        let instances: Vec<_> = records().map(|(id, record)| (id.clone(), record.instance.clone())).collect();
        let uploads = instances.into_iter().map(|(id, instance)| async move {
            let host = self.session.hosts.get(&id).ok()?;
            let upload = host.docker.with_helpers(|| host.write_history(&instance, history, state));
            tokio::time::timeout(UPLOAD_TIME, Box::pin(upload)).await.ok()?.ok()
        });
        let results = join_all(uploads).await;
        results.is_empty() || results.iter().any(Option::is_some)
    }
}
