//! Snapshots: their formats, and the places that keep them.

mod bolt;
pub mod changes;
mod compress;
mod crypt;
mod description;
mod keys;
mod local;
mod name;
mod open;
mod rke;
mod s3;
mod take;
#[cfg(test)]
mod tests;
mod trailer;
pub mod wal;

use std::io::{self, ErrorKind};
use std::path::Path;

pub use bolt::{Contents, RevisionKey, copy_at_revision};
pub use crypt::{Identities, Recipients};
pub use description::{Description, INDEX, Kind, Stored};
pub use keys::{key_hash, live_keys};
pub use local::{LocalStore, PARTIAL};
pub use name::Name;
pub use open::{Checked, check, check_path, contents};
pub use s3::S3Store;
pub use s3::SignedUrl;
pub use take::{Request, Saved};

use quorate_core::model::{Code, Diagnostic};

/// Hears how many bytes are done, and of how many.
pub type Progress<'a> = &'a (dyn Fn(u64, u64) + Sync);

/// How much is read or written between two chances to stop.
const CHUNK: usize = 256 << 10;

const ANOTHER_NAME: &str = "choose another `--name`";

fn bad(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadSnapshot, message)
}

fn unreadable(error: &io::Error) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, format!("can't read it: {error}"))
}

/// A failure to write in a folder of this machine.
pub fn unwritable(folder: &Path, error: &io::Error) -> Diagnostic {
    if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) {
        Diagnostic::new(Code::Snapshot, format!("the disk of {} is full", folder.display()))
            .hint("free some space, or name another folder with `--snapshot-dir`")
    } else {
        Diagnostic::new(Code::Snapshot, format!("can't write in {}: {error}", folder.display()))
            .hint("check the folder's permissions, or name another with `--snapshot-dir`")
    }
}

/// The refusal to replace a snapshot.
pub fn taken(name: &Name, place: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(Code::Usage, format!("{place} already has a snapshot named {name}")).hint(ANOTHER_NAME)
}

/// Whether this is that refusal.
pub fn is_taken(diagnostic: &Diagnostic) -> bool {
    diagnostic.hints == [ANOTHER_NAME]
}

/// Hands on all that `from` has. Between chunks other work goes on, and this can be dropped.
async fn pump(
    mut from: impl io::Read,
    failed: impl Fn(&io::Error) -> Diagnostic,
    mut to: impl FnMut(&[u8]) -> Result<(), Diagnostic>,
    (total, progress): (u64, Progress<'_>),
) -> Result<(), Diagnostic> {
    let (mut buffer, mut done) = (vec![0; CHUNK], 0);
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(length) => {
                to(&buffer[..length])?;
                done += length as u64;
                progress(done.min(total), total);
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(failed(&error)),
        }
        tokio::task::yield_now().await;
    }
}

/// Reads a file from its start, whatever others do with its cursor.
struct FromStart<'a>(&'a std::fs::File, u64);

impl<'a> FromStart<'a> {
    fn new(file: &'a std::fs::File) -> Self {
        Self(file, 0)
    }
}

impl io::Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = std::os::unix::fs::FileExt::read_at(self.0, buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}

fn length(file: &std::fs::File) -> Result<u64, Diagnostic> {
    file.metadata().map(|metadata| metadata.len()).map_err(|error| unreadable(&error))
}
