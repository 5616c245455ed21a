//! A member's data folder on this machine.

use std::path::PathBuf;

use quorate_adapters::files::{self, cant, unless_missing};
use quorate_adapters::snapshot::wal;
use quorate_core::model::{Diagnostic, EtcdClusterId, EtcdVersion, Owner};

/// Names the cluster while a join is under way. Only data beside this mark is ever deleted.
const MARK: &str = "quorate-joining";

pub struct Data {
    pub folder: PathBuf,
    pub log: PathBuf,
}

impl Data {
    pub fn new(folder: PathBuf, log: Option<PathBuf>) -> Self {
        Self { log: log.unwrap_or_else(|| folder.join("member/wal")), folder }
    }

    /// Whether etcd would start as the member that it was, and ignore `initial-cluster`.
    pub fn has_log(&self) -> Result<bool, Diagnostic> {
        let entries = unless_missing(std::fs::read_dir(&self.log)).map_err(cant("list", &self.log))?;
        let mut paths = entries.into_iter().flatten().flatten().map(|entry| entry.path());
        Ok(paths.any(|path| path.extension().is_some_and(|extension| extension == "wal")))
    }

    pub fn holds_anything(&self) -> Result<bool, Diagnostic> {
        Ok(self.has_log()? || self.database_size()?.is_some())
    }

    pub fn database_size(&self) -> Result<Option<u64>, Diagnostic> {
        let path = self.folder.join("member/snap/db");
        Ok(unless_missing(path.metadata()).map_err(cant("read", &path))?.map(|file| file.len()))
    }

    pub fn is_replayable_by(&self, version: EtcdVersion) -> Result<bool, Diagnostic> {
        wal::is_replayable_by(&self.log, version).map_err(cant("read", &self.log))
    }

    /// A founder's Pod starts only while this folder is there.
    pub fn make_log_folder(&self) -> Result<(), Diagnostic> {
        let member = self.log.parent().filter(|parent| parent.starts_with(&self.folder));
        [&*self.folder].into_iter().chain(member).chain([&*self.log]).try_for_each(|it| files::make_folder(it, 0o700))
    }

    pub fn make(&self, owner: Option<Owner>) -> Result<(), Diagnostic> {
        files::make_folder(&self.folder, 0o700)?;
        let Some(owner) = owner else { return Ok(()) };
        files::give(&self.folder, owner)?;
        if self.has_log()? { files::give(&self.log, owner) } else { Ok(()) }
    }

    pub fn is_marked(&self, cluster: EtcdClusterId) -> Result<bool, Diagnostic> {
        Ok(files::read(&self.folder.join(MARK))?.is_some_and(|text| text.trim() == cluster.to_string()))
    }

    pub fn mark(&self, cluster: EtcdClusterId) -> Result<(), Diagnostic> {
        files::write(&self.folder.join(MARK), format!("{cluster}\n"), files::PUBLIC)
    }

    pub fn unmark(&self) -> Result<(), Diagnostic> {
        files::delete(&self.folder.join(MARK))
    }

    /// Deletes what a learner has made, if the mark says that it was one of this cluster's.
    pub fn clear_learner(&self, cluster: EtcdClusterId) -> Result<(), Diagnostic> {
        if !self.is_marked(cluster)? {
            return Ok(());
        }
        if self.has_log()? {
            files::delete(&self.log)?;
        }
        files::delete(&self.folder.join("member"))?;
        self.unmark()
    }
}
