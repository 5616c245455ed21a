//! Refuses work that writes in bulk where a disk has no room for it. A disk that couldn't be measured passes.
//!
//! These checks come before anything stops or leaves. A step that knows its exact size checks once more as it runs.

use super::safety_snapshot;
use crate::model::{Code, Diagnostic, HostStatus, parent};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, refuse_if_any, stop};

/// A joiner may get its data as log entries, of which etcd keeps five segments of 64 MiB.
const MOST_LOG: u64 = 320 << 20;

fn lack(node: &NodeView, writes: &[(&str, u64)]) -> Option<Diagnostic> {
    Some(node.host.ok()?.disks.check_room(writes).err()?.at(node.title()))
}

/// What a new member writes to the folders that the file names.
fn new_member<'a>(view: &'a View, database: u64, log: u64) -> [(&'a str, u64); 2] {
    let storage = &view.settings.storage;
    [(&storage.data_root, database), (storage.wal_root.as_ref().unwrap_or(&storage.data_root), log)]
}

/// What a container writes to its own files.
fn in_container<'a>(node: &NodeView<'a>, bytes: u64) -> Option<(&'a str, u64)> {
    Some((node.host.ok()?.docker_root.as_deref()?, bytes))
}

fn database_on(view: &View, node: &NodeView) -> u64 {
    let answer = node.instance.and_then(|instance| view.observed.answers.get(&instance.member_id));
    answer.map_or_else(|| node.host.map_or(0, |host| host.db_size), |answer| answer.db_size)
}

/// Breaks with a refusal unless each of these hosts can take a new member. Its old data stays meanwhile.
pub fn for_members<'s>(view: &View, nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
    let database = view.observed.answers.values().map(|answer| answer.db_size).max().unwrap_or_default();
    let writes = new_member(view, database, database.min(MOST_LOG));
    let causes = nodes.filter_map(|node| lack(node, &writes));
    refuse_if_any(Code::NoRoom, "not every host has room for its new member", causes)
}

/// Breaks with a refusal unless each of these members can write a second database of so many bytes.
pub fn for_defrag<'s>(members: impl Iterator<Item = (&'s NodeView<'s>, u64)>) -> Flow {
    let causes = members.filter_map(|(node, bytes)| lack(node, &[(parent(&node.instance?.data_folders()[0]), bytes)]));
    refuse_if_any(Code::NoRoom, "not every member has room to be defragmented", causes)
}

/// Why the host can't make a snapshot from a copy of its member's data, beside these other writes.
pub fn lack_for_copy(view: &View, node: &NodeView, beside: &[(&str, u64)]) -> Option<Diagnostic> {
    lack(node, &[beside, &[in_container(node, database_on(view, node))?]].concat())
}

/// The same, for the first host with data that can't. Such a copy is never tried, so it leaves no event.
pub fn any_lack_for_copy(view: &View) -> Option<Diagnostic> {
    view.nodes_with_data().find_map(|node| lack_for_copy(view, node, &[]))
}

/// The same, if no host with data can.
fn lack_everywhere(view: &View, beside: &[(&str, u64)]) -> Option<Diagnostic> {
    let lacks = view.nodes_with_data().map(|node| lack_for_copy(view, node, if node.in_file { beside } else { &[] }));
    let lacks = lacks.collect::<Option<Vec<_>>>().filter(|lacks| !lacks.is_empty())?;
    Some(Diagnostic::new(Code::NoRoom, "no host has room for a copy of its data").because(lacks))
}

/// Breaks with a refusal if the members would be stopped for a snapshot that no host has room to make.
pub fn for_saving(view: &View) -> Flow {
    let has_stopped = view.nodes_with_data().all(|node| !node.host.is_ok_and(HostStatus::is_running));
    let lack = lack_everywhere(view, &[]).filter(|_| !view.goal.no_snapshot && !has_stopped);
    lack.map_or(Flow::Continue(()), |lack| stop(safety_snapshot::explain(lack)))
}

/// Breaks with a refusal unless these hosts can be filled, and one that has the present data can copy it.
pub fn for_restore<'s>(view: &View, founders: impl Iterator<Item = &'s NodeView<'s>>, is_restore: bool) -> Flow {
    let present = view.nodes_with_data().map(|node| database_on(view, node)).max().filter(|_| !is_restore);
    let size = present.or(view.goal.source.as_ref().map(|source| source.size)).unwrap_or_default();
    let filled = new_member(view, size, 0);
    let causes =
        founders.filter_map(|node| lack(node, &filled.into_iter().chain(in_container(node, size)).collect::<Vec<_>>()));
    refuse_if_any(Code::NoRoom, "not every host has room for the new data", causes)?;

    // A restore copies the present data after it has filled the folders. The others fill them from that copy.
    match lack_everywhere(view, if is_restore { &filled } else { &[] }) {
        Some(lack) if is_restore && !view.goal.no_snapshot => stop(safety_snapshot::explain(lack)),
        Some(lack) if !(is_restore || (view.goal.no_snapshot && view.goal.from.is_some())) => stop(lack),
        _ => Flow::Continue(()),
    }
}
