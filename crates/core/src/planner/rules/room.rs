//! Refuses work that writes in bulk where a disk has no room for it. A disk that couldn't be measured passes.
//!
//! These checks come before anything stops or leaves. A step that knows its exact size checks once more as it runs.

use crate::model::{Code, Holdings, Trouble, parent};
use crate::planner::view::{Site, View};
use crate::planner::{Flow, refuse_if_any, stop};
use super::{safety_snapshot};

/// A joiner may get its data as log entries, of which etcd keeps five segments of 64 MiB.
const MOST_LOG: u64 = 320 << 20;

fn lack(site: &Site, writes: &[(&str, u64)]) -> Option<Trouble> {
    Some(site.host.ok()?.disks.check_room(writes).err()?.at(site.title()))
}

/// What a new member writes to the folders that the file names.
fn new_member<'a>(view: &'a View, database: u64, log: u64) -> [(&'a str, u64); 2] {
    let storage = &view.settings.storage;
    [(&storage.data_root, database), (storage.wal_root.as_ref().unwrap_or(&storage.data_root), log)]
}

/// What a container writes to its own files.
fn in_container<'a>(site: &Site<'a>, bytes: u64) -> Option<(&'a str, u64)> {
    Some((site.host.ok()?.docker_root.as_deref()?, bytes))
}

fn database_on(view: &View, site: &Site) -> u64 {
    let answer = site.life.and_then(|life| view.observed.answers.get(&life.member_id));
    answer.map_or_else(|| site.host.map_or(0, |host| host.db_size), |answer| answer.db_size)
}

/// Breaks with a refusal unless each of these hosts can take a new member. Its old data stays meanwhile.
pub fn for_members<'s>(view: &View, sites: impl Iterator<Item = &'s Site<'s>>) -> Flow {
    let database = view.observed.answers.values().map(|answer| answer.db_size).max().unwrap_or_default();
    let writes = new_member(view, database, database.min(MOST_LOG));
    let causes = sites.filter_map(|site| lack(site, &writes));
    refuse_if_any(Code::NoRoom, "not every host has room for its new member", causes)
}

/// Breaks with a refusal unless each of these members can write a second database of so many bytes.
pub fn for_defrag<'s>(members: impl Iterator<Item = (&'s Site<'s>, u64)>) -> Flow {
    let causes = members.filter_map(|(site, bytes)| lack(site, &[(parent(&site.life?.data_folders()[0]), bytes)]));
    refuse_if_any(Code::NoRoom, "not every member has room to be defragmented", causes)
}

/// Why the host can't make a snapshot from a copy of its member's data, beside these other writes.
pub fn lack_for_copy(view: &View, site: &Site, beside: &[(&str, u64)]) -> Option<Trouble> {
    lack(site, &[beside, &[in_container(site, database_on(view, site))?]].concat())
}

/// The same, for the first host with data that can't. Such a copy is never tried, so it leaves no event.
pub fn any_lack_for_copy(view: &View) -> Option<Trouble> {
    view.sites_with_data().find_map(|site| lack_for_copy(view, site, &[]))
}

/// The same, if no host with data can.
fn lack_everywhere(view: &View, beside: &[(&str, u64)]) -> Option<Trouble> {
    let lacks = view.sites_with_data().map(|site| lack_for_copy(view, site, if site.in_file { beside } else { &[] }));
    let lacks = lacks.collect::<Option<Vec<_>>>().filter(|lacks| !lacks.is_empty())?;
    Some(Trouble::new(Code::NoRoom, "no host has room for a copy of its data").because(lacks))
}

/// Breaks with a refusal if the members would be stopped for a snapshot that no host has room to make.
pub fn for_saving(view: &View) -> Flow {
    let has_stopped = view.sites_with_data().all(|site| !site.host.is_ok_and(Holdings::is_running));
    let lack = lack_everywhere(view, &[]).filter(|_| !view.goal.no_snapshot && !has_stopped);
    lack.map_or(Flow::Continue(()), |lack| stop(safety_snapshot::explain(lack)))
}

/// Breaks with a refusal unless these hosts can be filled, and one that has the present data can copy it.
pub fn for_restore<'s>(view: &View, founders: impl Iterator<Item = &'s Site<'s>>, is_restore: bool) -> Flow {
    let present = view.sites_with_data().map(|site| database_on(view, site)).max().filter(|_| !is_restore);
    let size = present.or(view.goal.source.as_ref().map(|source| source.size)).unwrap_or_default();
    let filled = new_member(view, size, 0);
    let causes =
        founders.filter_map(|site| lack(site, &filled.into_iter().chain(in_container(site, size)).collect::<Vec<_>>()));
    refuse_if_any(Code::NoRoom, "not every host has room for the new data", causes)?;

    // A restore copies the present data after it has filled the folders. The others fill them from that copy.
    match lack_everywhere(view, if is_restore { &filled } else { &[] }) {
        Some(lack) if is_restore && !view.goal.no_snapshot => stop(safety_snapshot::explain(lack)),
        Some(lack) if !is_restore && !(view.goal.no_snapshot && view.goal.from.is_some()) => stop(lack),
        _ => Flow::Continue(()),
    }
}
