//! A host's folder as a place for snapshots.

use std::fs::File;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_adapters::snapshot::{Description, INDEX, Name, PARTIAL, Stored, taken};
use quorate_core::model::{Code, Diagnostic, Owner};

use super::Host;
use super::snapshot_upload::INCOMING;
use crate::docker::{Entry, Folder, Kind, Overwrite, Pace};

/// Where RKE keeps its own.
pub const RKE_FOLDER: &str = "/opt/rke/etcd-snapshots";
/// Enough of an archive for the names of hundreds of empty folders.
const FIRST_FILES: usize = 256 << 10;
/// Enough for ten thousand descriptions.
const INDEX_LIMIT: usize = 32 << 20;
/// Where Docker is reached through a command, sshd allows only ten connections at once.
const AT_ONCE: usize = 3;

impl Host {
    /// The snapshots that have a description. To name a folder's other files, Docker would have to send them all.
    pub async fn snapshots(&self, path: &str) -> Result<Vec<Stored>, Diagnostic> {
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
    pub async fn find_snapshot(&self, path: &str, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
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
    pub async fn check_snapshot_free(&self, path: &str, name: &Name) -> Result<(), Diagnostic> {
        let is_taken = self.find_snapshot(path, name).await?.iter().any(|stored| stored.name == *name);
        if is_taken { Err(taken(name, path)) } else { Ok(()) }
    }

    /// Writes a file as it is stored.
    pub async fn get_snapshot(
        &self,
        path: &str,
        stored: &Stored,
        into: &File,
        pace: Pace<'_>,
    ) -> Result<(), Diagnostic> {
        let gone = || Diagnostic::new(Code::Snapshot, "it has just been deleted");
        let folder = self.docker.open_folder(path).await?.ok_or_else(gone)?;
        folder.download_file(&stored.file, into, pace).await?.map(drop).ok_or_else(gone)
    }

    /// Deletes these snapshots, and every part of one that a killed run or scheduler has left. Other files stay.
    pub async fn delete_snapshots(&self, path: &str, snapshots: &[Stored]) -> Result<(), Diagnostic> {
        let Some(folder) = self.docker.open_folder(path).await? else { return Ok(()) };
        // The descriptions go last: a file without one would count as someone else's, and stay for ever.
        let files = snapshots.iter().map(|stored| stored.file.clone());
        let descriptions = snapshots.iter().map(|stored| Description::path(&stored.name));
        let incoming = folder.has(INCOMING).await?.then(|| INCOMING.to_owned());
        discard(&folder, incoming.into_iter().chain(files).chain(descriptions)).await?;
        self.has_written(path);
        loop {
            // Docker sends names in order, so those with a dot come first.
            let mut partial = first_files(&folder, "").await?;
            partial.retain(|name| name.starts_with(PARTIAL));
            if partial.is_empty() {
                return Ok(());
            }
            discard(&folder, partial).await?;
        }
    }
}

/// Docker's API can't delete, so an empty folder takes each path's place.
pub(super) async fn discard(folder: &Folder<'_>, paths: impl IntoIterator<Item = String>) -> Result<(), Diagnostic> {
    let replace = |path: String| [Kind::File(Vec::new()), Kind::Folder].map(|kind| Entry { path: path.clone(), kind });
    let entries: Vec<_> = paths.into_iter().flat_map(replace).collect();
    if entries.is_empty() { Ok(()) } else { folder.write(&entries, Owner::default(), Overwrite::AnyKind).await }
}

/// The names of a subfolder's first files, up to a large one. Docker can name the rest only by sending that.
pub(super) async fn first_files(folder: &Folder<'_>, path: &str) -> Result<Vec<String>, Diagnostic> {
    let entries = folder.read(path, FIRST_FILES).await?.unwrap_or_default();
    Ok(entries.into_iter().filter(|entry| matches!(entry.kind, Kind::File(_))).map(|entry| entry.path).collect())
}

async fn those_there(
    folder: &Folder<'_>,
    files: Vec<(Name, String, Option<Description>)>,
) -> Result<Vec<Stored>, Diagnostic> {
    let looks = stream::iter(files).map(|(name, file, description)| async move {
        let Some(stat) = folder.stat(&file).await? else { return Ok(None) };
        let stored = Stored { name, file, file_size: stat.size, modified: stat.modified, description: None };
        Ok::<_, Diagnostic>(Some(stored.described(description)))
    });
    Ok(looks.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}
