//! Members that a restore has replaced or undone, but couldn't stop. They may have formed a second cluster since, and
//! taken writes that nothing else holds, so their data is saved before it goes.

use super::salvage;
use super::tasks::{known_hosts, save, stop_for_good};
use crate::model::{Data, MemberId, MemberInstance, Run, Slot, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Purpose, Stage, Step, run};

const LABEL: &str = "second-cluster";

/// The node's instance, if it is of another epoch and may have run.
fn instance_of<'a>(view: &View, state: &State, node: &NodeView<'a>) -> Option<&'a MemberInstance> {
    let (host, instance) = (node.host.ok()?, node.instance?);
    let is_ended = instance.epoch < view.epoch
        || (instance.epoch > view.epoch && state.epochs.undone.contains(&instance.member_id));
    let never_ran = host.containers.get(&Slot::Next).is_some_and(|next| next.identity.instance == *instance)
        && node.current().is_none_or(|current| current.identity.instance != *instance);
    (is_ended && !never_ran).then_some(instance)
}

/// Whether its member runs, or would after a reboot.
fn is_live(node: &NodeView) -> bool {
    let container = node.current().filter(|it| Some(&it.identity.instance) == node.instance);
    container.is_some_and(|it| it.run != Run::Stopped || it.restarts_itself)
}

/// The nodes whose data no snapshot is known to hold.
fn unsaved<'v>(
    view: &'v View,
    state: &'v State,
) -> impl Iterator<Item = (&'v NodeView<'v>, &'v MemberInstance)> + Clone {
    let instances = view.nodes.iter().filter_map(|node| Some((node, instance_of(view, state, node)?)));
    instances.filter(|(node, instance)| {
        is_live(node) || (has_data(node) && !state.epochs.saved.contains(&instance.member_id))
    })
}

fn has_data(node: &NodeView) -> bool {
    node.host.is_ok_and(|host| host.data == Data::Present)
}

/// Breaks until the state folder no longer counts a member as saved that has been started again.
pub fn notice_restarts(view: &View, state: &State) -> Flow {
    let mut restarted = unsaved(view, state).map(|(_, instance)| instance.member_id);
    if !restarted.clone().any(|id| state.epochs.saved.contains(&id)) {
        return Flow::Continue(());
    }
    view.end_if_halted()?;
    let mut state = state.clone();
    restarted.by_ref().for_each(|id| _ = state.epochs.saved.remove(&id));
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
    let nodes = unsaved.clone().map(|(node, _)| node);
    // A host that was given up is found only while its member listens, so the state must name it before that stops.
    let unknown = known_hosts(nodes.clone().filter(|node| !state.knows(&node.id)));
    run((!unknown.is_empty()).then(|| save(State { hosts: [state.hosts.clone(), unknown].concat(), ..state.clone() })))?;
    stop_for_good(nodes.clone().filter(|node| is_live(node)), Purpose::Stop, "a restore has replaced its cluster")?;
    for epoch in unsaved.clone().map(|(_, instance)| instance.epoch) {
        let holders = nodes
            .clone()
            .filter(|node| has_data(node) && node.instance.is_some_and(|instance| instance.epoch == epoch));
        salvage::save(view, holders, LABEL)?;
    }
    let mut epochs = view.epochs(state);
    epochs.saved.extend(unsaved.map(|(_, instance)| instance.member_id));
    run([save(State { epochs, ..state.clone() })])
}

/// Every stage passes here, so that no rule can erase or overwrite such data unsaved.
pub fn check(view: &View, stage: &Stage) -> Flow {
    let Some(state) = view.state() else { return Flow::Continue(()) };
    let is_at_risk = |(node, instance): (&NodeView, &MemberInstance)| {
        stage.steps().any(|step| match step {
            Step::Host(host, HostStep::WriteRecord(record)) => *host == node.id && record.instance != *instance,
            Step::Host(host, HostStep::EmptyFolder(path)) => *host == node.id && instance.data_folders().contains(path),
            Step::Host(host, HostStep::Delete(Slot::Current)) => *host == node.id,
            _ => false,
        })
    };
    if unsaved(view, state).any(is_at_risk) { stop_and_save(view, state) } else { Flow::Continue(()) }
}

/// The members on the hosts that answer. Once they have stopped and been saved, the state folder lists them as saved.
pub fn reached_members(view: &View) -> impl Iterator<Item = MemberId> {
    view.nodes.reached().filter_map(|(node, _)| Some(node.instance?.member_id))
}
