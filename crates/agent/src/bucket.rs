//! The loop that copies snapshots to the bucket, where one for each interval is enough for the whole cluster.

use std::sync::atomic::Ordering;
use std::time::Duration;

use quorate_adapters::snapshot::{S3Store, Saved};
use quorate_adapters::util::lock;
use quorate_core::model::{Bucket, Diagnostic};

use super::agent::{Agent, Ours, now};
use super::rules::Turn;

/// For a member that can't be asked. What it took while it could is still worth having.
const LAST_TURN: Turn = 4;
/// The seconds for each turn before a snapshot goes up only because of a gap. Another member's changes may yet fill it.
const GAP_DELAY: i64 = 10;

impl Agent<'_> {
    /// Never returns.
    pub async fn keep_bucket(&self) {
        let Some(bucket) = self.settings.bucket() else { return std::future::pending().await };
        let (mut failures, mut must_prune) = (0_u32, false);
        loop {
            let result = Box::pin(self.tend_bucket(&bucket, &mut must_prune)).await;
            self.report(|progress| progress.upload_error = result.as_ref().err().map(|it| self.failure(it)));
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            let pause = result.unwrap_or(Some(self.rules.retry_after(failures)));
            let pause = pause.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.unsigned_abs()));
            let _ = tokio::time::timeout(pause, self.taken.notified()).await;
        }
    }

    /// Uploads the host's newest snapshot if it is this member's turn. Returns the seconds until it may be.
    async fn tend_bucket(&self, bucket: &Bucket, must_prune: &mut bool) -> Result<Option<i64>, Diagnostic> {
        let store = self.connect(bucket).await?;
        let turn = Box::pin(self.turn()).await.unwrap_or(LAST_TURN);
        let on_host = self.ours(self.store.list()?);
        let local = self.newest(&on_host);
        // Members that a restore has replaced may be back, with their schedulers. Neither cluster may stand in for the
        // other, or prune its snapshots.
        let mut uploaded = self.ours(store.list().await?);
        uploaded
            .retain(|it| local.is_none_or(|local| it.description.etcd_cluster_id == local.description.etcd_cluster_id));
        self.report(|progress| progress.last_upload = self.newest(&uploaded).or(uploaded.last()).map(Ours::made));

        let mut pause = None;
        if let Some(local) = local {
            let due = self.rules.upload_due(local.at(), self.newest(&uploaded).map(Ours::at), turn, self.started);
            let after_a_gap = local.at() + GAP_DELAY * i64::from(turn + 1);
            pause = Some(due.unwrap_or(after_a_gap).saturating_sub(now())).filter(|seconds| *seconds > 0);
            if pause.is_none() && (due.is_some() || self.is_needed_in(store, &uploaded, local).await?) {
                Box::pin(self.upload_snapshot(store, local)).await?;
                self.report(|progress| progress.last_upload = Some(local.made()));
                uploaded.push(local.clone());
                *must_prune = true;
            }
            lock(&self.compressed).take_if(|it| pause.is_none() && it.description.name == local.description.name);
        }
        // Only after an upload, and whichever member made them, so that those of members that have left go too.
        if *must_prune && local.is_some() && self.may_prune.load(Ordering::Relaxed) {
            for old in self.expired(&uploaded) {
                store.delete(&old.stored).await?;
            }
            self.prune_mirror(store, &self.bases(&uploaded)).await?;
            *must_prune = false;
        }
        Ok(pause)
    }

    /// It goes as it is if it can't be compressed: for want of room, or as an encrypted one after a restart.
    async fn upload_snapshot(&self, store: &S3Store, local: &Ours) -> Result<(), Diagnostic> {
        let compressed = lock(&self.compressed).take_if(|it| it.description.name == local.description.name);
        let saved = Saved { description: local.description.clone(), file: self.store.get(&local.stored)?, compressed };
        let smaller = self.within_space(self.store.for_bucket(&saved)).await.ok();
        let Saved { description, file, .. } = smaller.as_ref().unwrap_or(&saved);
        let result = store.put(description, file, &|_, _| {}).await;
        if result.is_ok() {
            (self.log)(&format!("uploaded {} to {}", description.file(), store.url));
        } else {
            let mut kept = lock(&self.compressed);
            *kept = kept.take().or(saved.compressed);
        }
        result
    }

    /// The leader comes first, and then the others by id.
    async fn turn(&self) -> Option<Turn> {
        let etcd = self.member().await.ok()?;
        let (id, answer) = etcd.ask().await.ok()?;
        // An upload may come long after its snapshot's check.
        self.may_prune.fetch_and(!answer.is_corrupt(), Ordering::Relaxed);
        if answer.leader == Some(id) {
            return Some(0);
        }
        let members = etcd.members().await.ok()?;
        let before = members.iter().filter(|member| member.id < id && Some(member.id) != answer.leader);
        Turn::try_from(before.count() + 1).ok()
    }
}
