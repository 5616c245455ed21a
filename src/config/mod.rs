//! Reads `cluster.yml` into a [`Spec`]. All leniency towards RKE's files stays in this module.
//!
//! Bytes become a tree with lines ([`yaml`]), which is fitted ([`shape`]) to the serde types in [`mod@file`].
//! The other modules each turn one part of those types into the model, and report what is wrong with it.

mod backup;
mod bucket;
mod certificates;
mod clients;
mod file;
mod flags;
mod image;
mod inert;
mod installed;
mod kubernetes;
mod login;
mod nodes;
mod operators;
mod options;
mod problem;
pub mod rkestate;
mod schema;
mod settings;
mod shape;
mod storage;
mod suggest;
mod template;
#[cfg(test)]
mod tests;
mod yaml;

use std::io::{ErrorKind, Read};
use std::path::Path;

pub use installed::{Setup, parse_flags};
pub use problem::{Invalid, Problem};
pub use schema::schema;
pub use suggest::closest;
pub use template::{Draft, DraftNode, template};

use file::{ClusterFile, Etcd};
use problem::Report;
use quorate_core::model::{Spec, digest};

/// A file that can be used.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub spec: Spec,
    /// Of its text, whatever its line endings and encoding.
    pub digest: String,
    pub warnings: Vec<Problem>,
    /// One line on the Kubernetes keys and the nodes that were passed over. It is not a warning.
    pub summary: Option<String>,
}

/// Reads and checks a cluster file. It opens no other file and no connection.
pub fn load(path: &Path) -> Result<Loaded, Invalid> {
    let file_name = path.display().to_string();
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(yaml::MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
    let Err(error) = read else { return parse(&bytes, &file_name) };
    let mut report = Report::new(&file_name);
    if error.kind() == ErrorKind::NotFound {
        report.error(None, "no such file").hint("run `quorate config` to write one, or name another with --config");
    } else {
        report.error(None, format!("can't read the file: {error}"));
    }
    Err(report.into_invalid())
}

/// Checks the contents of a cluster file. `file_name` goes into messages, and its stem may name the cluster.
pub fn parse(bytes: &[u8], file_name: &str) -> Result<Loaded, Invalid> {
    let mut report = Report::new(file_name);
    let read = read(bytes, file_name, &mut report);
    let problems = report.into_invalid();
    match read {
        Some((spec, summary)) if problems.errors.is_empty() => {
            let text = quorate_adapters::text::decode(bytes).replace("\r\n", "\n");
            Ok(Loaded { spec, digest: digest(text.as_bytes()), warnings: problems.warnings, summary })
        }
        _ => Err(problems),
    }
}

/// Goes on past errors, so that one run reports them all. The result counts only if there were none.
fn read(bytes: &[u8], file_name: &str, report: &mut Report) -> Option<(Spec, Option<String>)> {
    let tree = yaml::read(bytes, report)?;
    let (file, kubernetes_keys) = shape::fit(&tree, report)?;
    let unset = Etcd::default();
    let etcd = file.services.as_ref().and_then(|services| services.etcd.as_deref()).unwrap_or(&unset);
    if inert::refuse_external_etcd(etcd, report) {
        return None;
    }
    let (mut nodes, other_nodes) = nodes::read(&file, report);
    let settings = settings::read(&file, etcd, nodes.len(), report);
    inert::check(&file, etcd, report);
    let image = image::choose(&file, etcd, &settings, report);
    options::check(etcd, &settings, &image, report);
    let spec = Spec {
        name: cluster_name(&file, file_name, report),
        upgrade_images: image::steps(etcd, &image, report),
        image,
        image_archive: login::local_path("image_archive", etcd.image_archive.as_ref(), report),
        registries: image::registries(&file, report),
        ssh: login::settings(&file, &mut nodes, report),
        backup: backup::read(etcd, &settings.storage, report),
        certificates: certificates::read(file.certificates.as_deref(), report),
        clients: None,
        operators: operators::read(&file, report),
        settings,
        nodes,
        unsupported: report.take_unsupported(),
    };
    let mut spec = Spec { clients: clients::read(&file, &spec, report), ..spec };
    if !spec.backup.explicit.recipients {
        spec.backup.recipients = spec.operators.iter().map(|operator| operator.key.clone()).collect();
        spec.backup.recipients.sort();
    }
    Some((spec, kubernetes::summary(&kubernetes_keys, other_nodes)))
}

fn cluster_name(file: &ClusterFile, file_name: &str, report: &mut Report) -> String {
    let Some(name) = &file.cluster_name else {
        let stem = Path::new(file_name).file_stem().map_or("cluster".into(), |stem| stem.to_string_lossy());
        return quorate_adapters::text::escape(&stem);
    };
    if name.chars().count() > 128 || quorate_adapters::text::escape(name) != name.value {
        report.error(name.line, "`cluster_name` must be one line of at most 128 printable characters");
    }
    name.value.clone()
}
