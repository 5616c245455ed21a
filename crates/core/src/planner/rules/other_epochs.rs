//! Members that a restore has replaced or undone, but couldn't stop. They may have formed a second cluster since, and
//! taken writes that nothing else holds, so their data is saved before it goes.

use crate::model::{Data, Life, MemberId, Run, Slot, State};
use crate::planner::{Flow, HostStep, Purpose, Stage, Step, run};
use crate::planner::view::{Site, View};
use super::tasks::{known_hosts, save, stop_for_good};
use super::{salvage};

const LABEL: &str = "second-cluster";

/// The site's life, if it is of another era and may have run.
fn life_of<'a>(view: &View, state: &State, site: &Site<'a>) -> Option<&'a Life> {
    let (host, life) = (site.host.ok()?, site.life?);
    let is_ended = life.era < view.era || (life.era > view.era && state.eras.undone.contains(&life.member_id));
    let never_ran = host.containers.get(&Slot::Next).is_some_and(|next| next.identity.life == *life)
        && site.current().is_none_or(|current| current.identity.life != *life);
    (is_ended && !never_ran).then_some(life)
}

/// Whether its member runs, or would after a reboot.
fn is_live(site: &Site) -> bool {
    let container = site.current().filter(|it| Some(&it.identity.life) == site.life);
    container.is_some_and(|it| it.run != Run::Stopped || it.restarts_itself)
}

/// The sites whose data no snapshot is known to hold.
fn unsaved<'v>(view: &'v View, state: &'v State) -> impl Iterator<Item = (&'v Site<'v>, &'v Life)> + Clone {
    let lives = view.sites.iter().filter_map(|site| Some((site, life_of(view, state, site)?)));
    lives.filter(|(site, life)| is_live(site) || (has_data(site) && !state.eras.saved.contains(&life.member_id)))
}

fn has_data(site: &Site) -> bool {
    site.host.is_ok_and(|host| host.data == Data::Present)
}

/// Breaks until the state folder no longer counts a member as saved that has been started again.
pub fn notice_restarts(view: &View, state: &State) -> Flow {
    let mut restarted = unsaved(view, state).map(|(_, life)| life.member_id);
    if !restarted.clone().any(|id| state.eras.saved.contains(&id)) {
        return Flow::Continue(());
    }
    view.end_if_halted()?;
    let mut state = state.clone();
    restarted.by_ref().for_each(|id| _ = state.eras.saved.remove(&id));
    run([save(state)])
}

/// Breaks until each of them has stopped, and a snapshot holds its data.
pub fn stop_and_save(view: &View, state: &State) -> Flow {
    let unsaved = unsaved(view, state);
    if unsaved.clone().next().is_none() {
        return Flow::Continue(());
    }
    view.end_if_halted()?;
    notice_restarts(view, state)?;
    let sites = unsaved.clone().map(|(site, _)| site);
    // A host that was given up is found only while its member listens, so the state must name it before that stops.
    let unknown = known_hosts(sites.clone().filter(|site| !state.knows(&site.id)));
    run((!unknown.is_empty()).then(|| save(State { hosts: [state.hosts.clone(), unknown].concat(), ..state.clone() })))?;
    stop_for_good(sites.clone().filter(|site| is_live(site)), Purpose::Stop, "a restore has replaced its cluster")?;
    for era in unsaved.clone().map(|(_, life)| life.era) {
        let holders = sites.clone().filter(|site| has_data(site) && site.life.is_some_and(|life| life.era == era));
        salvage::save(view, holders, LABEL)?;
    }
    let mut eras = view.eras(state);
    eras.saved.extend(unsaved.map(|(_, life)| life.member_id));
    run([save(State { eras, ..state.clone() })])
}

/// Every stage passes here, so that no rule can erase or overwrite such data unsaved.
pub fn check(view: &View, stage: &Stage) -> Flow {
    let Some(state) = view.state() else { return Flow::Continue(()) };
    let is_at_risk = |(site, life): (&Site, &Life)| {
        stage.steps().any(|step| match step {
            Step::Host(host, HostStep::WriteRecord(record)) => *host == site.id && record.life != *life,
            Step::Host(host, HostStep::EmptyFolder(path)) => *host == site.id && life.data_folders().contains(path),
            Step::Host(host, HostStep::Delete(Slot::Current)) => *host == site.id,
            _ => false,
        })
    };
    if unsaved(view, state).any(is_at_risk) { stop_and_save(view, state) } else { Flow::Continue(()) }
}

/// The members on the hosts that answer. Once they have stopped and been saved, the state folder lists them as saved.
pub fn reached_members<'v>(view: &'v View) -> impl Iterator<Item = MemberId> {
    view.sites.reached().filter_map(|(site, _)| Some(site.life?.member_id))
}
