//! Changes several of the state folder's files as one.
//!
//! The whole change is saved in one file first. Whoever finds that file finishes the change.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::{Duration, Instant};

use quorate_adapters::util::to_versioned;
use quorate_core::model::{Diagnostic, Secret};
use rustix::fs::{FlockOperation, flock};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::StateFolder;

const FORMAT: u32 = 1;
pub(super) const JOURNAL: &str = "pending.json";
const LOCK_TIME: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
struct Change {
    /// Each file's new text, or none to delete it.
    files: BTreeMap<String, Option<Secret>>,
}

/// The folder's files, which no other process changes while this lasts.
pub struct Held<'a> {
    folder: &'a StateFolder,
    /// What couldn't be finished, as in a copy of the folder that is only for reading.
    pending: Change,
    _lock: Option<File>,
}

impl StateFolder {
    pub(super) fn hold(&self) -> Result<Held<'_>, Diagnostic> {
        self.hold_with(FlockOperation::NonBlockingLockExclusive)
    }

    pub(super) fn hold_for_reading(&self) -> Result<Held<'_>, Diagnostic> {
        self.hold_with(FlockOperation::NonBlockingLockShared)
    }

    /// Goes on without the lock where the file system has none, or a suspended process keeps it. The hosts' locks still
    /// keep runs apart.
    fn hold_with(&self, kind: FlockOperation) -> Result<Held<'_>, Diagnostic> {
        let (lock, began) = (File::open(self.path()).ok(), Instant::now());
        while lock.as_ref().is_some_and(|it| flock(it, kind) == Err(Errno::WOULDBLOCK)) && began.elapsed() < LOCK_TIME {
            std::thread::sleep(Duration::from_millis(5));
        }
        let pending: Change = self.read_versioned(JOURNAL, FORMAT)?.unwrap_or_default();
        let is_done = pending.files.is_empty() || self.carry_out(&pending).is_ok();
        Ok(Held { folder: self, pending: if is_done { Change::default() } else { pending }, _lock: lock })
    }

    fn carry_out(&self, change: &Change) -> Result<(), Diagnostic> {
        for (name, text) in change.files.iter().filter(|(name, _)| !name.contains('/')) {
            match text {
                Some(text) => self.write(name, text.expose())?,
                None => self.delete(name)?,
            }
        }
        self.delete(JOURNAL)
    }
}

impl Held<'_> {
    pub fn read(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        match self.pending.files.get(name) {
            Some(text) => Ok(text.as_ref().map(|text| text.expose().to_owned())),
            None => self.folder.read(name),
        }
    }

    /// Writes each file that has a text and deletes each that has none. A kill leaves all of this done, or nothing.
    pub fn commit<'t>(self, files: impl IntoIterator<Item = (&'t str, Option<&'t str>)>) -> Result<(), Diagnostic> {
        let mut change = self.pending;
        change.files.extend(files.into_iter().map(|(name, text)| (name.to_owned(), text.map(Secret::new))));
        self.folder.write(JOURNAL, &to_versioned(FORMAT, &change))?;
        self.folder.carry_out(&change)
    }
}
