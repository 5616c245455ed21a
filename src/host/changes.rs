//! The changes that a host's scheduler has recorded, and deletions beside a scheduler that runs.

use quorate_adapters::snapshot::changes::{Fault, FileName, INDEX_FILE, OPEN_FILE, read_index};
use quorate_adapters::snapshot::{Description, Stored};
use quorate_core::model::{ClusterId, Code, Diagnostic};

use super::Host;
use super::snapshots::discard;

/// More than the scheduler's memory, so no file that it wrote is larger.
const LARGEST_FILE: u64 = 1 << 30;

/// What a host has of one cluster.
#[derive(Default)]
pub struct Changes {
    pub closed: Vec<FileName>,
    /// The file that is being written, as far as it is whole. It may have another name by the time that it is wanted.
    pub open: Option<(FileName, Vec<u8>)>,
    /// What is wrong with the rest of that file, other than that it is unfinished.
    pub damage: Option<Fault>,
}

impl Host {
    pub async fn changes(&self, path: &str, cluster: ClusterId) -> Result<Changes, Diagnostic> {
        let Some(folder) = self.docker.open_folder(path).await? else { return Ok(Changes::default()) };
        let [open, index] = [OPEN_FILE, INDEX_FILE].map(|file| format!("{}/{file}", FileName::folder(cluster)));
        // In this order, a file that is closed meanwhile is in the index. Docker can fail on one that grows as it is sent.
        let mut bytes = match folder.read_file(&open, LARGEST_FILE).await {
            Err(diagnostic) if diagnostic.code == Code::Docker => folder.read_file(&open, LARGEST_FILE).await,
            result => result,
        }?
        .unwrap_or_default();
        let closed = match folder.read_file(&index, LARGEST_FILE).await? {
            None => Vec::new(),
            Some(text) => read_index(cluster, &String::from_utf8_lossy(&text)).ok_or_else(|| {
                Diagnostic::new(Code::Snapshot, format!("{path}/{index} is damaged, or of a newer Quorate"))
            })?,
        };
        let (name, length, fault) = FileName::scan(&bytes);
        bytes.truncate(length);
        Ok(Changes { closed, open: name.map(|name| (name, bytes)), damage: fault.filter(|fault| *fault != Fault::Cut) })
    }

    pub async fn get_changes(&self, path: &str, name: &FileName) -> Result<Vec<u8>, Diagnostic> {
        let gone = || Diagnostic::new(Code::BadSnapshot, "it is missing");
        let folder = self.docker.open_folder(path).await?.ok_or_else(gone)?;
        folder.read_file(&name.path(), LARGEST_FILE).await?.ok_or_else(gone)
    }

    /// Unlike [`Self::delete_snapshots`], it leaves alone what is being written.
    pub async fn delete_snapshot(&self, path: &str, stored: &Stored) -> Result<(), Diagnostic> {
        let Some(folder) = self.docker.open_folder(path).await? else { return Ok(()) };
        let description = stored.description.as_ref().map(|_| Description::path(&stored.name));
        discard(&folder, [stored.file.clone()].into_iter().chain(description)).await
    }

    pub async fn delete_changes(&self, path: &str, cluster: ClusterId) -> Result<(), Diagnostic> {
        let (changes, Some(folder)) = (FileName::folder(cluster), self.docker.open_folder(path).await?) else {
            return Ok(());
        };
        discard(&folder, folder.has(&changes).await?.then_some(changes)).await
    }
}
