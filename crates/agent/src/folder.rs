//! The loop that takes snapshots into the host's folder. It never waits for the bucket.

use std::fs::{File, TryLockError};
use std::sync::atomic::Ordering;
use std::time::Duration;

use indicatif::HumanBytes;
use jiff::Timestamp;
use quorate_adapters::snapshot::{Kind, Name, Request};
use quorate_core::model::{Diagnostic, Disk};

use super::agent::{Agent, Ours, failed, now, sleep_towards};
use super::rules::space_needed;

/// How often the disk is measured while a snapshot is written. Others write to it too.
const MEASURE_EVERY: Duration = Duration::from_millis(50);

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
                    sleep_towards(due).await;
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
        let newest = self.newest(&self.list_folder()?).map(Ours::at);
        let due = self.rules.snapshot_due(newest, now());
        if now() < due {
            return Ok(due);
        }
        let taken = Box::pin(self.take()).await?;
        self.report(|progress| progress.snapshot_error = None);
        self.taken.notify_one();
        // Only here, so that nothing is deleted while new snapshots fail.
        let all = self.list_folder()?;
        if self.may_prune.load(Ordering::Relaxed) {
            self.rules.expired(&all, Ours::at, now()).iter().try_for_each(|old| self.store.delete(&old.stored))?;
        }
        Ok(self.rules.snapshot_due(Some(taken), now()))
    }

    fn list_folder(&self) -> Result<Vec<Ours>, Diagnostic> {
        let all = self.ours(self.store.list()?);
        let newest = self.newest(&all).or(all.last());
        self.report(|progress| progress.last_snapshot = newest.map(Ours::made));
        Ok(all)
    }

    async fn take(&self) -> Result<i64, Diagnostic> {
        let (settings, etcd) = (&self.settings, self.member().await?);
        let (id, answer) = etcd.ask().await?;
        self.check_space(space_needed(answer.db_size, !settings.recipients.is_empty()))?;
        let is_sound = Box::pin(self.check_source(&etcd, id, &answer)).await;
        self.may_prune.store(is_sound == Ok(true), Ordering::Relaxed);
        is_sound?;
        let request = Request {
            name: &Name::timed(&format!("scheduled-{}", settings.member), Timestamp::now()),
            kind: Kind::Scheduled,
            cluster: settings.cluster,
            cluster_name: &settings.cluster_name,
            member: &settings.member,
            recipients: &settings.recipients,
            stall: Duration::from_secs(settings.timeout_seconds),
        };
        let description = tokio::select! {
            saved = self.store.take(&etcd, request, &|_, _| {}) => saved?.description,
            diagnostic = self.watch_space() => return Err(diagnostic),
        };
        (self.log)(&format!("took {} at revision {}", description.file(), description.revision));
        Ok(description.taken.as_second())
    }

    /// Returns once the disk has less free than its reserve.
    async fn watch_space(&self) -> Diagnostic {
        loop {
            tokio::time::sleep(MEASURE_EVERY).await;
            if let Err(diagnostic) = self.check_space(Disk::RESERVE) {
                return diagnostic;
            }
        }
    }

    fn check_space(&self, needed: u64) -> Result<(), Diagnostic> {
        let folder = &self.settings.host_folder;
        let disk = rustix::fs::statvfs(self.store.path())
            .map_err(|error| failed(format!("can't tell the free space of {folder}: {error}")))?;
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        if free >= needed {
            return Ok(());
        }
        let (free, needed) = (HumanBytes(free), HumanBytes(needed));
        Err(failed(format!("{folder} has {free} free, and a snapshot needs {needed} to leave etcd room")))
    }
}
