//! A data folder, and the order of renames that replaces its `member` without ever losing it.
//!
//! The folder may be a mount point, a symlink or a container's only volume. So it is never renamed, and the copy and
//! the backup are inside it.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::files::{self, cant, exists};
use super::stamp::Stamp;
use super::{locks, peers};

const FORMAT: u32 = 1;
pub const MEMBER: &str = "member";
const STAMP: &str = "version.txt";
const NOTE: &str = "migrate.json";

/// What an unfinished run left to say. It lies inside `member`, so the rename that puts new data in place brings it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
pub enum Note {
    /// The data is `to`, whatever `version.txt` says.
    Replaced { from: Stamp, to: Stamp },
    /// The backup is made, and `to` may have run on this data.
    InPlace { to: Stamp },
}

pub struct Folder {
    pub path: PathBuf,
}

type Exchange = fn(&Path, &Path) -> Result<(), Errno>;
type Move<'a> = Box<dyn Fn() -> Result<(), Diagnostic> + 'a>;

impl Folder {
    pub fn member(&self) -> PathBuf {
        self.path.join(MEMBER)
    }

    pub fn backup(&self) -> PathBuf {
        self.path.join("migrate.backup")
    }

    /// Holds nothing that outlasts a run, save for what `recover` takes out of it.
    pub fn work(&self) -> PathBuf {
        self.path.join("migrate.work")
    }

    /// The data folder that is worked on. After the exchange it has the original, and becomes the backup.
    pub fn copy(&self) -> PathBuf {
        self.work().join("data")
    }

    /// Where the original waits on a file system that can't exchange two names.
    fn aside(&self) -> PathBuf {
        self.work().join("original")
    }

    pub fn note(&self) -> Result<Option<Note>, Diagnostic> {
        let path = self.member().join(NOTE);
        let read = |bytes: Vec<u8>| {
            from_versioned(FORMAT, &bytes).map_err(|unreadable| match unreadable {
                Unreadable::Newer(_) => {
                    Diagnostic::new(Code::NewerFormat, format!("a newer Quorate wrote {}", path.display()))
                        .hint("finish the migration with that Quorate")
                }
                Unreadable::Damaged(_) => Diagnostic::new(Code::State, format!("{} is damaged", path.display())),
            })
        };
        files::read(&path)?.map(read).transpose()
    }

    /// What the data is. `None` is an empty folder.
    pub fn stamp(&self) -> Result<Option<Stamp>, Diagnostic> {
        if let Some(Note::Replaced { to, .. }) = self.note()? {
            return Ok(Some(to));
        }
        let path = self.path.join(STAMP);
        let hint = format!("write the version that last ran on the data to {}, as in 3.4.23/etcd3", path.display());
        if let Some(bytes) = files::read(&path)? {
            let bad = |why| Diagnostic::new(Code::BadFile, format!("can't use {}: {why}", path.display())).hint(&hint);
            return Stamp::read(&bytes).map(Some).map_err(bad);
        }
        let is_nothing = |entry: &PathBuf| entry.ends_with("lost+found") || files::is_partial(entry);
        if files::list(&self.path)?.iter().all(is_nothing) {
            return Ok(None);
        }
        Err(Diagnostic::new(Code::Version, format!("{} isn't empty, and has no {STAMP}", self.path.display()))
            .hint(hint))
    }

    /// Whether etcd has ever run here. `wal` is where it kept its log before 2.1.
    pub fn has_data(&self) -> Result<bool, Diagnostic> {
        Ok(exists(&self.member())? || exists(&self.aside())? || exists(&self.path.join("wal"))?)
    }

    /// Refuses a member that a copy wouldn't capture, or a rename couldn't move.
    pub fn check_is_whole(&self) -> Result<(), Diagnostic> {
        let member = if exists(&self.member())? { self.member() } else { self.aside() };
        let device = files::metadata(&self.path)?.dev();
        let is_odd = |file: &Metadata| if file.is_dir() { file.dev() != device } else { !file.is_file() };
        let why = match files::tree(&member)?.into_iter().find(|(_, file)| is_odd(file)) {
            Some((path, _)) => format!("{} is a symlink, a mount point or a special file", path.display()),
            None if locks::wal_files(&member)?.is_empty() => {
                format!("{} has no WAL", self.member().join("wal").display())
            }
            None => return Ok(()),
        };
        Err(Diagnostic::new(Code::Unsupported, why)
            .hint("all of the data, with the WAL as member/wal, must be in the data folder; move it back afterwards"))
    }

