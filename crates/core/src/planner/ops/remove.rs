//! Destroys a cluster: our containers, keys and data, and nothing else.

use std::collections::BTreeSet;

use crate::model::{Code, Diagnostic, HostStatus, Intent, KnownHost, MemberInstance, Phase, Record, State};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::restore::{old_data, rollback};
use crate::planner::rules::tasks::{clear, known_hosts, save};
use crate::planner::rules::{mounts, other_epochs, safety_snapshot, salvage, schedule};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, HostStep, Purpose, Question, Step, Task, refuse_if_any, run, stop};

enum RemovePhase<'a> {
    NoCluster,
    Unconfirmed(&'a State),
    /// The members stop and their data is saved. The cluster can still be kept.
    Saving(&'a State),
    /// The run has failed for this reason, or was interrupted while the cluster could still be kept.
    GivingUp(&'a State, Diagnostic),
    /// The state folder records the removal, so no `up` can mistake what is left for a cluster to repair.
    Erasing(&'a State),
}

impl<'a> RemovePhase<'a> {
    fn of(view: &View<'a>) -> Self {
        let Some(state) = view.state() else { return Self::NoCluster };
        let is_confirmed = view.memory.agreed.iter().any(|question| matches!(question, Question::Destroy(_)));
        match why_give_up(view, state) {
            Some(diagnostic) => Self::GivingUp(state, diagnostic),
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
            unreachable(view, view.nodes.iter())
        }
        RemovePhase::Unconfirmed(state) => {
            check(view, state)?;
            Flow::Break(Decision::Ask(Question::Destroy(view.nodes.iter().filter_map(describe).collect())))
        }
        RemovePhase::Saving(state) => save_and_record(view, state),
        RemovePhase::GivingUp(state, diagnostic) => give_up(view, state, diagnostic),
        RemovePhase::Erasing(state) => {
            // A host that was away may have come back with data.
            save_and_record(view, state)?;
            erase(view, state)
        }
    }
}

fn occupied<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = (&'v NodeView<'a>, &'a HostStatus)> {
    view.nodes.reached().filter(|(_, host)| host.is_occupied())
}

fn check(view: &View, state: &State) -> Flow {
    guards::gone_is_gone(view)?;
    if occupied(view).next().is_none() {
        unreachable(view, view.nodes.iter().filter(|node| state.knows(&node.id)))?;
    }
    if state.phase != Phase::Removing {
        refuse_strays(view, state)?;
        guards::all_can_be_saved(view)?;
    }
    Flow::Continue(())
}

/// Breaks until the data is in a snapshot, and the state folder records the removal.
fn save_and_record(view: &View, state: &State) -> Flow {
    check(view, state)?;
    old_data::save(view, state)?;
    match save_the_data(view, state) {
        Flow::Break(Decision::Stop(diagnostic)) => give_up(view, state, diagnostic)?,
        flow => flow?,
    }
    // Once a host is cleared, nothing shows that its old and new addresses are one machine, so that is saved too.
    let hosts =
        known_hosts(view.nodes.iter().filter(|it| state.knows(&it.id) || it.host.is_ok_and(HostStatus::is_occupied)));
    let ids = |hosts: &[KnownHost]| hosts.iter().map(|known| known.node.access.id()).collect::<BTreeSet<_>>();
    let is_recorded = state.phase == Phase::Removing && ids(&hosts) == ids(&state.hosts);
    run((!is_recorded).then(|| save(State { phase: Phase::Removing, hosts, ..state.clone() })))
}

fn erase(view: &View, state: &State) -> Flow {
    let untried = || occupied(view).filter(|(node, _)| !view.memory.has_failed(Some(&node.id), Purpose::Clear));
    // A full disk can't take the record, and must be cleared all the same.
    let unmarked = untried().filter(|(node, _)| !view.memory.has_failed(Some(&node.id), Purpose::Tidy));
    run(unmarked.filter_map(|(node, host)| {
        let record = host.record.clone().or_else(|| Some(view.record(state, node.instance?)))?;
        let step = HostStep::WriteRecord(Box::new(Record { intent: Some(Intent::Remove), ..record.clone() }));
        (record.intent != Some(Intent::Remove))
            .then(|| Task::on(node, Purpose::Tidy, "record the removal").doing([step]))
    }))?;
    // Whole snapshots stay: if the removal was a mistake, they may be the last copies.
    run(untried().map(|(node, host)| {
        let step = HostStep::DeletePartialSnapshots(view.backup.host_folder.clone());
        schedule::with_snapshots(
            clear(view, node, host, Purpose::Clear, "delete its container, keys and data"),
            host,
            step,
        )
    }))?;

    let left = Diagnostic::new(Code::Docker, "the removal is unfinished")
        .because(occupied(view).map(|(node, _)| view.fault(node)));
    if !left.causes.is_empty() {
        return stop(left.hint("fix the cause and run `quorate remove` again"));
    }
    let gone = view.what_is_left(state, view.nodes.iter().filter(|node| is_gone(view, node)));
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
    let is_marked = |host: &HostStatus| host.record.as_ref().is_some_and(|it| it.intent == Some(Intent::Remove));
    if state.phase == Phase::Removing && view.nodes_with_data().all(|node| node.host.is_ok_and(is_marked)) {
        return Flow::Continue(());
    }
    salvage::stop_and_save(view, view.nodes.iter(), (Purpose::Stop, "its data is saved first"), "before-remove")
}

fn why_give_up(view: &View, state: &State) -> Option<Diagnostic> {
    if let Flow::Break(Decision::Stop(diagnostic)) = view.end_if_halted() {
        return Some(diagnostic);
    }
    if view.memory.is_interrupted && state.phase != Phase::Removing {
        return Some(Diagnostic::new(Code::Interrupted, "interrupted before anything was erased"));
    }
    view.memory.has_tried(Purpose::RollBack).then(|| {
        let changed = || Diagnostic::new(Code::Docker, "the hosts changed while the data was saved");
        salvage::failure(view, view.memory.events().iter()).map_or_else(changed, safety_snapshot::explain)
    })
}

/// Starts the members that this run has stopped, unless the removal is recorded already.
fn give_up(view: &View, state: &State, diagnostic: Diagnostic) -> Flow {
    let was_stopped = |node: &NodeView| view.memory.has_tried_on(&node.id, Purpose::Stop);
    if state.phase == Phase::Removing || !view.nodes.iter().any(was_stopped) {
        return stop(diagnostic);
    }
    rollback::start_again(view, was_stopped)?;
    stop(diagnostic.cause(if view.observed.has_quorum() {
        "nothing was erased, and the cluster serves again"
    } else {
        "nothing was erased, but the cluster has no quorum; see `quorate status`"
    }))
}

/// If neither the file nor the state folder names a member's host, the operator hasn't seen the cluster as it is now.
fn refuse_strays(view: &View, state: &State) -> Flow {
    let is_named = |node: &NodeView| node.in_file || state.knows(&node.id);
    let started = view.observed.members.iter().filter(|member| view.observed.has_quorum() && !member.name.is_empty());
    let causes = started.filter(|member| !view.nodes.of(member.id).is_some_and(is_named)).map(|member| {
        Diagnostic::new(Code::OtherCluster, format!("{} at {}", member.name, member.peer_urls.join(", ")))
            .hint(format!("add their nodes to {}, so that their hosts are cleared too", view.goal.file))
    });
    refuse_if_any(Code::OtherCluster, "the cluster has members on hosts that Quorate doesn't know", causes)
}

/// A line on the data that stays on hosts which now seem to hold nothing of the cluster.
fn data_left(view: &View) -> impl Iterator<Item = String> {
    view.nodes.reached().flat_map(|(node, host)| {
        let is_cleared = view.memory.has_tried_on(&node.id, Purpose::Clear);
        let unnamed = host.foreign_data.iter().map(|path| {
            format!(
                "{} keeps etcd's data in {path}, which no record names: delete it if nothing needs it",
                node.title()
            )
        });
        unnamed.chain(mounts::left_behind(view, node, host).filter(|_| !is_cleared))
    })
}

fn is_gone(view: &View, node: &NodeView) -> bool {
    node.host.is_err() && view.goal.gone.iter().any(|name| node.spec.is_called(name))
}

fn describe(node: &NodeView) -> Option<String> {
    let what = match node.host {
        Ok(host) if host.is_occupied() => {
            let containers =
                host.containers.keys().map(|slot| format!("container {}", slot.name(node.container_name())));
            let data = host.instance.iter().flat_map(MemberInstance::data_folders).map(|dir| format!("data in {dir}"));
            let keys = host.keys_dir.iter().map(|dir| format!("keys in {dir}"));
            containers.chain(data).chain(keys).collect::<Vec<_>>().join(", ")
        }
        Ok(_) => return None,
        Err(_) => "unreachable, so it won't be cleared".to_owned(),
    };
    Some(format!("{}: {what}", node.title()))
}

/// Saying "nothing to remove" of hosts that run somebody's etcd would be misleading.
fn refuse_foreign(view: &View) -> Flow {
    let foreign = view.nodes.reached().filter(|(_, host)| host.has_foreign_etcd);
    let causes = foreign.map(|(node, _)| Diagnostic::new(Code::OtherCluster, format!("{} holds one", node.title())));
    let diagnostic = Diagnostic::new(Code::OtherCluster, "Quorate removes no etcd that it didn't make").because(causes);
    let is_finished = view.memory.has_tried_step(&Step::ForgetState);
    if diagnostic.causes.is_empty() || is_finished { Flow::Continue(()) } else { stop(diagnostic) }
}

fn unreachable<'s>(view: &View, nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
    if view.memory.has_tried_step(&Step::ForgetState) {
        return Flow::Continue(());
    }
    let causes = nodes.filter(|node| node.host.is_err() && !is_gone(view, node)).map(|node| {
        view.fault(node)
            .hint(format!("run `quorate remove` again once {0} is back, or give it up with `--gone {0}`", node.name()))
    });
    refuse_if_any(Code::Unreachable, "not every host could be cleared", causes)
}
