//! Destroys a cluster: our containers, keys and data, and nothing else.

use std::collections::{BTreeSet};

use crate::model::{Code, Holdings, Intent, KnownHost, Life, Phase, Record, State, Trouble};
use crate::planner::{Decision, Flow, HostStep, Purpose, Question, Step, Task, refuse_if_any, run, stop};
use crate::planner::view::{Site, View};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::tasks::{clear, known_hosts, save};
use crate::planner::rules::{mounts, other_epochs, safety_snapshot, salvage, schedule};
use crate::planner::rules::restore::{rollback};

enum RemovePhase<'a> {
    NoCluster,
    Unconfirmed(&'a State),
    /// The members stop and their data is saved. The cluster can still be kept.
    Saving(&'a State),
    /// The run has failed for this reason, or was interrupted while the cluster could still be kept.
    GivingUp(&'a State, Trouble),
    /// The state folder records the removal, so no `up` can mistake what is left for a cluster to repair.
    Erasing(&'a State),
}

impl<'a> RemovePhase<'a> {
    fn of(view: &View<'a>) -> Self {
        let Some(state) = view.state() else { return Self::NoCluster };
        let is_confirmed = view.memory.agreed.iter().any(|question| matches!(question, Question::Destroy(_)));
        match why_give_up(view, state) {
            Some(trouble) => Self::GivingUp(state, trouble),
            None if !is_confirmed => Self::Unconfirmed(state),
            None if state.phase == Phase::Removing => Self::Erasing(state),
            None => Self::Saving(state),
        }
    }
}

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Everything)?;
    match RemovePhase::of(view) {
        RemovePhase::NoCluster => {
            refuse_foreign(view)?;
            unreachable(view, view.sites.iter())
        }
        RemovePhase::Unconfirmed(state) => {
            check(view, state)?;
            Flow::Break(Decision::Ask(Question::Destroy(view.sites.iter().filter_map(describe).collect())))
        }
        RemovePhase::Saving(state) => save_and_record(view, state),
        RemovePhase::GivingUp(state, trouble) => give_up(view, state, trouble),
        RemovePhase::Erasing(state) => {
            // A host that was away may have come back with data.
            save_and_record(view, state)?;
            erase(view, state)
        }
    }
}

fn occupied<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = (&'v Site<'a>, &'a Holdings)> {
    view.sites.reached().filter(|(_, host)| host.is_occupied())
}

fn check(view: &View, state: &State) -> Flow {
    guards::gone_is_gone(view)?;
    if occupied(view).next().is_none() {
        unreachable(view, view.sites.iter().filter(|site| state.knows(&site.id)))?;
    }
    if state.phase != Phase::Removing {
        refuse_strays(view)?;
        guards::all_can_be_saved(view)?;
    }
    Flow::Continue(())
}

/// Breaks until the data is in a snapshot, and the state folder records the removal.
fn save_and_record(view: &View, state: &State) -> Flow {
    check(view, state)?;
    match save_the_data(view, state) {
        Flow::Break(Decision::Stop(trouble)) => give_up(view, state, trouble)?,
        flow => flow?,
    }
    // Once a host is cleared, nothing shows that its old and new addresses are one machine, so that is saved too.
    let hosts =
        known_hosts(view.sites.iter().filter(|it| state.knows(&it.id) || it.host.is_ok_and(Holdings::is_occupied)));
    let ids = |hosts: &[KnownHost]| hosts.iter().map(|known| known.node.access.id()).collect::<BTreeSet<_>>();
    let is_recorded = state.phase == Phase::Removing && ids(&hosts) == ids(&state.hosts);
    run((!is_recorded).then(|| save(State { phase: Phase::Removing, hosts, ..state.clone() })))
}

fn erase(view: &View, state: &State) -> Flow {
    let untried = || occupied(view).filter(|(site, _)| !view.memory.has_failed(Some(&site.id), Purpose::Clear));
    // A full disk can't take the record, and must be cleared all the same.
    let unmarked = untried().filter(|(site, _)| !view.memory.has_failed(Some(&site.id), Purpose::Tidy));
    run(unmarked.filter_map(|(site, host)| {
        let record = host.record.clone().or_else(|| Some(view.record(state, site.life?)))?;
        let step = HostStep::WriteRecord(Box::new(Record { intent: Some(Intent::Remove), ..record.clone() }));
        (record.intent != Some(Intent::Remove))
            .then(|| Task::on(site, Purpose::Tidy, "record the removal").doing([step]))
    }))?;
    // Whole snapshots stay: if the removal was a mistake, they may be the last copies.
    run(untried().map(|(site, host)| {
        let step = HostStep::DeletePartialSnapshots(view.backup.host_folder.clone());
        schedule::with_snapshots(
            clear(view, site, host, Purpose::Clear, "delete its container, keys and data"),
            host,
            step,
        )
    }))?;

    let left = Trouble::new(Code::Docker, "the removal is unfinished")
        .because(occupied(view).map(|(site, _)| view.ailment(site)));
    if !left.causes.is_empty() {
        return stop(left.hint("mend the cause and run `quorate remove` again"));
    }
    let gone = view.what_is_left(state, view.sites.iter().filter(|site| is_gone(view, site)));
    let warning = gone.into_iter().chain(data_left(view)).reduce(|all, line| format!("{all}\n{line}"));
    run([Task { warning, ..Task::local(Purpose::Save, "set the state aside").then(Step::ForgetState) }])
}

/// Breaks until the members have stopped and their data is in a snapshot.
///
/// A host's record names the removal only after that, so a host that was away is saved when it returns.
fn save_the_data(view: &View, state: &State) -> Flow {
    if view.goal.no_snapshot || state.phase == Phase::Preparing {
        return Flow::Continue(());
    }
    other_epochs::stop_and_save(view, state)?;
    let is_marked = |host: &Holdings| host.record.as_ref().is_some_and(|it| it.intent == Some(Intent::Remove));
    if state.phase == Phase::Removing && view.sites_with_data().all(|site| site.host.is_ok_and(is_marked)) {
        return Flow::Continue(());
    }
    salvage::stop_and_save(view, view.sites.iter(), (Purpose::Stop, "its data is saved first"), "before-remove")
}

fn why_give_up(view: &View, state: &State) -> Option<Trouble> {
    if let Flow::Break(Decision::Stop(trouble)) = view.end_if_halted() {
        return Some(trouble);
    }
    if view.memory.is_interrupted && state.phase != Phase::Removing {
        return Some(Trouble::new(Code::Interrupted, "interrupted before anything was erased"));
    }
    view.memory.has_tried(Purpose::RollBack).then(|| {
        let changed = || Trouble::new(Code::Docker, "the hosts changed while the data was saved");
        salvage::failure(view, view.memory.events().iter()).map_or_else(changed, safety_snapshot::explain)
    })
}

/// Starts the members that this run has stopped, unless the removal is recorded already.
fn give_up(view: &View, state: &State, trouble: Trouble) -> Flow {
    let was_stopped = |site: &Site| view.memory.has_tried_on(&site.id, Purpose::Stop);
    if state.phase == Phase::Removing || !view.sites.iter().any(was_stopped) {
        return stop(trouble);
    }
    rollback::start_again(view, was_stopped)?;
    stop(trouble.cause(if view.observed.has_quorum() {
        "nothing was erased, and the cluster serves again"
    } else {
        "nothing was erased, but the cluster has no quorum; see `quorate status`"
    }))
}

/// A member on a host that nothing here names would outlive its cluster, with all of the data.
fn refuse_strays(view: &View) -> Flow {
    let started = view.observed.members.iter().filter(|member| view.observed.has_quorum() && !member.name.is_empty());
    let causes = started.filter(|member| view.sites.of(member.id).is_none()).map(|member| {
        Trouble::new(Code::OtherCluster, format!("{} at {}", member.name, member.peer_urls.join(", ")))
            .hint(format!("add their nodes to {}, so that their hosts are cleared too", view.goal.file))
    });
    refuse_if_any(Code::OtherCluster, "the cluster has members on hosts that Quorate doesn't know", causes)
}

/// A line on the data that stays on hosts which now seem to hold nothing of the cluster.
fn data_left<'v>(view: &'v View) -> impl Iterator<Item = String> {
    view.sites.reached().flat_map(|(site, host)| {
        let is_cleared = view.memory.has_tried_on(&site.id, Purpose::Clear);
        let unnamed = host.foreign_data.iter().map(|path| {
            format!(
                "{} keeps etcd's data in {path}, which no record names: delete it if nothing needs it",
                site.title()
            )
        });
        unnamed.chain(mounts::left_behind(view, site, host).filter(|_| !is_cleared))
    })
}

