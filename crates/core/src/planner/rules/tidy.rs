//! Takes off the hosts what no member needs any more.

use super::tasks::{clear, delete_containers};
use super::{mounts, schedule};
use crate::model::{Code, Diagnostic, Record};
use crate::planner::view::View;
use crate::planner::{Flow, HostStep, Purpose, Task, run};

/// Once a member is a healthy voter, its host can forget the founding and the instances before this one.
pub fn members_hosts(view: &View) -> Flow {
    let nodes = view.nodes.reached().filter(|(node, _)| {
        node.holds_member() && view.serves(node) && !view.memory.has_failed(Some(&node.id), Purpose::Tidy)
    });
    run(nodes.filter_map(|(node, host)| {
        // A folder whose disk isn't mounted stays in the record, to be emptied once it is.
        let away = mounts::former_away(host);
        let is_due =
            |record: &&Record| record.intent.is_some() || record.former.iter().any(|it| !away.contains_key(it));
        let record = host.record.as_ref().filter(is_due)?;
        let tidied = Record { former: away.into_keys().collect(), intent: None, ..record.clone() };
        let task = Task::on(node, Purpose::Tidy, "it is a healthy voter");
        Some(
            task.doing(record.former.iter().cloned().map(HostStep::EmptyFolder))
                .doing([HostStep::WriteRecord(Box::new(tidied))]),
        )
    }))
}

/// A host that stays in the file keeps its old data until its next instance is healthy.
pub fn former_members(view: &View) -> Flow {
    let stale = view
        .nodes
        .reached()
        .filter(|(node, _)| view.is_stale(node) && !view.memory.has_failed(Some(&node.id), Purpose::Clear));
    run(stale.filter_map(|(node, host)| {
        if !node.in_file {
            let step = HostStep::MoveSnapshots(view.backup.host_folder.clone());
            let task = clear(view, node, host, Purpose::Clear, "delete its container, keys and data");
            return Some(schedule::with_snapshots(task, host, step));
        }
        let task = Task::on(node, Purpose::Clear, "delete the removed member's container");
        (!host.containers.is_empty()).then(|| task.doing(delete_containers(host)))
    }))
}

pub fn lost_before_clearing<'a>(view: &'a View) -> impl Iterator<Item = Diagnostic> + 'a {
    let removed = view.nodes.iter().filter(|node| !node.in_file && node.member.is_none());
    removed.filter(|node| view.observed.lost.contains(&node.id)).map(|node| {
        Diagnostic::new(Code::Unreachable, format!("{} has left the cluster, but isn't cleared yet", node.name()))
            .because([view.fault(node)])
            .hint("run the command again; it clears the host, or gives it up if it is still unreachable")
    })
}
