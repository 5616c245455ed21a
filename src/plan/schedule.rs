//! Gives each member's host the scheduler that the file asks for.

use super::view::{Site, View};
use super::{Action, Flow, HostStep, Task, run};
use crate::model::{ClusterId, Life, MemberId, Scheduler, SchedulerSpec};

/// Before there is a cluster, any id will do for a try.
fn wanted(view: &View, site: &Site) -> Option<Box<SchedulerSpec>> {
    view.spec.backup.schedule?;
    let cluster = view.state().map_or(ClusterId(0), |state| state.cluster);
    let life = Life::new(cluster, MemberId(0), &view.spec.settings);
    SchedulerSpec::new(cluster, view.trust(), view.spec, site.node, &life).map(Box::new)
}

fn is_made_from(scheduler: &Scheduler, spec: &SchedulerSpec) -> bool {
    scheduler.settings == spec.digest() && !scheduler.has_old_keys
}

/// Breaks until each host that needs a new scheduler has shown that it could run it.
pub fn check(view: &View) -> Flow {
    let untried = view
        .sites
        .reached()
        .filter(|(site, _)| site.in_file && !view.history.on(&site.id).any(|event| event.action == Action::Check));
    run(untried.filter_map(|(site, host)| {
        let spec =
            wanted(view, site).filter(|spec| !host.scheduler.as_ref().is_some_and(|it| is_made_from(it, spec)))?;
        Some(Task::on(site, Action::Check, "the snapshot schedule").doing([HostStep::TryScheduler(spec)]))
    }))
}

/// Breaks with the schedulers to start, replace or delete.
pub fn install(view: &View) -> Flow {
    install_ours(view)?;
    // RKE's goes only once ours runs on the same host, so that no snapshot is missed.
    run(view.sites.reached().filter_map(|(site, host)| {
        let reason = match &host.scheduler {
            _ if !host.has_rke_scheduler || !site.in_file => return None,
            Some(scheduler) if scheduler.is_running => "Quorate's scheduler takes over from RKE's",
            _ if view.spec.backup.is_off => "the file turns snapshots off",
            _ => return None,
        };
        let is_new = !view.history.has_failed(Some(&site.id), Action::Schedule);
        is_new.then(|| Task::on(site, Action::Schedule, reason).doing([HostStep::DeleteRkeScheduler]))
    }))
}

/// A host waits for its own until its member is a voter.
fn install_ours(view: &View) -> Flow {
    let untried = view
        .sites
        .reached()
        .filter(|(site, _)| site.in_file && !view.history.on(&site.id).any(|event| event.action == Action::Schedule));
    run(untried.filter_map(|(site, host)| {
        let Some(spec) = wanted(view, site) else {
            let task = || Task::on(site, Action::Schedule, "the file sets none").doing([HostStep::DeleteScheduler]);
            return host.scheduler.as_ref().map(|_| task());
        };
        site.voter().filter(|_| site.holds_member())?;
        let reason = match &host.scheduler {
            None => "its host takes no snapshots yet",
            Some(scheduler) if !is_made_from(scheduler, &spec) => "its schedule or destination changed",
            Some(scheduler) if scheduler.is_unsettled => "a change of scheduler was cut short",
            Some(scheduler) if !scheduler.is_running => "its scheduler is stopped",
            Some(_) => return None,
        };
        Some(Task::on(site, Action::Schedule, reason).doing([HostStep::RunScheduler(spec)]))
    }))
}
