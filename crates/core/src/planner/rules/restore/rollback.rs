//! Takes a restore that was never committed, or was undone, off the hosts, and brings the old members back.

use crate::model::{Code, Holdings, Intent, Life, Record, Run, Slot, State, Trouble};
use crate::planner::{Flow, HostStep, Patience, Purpose, Ready, Step, Task, Work, gate, run};
use crate::planner::view::{Site, View};
use crate::planner::memory::{Event};
use crate::planner::rules::tasks::{clear, wait};

const REASON: &str = "the restore didn't take effect";

fn has_failed(view: &View, site: &Site) -> bool {
    view.memory.has_failed(Some(&site.id), Purpose::RollBack)
}

/// Breaks until no host that answers has anything of an era that was given up.
pub fn discard(view: &View, state: &State) -> Flow {
    let eras = view.eras(state);
    let hosts = view
        .sites
        .reached()
        .filter(|(site, _)| eras.switch.is_none() && !has_failed(view, site) && !view.is_of_unknown_restore(site));
    run(hosts.map(|(site, host)| discard_on(view, site, host)).filter(|task| !task.steps.is_empty()))
}

fn discard_on(view: &View, site: &Site, host: &Holdings) -> Task {
    let is_given_up = |life: &Life| life.era > view.era;
    let (containers, kept): (Vec<_>, Vec<_>) =
        host.containers.iter().partition(|(_, it)| is_given_up(&it.identity.life));
    let task =
        Task::on(site, Purpose::RollBack, REASON).doing(containers.iter().map(|(slot, _)| HostStep::Delete(**slot)));
    let is_set_aside = !kept.is_empty() && kept.iter().all(|(slot, _)| **slot == Slot::Previous);
    let rename = is_set_aside.then_some(HostStep::Rename { from: Slot::Previous, to: Slot::Current });
    let (life, record) = match (site.life, &host.record) {
        (Some(life), record) if is_given_up(life) => (life, record),
        (Some(life), Some(record)) if life.era == view.era && !record.staged.is_empty() => {
            let emptied = Record { staged: Vec::new(), ..record.clone() };
            let folders = record.staged.iter().cloned().map(HostStep::EmptyFolder);
            return task.doing(folders).doing([HostStep::WriteRecord(Box::new(emptied))]);
        }
        _ => return task,
    };
    match record.as_ref().and_then(|record| record.intent.as_ref()) {
        // Its `staged` names the folders that were given up, so they go next.
        Some(Intent::Restore { before: Some(before), .. }) => task
            .doing((!before.life.shares_keys_with(life)).then(|| view.write_keys(site, &before.life)))
            .doing(rename)
            .doing([HostStep::WriteRecord(Box::new(with_staged(before, record.as_ref(), life)))]),
        Some(_) => clear(view, site, host, Purpose::RollBack, REASON),
        None => task.doing(rename).doing(life.data_folders().into_iter().map(HostStep::EmptyFolder)),
    }
}

fn with_staged(before: &Record, record: Option<&Record>, life: &Life) -> Record {
    let mut staged = before.staged.clone();
    staged.extend(record.into_iter().flat_map(|record| record.staged.clone()).chain(life.data_folders()));
    staged.sort();
    staged.dedup();
    Record { staged, ..before.clone() }
}

/// Breaks until the members that have their data run again, and have been waited for if they can form a quorum.
pub fn old_members(view: &View) -> Flow {
    start_again(view, |_| true)
}

/// The same, for the members on some of the sites.
pub fn start_again(view: &View, is_due: impl Fn(&Site) -> bool) -> Flow {
    let is_whole =
        |site: &&Site| view.has_data(site) && site.current().is_some_and(|it| Some(&it.identity.life) == site.life);
    let members: Vec<_> = view.sites.iter().filter(is_whole).collect();
    let since_stop = |site: &Site| view.memory.since_stop(&site.id).filter(|it| it.is_about_starting()).count();
    let stopped = members.iter().filter(|site| {
        is_due(site)
            && since_stop(site) == 0
            && !has_failed_to_write(view, site)
            && site.current().is_some_and(|it| it.run == Run::Stopped || !it.restarts_itself)
    });
    run(stopped.map(|site| {
        let keys = site
            .life
            .filter(|_| site.host.is_ok_and(|host| host.keys.is_none()))
            .map(|life| view.write_keys(site, life));
        Task::on(site, Purpose::RollBack, "start it on its old data").doing(keys).doing([HostStep::Start])
    }))?;

    let can_form = view.observed.has_quorum() || gate::might_be_quorum(view, members.len());
    let started = members
        .iter()
        .filter(|site| can_form && since_stop(site) == 1 && !view.serves(site) && !has_failed(view, site));
    let patience = if view.goal.work == Work::Recover { Patience::Short } else { Patience::Full };
    run(started.filter_map(|site| {
        let task = Task::on(site, Purpose::Verify, "it isn't serving yet");
        Some(task.doing([wait(site.life?.member_id, Ready::CaughtUp, patience)]))
    }))
}

fn has_failed_to_write(view: &View, site: &Site) -> bool {
    let mut events = view.memory.on(&site.id).filter(|event| event.purpose == Purpose::RollBack);
    events.any(|event| matches!(event.step, Step::Host(_, HostStep::WriteKeys { .. })) && event.outcome.is_err())
}

/// Adds where things stand to the reason why a restore was taken back.
pub fn report(view: &View, trouble: Trouble) -> Trouble {
    let is_stop = |event: &Event| matches!(event.step, Step::Host(_, HostStep::Stop));
    let has_stopped = view.memory.events().iter().any(is_stop) || view.memory.restore.is_undone;
    let unseen = view.sites.iter().filter(|site| view.observed.lost.contains(&site.id) || has_failed(view, site));
    let unseen: Vec<_> = unseen.map(Site::name).collect();
    let had_data = view.sites.iter().any(|site| site.life.is_some_and(|life| life.era == view.era));
    let mut trouble = trouble.cause(match (has_stopped, view.observed.has_quorum()) {
        _ if !had_data => "the restore was taken back",
        (false, _) => "no member was stopped, and the old data is as it was",
        (true, true) => "the old data was put back, and the cluster serves it",
        (true, false) => "the old data was put back, and has no quorum",
    });
    if !unseen.is_empty() {
        trouble = trouble.hint(format!("`quorate up` finishes putting back {}", unseen.join(", ")));
    }
    if trouble.code != Code::Interrupted && trouble.hints.is_empty() {
        trouble = trouble.hint("mend the cause and run the command again");
    }
    trouble
}
