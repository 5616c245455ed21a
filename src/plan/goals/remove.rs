//! Destroys a cluster: our containers, keys and data, and nothing else.

use std::collections::BTreeSet;

use super::put_back;
use crate::model::{Code, Holdings, Intent, KnownHost, Life, Phase, Record, State, Trouble};
use crate::plan::tasks::{clear, known_hosts, save};
use crate::plan::view::{Site, View};
use crate::plan::{
    Action, Decision, Flow, HostStep, Question, Step, Task, guards, keepsake, mounts, other_eras, run, salvage,
    schedule, stop,
};

pub fn plan(view: &View) -> Flow {
    guards::check(view)?;
    let occupied = || view.sites.reached().filter(|(_, host)| host.is_occupied());
    if occupied().next().is_none() {
        refuse_foreign(view)?;
    }
    let Some(state) = view.state() else { return unreachable(view, view.sites.iter()) };
    give_up_if_failed(view, state)?;
    guards::gone_is_gone(view)?;
    let was_touched = |site: &&Site| state.knows(&site.id);
    let awaited = || view.sites.iter().filter(was_touched).filter(|site| !is_gone(view, site));
    if occupied().next().is_none() {
        unreachable(view, awaited())?;
    }
    if state.phase != Phase::Removing {
        refuse_strays(view)?;
        guards::all_can_be_saved(view)?;
    }
    if !view.goal.agreed.iter().any(|question| matches!(question, Question::Destroy(_))) {
        return Flow::Break(Decision::Ask(Question::Destroy(view.sites.iter().filter_map(describe).collect())));
    }

    if let Flow::Break(decision) = save_the_data(view, state) {
        return if let Decision::Stop(trouble) = decision {
            give_up(view, state, trouble)
        } else {
            Flow::Break(decision)
        };
    }

    // With the intent recorded, no `up` can mistake a half-removed cluster for one to repair.
    // Once a host is cleared, nothing shows that its old and new addresses are one machine, so that is saved too.
    let hosts = known_hosts(view.sites.iter().filter(|it| was_touched(it) || it.host.is_ok_and(Holdings::is_occupied)));
    let ids = |hosts: &[KnownHost]| hosts.iter().map(|known| known.node.access.id()).collect::<BTreeSet<_>>();
    if state.phase != Phase::Removing || ids(&hosts) != ids(&state.hosts) {
        run([save(State { phase: Phase::Removing, hosts, ..state.clone() })])?;
    }
    let untried = || occupied().filter(|(site, _)| !view.history.has_failed(Some(&site.id), Action::Clear));
    // A full disk can't take the record, and must be cleared all the same.
    let unmarked = untried().filter(|(site, _)| !view.history.has_failed(Some(&site.id), Action::Tidy));
    run(unmarked.filter_map(|(site, host)| {
        let record = host.record.clone().or_else(|| Some(view.record(state, site.life?)))?;
        let step = HostStep::WriteRecord(Box::new(Record { intent: Some(Intent::Remove), ..record.clone() }));
        (record.intent != Some(Intent::Remove))
            .then(|| Task::on(site, Action::Tidy, "record the removal").doing([step]))
    }))?;
    // Whole snapshots stay: if the removal was a mistake, they may be the last copies.
    run(untried().map(|(site, host)| {
        let step = HostStep::DeletePartialSnapshots(view.spec.backup.host_folder.clone());
        schedule::with_snapshots(clear(view, site, host, "delete its container, keys and data"), host, step)
    }))?;

    let left =
        Trouble::new(Code::Docker, "the removal is unfinished").because(occupied().map(|(site, _)| view.ailment(site)));
    if !left.causes.is_empty() {
        return stop(left.hint("mend the cause and run `quorate remove` again"));
    }
    let gone = view.what_is_left(state, view.sites.iter().filter(|site| is_gone(view, site)));
    let warning = gone.into_iter().chain(data_left(view)).reduce(|all, line| format!("{all}\n{line}"));
    run([Task { warning, ..Task::local(Action::Save, "set the state aside").then(Step::ForgetState) }])
}

/// Breaks until the members have stopped and their data is in a snapshot.
///
/// A host's record names the removal only after that, so a host that was away is saved when it returns.
fn save_the_data(view: &View, state: &State) -> Flow {
    if view.goal.no_snapshot || state.phase == Phase::Preparing {
        return Flow::Continue(());
    }
    other_eras::stop_and_save(view, state)?;
    let is_marked = |host: &Holdings| host.record.as_ref().is_some_and(|it| it.intent == Some(Intent::Remove));
    if state.phase == Phase::Removing && salvage::with_data(view).all(|site| site.host.is_ok_and(is_marked)) {
        return Flow::Continue(());
    }
    salvage::stop_and_save(view, view.sites.iter(), (Action::Stop, "its data is saved first"), "before-remove")
}

/// Breaks with the end of a run that has failed, or that was interrupted while the cluster can still be kept.
fn give_up_if_failed(view: &View, state: &State) -> Flow {
    let events = view.history.events();
    let trouble = match view.end_if_halted() {
        Flow::Break(Decision::Stop(trouble)) => trouble,
        _ if view.goal.is_interrupted && state.phase != Phase::Removing => {
            Trouble::new(Code::Interrupted, "interrupted before anything was erased")
        }
        _ if !events.iter().any(|event| event.action == Action::RollBack) => return Flow::Continue(()),
        _ => salvage::failure(view, events.iter()).map_or_else(
            || Trouble::new(Code::Docker, "the hosts changed while the data was saved"),
            keepsake::explain,
        ),
    };
    give_up(view, state, trouble)
}

/// Starts the members that this run has stopped, unless the removal is recorded already.
fn give_up(view: &View, state: &State, trouble: Trouble) -> Flow {
    let was_stopped = |site: &Site| view.history.on(&site.id).any(|event| event.action == Action::Stop);
    if state.phase == Phase::Removing || !view.sites.iter().any(was_stopped) {
        return stop(trouble);
    }
    put_back::start_again(view, was_stopped)?;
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
    guards::refuse_if_any(Code::OtherCluster, "the cluster has members on hosts that Quorate doesn't know", causes)
}

/// A line on the data that stays on hosts which now seem to hold nothing of the cluster.
fn data_left<'v>(view: &'v View) -> impl Iterator<Item = String> {
    view.sites.reached().flat_map(|(site, host)| {
        let is_cleared = view.history.on(&site.id).any(|event| event.action == Action::Clear);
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
    let foreign = view.sites.reached().filter(|(_, host)| host.has_foreign_etcd && view.state().is_none());
    let causes = foreign.map(|(site, _)| Trouble::new(Code::OtherCluster, format!("{} holds one", site.title())));
    let trouble = Trouble::new(Code::OtherCluster, "Quorate removes no etcd that it didn't make").because(causes);
    let is_finished = view.history.events().iter().any(|event| event.step == Step::ForgetState);
    if trouble.causes.is_empty() || is_finished { Flow::Continue(()) } else { stop(trouble) }
}

fn unreachable<'s>(view: &View, sites: impl Iterator<Item = &'s Site<'s>>) -> Flow {
    if view.history.events().iter().any(|event| event.step == Step::ForgetState) {
        return Flow::Continue(());
    }
    let causes = sites.filter(|site| site.host.is_err() && !is_gone(view, site)).map(|site| {
        view.ailment(site)
            .hint(format!("run `quorate remove` again once {0} is back, or give it up with `--gone {0}`", site.name()))
    });
    guards::refuse_if_any(Code::Unreachable, "not every host could be cleared", causes)
}
