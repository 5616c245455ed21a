//! One interface to the three kinds of place that keep snapshots.

use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use quorate_adapters::snapshot::{LocalStore, Name, Progress, S3Store, Saved, Stored};
use quorate_core::engine::Event;
use quorate_core::model::Diagnostic;

use super::{Backups, Place};
use crate::docker::Pace;
use crate::host::Host;
use crate::session::unless_interrupted;

#[async_trait]
pub(super) trait SnapshotStore: Send + Sync {
    async fn list(&self) -> Result<Vec<Stored>, Diagnostic>;

    /// The files that have this name, with or without a description.
    async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic>;

    /// The file as it is stored. One from another machine is fetched into a nameless file of `scratch`.
    async fn get(&self, stored: &Stored, scratch: &LocalStore, progress: Progress<'_>) -> Result<File, Diagnostic>;

    /// A copy that fails or is interrupted leaves no part of itself behind.
    async fn put(&self, saved: &Saved, backups: &Backups<'_>, progress: Progress<'_>) -> Result<(), Diagnostic>;

    async fn delete(&self, stored: &Stored) -> Result<(), Diagnostic>;
}

impl Backups<'_> {
    /// Connects to the place, if it is on another machine.
    pub(super) async fn store(&self, place: &Place) -> Result<Box<dyn SnapshotStore>, Diagnostic> {
        Ok(match place {
            Place::Local => Box::new(self.target.snapshots()),
            Place::S3 => {
                let bucket = self.target.bucket().ok_or_else(|| self.target.no_bucket())?;
                Box::new(S3Store::connect(bucket, self.stall()).await?)
            }
            Place::Host(node, folder) => Box::new(HostStore {
                host: self.session.hosts.connect(&node.access).await?,
                member: node.name.clone(),
                folder: folder.clone(),
                stall: self.stall(),
            }),
        })
    }
}

#[async_trait]
impl SnapshotStore for LocalStore {
    async fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        Self::list(self)
    }

    async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
        Ok(Self::find(self, name))
    }

    async fn get(&self, stored: &Stored, _: &LocalStore, _: Progress<'_>) -> Result<File, Diagnostic> {
        Self::get(self, stored)
    }

    async fn put(&self, saved: &Saved, _: &Backups<'_>, _: Progress<'_>) -> Result<(), Diagnostic> {
        Self::put(self, saved).await
    }

    async fn delete(&self, stored: &Stored) -> Result<(), Diagnostic> {
        Self::delete(self, stored)
    }
}

#[async_trait]
impl SnapshotStore for S3Store {
    async fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        Self::list(self).await
    }

    async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
        Self::find(self, name).await
    }

    async fn get(&self, stored: &Stored, scratch: &LocalStore, progress: Progress<'_>) -> Result<File, Diagnostic> {
        Self::get(self, stored, scratch, progress).await
    }

    async fn put(&self, saved: &Saved, backups: &Backups<'_>, progress: Progress<'_>) -> Result<(), Diagnostic> {
        let putting = async {
            let Saved { description, file, .. } = backups.target.snapshots().for_bucket(saved).await?;
            Self::put(self, &description, &file, progress).await
        };
        let result = unless_interrupted(backups.ui, Box::pin(putting)).await;
        self.clean_up().await;
        result?
    }

    async fn delete(&self, stored: &Stored) -> Result<(), Diagnostic> {
        Self::delete(self, stored).await
    }
}

/// A folder on a host.
struct HostStore {
    host: Arc<Host>,
    member: String,
    folder: String,
    stall: std::time::Duration,
}

#[async_trait]
impl SnapshotStore for HostStore {
    async fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        self.host.snapshots(&self.folder).await
    }

    async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
        self.host.find_snapshot(&self.folder, name).await
    }

    async fn get(&self, stored: &Stored, scratch: &LocalStore, progress: Progress<'_>) -> Result<File, Diagnostic> {
        let file = scratch.scratch()?;
        self.host.get_snapshot(&self.folder, stored, &file, Pace { stall: self.stall, progress }).await.map(|()| file)
    }

    async fn put(&self, saved: &Saved, backups: &Backups<'_>, progress: Progress<'_>) -> Result<(), Diagnostic> {
        let folders = (self.folder.as_str(), backups.target.spec.settings.storage.data_root.as_str());
        let upload = self.host.snapshot_upload(&self.folder);
        let putting = async {
            if !self.host.check_room_for_snapshot(folders, &saved.description).await? {
                let why = "its free space can't be measured, as where the SSH account has no shell";
                backups.ui.tell(Event::Warning(&format!("{}: {why}", self.member)));
            }
            upload.put(&saved.description, &saved.file, Pace { stall: self.stall, progress }).await
        };
        let result = unless_interrupted(backups.ui, Box::pin(putting)).await;
        upload.clean_up().await;
        result?
    }

    async fn delete(&self, stored: &Stored) -> Result<(), Diagnostic> {
        self.host.delete_snapshot(&self.folder, stored).await
    }
}