    /// False means that the member has no peers for certain.
    pub fn may_have_peers(&self) -> Result<bool, Diagnostic> {
        let mut ids = BTreeSet::new();
        for path in raft_snapshots(&self.path)?.into_iter().chain(locks::wal_files(&self.member())?) {
            ids.extend(peers::mentioned(&files::read(&path)?.unwrap_or_default()));
        }
        Ok(ids.len() != 1)
    }

    pub fn write_stamp(&self, stamp: Stamp) -> Result<(), Diagnostic> {
        self.write_stamp_in(&self.path, stamp)
    }

    fn write_stamp_in(&self, folder: &Path, stamp: Stamp) -> Result<(), Diagnostic> {
        let old = files::metadata_if_any(&self.path.join(STAMP))?.filter(Metadata::is_file);
        let mode = old.as_ref().map_or(0o644, Metadata::mode);
        let owner = old.map_or_else(|| files::metadata(&self.path), Ok)?;
        files::replace(&folder.join(STAMP), stamp.to_string().as_bytes(), Some(&owner), mode)
    }

    pub fn write_note(&self, member: &Path, note: Note) -> Result<(), Diagnostic> {
        let owner = files::metadata(&self.member())?;
        files::replace(&member.join(NOTE), to_versioned(FORMAT, &note).as_bytes(), Some(&owner), 0o600)
    }

    pub fn remove_note(&self) -> Result<(), Diagnostic> {
        files::remove(&self.member().join(NOTE))
    }

    pub fn make_work(&self) -> Result<(), Diagnostic> {
        files::make_folder(&self.work(), &files::metadata(&self.path)?)
    }

    pub fn make_copy(&self, check: impl Fn() -> Result<(), Diagnostic>) -> Result<(), Diagnostic> {
        files::make_folder(&self.copy(), &files::metadata(&self.path)?)?;
        files::copy_tree(&self.member(), &self.copy().join(MEMBER), check)
    }

    /// Keeps the backup of an unfinished run from being replaced by that of the next.
    pub fn keep_first_backup(&self) -> Result<(), Diagnostic> {
        let first = self.path.join("migrate.first-backup");
        match self.note()? {
            Some(_) if exists(&first)? => Ok(()),
            Some(_) => move_if_there(&self.backup(), &first),
            None => move_if_there(&first, &self.work().join("first-backup")),
        }
    }

    /// Makes the copy, which is `stamp`, the backup. The last backup goes only now.
    pub fn keep_copy(&self, stamp: Stamp) -> Result<(), Diagnostic> {
        self.keeping(stamp).iter().try_for_each(|next| next())
    }

    fn keeping(&self, stamp: Stamp) -> Vec<Move<'_>> {
        vec![
            Box::new(move || self.write_stamp_in(&self.copy(), stamp)),
            // By a rename, so that no half-deleted backup is ever left under the name.
            Box::new(|| move_if_there(&self.backup(), &self.work().join("last-backup"))),
            Box::new(|| files::rename(&self.copy(), &self.backup())),
        ]
    }

    /// Puts the copy's member in place. `recover` does the rest.
    pub fn replace_member(&self, from: Stamp, to: Stamp) -> Result<(), Diagnostic> {
        self.replacing(from, to, exchange).iter().try_for_each(|next| next())
    }

    fn replacing(&self, from: Stamp, to: Stamp, exchange: Exchange) -> Vec<Move<'_>> {
        let new = || self.copy().join(MEMBER);
        vec![
            Box::new(move || {
                let (folder, member) = (files::metadata(&self.path)?, files::metadata(&self.member())?);
                files::give_owner(&self.copy(), &folder)?;
                files::give_mode(&self.copy(), folder.mode())?;
                files::give_mode(&new(), member.mode())?;
                files::settle_tree(&new(), &member)?;
                files::sync(&self.work())
            }),
            Box::new(move || self.write_note(&new(), Note::Replaced { from, to })),
            Box::new(move || match exchange(&new(), &self.member()) {
                Ok(()) => files::sync(&self.path).and_then(|()| files::sync(&self.copy())),
                Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => files::rename(&self.member(), &self.aside()),
                Err(error) => Err(cant("replace", &self.member())(error.into())),
            }),
            Box::new(move || if exists(&self.aside())? { files::rename(&new(), &self.member()) } else { Ok(()) }),
        ]
    }

    /// Finishes a replacement that got as far as the exchange, and undoes any other.
    pub fn recover(&self) -> Result<(), Diagnostic> {
        self.recovering()?.iter().try_for_each(|next| next())
    }

    fn recovering(&self) -> Result<Vec<Move<'_>>, Diagnostic> {
        let clear: Move = Box::new(|| files::remove(&self.work()));
        let Some(Note::Replaced { from, to }) = self.note()? else {
            if exists(&self.aside())? && exists(&self.member())? {
                let (aside, member) = (self.aside(), self.member());
                return Err(Diagnostic::new(
                    Code::DataLost,
                    "etcd was started while a killed migration had its data aside",
                )
                .cause(format!("the original is {}", aside.display()))
                .hint(format!("move {} away, and run this again", member.display())));
            }
            return Ok(vec![Box::new(|| move_if_there(&self.aside(), &self.member())), clear]);
        };
        let mut moves: Vec<Move> = vec![Box::new(move || self.write_stamp(to))];
        if exists(&self.copy())? {
            moves.push(Box::new(|| move_if_there(&self.aside(), &self.copy().join(MEMBER))));
            moves.extend(self.keeping(from));
        }
        moves.extend([clear, Box::new(|| self.remove_note())]);
        Ok(moves)
    }
}

