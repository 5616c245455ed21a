//! Makes snapshots from the folders of members that have stopped. Unlike one from a running member, such a snapshot
//! lacks no acknowledged write, since no client can write after it.

use std::cmp::{Reverse};

use crate::model::{Code, Life, Position, Source, Trouble};
use crate::planner::{Flow, HostStep, Output, Purpose, Step, Task, run, run_one, stop};
use crate::planner::view::{Site, View};
use crate::planner::memory::{Event};
use crate::planner::gate::{quorum, self};
use super::tasks::{stop_for_good};
use super::{room, safety_snapshot};

/// A host that has a member's data.
pub struct Survivor<'v> {
    pub site: &'v Site<'v>,
    pub life: &'v Life,
    pub log: Result<Position, &'v Trouble>,
}

/// Breaks until the log on each of these sites has been read. The most advanced comes first.
pub fn survivors<'v>(view: &'v View, sites: impl Iterator<Item = &'v Site<'v>>) -> Flow<Vec<Survivor<'v>>> {
    let (mut survivors, mut readings) = (Vec::new(), Vec::new());
    for site in sites {
        let Some(life) = site.life.filter(|_| site.host.is_ok()) else { continue };
        match view.memory.log_end(&site.id) {
            Some(log) => survivors.push(Survivor { site, life, log }),
            None => readings
                .push(Task::on(site, Purpose::Read, "how far its log goes").doing([HostStep::ReadLog(life.clone())])),
        }
    }
    run(readings)?;
    // etcd can't found a cluster from a learner's data, so of equal logs a voter's is taken.
    survivors.sort_by_key(|it| (Reverse(it.log.ok()), it.site.member.is_some_and(|member| member.is_learner)));
    Flow::Continue(survivors)
}

fn is_copy(event: &Event, label: &str, of: impl Fn(&Life) -> bool) -> bool {
    matches!(&event.step, Step::Host(_, HostStep::Salvage { life, label: own, .. }) if *own == label && of(life))
}

/// Breaks until this run has tried to make a snapshot from a survivor's data, and says how that went.
pub fn copy(view: &View, survivor: &Survivor, label: &'static str) -> Flow<Result<Source, Trouble>> {
    let Survivor { site, life, .. } = survivor;
    if let Some(event) = view.memory.on(&site.id).rfind(|event| is_copy(event, label, |it| it == *life)) {
        return Flow::Continue(match &event.outcome {
            Ok(Output::Snapshot(source)) => Ok(Source::clone(source)),
            Ok(_) => Err(Trouble::new(Code::Internal, "the copy is gone")),
            Err(trouble) => Err(trouble.clone().at(&event.member)),
        });
    }
    if let Some(lack) = room::lack_for_copy(view, site, &[]) {
        return Flow::Continue(Err(lack));
    }
    // The etcd that wrote the data is sure to read it.
    let release = site.current().map(|container| &container.identity.release).or(view.course.running);
    let release = release.cloned().unwrap_or_else(|| view.release(site));
    let step = HostStep::Salvage { life: (*life).clone(), release, label };
    run_one(Task::on(site, Purpose::Snapshot, "from a copy of its data").doing([step]))
}

/// Breaks until every write that these stopped members hold is in a snapshot. They must be of one era.
///
/// A copy that can't be saved gives way to the next. If the next may lack acknowledged writes, it is saved all the
/// same, and then the run is refused.
pub fn save<'v>(view: &'v View, sites: impl Iterator<Item = &'v Site<'v>> + Clone, label: &'static str) -> Flow {
    let era = sites.clone().find_map(|site| Some(site.life?.era));
    let is_saved = |event: &&Event| event.outcome.is_ok() && is_copy(event, label, |life| Some(life.era) == era);
    let mut since_saved = view.memory.events().iter().skip_while(|event| !is_saved(event));
    if view.goal.no_snapshot || since_saved.any(|event| event.step.writes()) {
        return Flow::Continue(());
    }
    let survivors = survivors(view, sites)?;
    let unread = survivors.iter().filter_map(|it| Some(it.log.err()?.clone().at(it.site.name())));
    let mut failures: Vec<_> = unread.collect();
    let readable = &survivors[..survivors.len() - failures.len()];
    let members = gate::known_members(view).max(survivors.len());
    for (place, survivor) in readable.iter().enumerate() {
        if let Err(trouble) = copy(view, survivor, label)? {
            failures.push(trouble);
            continue;
        }
        let is_best = readable.len() == survivors.len() && survivor.log == readable[0].log;
        // Each acknowledged write is on a quorum, so the most advanced log of any other quorum has it.
        if is_best || readable.len() - place >= quorum(members) || view.goal.from.is_some() {
            return Flow::Continue(());
        }
        break;
    }
    failures.into_iter().next().map_or(Flow::Continue(()), |trouble| stop(safety_snapshot::explain(trouble)))
}

/// Breaks until the members on these sites have stopped, and all of the cluster's data is in a snapshot.
pub fn stop_and_save<'v>(
    view: &'v View,
    sites: impl Iterator<Item = &'v Site<'v>>,
    (purpose, reason): (Purpose, &str),
    label: &'static str,
) -> Flow {
    // Members may run on folders that were deleted, or on hosts that refuse SSH. Then only they can give the data.
    let copies = view.sites_with_data().filter(|site| site.voter().is_some()).count();
    if view.observed.has_quorum() && copies < quorum(view.observed.voters().count()) {
        safety_snapshot::save(view, label)?;
    }
    room::for_saving(view)?;
    stop_for_good(sites, purpose, reason)?;
    save(view, view.sites_with_data(), label)
}

/// The first reading or copy among these events that failed, else one that there was no room for.
pub fn failure<'a>(view: &View, mut events: impl Iterator<Item = &'a Event>) -> Option<Trouble> {
    let is_copying = |event: &Event| matches!(event.purpose, Purpose::Snapshot | Purpose::Read);
    let failed =
        events.find_map(|event| Some(event.failure().filter(|_| is_copying(event))?.clone().at(&event.member)));
    failed.or_else(|| room::any_lack_for_copy(view))
}
