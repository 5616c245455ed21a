//! How a run ends once nothing more can be done: with success only if nothing is left to do and all is well.

use crate::model::{Code, Trouble};
use crate::planner::{Flow, Purpose, stop};
use crate::planner::view::{Site, View};

/// Breaks with the changes that had to wait, else with whatever is still wrong on the file's hosts.
pub fn of_file(view: &View, blocked: Vec<Trouble>) -> Flow {
    verdict(view, view.sites.in_file(), blocked)
}

/// For an operation that changes no membership.
pub fn of_voters(view: &View) -> Flow {
    verdict(view, view.sites.iter().filter(|site| site.voter().is_some()), Vec::new())
}

fn verdict<'s>(view: &View, sites: impl Iterator<Item = &'s Site<'s>>, blocked: Vec<Trouble>) -> Flow {
    let mut blocked = blocked.into_iter();
    if let Some(first) = blocked.next() {
        return stop(blocked.fold(first, |whole, other| whole.cause(other.message)));
    }
    let trouble = Trouble::new(Code::Unhealthy, format!("cluster {} has quorum, but isn't healthy", view.name));
    let trouble = view.with_alarms(trouble.because(sites.filter_map(|site| complaint(view, site))));
    if trouble.causes.is_empty() { Flow::Continue(()) } else { stop(trouble) }
}

fn complaint(view: &View, site: &Site) -> Option<Trouble> {
    let name = site.name();
    let Ok(host) = site.host else {
        let hint = format!("bring {name} back, or drop it from {} and run `quorate up`", view.goal.file);
        return Some(view.ailment(site).hint(hint));
    };
    if site.member.is_none() {
        return Some(view.ailment(site).hint(format!("{name} can join once the others are healthy")));
    }
    if !view.serves(site) || host.keeps_restarting {
        let ailment = view.ailment(site);
        let is_explained = host.diagnosis.failure.is_some();
        return Some(if is_explained { ailment } else { ailment.hint(format!("see `quorate logs {name}`")) });
    }
    if let Some(full_disk) = host.diagnosis.full_disk() {
        return Some(full_disk.at(site.title()));
    }
    let tidying = [Purpose::Repair, Purpose::Tidy, Purpose::Clear, Purpose::Schedule, Purpose::Revoke];
    let mut chores = view.memory.on(&site.id).filter(|it| tidying.contains(&it.purpose) && !it.is_about_starting());
    let trouble = if let Some(failure) = chores.find_map(|event| event.failure()) {
        failure.clone()
    } else if host.current().is_some_and(|container| !container.restarts_itself) {
        Trouble::new(Code::Unhealthy, "its container wouldn't start after a reboot")
    } else {
        return None;
    };
    Some(trouble.at(site.title()).hint("mend the cause and run the command again"))
}
