//! The snapshots that are saved before a risky step. They go to the file's bucket too, since a pipeline throws its
//! local folder away.

use std::fs::File;
use std::sync::atomic::Ordering;

use quorate_adapters::snapshot::{Kind, Name, S3Store, Saved};
use quorate_core::engine::Event;
use quorate_core::model::{Bucket, Code, Data, Diagnostic, EtcdClusterId, MemberId, Observed, Position, Source};

use super::store::SnapshotStore;
use super::{Backups, Place};
use crate::session::transfer;

impl Backups<'_> {
    /// Finds what would keep such a snapshot from being stored, while the members still run.
    pub async fn check_automatic_snapshot(&self, observed: &Observed) -> Result<(), Diagnostic> {
        if !observed.hosts.values().flatten().any(|host| host.data == Data::Present) {
            return Ok(());
        }
        self.check_encryption(observed)?;
        let Some(bucket) = self.bucket_for_copies() else { return Ok(()) };
        let probing = async { S3Store::connect(bucket, self.stall()).await?.probe().await };
        self.or_interrupted(probing).await.map_err(|diagnostic| {
            self.no_copy(diagnostic).hint("`--no-snapshot` goes on with no snapshot of the present data at all")
        })
    }

    /// Saves the data of a member that answered at the last observation, with quorum or without. If its data isn't the
    /// majority's, another member's is saved.
    pub async fn save_before(&self, label: &str, member: MemberId, observed: &Observed) -> Result<(), Diagnostic> {
        self.save_as(&self.fresh_snapshot_name(label), member, observed).await
    }

    pub(super) async fn save_as(&self, name: &Name, member: MemberId, observed: &Observed) -> Result<(), Diagnostic> {
        let sound = self.sound_members(observed, None).await?;
        let member = if sound.contains(&member) { member } else { sound.first().copied().unwrap_or(member) };
        let saved = self.take(member, name, Kind::Automatic, async { Ok(()) }).await?;
        self.copy_to_bucket(&saved).await
    }

    /// Saves a copy of a member's `snap/db`. `origin` is its cluster and where its log ended.
    pub async fn save_database(
        &self,
        database: &File,
        member: &str,
        origin: Option<(EtcdClusterId, Position)>,
        label: &str,
    ) -> Result<Source, Diagnostic> {
        let (store, name) = (self.target.snapshots(), self.fresh_snapshot_name(label));
        let request = self.request(&name, Kind::Automatic, self.cluster_id()?, member);
        let progress = transfer(self.ui, format!("saving {name} from {member}"));
        let saved = self.or_interrupted(store.put_database(database, request, origin, &progress)).await?;
        self.copy_to_bucket(&saved).await.map(|()| saved.description.source())
    }

    /// Never one that flags name for reading, which may be another cluster's.
    fn bucket_for_copies(&self) -> Option<&Bucket> {
        self.target.spec.backup.bucket.as_ref().filter(|_| !self.is_without_bucket.load(Ordering::Relaxed))
    }

    async fn copy_to_bucket(&self, saved: &Saved) -> Result<(), Diagnostic> {
        let (name, local) = (&saved.description.name, self.target.snapshots());
        self.ui.tell(Event::Note(&format!("saved the snapshot {name} in {}", local.path().display())));
        let Some(bucket) = self.bucket_for_copies() else { return Ok(()) };
        let progress = transfer(self.ui, format!("copying {name} to {}", Place::S3));
        let copying = async {
            let store = self.or_interrupted(S3Store::connect(bucket, self.stall())).await?;
            SnapshotStore::put(&store, saved, self, &progress).await
        };
        copying.await.map_err(|diagnostic| self.no_copy(diagnostic))?;
        self.ui.tell(Event::Note(&format!("copied it to {}", S3Store::url_of(bucket))));
        Ok(())
    }

    fn no_copy(&self, cause: Diagnostic) -> Diagnostic {
        if cause.code == Code::Interrupted {
            return cause;
        }
        Diagnostic::new(Code::Snapshot, "a snapshot of the present data can't be copied to the bucket")
            .because([cause])
            .hint(format!("to keep it in the local folder alone, take `s3backupconfig` out of {}", self.target.file))
    }
}
