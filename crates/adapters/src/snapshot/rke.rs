//! RKE's snapshot archives. An entry's name only picks the entry, and never becomes a path.

use std::fs::File;
use std::io::{self, Read};

use quorate_core::model::Diagnostic;
use zip::ZipArchive;

use super::{bad, unreadable};

pub const MAGIC: &[u8] = b"PK\x03\x04";

pub struct Archive<'a> {
    zip: ZipArchive<&'a File>,
    entry: usize,
}

impl<'a> Archive<'a> {
    pub fn open(file: &'a File) -> Result<Self, Diagnostic> {
        let zip =
            ZipArchive::new(file).map_err(|error| bad(format!("the archive is cut short or damaged: {error}")))?;
        let names: Vec<_> = zip.file_names_raw().map(|name| String::from_utf8_lossy(name).into_owned()).collect();
        Ok(Self { entry: choose(&names)?, zip })
    }

    /// The snapshot's size and bytes. [`damage`] explains what fails while they are read.
    pub fn snapshot(&mut self) -> Result<(u64, impl Read + Send), Diagnostic> {
        let entry = self.zip.by_index(self.entry).map_err(|error| bad(format!("can't unpack it: {error}")))?;
        let size = entry.size();
        // One byte more, because the entry's checksum is compared only by a read at its end.
        Ok((size, entry.take(size.saturating_add(1))))
    }
}

/// RKE calls the snapshot `/backup/NAME`. An archive that was packed again by hand may have it anywhere.
fn choose(names: &[String]) -> Result<usize, Diagnostic> {
    if let Some(name) = names.iter().find(|name| name.split(['/', '\\']).any(|part| part == "..")) {
        return Err(bad(format!("the archive has an entry that leads out of it: {name:?}")));
    }
    // The Finder adds a shadow of each file under `__MACOSX`.
    let is_other = |name: &str| {
        name.starts_with("__MACOSX/") || ["/", ".rkestate", ".DS_Store"].iter().any(|it| name.ends_with(it))
    };
    let files = names.iter().enumerate().filter(|(_, name)| !is_other(name));
    let (rkes, others): (Vec<_>, Vec<_>) =
        files.partition(|(_, name)| name.trim_start_matches('/').starts_with("backup/"));
    match (rkes.as_slice(), others.as_slice()) {
        ([(entry, _)], _) | ([], [(entry, _)]) => Ok(*entry),
        ([], _) => Err(bad("the archive has no snapshot under /backup/")),
        _ => Err(bad("the archive has more than one snapshot").hint("unpack it, and name the file that you want")),
    }
}

pub fn damage(error: &io::Error) -> Diagnostic {
    if error.raw_os_error().is_some() { unreadable(error) } else { bad(format!("the archive is damaged: {error}")) }
}
