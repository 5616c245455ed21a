//! Keeps a run that has lost its locks from writing the state folder.
//!
//! A run that holds locks moves every file in or out by way of a staging folder of its own. The next run to get the
//! locks takes that folder away, and the move then fails however late it comes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorate_adapters::files;
use quorate_core::model::Diagnostic;

use super::{StateFolder, failed};

const PREFIX: &str = ".run-";

/// The staging folders that other runs had at some moment.
pub struct OtherRuns(Vec<PathBuf>);

impl StateFolder {
    /// This folder for one run, and the runs that came before. A folder that can't be written stays as it is.
    pub fn for_run(&self) -> (Self, OtherRuns) {
        let mut builder = tempfile::Builder::new();
        let staging = builder.prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(self.path()).ok();
        let names = fs::read_dir(self.path()).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let own = staging.as_ref().and_then(|staging| staging.path().file_name());
        let others =
            names.filter(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()) && Some(&**name) != own);
        let others = OtherRuns(others.map(PathBuf::from).collect());
        (Self { staging: staging.map(Arc::new), ..self.clone() }, others)
    }

    /// The caller must have seen since [`Self::for_run`] that it still has its locks, or it might shut its successor out.
    pub fn shut_out(&self, OtherRuns(names): OtherRuns) -> Result<(), Diagnostic> {
        let Some(staging) = &self.staging else { return Ok(()) };
        names.iter().try_for_each(|name| {
            let path = self.path.join(name);
            let moved = files::unless_missing(fs::rename(&path, staging.path().join(name)));
            moved.map(drop).map_err(|error| failed("delete", &path, &error))
        })
    }

    pub(super) fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let staging = self.staging.as_ref().map_or(self.path(), |staging| staging.path());
        files::replace_by_way_of(staging, &self.path.join(name), text.as_bytes(), files::PRIVATE)
    }

    pub(super) fn remove(&self, path: &Path) -> io::Result<()> {
        let Some(staging) = &self.staging else { return fs::remove_file(path) };
        let aside = staging.path().join("deleted");
        fs::rename(path, &aside).and_then(|()| fs::remove_file(aside))
    }

    /// Fails if another run has shut this one out, which explains any failure to write.
    pub(super) fn check_staging(&self) -> Result<(), Diagnostic> {
        match &self.staging {
            Some(staging) if !staging.path().exists() => {
                Err(Diagnostic::lock_lost("another run has taken the state folder over from this one"))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{ClusterId, Code, State};

    use super::*;

    #[test]
    fn a_run_that_was_shut_out_neither_writes_nor_deletes() {
        let dir = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(dir.path().to_owned());
        let (first, _) = folder.for_run();
        first.save_state(&State::new(ClusterId(1))).unwrap();
        let (second, others) = folder.for_run();
        second.shut_out(others).unwrap();
        second.save_state(&State::new(ClusterId(2))).unwrap();

        let late = [first.save_state(&State::new(ClusterId(1))), first.delete("state.json"), first.forget()];
        assert_eq!(late.map(|result| result.unwrap_err().code), [Code::LockLost; 3]);
        assert_eq!(folder.state().unwrap(), Some(State::new(ClusterId(2))));

        second.forget().unwrap();
        drop((first, second));
        assert_eq!(folder.state().unwrap(), None);
        assert!(folder.for_run().1.0.is_empty());
    }
}
