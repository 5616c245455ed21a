//! Tells a cluster's own snapshots from other clusters', so that a wrong file can't replace its data unnoticed.

use std::collections::BTreeSet;

use crate::model::{Code, Diagnostic, MemberId, Source};
use crate::planner::rules::users;
use crate::planner::view::View;
use crate::planner::{Flow, stop};

/// Every member that the cluster is known to have or to have had.
pub fn known_members(view: &View) -> BTreeSet<MemberId> {
    let remembered = view.observed.known_hosts().filter_map(|known| known.instance.as_ref());
    let instances =
        view.nodes.iter().filter_map(|node| node.instance).chain(remembered).map(|instance| instance.member_id);
    let former = view.state().into_iter().flat_map(|state| state.epochs.former_members.iter().copied());
    view.observed.members.iter().map(|member| member.id).chain(instances).chain(former).collect()
}

/// Says whose the snapshot is, unless it is this cluster's.
fn other_owner(view: &View, source: &Source) -> Option<String> {
    let is_own = view.state().is_some_and(|state| source.cluster == Some(state.cluster))
        || known_members(view).iter().any(|id| source.members.contains_key(id));
    let peers: Vec<_> = source.members.values().map(String::as_str).collect();
    let owner = match (&source.cluster_name, source.cluster) {
        (Some(name), Some(id)) => format!("another cluster, {name} ({id})"),
        _ if peers.is_empty() => "a cluster that it doesn't name".to_owned(),
        _ => format!("a cluster with other members, at {}", peers.join(", ")),
    };
    (!is_own).then(|| format!("{} is a snapshot of {owner}", source.name))
}

/// What the operator must know of a snapshot before it is restored.
///
/// Breaks with a refusal if it is another cluster's and would replace data.
pub fn check(view: &View, source: &Source) -> Flow<Vec<String>> {
    let owner = other_owner(view, source);
    let has_auth_now = view.observed.answers.values().any(|answer| answer.version_info.has_auth);
    let auth = users::before_restore(view)?.or_else(|| {
        (source.has_auth && (owner.is_some() || !has_auth_now)).then(|| {
            "etcd's authentication will be on, with the users and passwords that the snapshot holds".to_owned()
        })
    });
    let has_data = view.observed.has_quorum() || view.nodes_with_data().next().is_some();
    match owner {
        Some(owner) if has_data && !view.goal.allow_other_cluster => stop(
            auth.into_iter()
                .fold(Diagnostic::new(Code::OtherCluster, owner), Diagnostic::cause)
                .hint("check the snapshot's name, and `--config`")
                .hint(format!("to replace the data of {} with it, add `--allow other-cluster`", view.name)),
        ),
        _ => Flow::Continue(owner.into_iter().chain(auth).collect()),
    }
}