fn is_gone(view: &View, site: &Site) -> bool {
    site.host.is_err() && view.goal.gone.iter().any(|name| site.node.is_called(name))
}

fn describe(site: &Site) -> Option<String> {
    let what = match site.host {
        Ok(host) if host.is_occupied() => {
            let containers = host.containers.keys().map(|slot| format!("container {}", slot.name()));
            let data = host.life.iter().flat_map(Life::data_folders).map(|dir| format!("data in {dir}"));
            let keys = host.keys_dir.iter().map(|dir| format!("keys in {dir}"));
            containers.chain(data).chain(keys).collect::<Vec<_>>().join(", ")
        }
        Ok(_) => return None,
        Err(_) => "unreachable, so it won't be cleared".to_owned(),
    };
    Some(format!("{}: {what}", site.title()))
}

/// Saying "nothing to remove" of hosts that run somebody's etcd would be misleading.
fn refuse_foreign(view: &View) -> Flow {
    let foreign = view.sites.reached().filter(|(_, host)| host.has_foreign_etcd);
    let causes = foreign.map(|(site, _)| Trouble::new(Code::OtherCluster, format!("{} holds one", site.title())));
    let trouble = Trouble::new(Code::OtherCluster, "Quorate removes no etcd that it didn't make").because(causes);
    let is_finished = view.memory.has_tried_step(&Step::ForgetState);
    if trouble.causes.is_empty() || is_finished { Flow::Continue(()) } else { stop(trouble) }
}

fn unreachable<'s>(view: &View, sites: impl Iterator<Item = &'s Site<'s>>) -> Flow {
    if view.memory.has_tried_step(&Step::ForgetState) {
        return Flow::Continue(());
    }
    let causes = sites.filter(|site| site.host.is_err() && !is_gone(view, site)).map(|site| {
        view.ailment(site)
            .hint(format!("run `quorate remove` again once {0} is back, or give it up with `--gone {0}`", site.name()))
    });
    refuse_if_any(Code::Unreachable, "not every host could be cleared", causes)
}
