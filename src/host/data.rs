//! A member's data folders: making them, telling what they hold, and emptying them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Data, Diagnostic, MemberInstance, Owner};

use super::{Host, split};
use crate::docker::{Docker, Entry, Folder, Kind, Overwrite};

/// The first file of a log, which is there until the log has grown to five of them.
const FIRST_LOG: &str = "0000000000000000-0000000000000000.wal";
/// Enough of an archive to see the name of a folder's first file.
const FIRST_NAME: usize = 4 << 10;
/// How much of an unknown folder is searched for etcd's files.
const SEARCH_LIMIT: usize = 4 << 20;

/// The folder to open for one of an instance's, and a path below that instance's as seen from there.
fn below<'a>(instance: &MemberInstance, dir: &'a str, path: &'a str) -> (&'a str, &'a str) {
    let root = if instance.is_adopted { dir } else { split(dir).0 };
    (root, path.strip_prefix(root).unwrap_or(path).trim_start_matches('/'))
}

/// The folders that one reading of a host's files goes through.
pub(super) struct Roots<'a> {
    docker: &'a Docker,
    opened: BTreeMap<&'a str, Result<Option<Folder<'a>>, Diagnostic>>,
}

impl<'a> Roots<'a> {
    /// Opens these side by side, and any other when it is asked for. A failure counts only then.
    pub async fn open(docker: &'a Docker, paths: BTreeSet<&'a str>) -> Self {
        let folders = join_all(paths.iter().map(|path| docker.open_folder(path))).await;
        Self { docker, opened: paths.into_iter().zip(folders).collect() }
    }

    /// `None` if the host has no such folder.
    pub async fn get(&self, path: &str) -> Result<Option<Folder<'a>>, Diagnostic> {
        match self.opened.get(path) {
            Some(folder) => folder.clone(),
            None => self.docker.open_folder(path).await,
        }
    }

    /// Docker can list a folder only by sending its files, so a log that `may_exist` is first looked for by name.
    pub async fn data(&self, instance: &MemberInstance, may_exist: bool) -> Result<Data, Diagnostic> {
        let (snap, wal) = (instance.snap_path(), instance.wal_path());
        let (data_root, snap) = below(instance, &instance.data_dir, &snap);
        let (wal_root, wal) = below(instance, instance.wal_dir.as_ref().unwrap_or(&instance.data_dir), &wal);
        let Some(data_folder) = self.get(data_root).await? else { return Ok(Data::Missing) };
        let Some(wal_folder) = self.get(wal_root).await? else { return Ok(Data::Missing) };
        let (database, first_log) = (format!("{snap}/db"), format!("{wal}/{FIRST_LOG}"));
        if may_exist && tokio::try_join!(data_folder.has(&database), wal_folder.has(&first_log))? == (true, true) {
            return Ok(Data::Present);
        }
        // etcd makes its database before its log, so in this order a member that is starting never looks damaged.
        Ok(match tokio::try_join!(wal_folder.read(wal, FIRST_NAME), data_folder.has(snap))? {
            (Some(log), true) if log.is_empty() => Data::Blank,
            (Some(_), true) if data_folder.has(&database).await? => Data::Present,
            _ => Data::Missing,
        })
    }

    /// Those of an instance's data folders that aren't empty.
    pub async fn folders_with_files(&self, instance: &MemberInstance) -> Result<Vec<String>, Diagnostic> {
        let mut found = Vec::new();
        for dir in instance.data_folders() {
            let (root, name) = split(&dir);
            let Some(folder) = self.get(root).await? else { continue };
            if folder.read(name, 64 << 10).await?.iter().flatten().any(|entry| matches!(entry.kind, Kind::File(_))) {
                found.push(dir);
            }
        }
        Ok(found)
    }

    /// The path of etcd data in a folder where this cluster has none.
    pub async fn foreign_data(&self, root: &str) -> Result<Option<String>, Diagnostic> {
        let Some(folder) = self.get(root).await? else { return Ok(None) };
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
}

impl Host {
    pub async fn make_folders(&self, instance: &MemberInstance) -> Result<(), Diagnostic> {
        let (snap, wal) = (instance.snap_path(), instance.wal_path());
        let mut by_root = BTreeMap::<_, BTreeSet<_>>::new();
        for (dir, path) in
            [(&instance.data_dir, &snap), (instance.wal_dir.as_ref().unwrap_or(&instance.data_dir), &wal)]
        {
            let (root, path) = below(instance, dir, path);
            by_root.entry(root).or_default().extend(path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]));
        }
        for (root, paths) in by_root {
            let entries: Vec<_> =
                paths.into_iter().map(|path| Entry { path: path.to_owned(), kind: Kind::Folder }).collect();
            self.has_written(root);
            self.docker.make_folder(root).await?.write(&entries, instance.owner, Overwrite::SameKind).await?;
        }
        Ok(())
    }

    /// When the running member last changed its database, if Docker says so at once.
    pub async fn database_written(&self, instance: &MemberInstance) -> Option<Timestamp> {
        let (view, path) = (self.docker.member_folder(), format!("{}/db", instance.snap_path()));
        tokio::time::timeout(Duration::from_secs(3), view.stat(&path)).await.ok()?.ok()??.modified
    }

    /// Docker's API can't delete, but it can replace a folder with a file, and that file with an empty folder.
    pub async fn empty_folder(&self, path: &str) -> Result<(), Diagnostic> {
        if !MemberInstance::is_our_folder(path) {
            return Err(Diagnostic::new(Code::Docker, format!("{path} isn't a folder that Quorate made, so it stays")));
        }
        let (root, name) = split(path);
        let Some(folder) = self.docker.open_folder(root).await? else { return Ok(()) };
        if !folder.has(name).await? {
            return Ok(());
        }
        self.docker.end_work().await?;
        let entries = [Kind::File(Vec::new()), Kind::Folder].map(|kind| Entry { path: name.to_owned(), kind });
        self.has_written(root);
        lock(&self.memory).key_folders.forget(path);
        folder.write(&entries, Owner::default(), Overwrite::AnyKind).await
    }
}
