//! A member's data folders: making them, telling what they hold, and emptying them.

use super::{Host, split};
use crate::docker::{Entry, Kind, Overwrite};
use crate::model::{Code, Data, Life, Owner, Trouble};

/// Enough of an archive to see the name of a folder's first file.
const FIRST_NAME: usize = 4 << 10;
/// How much of an unknown folder is searched for etcd's files.
const SEARCH_LIMIT: usize = 4 << 20;

/// The folder to open for one of a life's, and a path below that life's as seen from there.
fn below<'a>(life: &Life, dir: &'a str, path: &'a str) -> (&'a str, &'a str) {
    let root = if life.is_adopted { dir } else { split(dir).0 };
    (root, path.strip_prefix(root).unwrap_or(path).trim_start_matches('/'))
}

impl Host {
    pub async fn make_folders(&self, life: &Life) -> Result<(), Trouble> {
        let (snap, wal) = (life.snap_path(), life.wal_path());
        for (dir, path) in [(&life.data_dir, &snap), (life.wal_dir.as_ref().unwrap_or(&life.data_dir), &wal)] {
            let (root, path) = below(life, dir, path);
            let levels = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
            let entries: Vec<_> = levels.map(|path| Entry { path: path.to_owned(), kind: Kind::Folder }).collect();
            self.has_written(root);
            self.docker.make_folder(root).await?.write(&entries, life.owner, Overwrite::SameKind).await?;
        }
        Ok(())
    }

    pub(super) async fn data(&self, life: &Life) -> Result<Data, Trouble> {
        let (snap, wal) = (life.snap_path(), life.wal_path());
        let (data_root, snap) = below(life, &life.data_dir, &snap);
        let (wal_root, wal) = below(life, life.wal_dir.as_ref().unwrap_or(&life.data_dir), &wal);
        let Some(data_folder) = self.docker.open_folder(data_root).await? else { return Ok(Data::Missing) };
        let other = if wal_root == data_root { None } else { Some(self.docker.open_folder(wal_root).await?) };
        let Some(wal_folder) = other.as_ref().map_or(Some(&data_folder), Option::as_ref) else {
            return Ok(Data::Missing);
        };
        // etcd makes its database before its log, so in this order a member that is starting never looks damaged.
        Ok(match wal_folder.read(wal, FIRST_NAME).await? {
            Some(log) if log.is_empty() && data_folder.has(snap).await? => Data::Blank,
            Some(log) if !log.is_empty() && data_folder.has(&format!("{snap}/db")).await? => Data::Present,
            _ => Data::Missing,
        })
    }

    /// The path of etcd data in a folder where this cluster has none.
    pub(super) async fn foreign_data(&self, root: &str) -> Result<Option<String>, Trouble> {
        let Some(folder) = self.docker.open_folder(root).await? else { return Ok(None) };
        // An adopted member leaves an empty one.
        if folder.read("member", FIRST_NAME).await?.is_some_and(|entries| !entries.is_empty()) {
            return Ok(Some(format!("{root}/member")));
        }
        let entries = folder.read("", SEARCH_LIMIT).await?.unwrap_or_default();
        let is_etcds = |entry: &&Entry| {
            let is_log = std::path::Path::new(&entry.path).extension().is_some_and(|ending| ending == "wal");
            matches!(entry.kind, Kind::File(_))
                && (is_log || entry.path.split('/').rev().skip(1).any(|name| name == "member"))
        };
        Ok(entries
            .iter()
            .find(is_etcds)
            .and_then(|entry| entry.path.split('/').next())
            .map(|top| format!("{root}/{top}")))
    }

    /// Docker's API can't delete, but it can replace a folder with a file, and that file with an empty folder.
    pub async fn empty_folder(&self, path: &str) -> Result<(), Trouble> {
        if !Life::is_our_folder(path) {
            return Err(Trouble::new(Code::Docker, format!("{path} isn't a folder that Quorate made, so it stays")));
        }
        let (root, name) = split(path);
        let Some(folder) = self.docker.open_folder(root).await? else { return Ok(()) };
        if !folder.has(name).await? {
            return Ok(());
        }
        self.docker.end_work().await?;
        let entries = [Kind::File(Vec::new()), Kind::Folder].map(|kind| Entry { path: name.to_owned(), kind });
        self.has_written(root);
        folder.write(&entries, Owner::default(), Overwrite::AnyKind).await
    }
}
