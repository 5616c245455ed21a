//! Takes off the hosts what no member needs any more.

use crate::model::{Code, Record, Trouble};
use crate::planner::{Flow, HostStep, Purpose, Task, run};
use crate::planner::view::{View};
use super::tasks::{clear, delete_containers};
use super::{mounts, schedule};

/// Once a member is a healthy voter, its host can forget the founding and the lives before this one.
pub fn members_hosts(view: &View) -> Flow {
    let sites = view.sites.reached().filter(|(site, _)| {
        site.holds_member() && view.serves(site) && !view.memory.has_failed(Some(&site.id), Purpose::Tidy)
    });
    run(sites.filter_map(|(site, host)| {
        // A folder whose disk isn't mounted stays in the record, to be emptied once it is.
        let away = mounts::former_away(host);
        let is_due =
            |record: &&Record| record.intent.is_some() || record.former.iter().any(|it| !away.contains_key(it));
        let record = host.record.as_ref().filter(is_due)?;
        let tidied = Record { former: away.into_keys().collect(), intent: None, ..record.clone() };
        let task = Task::on(site, Purpose::Tidy, "it is a healthy voter");
        Some(
            task.doing(record.former.iter().cloned().map(HostStep::EmptyFolder))
                .doing([HostStep::WriteRecord(Box::new(tidied))]),
        )
    }))
}

/// A host that stays in the file keeps its old data until its next life is healthy.
pub fn former_members(view: &View) -> Flow {
    let stale = view
        .sites
        .reached()
        .filter(|(site, _)| view.is_stale(site) && !view.memory.has_failed(Some(&site.id), Purpose::Clear));
    run(stale.filter_map(|(site, host)| {
        if !site.in_file {
            let step = HostStep::MoveSnapshots(view.backup.host_folder.clone());
            let task = clear(view, site, host, Purpose::Clear, "delete its container, keys and data");
            return Some(schedule::with_snapshots(task, host, step));
        }
        let task = Task::on(site, Purpose::Clear, "delete the removed member's container");
        (!host.containers.is_empty()).then(|| task.doing(delete_containers(host)))
    }))
}

pub fn lost_before_clearing<'a>(view: &'a View) -> impl Iterator<Item = Trouble> + 'a {
    let removed = view.sites.iter().filter(|site| !site.in_file && site.member.is_none());
    removed.filter(|site| view.observed.lost.contains(&site.id)).map(|site| {
        Trouble::new(Code::Unreachable, format!("{} has left the cluster, but isn't cleared yet", site.name()))
            .because([view.ailment(site)])
            .hint("run the command again; it clears the host, or gives it up if it is still unreachable")
    })
}
