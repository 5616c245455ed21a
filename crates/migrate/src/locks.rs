//! Keeps a second migration, and etcd, off a data folder.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use quorate_core::model::{Code, Diagnostic};
use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::io::Errno;

use super::files::{self, cant};

/// The server of a run that was just killed holds the lock until it has died too.
const DYING_TIME: Duration = Duration::from_secs(3);

/// Locks the folder itself, so that no file is needed.
pub async fn lock_folder(path: &Path) -> Result<File, Diagnostic> {
    let (folder, began) = (File::open(path).map_err(cant("open", path))?, Instant::now());
    while !is_granted(flock(&folder, FlockOperation::NonBlockingLockExclusive)).map_err(cant("lock", path))? {
        if began.elapsed() > DYING_TIME {
            return Err(Diagnostic::new(Code::Locked, format!("{} is in use by another migration", path.display()))
                .hint("wait for that run to end"));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(folder)
}

fn is_granted(result: Result<(), Errno>) -> io::Result<bool> {
    match result {
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(false),
        other => Ok(other.map(|()| true)?),
    }
}

/// Locks on a member's WAL, at which a starting etcd exits. Closing any other handle of those files undoes them.
pub struct Hold {
    _wal: Vec<File>,
}

impl Hold {
    pub fn take(member: &Path) -> Result<Self, Diagnostic> {
        let lock = |path: &PathBuf| {
            let file = File::open(path).map_err(cant("open", path))?;
            // etcd takes one kind of lock or the other, by its version and the file.
            let shared = FlockOperation::NonBlockingLockShared;
            if is_granted(flock(&file, shared).and_then(|()| fcntl_lock(&file, shared))).map_err(cant("lock", path))? {
                return Ok(file);
            }
            Err(in_use(member).cause(format!("{} is locked", path.display())))
        };
        // This one is only tried: etcd would wait for it, and then run on the database that had become the backup.
        let database = member.join("snap/db");
        if files::exists(&database)? {
            lock(&database)?;
        }
        Ok(Self { _wal: wal_files(member)?.iter().map(lock).collect::<Result<_, _>>()? })
    }
}

pub fn in_use(member: &Path) -> Diagnostic {
    Diagnostic::new(Code::Locked, format!("{} is in use by etcd", member.parent().unwrap_or(member).display()))
        .hint("stop etcd, and keep whatever restarts it from doing so")
}

pub fn wal_files(member: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let mut paths = files::list(&member.join("wal"))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
    Ok(paths)
}

/// Differs once etcd has run on the member.
pub fn fingerprint(member: &Path) -> Result<Vec<(u64, i64, i64)>, Diagnostic> {
    let of = |path: &PathBuf| files::metadata(path).map(|file| (file.ino(), file.mtime(), file.mtime_nsec()));
    wal_files(member)?.iter().map(of).collect()
}
