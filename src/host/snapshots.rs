//! A host's folder as a place for snapshots.

use std::fs::File;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Host, split};
use crate::docker::{Entry, Folder, Item, Kind, Overwrite, Pace};
use crate::model::{Code, Owner, Trouble};
use crate::snapshot::{Description, INDEX, Name, Stored, taken};
use crate::util::random;

/// Where RKE keeps its own.
pub const RKE_FOLDER: &str = "/opt/rke/etcd-snapshots";
/// Holds uploads until they are whole. Docker can't delete a file, but it can empty a folder.
const INCOMING: &str = ".incoming";
/// Enough for ten thousand descriptions.
const INDEX_LIMIT: usize = 32 << 20;
/// Where Docker is reached through a command, sshd allows only ten connections at once.
const AT_ONCE: usize = 3;

impl Host {
    /// The snapshots that have a description. To name a folder's other files, Docker would have to send them all.
    pub async fn snapshots(&self, path: &str) -> Result<Vec<Stored>, Trouble> {
        let Some(folder) = self.docker.open_folder(path).await? else { return Ok(Vec::new()) };
        let entries = folder.read(INDEX, INDEX_LIMIT).await?.unwrap_or_default();
        let descriptions = entries.iter().filter_map(|entry| match &entry.kind {
            Kind::File(bytes) => Description::parse(bytes).filter(|it| entry.path == format!("{}.json", it.name)),
            _ => None,
        });
        let files = descriptions.map(|it| (it.name.clone(), it.file(), Some(it))).collect();
        those_there(&folder, files).await
    }

    /// The files in a folder that have this name, with or without a description.
    pub async fn find_snapshot(&self, path: &str, name: &Name) -> Result<Vec<Stored>, Trouble> {
        let Some(folder) = self.docker.open_folder(path).await? else { return Ok(Vec::new()) };
        let description = folder.read_file(&Description::path(name), Description::LARGEST).await?;
        let description = description.and_then(|bytes| Description::parse(&bytes));
        let files = name
            .files()
            .into_iter()
            .map(|file| (Name::of_file(&file).unwrap_or_else(|| name.clone()), file, description.clone()));
        those_there(&folder, files.collect()).await
    }

    /// Fails if a snapshot in the folder has the name.
    pub async fn check_snapshot_free(&self, path: &str, name: &Name) -> Result<(), Trouble> {
        let is_taken = self.find_snapshot(path, name).await?.iter().any(|stored| stored.name == *name);
        if is_taken { Err(taken(name, path)) } else { Ok(()) }
    }

    /// Writes a file as it is stored.
    pub async fn get_snapshot(&self, path: &str, stored: &Stored, into: &File, pace: Pace<'_>) -> Result<(), Trouble> {
        let gone = || Trouble::new(Code::Snapshot, "it has just been deleted");
        let folder = self.docker.open_folder(path).await?.ok_or_else(gone)?;
        folder.download_file(&stored.file, into, pace).await?.map(drop).ok_or_else(gone)
    }

    /// Only a file that is whole and on the disk gets its name. [`Self::clear_incoming`] follows, whatever happens.
    pub async fn put_snapshot(
        &self,
        path: &str,
        description: &Description,
        file: &File,
        pace: Pace<'_>,
    ) -> Result<(), Trouble> {
        let (owner, size) = (Owner::default(), description.file_size);
        if self.docker.open_folder(path).await?.is_none() {
            // Docker would make it readable by all.
            let (parent, name) = split(path);
            let parent = self.docker.make_folder(parent).await?;
            parent.upload(&[Item::Folder(name.to_owned())], owner, pace).await?;
        }
        let folder = self.docker.make_folder(path).await?;
        let partial = format!("{INCOMING}/{:016x}", random() >> 64);
        let data = Item::File { path: partial.clone(), from: file, range: 0..size, extra: Vec::new() };
        folder.upload(&[Item::Folder(INCOMING.to_owned()), data], owner, pace).await?;
        self.has_written(path);
        self.sync().await;
        if folder.stat(&partial).await?.map(|stat| stat.size) != Some(size) {
            return Err(Trouble::new(Code::Snapshot, "the upload didn't arrive whole"));
        }

        self.check_snapshot_free(path, &description.name).await?;
        // A description counts only once its file is there, so it comes first.
        let extra = description.to_json().into_bytes();
        let items = [
            Item::Folder(INDEX.to_owned()),
            Item::File { path: Description::path(&description.name), from: file, range: 0..0, extra },
            Item::HardLink { path: description.file(), to: partial },
        ];
        folder.upload(&items, owner, Pace { progress: &|_, _| {}, ..pace }).await?;
        self.has_written(path);
        self.sync().await;
        Ok(())
    }

    /// Drops the uploads of this run and of killed ones. A failure leaves them to the next.
    pub async fn clear_incoming(&self, path: &str) {
        if let Ok(Some(folder)) = self.docker.open_folder(path).await {
            let entries = [Kind::File(Vec::new()), Kind::Folder].map(|kind| Entry { path: INCOMING.to_owned(), kind });
            let _ = folder.write(&entries, Owner::default(), Overwrite::AnyKind).await;
        }
    }
}

async fn those_there(
    folder: &Folder<'_>,
    files: Vec<(Name, String, Option<Description>)>,
) -> Result<Vec<Stored>, Trouble> {
    let looks = stream::iter(files).map(|(name, file, description)| async move {
        let Some(stat) = folder.stat(&file).await? else { return Ok(None) };
        let stored = Stored { name, file, file_size: stat.size, modified: stat.modified, description: None };
        Ok::<_, Trouble>(Some(stored.described(description)))
    });
    Ok(looks.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
