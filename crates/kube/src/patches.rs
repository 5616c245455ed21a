//! kubeadm's patch files, named `etcd[SUFFIX][+TYPE].yaml` or `.json`.

use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::Pod;
use quorate_core::model::{Code, Diagnostic};
use serde_json::Value;

use super::{Run, strategic, yaml};

/// Files for these share the folder with etcd's.
const OTHER_TARGETS: [&str; 3] = ["kube-", "kubeletconfiguration", "corednsdeployment"];

#[derive(Clone, Copy)]
enum Kind {
    Strategic,
    Merge,
    Json,
}

/// Each document with its file, in the order in which they apply.
#[derive(Default)]
pub struct Patches(Vec<(PathBuf, Kind, Value)>);

impl Patches {
    /// By name, with each folder's files in its place, as kubeadm walks them.
    pub fn read(folder: &Path, run: &Run) -> Result<Self, Diagnostic> {
        let listed = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = listed.map_err(|error| {
            Diagnostic::new(Code::BadFile, format!("can't list the patches in {}: {error}", folder.display()))
                .hint("name a folder of patch files")
        })?;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        let mut patches = Vec::new();
        for entry in entries {
            let path = entry.path();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                patches.extend(Self::read(&path, run)?.0);
            } else if let Some(kind) = kind(&path, run)? {
                patches.extend(yaml::read(&path)?.into_iter().map(|document| (path.clone(), kind, document)));
            }
        }
        Ok(Self(patches))
    }

    pub fn apply(&self, pod: Pod, run: &Run) -> Result<Pod, Diagnostic> {
        let Some((last, ..)) = self.0.last() else { return Ok(pod) };
        let mut document = serde_json::json!(pod);
        document["status"] = serde_json::json!({});
        // A Pod that is wrong in between may be fixed by a later patch. If not, the first such patch is named.
        let mut culprit = None;
        for (path, kind, patch) in &self.0 {
            apply(&mut document, *kind, patch).map_err(|why| wrong(path, &why))?;
            culprit = typed(&document).err().map(|_| culprit.unwrap_or(path));
        }
        let pod = typed(&document).map_err(|why| wrong(culprit.unwrap_or(last), &why))?;
        for field in dropped(&document, &serde_json::json!(pod), "") {
            run.warn(&format!("a patch sets `{}`, which is no field of a Pod, and is ignored", &field[1..]));
        }
        Ok(pod)
    }
}

fn kind(path: &Path, run: &Run) -> Result<Option<Kind>, Diagnostic> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let has_extension = path.extension().is_some_and(|extension| extension == "yaml" || extension == "json");
    if !has_extension || !name.starts_with("etcd") {
        if !OTHER_TARGETS.iter().any(|target| name.starts_with(target)) {
            run.warn(&format!("{} is ignored: a patch's name is etcd*.yaml or etcd*.json", path.display()));
        }
        return Ok(None);
    }
    let Some((_, written)) = name.split('.').next().and_then(|stem| stem.split_once('+')) else {
        return Ok(Some(Kind::Strategic));
    };
    let kinds = [("strategic", Kind::Strategic), ("merge", Kind::Merge), ("json", Kind::Json)];
    kinds.into_iter().find(|(word, _)| written.starts_with(word)).map(|(_, kind)| Some(kind)).ok_or_else(|| {
        Diagnostic::new(Code::BadFile, format!("{} has no known type after its `+`", path.display()))
            .hint("name it with +strategic, +merge or +json")
    })
}

fn apply(document: &mut Value, kind: Kind, patch: &Value) -> Result<(), String> {
    match (kind, patch) {
        (Kind::Strategic, Value::Object(_)) => *document = strategic::merge(document.take(), patch)?,
        (Kind::Merge, Value::Object(_)) => json_patch::merge(document, patch),
        (Kind::Json, Value::Array(_)) => {
            let steps: json_patch::Patch = serde_json::from_value(patch.clone()).map_err(|error| error.to_string())?;
            json_patch::patch(document, &steps).map_err(|error| error.to_string())?;
        }
        (Kind::Json, _) => return Err("a JSON patch is a list of operations".to_owned()),
        _ => return Err("it must be a map, unless the file's name has +json".to_owned()),
    }
    Ok(())
}

fn typed(document: &Value) -> Result<Pod, String> {
    serde_json::from_value(document.clone()).map_err(|error| format!("the result is no Pod: {error}"))
}

fn wrong(path: &Path, why: &str) -> Diagnostic {
    Diagnostic::new(Code::BadFile, format!("can't apply {}: {why}", path.display()))
        .hint("compare it with the Pod that `--dry-run` prints without patches")
}

/// The places that `written` has and `kept` lacks, each with a dot in front.
fn dropped(written: &Value, kept: &Value, path: &str) -> Vec<String> {
    match (written, kept) {
        (Value::Null, _) => Vec::new(),
        (_, Value::Null) => vec![path.to_owned()],
        (Value::Object(map), _) => {
            map.iter().flat_map(|(key, value)| dropped(value, &kept[key], &format!("{path}.{key}"))).collect()
        }
        (Value::Array(items), _) => {
            items.iter().enumerate().flat_map(|(at, item)| dropped(item, &kept[at], &format!("{path}[{at}]"))).collect()
        }
        _ => Vec::new(),
    }
}
