//! Makes snapshots from the folders of members that have stopped. Unlike one from a running member, such a snapshot
//! lacks no acknowledged write, since no client can write after it.

use std::cmp::Reverse;

use super::tasks::stop_for_good;
use super::{room, safety_snapshot};
use crate::model::{Code, Diagnostic, MemberInstance, Position, Source};
use crate::planner::gate::{self, quorum};
use crate::planner::memory::Event;
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Output, Purpose, Step, Task, run, run_one, stop};

/// A host that has a member's data.
pub struct Survivor<'v> {
    pub node: &'v NodeView<'v>,
    pub instance: &'v MemberInstance,
    pub log: Result<Position, &'v Diagnostic>,
}

/// A member's data, and the node whose host has it.
pub type Holder<'v> = (&'v NodeView<'v>, &'v MemberInstance);

/// The members of those of these nodes that were reached.
pub fn holders<'v>(nodes: impl Iterator<Item = &'v NodeView<'v>>) -> Vec<Holder<'v>> {
    nodes.filter(|node| node.host.is_ok()).filter_map(|node| Some((node, node.instance?))).collect()
}

/// Breaks until each of these logs has been read. The most advanced comes first.
pub fn survivors<'v>(view: &'v View, holders: &[Holder<'v>]) -> Flow<Vec<Survivor<'v>>> {
    let (mut survivors, mut readings) = (Vec::new(), Vec::new());
    for &(node, instance) in holders {
        match node.host.err().map(Err).or_else(|| view.memory.log_end(&node.id, instance)) {
            Some(log) => survivors.push(Survivor { node, instance, log }),
            None => readings.push(
                Task::on(node, Purpose::Read, "how far its log goes").doing([HostStep::ReadLog(instance.clone())]),
            ),
        }
    }
    run(readings)?;
    // etcd can't found a cluster from a learner's data, so of equal logs a voter's is taken.
    survivors.sort_by_key(|it| (Reverse(it.log.ok()), it.node.member.is_some_and(|member| member.is_learner)));
    Flow::Continue(survivors)
}

fn is_copy(event: &Event, label: &str, of: impl Fn(&MemberInstance) -> bool) -> bool {
    matches!(&event.step, Step::Host(_, HostStep::Salvage { instance, label: own, .. }) if *own == label && of(instance))
}

/// Breaks until this run has tried to make a snapshot from a survivor's data, and says how that went.
pub fn copy(view: &View, survivor: &Survivor, label: &'static str) -> Flow<Result<Source, Diagnostic>> {
    let Survivor { node, instance, .. } = survivor;
    if let Some(event) = view.memory.on(&node.id).rfind(|event| is_copy(event, label, |it| it == *instance)) {
        return Flow::Continue(match &event.outcome {
            Ok(Output::Snapshot(source)) => Ok(Source::clone(source)),
            Ok(_) => Err(Diagnostic::new(Code::Internal, "the copy is gone")),
            Err(diagnostic) => Err(diagnostic.clone().at(&event.member)),
        });
    }
    if let Some(lack) = room::lack_for_copy(view, node, &[]).filter(|_| node.instance == Some(*instance)) {
        return Flow::Continue(Err(lack));
    }
    // The etcd that wrote the data is sure to read it.
    let mut containers = node.host.into_iter().flat_map(|host| host.containers.values());
    let container = containers.find(|it| it.identity.instance == **instance).or(node.current());
    let release = container.map(|container| &container.identity.release).or(view.upgrade_path.running);
    let release = release.cloned().unwrap_or_else(|| view.release(node));
    let step = HostStep::Salvage { instance: (*instance).clone(), release, label };
    run_one(Task::on(node, Purpose::Snapshot, "from a copy of its data").doing([step]))
}

/// Breaks until every write that these stopped members hold is in a snapshot. They must be of one epoch.
///
/// A copy that can't be saved gives way to the next. If the next may lack acknowledged writes, it is saved all the
/// same, and then the run is refused.
pub fn save<'v>(view: &'v View, nodes: impl Iterator<Item = &'v NodeView<'v>>, label: &'static str) -> Flow {
    save_from(view, &holders(nodes), gate::known_members(view), label)
}

/// The same for the data of a cluster that had so many members. A host that can't be reached counts as a log that
/// can't be read.
pub fn save_from<'v>(view: &'v View, holders: &[Holder<'v>], members: usize, label: &'static str) -> Flow {
    let epoch = holders.first().map(|(_, instance)| instance.epoch);
    let is_saved =
        |event: &&Event| event.outcome.is_ok() && is_copy(event, label, |instance| Some(instance.epoch) == epoch);
    let mut since_saved = view.memory.events().iter().skip_while(|event| !is_saved(event));
    if view.goal.no_snapshot || since_saved.any(|event| event.step.writes()) {
        return Flow::Continue(());
    }
    let survivors = survivors(view, holders)?;
    let unread = survivors.iter().filter_map(|it| Some(it.log.err()?.clone().at(it.node.name())));
    let mut failures: Vec<_> = unread.collect();
    let readable = &survivors[..survivors.len() - failures.len()];
    let members = members.max(survivors.len());
    for (place, survivor) in readable.iter().enumerate() {
        if let Err(diagnostic) = copy(view, survivor, label)? {
            failures.push(diagnostic);
            continue;
        }
        let is_best = readable.len() == survivors.len() && survivor.log == readable[0].log;
        // Each acknowledged write is on a quorum, so the most advanced log of any other quorum has it.
        if is_best || readable.len() - place >= quorum(members) || view.goal.from.is_some() {
            return Flow::Continue(());
        }
        break;
    }
    failures.into_iter().next().map_or(Flow::Continue(()), |diagnostic| stop(safety_snapshot::explain(diagnostic)))
}

/// Breaks until the members on these nodes have stopped, and all of the cluster's data is in a snapshot.
pub fn stop_and_save<'v>(
    view: &'v View,
    nodes: impl Iterator<Item = &'v NodeView<'v>>,
    ending: (Purpose, &str),
    label: &'static str,
) -> Flow {
    stop_for_saving(view, nodes, ending, label)?;
    save(view, view.nodes_with_data(), label)
}

/// Breaks until the members on these nodes have stopped, and with a refusal if their data couldn't be saved then.
pub fn stop_for_saving<'v>(
    view: &'v View,
    nodes: impl Iterator<Item = &'v NodeView<'v>>,
    (purpose, reason): (Purpose, &str),
    label: &'static str,
) -> Flow {
    // Members may run on folders that were deleted, or on hosts that refuse SSH. Then only they can give the data.
    let copies = view.nodes_with_data().filter(|node| node.voter().is_some()).count();
    if view.observed.has_quorum() && copies < quorum(view.observed.voters().count()) {
        safety_snapshot::save(view, label)?;
    }
    room::for_saving(view)?;
    stop_for_good(nodes, purpose, reason)
}

/// The first reading or copy among these events that failed, else one that there was no room for.
pub fn failure<'a>(view: &View, mut events: impl Iterator<Item = &'a Event>) -> Option<Diagnostic> {
    let is_copying = |event: &Event| matches!(event.purpose, Purpose::Snapshot | Purpose::Read);
    let failed =
        events.find_map(|event| Some(event.failure().filter(|_| is_copying(event))?.clone().at(&event.member)));
    failed.or_else(|| room::any_lack_for_copy(view))
}
