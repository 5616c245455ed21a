//! Copies a snapshot to a host, without filling its disk and beside other runs that do the same.

use std::fs::File;
use std::time::Duration;

use jiff::Timestamp;
use quorate_adapters::snapshot::{Description, INDEX};
use quorate_adapters::util::random;
use quorate_core::model::{Code, Diagnostic, Owner};

use super::snapshots::{discard, first_files};
use super::{Host, split};
use crate::docker::{Entry, Folder, Item, Kind, Overwrite, Pace};

/// Holds uploads until they are whole. Docker can't delete a file, but it can empty a folder.
pub(super) const INCOMING: &str = ".incoming";
/// An upload that hasn't grown for this many seconds is of a run that was killed.
const ABANDONED_AFTER: i64 = 120;
/// How often the disk is measured during an upload. Others write to it too.
const MEASURE_EVERY: Duration = Duration::from_millis(250);

/// One snapshot on its way to a host's folder.
pub struct Upload<'a> {
    host: &'a Host,
    folder: &'a str,
    /// Its file until it is whole, from the folder's top.
    partial: String,
}

impl Host {
    /// Makes nothing yet. [`Upload::clean_up`] follows, whatever happens.
    pub fn snapshot_upload<'a>(&'a self, folder: &'a str) -> Upload<'a> {
        Upload { host: self, folder, partial: format!("{INCOMING}/{:016x}", random() >> 64) }
    }

    /// Fails unless the snapshot fits, and leaves a member whose data is on the same disk room for a second database.
    /// Returns whether the disk could be measured.
    pub async fn check_room_for_snapshot(
        &self,
        (folder, data_root): (&str, &str),
        description: &Description,
    ) -> Result<bool, Diagnostic> {
        let disks = self.disks(&[folder, data_root]).await;
        let is_shared = disks.of(folder).zip(disks.of(data_root)).is_some_and(|(one, other)| one.is_same(other));
        let bytes = description.file_size.saturating_add(if is_shared { description.size } else { 0 });
        disks.check_room(&[(folder, bytes)]).map(|()| disks.of(folder).is_some())
    }

    /// Returns once the folder's disk has less free than its reserve.
    async fn watch_room(&self, folder: &str) -> Diagnostic {
        loop {
            tokio::time::sleep(MEASURE_EVERY).await;
            let disks = self.disks(&[folder]).await;
            if let Err(diagnostic) = disks.check_room(&[(folder, 0)]) {
                return diagnostic;
            }
            if disks.of(folder).is_none() {
                return std::future::pending().await;
            }
        }
    }
}

impl Upload<'_> {
    /// Only a file that is whole and on the disk gets its name.
    pub async fn put(&self, description: &Description, file: &File, pace: Pace<'_>) -> Result<(), Diagnostic> {
        let docker = &self.host.docker;
        if docker.open_folder(self.folder).await?.is_none() {
            // Docker would make it readable by all.
            let (parent, name) = split(self.folder);
            let parent = docker.make_folder(parent).await?;
            parent.upload(&[Item::Folder(name.to_owned())], Owner::default(), Overwrite::SameKind, pace).await?;
        }
        let (folder, mut tries) = (docker.make_folder(self.folder).await?, 3);
        loop {
            let result = Box::pin(self.try_once(&folder, description, file, pace)).await;
            tries -= 1;
            // Another run may have emptied the folder of uploads just as this one began.
            let may_be_swept = result.as_ref().is_err_and(|it| matches!(it.code, Code::Snapshot | Code::Docker));
            if tries == 0 || !may_be_swept || !matches!(folder.stat(&self.partial).await, Ok(None)) {
                return result;
            }
        }
    }

    async fn try_once(
        &self,
        folder: &Folder<'_>,
        description: &Description,
        file: &File,
        pace: Pace<'_>,
    ) -> Result<(), Diagnostic> {
        let (host, owner, size) = (self.host, Owner::default(), description.file_size);
        let data = Item::File { path: self.partial.clone(), from: file, range: 0..size, extra: Vec::new() };
        let items = [Item::Folder(INCOMING.to_owned()), data];
        tokio::select! {
            sent = folder.upload(&items, owner, Overwrite::SameKind, pace) => sent?,
            diagnostic = host.watch_room(self.folder) => return Err(diagnostic),
        }
        host.has_written(self.folder);
        host.sync().await?;
        if folder.stat(&self.partial).await?.map(|stat| stat.size) != Some(size) {
            return Err(Diagnostic::new(Code::Snapshot, "the upload didn't arrive whole"));
        }

        host.check_snapshot_free(self.folder, &description.name).await?;
        // A description counts only once its file is there, so it comes first.
        let extra = description.to_json().into_bytes();
        let items = [
            Item::Folder(INDEX.to_owned()),
            Item::File { path: Description::path(&description.name), from: file, range: 0..0, extra },
            Item::HardLink { path: description.file(), to: self.partial.clone() },
        ];
        // A snapshot that was deleted from this host has left empty folders under its names.
        let is_vacant = first_files(folder, &description.file()).await?.is_empty();
        let overwrite = if is_vacant { Overwrite::AnyKind } else { Overwrite::SameKind };
        folder.upload(&items, owner, overwrite, Pace { progress: &|_, _| {}, ..pace }).await?;
        host.has_written(self.folder);
        host.sync().await
    }

    /// Drops this upload's file and those of killed runs. A failure leaves them to the next run.
    pub async fn clean_up(&self) {
        let _ = self.sweep().await;
    }

    async fn sweep(&self) -> Result<(), Diagnostic> {
        let Some(folder) = self.host.docker.open_folder(self.folder).await? else { return Ok(()) };
        if !folder.has(INCOMING).await? {
            return Ok(());
        }
        let mut next = self.partial.clone();
        loop {
            discard(&folder, [next]).await?;
            let Some(name) = first_files(&folder, INCOMING).await?.into_iter().next() else { break };
            next = format!("{INCOMING}/{name}");
            let now = Timestamp::now().as_second() + self.host.docker.clock_ahead;
            let written = folder.stat(&next).await?.and_then(|stat| stat.modified);
            // The run that writes it sweeps when it is done.
            if written.is_none_or(|time| now - time.as_second() < ABANDONED_AFTER) {
                return Ok(());
            }
        }
        let entries = [Kind::File(Vec::new()), Kind::Folder].map(|kind| Entry { path: INCOMING.to_owned(), kind });
        folder.write(&entries, Owner::default(), Overwrite::AnyKind).await
    }
}
