//! A folder of this machine as a place for snapshots.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic};
use tempfile::NamedTempFile;

use super::{Description, FromStart, INDEX, Name, Saved, Stored, open, pump, taken, unreadable, unwritable};

/// Starts the name of a file that is being written.
pub const PARTIAL: &str = ".partial-";

/// The folder need not exist yet.
#[derive(Clone, Debug)]
pub struct LocalStore(PathBuf);

impl LocalStore {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| failed("list", &self.0, &error))?,
        };
        let mut all: Vec<_> = entries.filter_map(|entry| self.stored(entry.ok()?.file_name().to_str()?)).collect();
        all.sort_by_key(|stored| (stored.time(), stored.file.clone()));
        Ok(all)
    }

    /// The files that have this name.
    pub fn find(&self, name: &Name) -> Vec<Stored> {
        name.files().iter().filter_map(|file| self.stored(file)).collect()
    }

    fn stored(&self, file: &str) -> Option<Stored> {
        let path = self.0.join(file);
        let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        let by_content = || file.parse().ok().filter(|_| File::open(&path).is_ok_and(|file| open::is_known(&file)));
        let name = Name::of_file(file).or_else(by_content)?;
        let (description, modified) = (self.description(&name), metadata.modified().ok()?.try_into().ok());
        let stored = Stored { name, file: file.to_owned(), file_size: metadata.len(), modified, description: None };
        Some(stored.described(description))
    }

    pub(super) fn description(&self, name: &Name) -> Option<Description> {
        let (file, mut bytes) = (File::open(self.0.join(Description::path(name))).ok()?, Vec::new());
        file.take(Description::LARGEST).read_to_end(&mut bytes).ok()?;
        Description::parse(&bytes)
    }

    /// The file as it is stored.
    pub fn get(&self, stored: &Stored) -> Result<File, Diagnostic> {
        let path = self.0.join(&stored.file);
        File::open(&path).map_err(|error| failed("open", &path, &error))
    }

    /// Stores a copy of a snapshot from another place.
    pub async fn put(&self, Saved { description, file, .. }: &Saved) -> Result<(), Diagnostic> {
        let mut partial = self.partial()?;
        let write = |bytes: &[u8]| partial.write_all(bytes).map_err(|error| unwritable(&self.0, &error));
        pump(FromStart::new(file), unreadable, write, (description.file_size, &|_, _| {})).await?;
        self.keep(partial, description).await.map(drop)
    }

    pub fn delete(&self, stored: &Stored) -> Result<(), Diagnostic> {
        // The description goes last: a file without one would count as someone else's, and stay for ever.
        let description = stored.description.as_ref().map(|_| Description::path(&stored.name));
        for path in [&stored.file].into_iter().chain(&description).map(|file| self.0.join(file)) {
            remove(&path).map_err(|error| failed("delete", &path, &error))?;
        }
        Ok(())
    }

    /// Fails if a snapshot here has the name.
    pub fn check_free(&self, name: &Name) -> Result<(), Diagnostic> {
        if self.find(name).iter().any(|stored| stored.name == *name) {
            return Err(taken(name, self.0.display()));
        }
        Ok(())
    }

    /// A file with no name, which goes when it is closed. `/tmp` is often in memory, and too small for a database.
    pub fn scratch(&self) -> Result<File, Diagnostic> {
        self.make().and_then(|()| tempfile::tempfile_in(&self.0)).map_err(|error| unwritable(&self.0, &error))
    }

    /// A file that is deleted unless it is [kept](Self::keep). Its lock tells it from what a killed run has left.
    pub(super) fn partial(&self) -> Result<NamedTempFile, Diagnostic> {
        let file = self.make().and_then(|()| tempfile::Builder::new().prefix(PARTIAL).tempfile_in(&self.0));
        let file = file.map_err(|error| unwritable(&self.0, &error))?;
        // Where there are no locks, no sweep gets one either.
        let _ = file.as_file().lock();
        Ok(file)
    }

    /// Deletes the partial files of runs that were killed.
    pub(super) fn sweep(&self) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PARTIAL)) {
            let Ok(metadata) = entry.metadata() else { continue };
            // A file is made a moment before it is locked, and written only after.
            let age = metadata.modified().ok().and_then(|time| time.elapsed().ok());
            let was_locked = metadata.len() > 0 || age > Some(Duration::from_secs(60));
            let is_free = || File::options().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok());
            if metadata.is_file() && was_locked && is_free() {
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// Gets a partial file onto the disk, and then gives it its name and description.
    pub(super) async fn keep(&self, data: NamedTempFile, description: &Description) -> Result<File, Diagnostic> {
        let unwritable = |error: io::Error| unwritable(&self.0, &error);
        let mut text = self.partial()?;
        text.write_all(description.to_json().as_bytes()).map_err(unwritable)?;
        for file in [&data, &text] {
            let file = tokio::fs::File::from_std(file.as_file().try_clone().map_err(unwritable)?);
            file.sync_all().await.map_err(unwritable)?;
        }
        // Nothing below waits, so an interruption comes before all of it or after.
        let (index, path) = (self.0.join(INDEX), self.0.join(Description::path(&description.name)));
        DirBuilder::new().recursive(true).mode(0o700).create(&index).map_err(unwritable)?;
        self.check_free(&description.name)?;
        // One may be left from a snapshot that was deleted by hand.
        remove(&path).map_err(unwritable)?;
        let file = data.persist_noclobber(self.0.join(description.file())).map_err(|failure| {
            let is_taken = failure.error.kind() == ErrorKind::AlreadyExists;
            if is_taken { taken(&description.name, self.0.display()) } else { unwritable(failure.error) }
        })?;
        text.persist(path).map_err(|failure| unwritable(failure.error))?;
        [&self.0, &index].into_iter().try_for_each(|folder| crate::files::sync(folder)).map_err(unwritable)?;
        Ok(file)
    }

    /// A folder that is already there is the operator's, and so is its mode.
    fn make(&self) -> io::Result<()> {
        if !self.0.is_dir() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            fs::write(self.0.join(".gitignore"), "*\n")?;
        }
        Ok(())
    }
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, format!("can't {verb} {}: {error}", path.display()))
}
