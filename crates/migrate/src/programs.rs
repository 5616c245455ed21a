//! The folder of `etcd-X.Y.Z` and its tools.

use std::fs::File;
use std::path::{Path, PathBuf};

use quorate_core::model::{Code, Diagnostic, EtcdVersion};
use rustix::fs::{Access, access};

use super::files::{self, cant};
use super::route::Step;

pub struct Programs {
    folder: PathBuf,
    pub bundled: Vec<EtcdVersion>,
}

impl Programs {
    /// With none `listed`, every release in the folder counts.
    pub fn find(folder: &Path, listed: &[EtcdVersion]) -> Result<Self, Diagnostic> {
        let folder = std::path::absolute(folder).map_err(cant("find", folder))?;
        let mut programs = Self { folder, bundled: listed.to_vec() };
        for version in listed {
            programs.path("etcd", *version).and_then(|_| programs.path("etcdctl", *version))?;
        }
        if listed.is_empty() {
            let release = |path: &PathBuf| {
                let text = path.file_name()?.to_str()?.strip_prefix("etcd-")?;
                EtcdVersion::parse(text).filter(|version| version.to_string() == text)
            };
            programs.bundled = files::list(&programs.folder)?.iter().filter_map(release).collect();
        }
        Ok(programs)
    }

    pub fn path(&self, program: &str, version: EtcdVersion) -> Result<PathBuf, Diagnostic> {
        let path = self.folder.join(format!("{program}-{version}"));
        if path.is_file() && access(&path, Access::EXEC_OK).is_ok() {
            return Ok(path);
        }
        Err(Diagnostic::new(Code::Usage, format!("{} is missing, or isn't executable", path.display()))
            .hint("--bin-dir names the folder of etcd-X.Y.Z and etcdctl-X.Y.Z"))
    }

    /// 3.5 has both tools, and Kubernetes' images bundle only its etcdctl.
    pub fn restorer(&self, version: EtcdVersion) -> Result<PathBuf, Diagnostic> {
        match self.path("etcdutl", version) {
            Err(_) if version.minor() <= (3, 5) => self.path("etcdctl", version),
            found => found,
        }
    }

    /// Finds a missing program before any step has run.
    pub fn check(&self, step: Step) -> Result<(), Diagnostic> {
        step.servers().into_iter().try_for_each(|version| self.path("etcd", version).map(drop))?;
        match step {
            Step::Convert(version) => self.path("etcdctl", version).map(drop),
            Step::Restore { from, to } => self.path("etcdctl", from).and_then(|_| self.restorer(to)).map(drop),
            Step::Pass(_) | Step::Snapshot(_) | Step::Rebuild { .. } => Ok(()),
        }
    }

    /// The programs of `version` that aren't yet there under their plain names, each with that name.
    pub fn to_install(&self, version: EtcdVersion) -> Result<Vec<(PathBuf, PathBuf)>, Diagnostic> {
        let hint = "set DO_NOT_MOVE_BINARIES=true to leave `etcd` and `etcdctl` in --bin-dir as they are";
        let mut copies = Vec::new();
        for program in ["etcd", "etcdctl", "etcdutl"] {
            let from = match self.path(program, version) {
                Err(_) if program == "etcdutl" => continue,
                found => found.map_err(|diagnostic| diagnostic.hint(hint))?,
            };
            let to = self.folder.join(program);
            if files::read(&from)? != files::read(&to)? {
                access(&self.folder, Access::WRITE_OK)
                    .map_err(|error| cant("write to", &self.folder)(error.into()).hint(hint))?;
                copies.push((from, to));
            }
        }
        Ok(copies)
    }
}

pub fn install(from: &Path, to: &Path) -> Result<(), Diagnostic> {
    files::replace(to, File::open(from).map_err(cant("read", from))?, None, 0o755)
}
