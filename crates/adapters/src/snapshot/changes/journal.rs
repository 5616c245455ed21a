//! A cluster's changes in a host's folder.
//!
//! Segments are appended to one open file, which later gets its name. Docker can name a folder's files only by sending
//! them all, so an index lists them.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use quorate_core::model::ClusterId;

use super::{FileName, Header, History};
use crate::files::{self, PRIVATE, TEMPORARY, unless_missing};

pub const OPEN_FILE: &str = "open";
pub const INDEX_FILE: &str = "index";
const INDEX_HEADING: &str = "format 1";
/// An open file gets its name at this size, or at this age in milliseconds.
const FULL: u64 = 4 << 20;
const OLD: i64 = 15 * 60 * 1000;

/// It has the folder to itself while it lives.
pub struct Journal {
    folder: PathBuf,
    /// With their sizes.
    closed: BTreeMap<FileName, u64>,
    open: Option<Open>,
    _lock: File,
}

struct Open {
    file: File,
    name: FileName,
    size: u64,
}

/// How much of an open file has been read.
#[derive(Clone, Copy)]
pub struct Cursor {
    begun: i64,
    offset: u64,
}

/// The files that an index lists. `None` if it is of a newer format.
pub fn read_index(cluster: ClusterId, text: &str) -> Option<Vec<FileName>> {
    let mut lines = text.lines();
    (lines.next() == Some(INDEX_HEADING)).then(|| lines.filter_map(|line| FileName::parse(cluster, line)).collect())
}

impl Journal {
    /// `None` while another process has the folder. What a crash has left of a segment is cut off.
    pub fn open(top: &Path, cluster: ClusterId) -> io::Result<Option<Self>> {
        let folder = top.join(FileName::folder(cluster));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let lock = File::open(&folder)?;
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        folder.ancestors().skip(1).take(2).try_for_each(files::sync)?;
        let mut closed = BTreeMap::new();
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            let text = entry.file_name().to_string_lossy().into_owned();
            if let Some(name) = FileName::parse(cluster, &text) {
                closed.insert(name, entry.metadata()?.len());
            } else if text.starts_with(TEMPORARY) {
                fs::remove_file(entry.path())?;
            }
        }
        let path = folder.join(OPEN_FILE);
        let mut journal = Self { folder, closed, open: None, _lock: lock };
        if let (Some(name), size, _) = FileName::scan(&unless_missing(fs::read(&path))?.unwrap_or_default()) {
            journal.open = Some(Open { file: File::options().write(true).open(&path)?, name, size: size as u64 });
        }
        journal.close().map(|()| Some(journal))
    }

    /// Whether its folder or its open file has been deleted.
    pub fn is_gone(&self) -> bool {
        !self.folder.join(if self.open.is_some() { OPEN_FILE } else { INDEX_FILE }).exists()
    }

    /// The files that have their names, with their sizes, in the order of their revisions.
    pub fn closed(&self) -> &BTreeMap<FileName, u64> {
        &self.closed
    }

    /// The same names, and the one that the open file would get now.
    pub fn files(&self) -> impl Iterator<Item = FileName> {
        self.closed.keys().copied().chain(self.open.as_ref().map(|open| open.name))
    }

    /// The file that a history's recording goes on from.
    pub fn newest(&self, history: History) -> Option<FileName> {
        self.files().filter(|name| name.history() == history).max_by_key(|name| (name.last, name.until))
    }

    /// Adds a segment, and returns the file for the caller to get onto the disk.
    pub fn append(&mut self, header: &Header, segment: &[u8]) -> io::Result<File> {
        let takes_it = |Open { name, size, .. }: &Open| {
            let follows = (name.origin, name.last) == (header.origin, header.after);
            follows && *size < FULL && (0..OLD).contains(&(header.written - name.begun))
        };
        if self.open.as_ref().is_some_and(|open| !takes_it(open)) {
            self.close()?;
        }
        let (file, before, size) = if let Some(open) = &self.open {
            (open.file.try_clone()?, Some(open.name), open.size)
        } else {
            let path = self.folder.join(OPEN_FILE);
            // One that is left over may be a second name of a closed file.
            unless_missing(fs::remove_file(&path))?;
            let file = File::options().read(true).write(true).create_new(true).mode(PRIVATE).open(path)?;
            files::sync(&self.folder)?;
            (file, None, 0)
        };
        file.write_all_at(segment, size).inspect_err(|_| drop(file.set_len(size)))?;
        let name = FileName::with(before, header);
        self.open = Some(Open { file: file.try_clone()?, name, size: size + segment.len() as u64 });
        Ok(file)
    }

    /// At every moment the segments are in the open file, or in one that the index lists.
    fn close(&mut self) -> io::Result<()> {
        let path = self.folder.join(OPEN_FILE);
        if let Some(Open { file, name, size }) = &self.open {
            file.set_len(*size).and_then(|()| file.sync_all())?;
            if !self.closed.contains_key(name) {
                fs::hard_link(&path, self.folder.join(name.to_string()))?;
                self.closed.insert(*name, *size);
            }
        }
        self.open = None;
        self.write_index()?;
        unless_missing(fs::remove_file(path)).map(drop)
    }

    fn write_index(&self) -> io::Result<()> {
        let mut text = format!("{INDEX_HEADING}\n");
        self.closed.keys().for_each(|name| _ = writeln!(text, "{name}"));
        files::replace(&self.folder.join(INDEX_FILE), text.as_bytes(), PRIVATE)
    }

    /// A closed file's bytes, if it is still there.
    pub fn read(&self, name: &FileName) -> io::Result<Option<Vec<u8>>> {
        unless_missing(fs::read(self.folder.join(name.to_string())))
    }

    /// The open file's segments that are new since `cursor`.
    pub fn tail(&self, cursor: Option<Cursor>) -> io::Result<(Vec<u8>, Option<Cursor>)> {
        let Some(Open { file, name, size }) = &self.open else { return Ok((Vec::new(), None)) };
        let offset = cursor.filter(|cursor| cursor.begun == name.begun).map_or(0, |cursor| cursor.offset);
        let mut bytes = vec![0; size.saturating_sub(offset).try_into().map_err(io::Error::other)?];
        file.read_exact_at(&mut bytes, offset)?;
        Ok((bytes, Some(Cursor { begun: name.begun, offset: *size })))
    }

    /// Deletes closed files.
    pub fn delete(&mut self, names: &[FileName]) -> io::Result<()> {
        for name in names {
            unless_missing(fs::remove_file(self.folder.join(name.to_string())))?;
            self.closed.remove(name);
        }
        if names.is_empty() { Ok(()) } else { self.write_index() }
    }

    /// Notes for good that a history's revision has gone back, so that its numbers now mean other changes.
    pub fn mark_rewound(&self, history: History) -> io::Result<()> {
        files::replace(&self.rewound(history), io::empty(), PRIVATE)
    }

    pub fn is_rewound(&self, history: History) -> bool {
        self.rewound(history).exists()
    }

    fn rewound(&self, history: History) -> PathBuf {
        self.folder.join(format!("{}.rewound", history.etcd))
    }
}
