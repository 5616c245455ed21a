//! Changes of version that were begun and not finished.

use quorate_core::model::{EtcdVersion, Minor};

use super::{Evidence, Problem, unhealthy};

fn minors<'a>(evidence: &'a Evidence) -> impl Iterator<Item = Minor> + 'a {
    evidence.observed.answers.values().filter_map(|answer| answer.version).map(EtcdVersion::minor)
}

/// etcd holds the cluster's version down until every member has gone back, and says so for a few seconds more.
pub fn unfinished_change(evidence: &Evidence) -> Vec<Problem> {
    let lowered = evidence.observed.answers.values().find_map(|answer| answer.version_info.downgrade);
    let (oldest, newest) = (minors(evidence).min(), minors(evidence).max());
    if let Some((major, minor)) = lowered.filter(|minor| Some(*minor) < newest) {
        let message = format!("the downgrade to etcd {major}.{minor} is unfinished");
        let hint = "run `quorate up --allow downgrade`; or name the newer version in the file and run `quorate up`";
        return vec![Problem::failure("health", unhealthy(message, hint))];
    }
    let mut containers = evidence.nodes.iter().filter_map(quorate_core::planner::NodeView::current);
    let is_begun = oldest != newest || containers.any(|container| container.identity.release.is_snapshotting);
    let diagnostic = unhealthy("a change of etcd's minor version is unfinished", "run `quorate up`");
    is_begun.then(|| Problem::warning("health", diagnostic)).into_iter().collect()
}
