//! The file that `plan --out` writes and `up --plan` reads. It holds names and digests, and no secret.

use std::io::Read;
use std::path::Path;

use quorate_adapters::files;
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic, digest};
use quorate_core::planner::SavedPlan;
use serde::{Deserialize, Serialize};

use super::up::Flags;
use crate::api::{Cluster, Plan};

const FORMAT: u32 = 1;
const LARGEST: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct PlanFile {
    cluster_name: String,
    /// See [`file_digest`].
    file: String,
    pub flags: Flags,
    #[serde(flatten)]
    plan: SavedPlan,
    /// For whoever reviews it.
    changes: serde_json::Value,
}

/// Of the cluster file's text, and of what that comes to on this machine: an SSH alias may lead elsewhere.
fn file_digest(cluster: &Cluster) -> String {
    let (spec, text) = (&cluster.target.spec, &cluster.target.team.digest);
    digest(&serde_json::to_vec(&(text, spec.values(&spec.image.resolve(None)))).unwrap_or_default())
}

impl PlanFile {
    pub fn new(cluster: &Cluster, flags: Flags, plan: &Plan) -> Self {
        let (cluster_name, changes) = (cluster.name().to_owned(), serde_json::json!(plan.changes));
        Self { cluster_name, file: file_digest(cluster), flags, plan: plan.saved.clone(), changes }
    }

    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let (name, mut bytes) = (path.display(), Vec::new());
        let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST).read_to_end(&mut bytes));
        let why = match read.map(|_| from_versioned(FORMAT, &bytes)) {
            Ok(Ok(file)) => return Ok(file),
            Ok(Err(Unreadable::Newer(format))) => {
                let message = format!("{name} has format {format}, from a newer Quorate");
                return Err(Diagnostic::new(Code::NewerFormat, message).hint("apply it with the Quorate that saved it"));
            }
            Ok(Err(Unreadable::Damaged(line))) => format!("{name}:{line}: this isn't a saved plan, or it is damaged"),
            Err(error) => format!("can't read {name}: {error}"),
        };
        Err(Diagnostic::new(Code::BadFile, why).hint("`quorate plan --out FILE` saves one"))
    }

    /// It replaces only an earlier plan, or an empty file.
    pub fn write(&self, path: &Path) -> Result<(), Diagnostic> {
        let refuse =
            |why: String| Diagnostic::new(Code::Usage, format!("can't save the plan in {}: {why}", path.display()));
        if path.metadata().is_ok_and(|it| !it.is_file() || (it.len() > 0 && Self::read(path).is_err())) {
            return Err(refuse("something else is there".to_owned()).hint("name another file"));
        }
        let text = to_versioned(FORMAT, self);
        let written = std::path::absolute(path).and_then(|path| files::replace(&path, text.as_bytes(), files::PUBLIC));
        written.map_err(|error| refuse(error.to_string()))
    }

    /// Fails unless the cluster file is the one that was planned for. The planner compares the cluster itself.
    pub fn for_cluster(self, cluster: &Cluster) -> Result<Box<SavedPlan>, Diagnostic> {
        let message = if self.cluster_name != cluster.name() {
            format!("the plan was saved for cluster {}, not {}", self.cluster_name, cluster.name())
        } else if self.file != file_digest(cluster) {
            format!("{} is no longer the file that the plan was saved for", cluster.target.file)
        } else {
            return Ok(Box::new(self.plan));
        };
        Err(Diagnostic::new(Code::StalePlan, message)
            .hint("save a new plan with `quorate plan --out FILE`, and review it"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN_1: &str = include_str!("../../../tests/fixtures/team/plan-1.json");

    #[test]
    fn format_1_opens_however_it_was_saved_and_is_written_over_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("plan.json");
        std::fs::write(&path, format!("\u{feff}{}", PLAN_1.replace('\n', "\r\n"))).unwrap();
        let plan = PlanFile::read(&path).unwrap();
        plan.write(&path).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), PLAN_1);
        for (text, code) in [
            (&PLAN_1[..PLAN_1.len() / 2], Code::BadFile),
            ("nodes: []", Code::BadFile),
            ("{\"format\": 2}", Code::NewerFormat),
        ] {
            std::fs::write(&path, text).unwrap();
            assert_eq!(PlanFile::read(&path).err().map(|it| it.code), Some(code));
            assert!(plan.write(&path).is_err() && std::fs::read_to_string(&path).unwrap() == text);
        }
    }
}