/// The files of a data folder's Raft snapshots. Their names sort by age.
pub fn raft_snapshots(data: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let mut paths = files::list(&data.join(MEMBER).join("snap"))?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "snap"));
    Ok(paths)
}

fn exchange(one: &Path, other: &Path) -> Result<(), Errno> {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)
}

fn move_if_there(from: &Path, to: &Path) -> Result<(), Diagnostic> {
    if exists(from)? { files::rename(from, to) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn stamps() -> (Stamp, Stamp) {
        ("3.5.30/etcd3".parse().unwrap(), "3.4.23/etcd3".parse().unwrap())
    }

    /// A folder with an earlier backup, whose copy is ready.
    fn prepared(root: &Path) -> Folder {
        let folder = Folder { path: root.to_owned() };
        for (data, text) in [(root.to_owned(), "original"), (folder.copy(), "migrated"), (folder.backup(), "earlier")] {
            fs::create_dir_all(data.join(MEMBER)).unwrap();
            fs::write(data.join("member/db"), text).unwrap();
        }
        folder.write_stamp(stamps().0).unwrap();
        folder
    }

    fn text(path: PathBuf) -> String {
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_kill_between_any_two_moves_leaves_the_old_data_or_the_new_with_its_backup() {
        let (from, to) = stamps();
        let ways: [Exchange; 2] = [exchange, |_, _| Err(Errno::INVAL)];
        for (way, new_from) in ways.into_iter().zip([3, 4]) {
            for (made, recovered) in (0..=4).flat_map(|made| (0..=7).map(move |recovered| (made, recovered))) {
                let root = tempfile::tempdir().unwrap();
                let folder = prepared(root.path());
                folder.replacing(from, to, way).iter().take(made).for_each(|next| next().unwrap());
                folder.recovering().unwrap().iter().take(recovered).for_each(|next| next().unwrap());
                let (stamp, data, backup) =
                    if made >= new_from { (to, "migrated", "original") } else { (from, "original", "earlier") };
                assert!(folder.stamp() == Ok(Some(stamp)) && folder.has_data().unwrap());

                folder.recover().unwrap();
                assert_eq!(text(folder.path.join(STAMP)), stamp.to_string());
                assert_eq!([text(folder.member().join("db")), text(folder.backup().join("member/db"))], [data, backup]);
                assert!(made < new_from || text(folder.backup().join(STAMP)) == from.to_string());
                assert!(!folder.work().exists() && folder.note() == Ok(None));
            }
        }
    }

    #[test]
    fn an_original_that_was_put_aside_is_never_cleared_away() {
        let root = tempfile::tempdir().unwrap();
        let folder = prepared(root.path());
        fs::rename(folder.member(), folder.aside()).unwrap();
        fs::create_dir(folder.member()).unwrap();
        assert_eq!(folder.recover().unwrap_err().code, Code::DataLost);
        assert_eq!(text(folder.aside().join("db")), "original");
    }

    #[test]
    fn the_note_keeps_its_format() {
        let root = tempfile::tempdir().unwrap();
        let (folder, (from, to)) = (prepared(root.path()), stamps());
        folder.write_note(&folder.member(), Note::Replaced { from, to }).unwrap();
        let path = folder.member().join(NOTE);
        assert_eq!(text(path.clone()), include_str!("../../../tests/fixtures/format-1/migrate/migrate.json"));
        fs::write(path, r#"{"format": 2}"#).unwrap();
        assert_eq!(folder.recover().unwrap_err().code, Code::NewerFormat);
    }
}
