//! The loop that takes snapshots into the host's folder. It never waits for the bucket.

use std::fs::{File, TryLockError};
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use quorate_adapters::snapshot::{Kind, Name, Request, Saved};
use quorate_adapters::util::lock;
use quorate_core::model::{Diagnostic, Disk};

use super::agent::{Agent, Ours, now, sleep_towards};
use super::rules::space_needed;

/// How often the disk is measured while a snapshot is written. Others write to it too.
const MEASURE_EVERY: Duration = Duration::from_millis(50);
/// The least seconds between two extra snapshots.
const EXTRA_PAUSE: i64 = 10;
const SNAPSHOT: &str = "a snapshot";

impl Agent<'_> {
    /// Returns only when the container must start again.
    pub async fn keep_folder(&self) -> Diagnostic {
        let (mut failures, mut retry_at) = (0_u32, 0);
        loop {
            if let Err(diagnostic) = Self::check_mounts() {
                return diagnostic;
            }
            // A clock that was set back mustn't stretch the pause.
            retry_at = retry_at.min(now() + self.rules.retry_after(failures));
            if now() < retry_at {
                sleep_towards(retry_at).await;
                continue;
            }
            match self.tend_folder().await {
                Ok(due) => {
                    failures = 0;
                    tokio::select! {
                        () = sleep_towards(due) => {}
                        () = self.wake_folder.notified() => {}
                    }
                }
                Err(diagnostic) => {
                    failures = failures.saturating_add(1);
                    retry_at = now() + self.rules.retry_after(failures);
                    self.report(|progress| progress.snapshot_error = Some(self.failure(&diagnostic)));
                }
            }
        }
    }

    /// Takes a snapshot if one is due, and returns when to look again.
    async fn tend_folder(&self) -> Result<i64, Diagnostic> {
        // Two schedulers share the folder while one replaces the other.
        let guard = File::open(self.store.path());
        if guard.as_ref().is_ok_and(|folder| matches!(folder.try_lock(), Err(TryLockError::WouldBlock))) {
            return Ok(now() + 1);
        }
        let all = self.list_folder()?;
        let (extra, regular): (Vec<_>, Vec<_>) = all.iter().cloned().partition(Ours::is_extra);
        let due = self.rules.snapshot_due(self.newest(&regular).map(Ours::at), now());
        let is_extra = now() < due;
        // The recorder reports what is wrong with its files, and goes on asking for as long as it lacks a snapshot.
        let is_paused = self.newest(&extra).is_some_and(|it| (0..EXTRA_PAUSE).contains(&(now() - it.at())));
        if is_extra && (is_paused || !self.lacks_base(&all).unwrap_or(false)) {
            return Ok(due);
        }
        let taken = Box::pin(self.take(if is_extra { Ours::EXTRA } else { "scheduled" })).await?;
        self.report(|progress| progress.snapshot_error = None);
        self.taken.notify_one();
        // Only here, so that nothing is deleted while new snapshots fail.
        let all = self.list_folder()?;
        if self.may_prune.load(Ordering::Relaxed) {
            self.expired(&all).iter().try_for_each(|old| self.store.delete(&old.stored))?;
            self.prune_changes(&self.bases(&all))?;
        }
        Ok(if is_extra { due } else { self.rules.snapshot_due(Some(taken), now()) })
    }

    fn list_folder(&self) -> Result<Vec<Ours>, Diagnostic> {
        let all = self.ours(self.store.list()?);
        let newest = self.newest(&all).or(all.last());
        self.report(|progress| progress.last_snapshot = newest.map(Ours::made));
        Ok(all)
    }

    async fn take(&self, prefix: &str) -> Result<i64, Diagnostic> {
        let (settings, etcd) = (&self.settings, self.member().await?);
        let (id, answer) = etcd.ask().await?;
        *lock(&self.compressed) = None;
        self.make_room(SNAPSHOT, space_needed(answer.db_size, !settings.recipients.is_empty()))?;
        let is_sound = Box::pin(self.check_source(&etcd, id, &answer)).await;
        self.may_prune.store(is_sound == Ok(true), Ordering::Relaxed);
        is_sound?;
        let request = Request {
            name: &Name::timed(&format!("{prefix}-{}", settings.member), Timestamp::now()),
            kind: Kind::Scheduled,
            cluster: settings.cluster,
            cluster_name: &settings.cluster_name,
            member: &settings.member,
            recipients: &settings.recipients,
            has_bucket: settings.bucket().is_some(),
            stall: Duration::from_secs(settings.timeout_seconds),
        };
        let Saved { description, compressed, .. } =
            self.within_space(self.store.take(&etcd, request, async { Ok(()) }, &|_, _| {})).await?;
        *lock(&self.compressed) = compressed;
        (self.log)(&format!("took {} at revision {}", description.file(), description.revision));
        Ok(description.taken.as_second())
    }

    /// Calls `work` off once the disk has less free than its reserve.
    pub async fn within_space<T>(&self, work: impl Future<Output = Result<T, Diagnostic>>) -> Result<T, Diagnostic> {
        let mut work = Box::pin(work);
        loop {
            match tokio::time::timeout(MEASURE_EVERY, &mut work).await {
                Ok(result) => return result,
                Err(_) => self.check_space(SNAPSHOT, Disk::RESERVE)?,
            }
        }
    }
}
