//! Changes a member's container, and finishes or undoes a change that was begun.
//!
//! The old container is kept until the new one is healthy, so the containers on a host say how far a change got.

use crate::model::{ContainerSpec, HostStatus, MemberInstance, Slot, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, MemberStep, Patience, Purpose, Ready, Task, Wait, gate, run};

const MOST_NAMES: usize = 3;

/// Makes the new container first, so that a bad bind fails before anything stops.
pub fn begin(view: &View, state: &State, node: &NodeView, instance: &MemberInstance) -> Task {
    let container = view.container(state, node, instance);
    let peer_url = container.identity.peer_url.clone();
    let is_moving = node.member.is_some_and(|member| member.peer_urls != [peer_url.clone()]);
    let old = node.current().map(|old| &old.identity);
    let (purpose, reason) = match old {
        _ if is_moving => (Purpose::Readdress, format!("its peer URL becomes {peer_url}")),
        Some(old) if old.is_foreign() => (Purpose::Reload, "it moves into a container of Quorate's".to_owned()),
        Some(old) if container.identity.release.is_snapshotting && !old.release.is_snapshotting => {
            (Purpose::Reload, "it takes a Raft snapshot, since the next version can't replay its log".to_owned())
        }
        Some(old) if old.release.image != view.image => (Purpose::Reload, format!("its image becomes {}", view.image)),
        Some(old) if old.member != node.name() => (Purpose::Reload, format!("renamed from {}", old.member)),
        Some(old) if old.trust != view.trust() => (Purpose::Reload, "the CAs that it trusts change".to_owned()),
        Some(old) if old.definition < view.definition.number => {
            (Purpose::Reload, format!("it moves to definition {}", view.definition.number))
        }
        Some(old) if old.definition() < view.definition => {
            (Purpose::Reload, "its peer port is closed to clients".to_owned())
        }
        Some(old) if old.settings == container.identity.settings => {
            (Purpose::Reload, "its CPU or memory limit was changed by hand".to_owned())
        }
        _ => (Purpose::Reload, format!("{} changed", changed_settings(node, &container))),
    };
    let mut task = Task::on(node, purpose, reason).doing([HostStep::Create(Slot::Next, Box::new(container))]);
    if is_moving {
        task.steps.extend(view.call(Some(instance.member_id), MemberStep::SetPeerUrl(instance.member_id, peer_url)));
    }
    let ready = if is_moving { Ready::Dialled } else { Ready::Serving };
    let known_alarms = Some(view.observed.alarms());
    task.doing([
        HostStep::Stop,
        HostStep::Rename { from: Slot::Current, to: Slot::Previous },
        HostStep::Rename { from: Slot::Next, to: Slot::Current },
        HostStep::Start,
        HostStep::Await(Wait { member: instance.member_id, ready, patience: Patience::Full, known_alarms }),
    ])
}

fn changed_settings(node: &NodeView, container: &ContainerSpec) -> String {
    let new = container.options();
    let names: Vec<_> = node.host.iter().flat_map(|host| host.options.changed_in(&new)).collect();
    match names.split_at_checked(MOST_NAMES) {
        Some((first, rest @ [_, ..])) => format!("{} and {} more", first.join(", "), rest.len()),
        _ if names.is_empty() => "its mounts or limits".to_owned(),
        _ => names.join(", "),
    }
}

/// Breaks with whatever unfinished changes need, one member at a time. Starting and waiting are left to `mend`.
pub fn settle(view: &View, state: &State) -> Flow {
    let nodes = view.nodes.reached().filter(|(node, _)| {
        node.instance.is_none_or(|instance| instance.epoch == view.epoch)
            && !view.is_stale(node)
            && !view.has_lost_data(node)
    });
    let is_untried = |task: &Task| !view.memory.has_failed(task.host.as_ref(), task.purpose);
    run(nodes.clone().filter_map(|(node, host)| delete_replaced(view, node, host)).filter(is_untried))?;
    let nodes = nodes.filter(|(node, host)| delete_replaced(view, node, host).is_none());
    let tasks =
        nodes.filter_map(|(node, host)| next_task(view, state, node, host).or_else(|| restore_peer_url(view, node)));
    run(tasks.filter(is_untried).take(1))
}

fn change_failed(view: &View, node: &NodeView) -> bool {
    [Purpose::Reload, Purpose::Readdress].into_iter().any(|purpose| view.memory.has_failed(Some(&node.id), purpose))
}

fn delete_replaced(view: &View, node: &NodeView, host: &HostStatus) -> Option<Task> {
    let replaced =
        host.containers.iter().filter(|(_, it)| it.identity.instance.epoch < view.epoch).map(|(slot, _)| *slot);
    let task = Task::on(node, Purpose::Tidy, "a restore has replaced its old member");
    Some(task.doing(replaced.map(HostStep::Delete))).filter(|task| !task.steps.is_empty())
}

fn next_task(view: &View, state: &State, node: &NodeView, host: &HostStatus) -> Option<Task> {
    let put_back = HostStep::Rename { from: Slot::Previous, to: Slot::Current };
    if host.containers.contains_key(&Slot::Next) {
        let task = Task::on(node, Purpose::Tidy, "a new container was made but never used");
        return Some(task.doing([HostStep::Delete(Slot::Next)]));
    }
    let previous = &host.containers.get(&Slot::Previous)?.identity.release;
    if !previous.follows_newer && view.observed.cluster_minor() > Some(previous.version.minor()) {
        let task = Task::on(node, Purpose::Tidy, "the cluster's version has left its old container behind");
        return Some(task.doing([HostStep::Delete(Slot::Previous)]));
    }
    if host.current().is_none() {
        let task = Task::on(node, Purpose::RollBack, "a change of container was cut short");
        return Some(task.doing([put_back]));
    }
    let reason = match (change_failed(view, node), view.serves(node)) {
        (true, _) => "the new container failed",
        (false, true) => {
            let task = Task::on(node, Purpose::Tidy, "the new container is healthy");
            return Some(task.doing([HostStep::Delete(Slot::Previous)]));
        }
        (false, false) if node.in_file && view.is_up_to_date(state, node) => return None,
        (false, false) => "the file no longer asks for the new container",
    };
    gate::may_stop(view, node).ok()?;
    Some(Task::on(node, Purpose::RollBack, reason).doing([HostStep::Stop, HostStep::Delete(Slot::Current), put_back]))
}

/// After a failed move, peers must again dial the address that the old container listens on.
fn restore_peer_url(view: &View, node: &NodeView) -> Option<Task> {
    let (member, url) = (node.member?, &node.current()?.identity.peer_url);
    if !change_failed(view, node) || member.peer_urls.contains(url) {
        return None;
    }
    let step = view.call(Some(member.id), MemberStep::SetPeerUrl(member.id, url.clone()))?;
    Some(Task::on(node, Purpose::RollBack, format!("its peer URL is {url} again")).then(step))
}
