//! The loop that copies recorded changes to the bucket.
//!
//! Every member sends its own, so none has to notice that another has died. What is new in the open file goes up as a
//! small object. Once that file is closed, it takes the place of its parts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_adapters::snapshot::S3Store;
use quorate_adapters::snapshot::changes::{Base, Cursor, FileName, Span};
use quorate_adapters::util::lock;
use quorate_core::model::{Bucket, Diagnostic};
use tokio::time::{Instant, sleep_until};

use super::agent::{Agent, Ours};
use super::reports::Uploaded;

/// It leaves half of the ten seconds for the upload itself.
const UPLOAD_EVERY: Duration = Duration::from_secs(4);
/// The same in milliseconds, while nothing changes.
const IDLE_UPLOAD_EVERY: i64 = 60_000;

/// What the bucket is known to have.
#[derive(Default)]
struct Mirror {
    /// The snapshots that keep changes there.
    bases: Vec<Base>,
    files: BTreeSet<FileName>,
    cursor: Option<Cursor>,
}

impl Agent<'_> {
    /// Never returns.
    pub async fn keep_mirror(&self) {
        let Some(bucket) = self.settings.bucket().filter(|_| self.settings.is_continuous()) else {
            return std::future::pending().await;
        };
        let mut mirror = Mirror::default();
        loop {
            let began = Instant::now();
            let error = Box::pin(self.tend_mirror(&bucket, &mut mirror)).await.err();
            if error.is_some() {
                mirror.bases.clear();
            }
            self.report(|it| it.mirror_error = error.map(|error| self.lasting_failure(it.mirror_error.take(), &error)));
            sleep_until(began + UPLOAD_EVERY).await;
        }
    }

    async fn tend_mirror(&self, bucket: &Bucket, mirror: &mut Mirror) -> Result<(), Diagnostic> {
        let (store, history) = (self.connect(bucket).await?, *lock(&self.history));
        // Changes are of no use before a snapshot is there.
        if !mirror.bases.iter().any(|base| history.is_none_or(|history| base.history == history)) {
            let mut histories = BTreeMap::<_, Vec<_>>::new();
            for snapshot in self.ours(store.list().await?) {
                histories.entry(snapshot.description.etcd_cluster_id).or_default().push(snapshot);
            }
            mirror.bases = histories.values().flat_map(|snapshots| self.bases(snapshots)).collect();
            mirror.files = store.list_changes(self.settings.cluster).await?.into_iter().collect();
        }
        let is_wanted = |file: &FileName| self.may_upload(file) && mirror.bases.iter().any(|base| base.needs(file));
        let reading = self.with_journal(|it| Ok((it.closed().keys().copied().collect(), it.tail(mirror.cursor)?)))?;
        let Some((closed, (tail, cursor))): Option<(BTreeSet<_>, _)> = reading else { return Ok(()) };

        let missing: Vec<_> = closed.difference(&mirror.files).copied().filter(is_wanted).collect();
        let part = FileName::scan(&tail).0.filter(is_wanted);
        let mut replaced = Vec::new();
        for name in missing {
            // It may have been pruned meanwhile.
            if let Some(bytes) = self.with_journal(|journal| journal.read(&name))?.flatten() {
                self.upload(store, mirror, name, bytes).await?;
                replaced.extend(mirror.files.iter().filter(|it| it.is_part_of(&name) && !closed.contains(it)));
            }
        }
        let is_due =
            |it: &FileName| it.last > it.after || mirror.cursor.is_none() || it.until - it.begun >= IDLE_UPLOAD_EVERY;
        if let Some(name) = part.filter(is_due) {
            self.upload(store, mirror, name, tail).await?;
            mirror.cursor = cursor;
        }
        store.delete_changes(&replaced).await?;
        let replaced = BTreeSet::from_iter(replaced);
        mirror.files.retain(|file| !replaced.contains(file));
        Ok(())
    }

    async fn upload(
        &self,
        store: &S3Store,
        mirror: &mut Mirror,
        name: FileName,
        bytes: Vec<u8>,
    ) -> Result<(), Diagnostic> {
        store.put_changes(&name, bytes).await?;
        mirror.files.insert(name);
        let uploaded = Uploaded { revision: name.last, until: name.until / 1000 };
        self.report(|it| it.uploaded = it.uploaded.filter(|before| before.until > uploaded.until).or(Some(uploaded)));
        Ok(())
    }

    /// An earlier scheduler may have had other recipients, or none.
    fn may_upload(&self, file: &FileName) -> bool {
        file.origin.recipients == self.settings.recipients_mark()
    }

    /// Whether the changes that this host records after a snapshot would be of no use in the bucket without it.
    pub async fn is_needed_in(&self, store: &S3Store, uploaded: &[Ours], local: &Ours) -> Result<bool, Diagnostic> {
        let Some(base) = Base::of(&local.description).filter(|_| self.settings.is_continuous()) else {
            return Ok(false);
        };
        if self.recorded(base.history)? < base.revision {
            return Ok(false);
        }
        let own = self.files()?.into_iter().filter(|file| self.may_upload(file));
        let spans = Span::all(self.bases(uploaded), own.chain(store.list_changes(self.settings.cluster).await?));
        Ok(!spans.iter().any(|span| span.history == base.history && span.last >= base.revision))
    }

    /// Deletes the files of these snapshots' histories that none of them needs, whichever member sent them.
    pub async fn prune_mirror(&self, store: &S3Store, bases: &[Base]) -> Result<(), Diagnostic> {
        let mut files = store.list_changes(self.settings.cluster).await?;
        let is_ours = |file: &FileName| bases.iter().any(|base| base.history == file.history());
        files.retain(|file| is_ours(file) && !bases.iter().any(|base| base.needs(file)));
        store.delete_changes(&files).await
    }
}
