//! Takes a restore that was never committed, or was undone, off the hosts, and brings the old members back.

use crate::model::{Code, Diagnostic, HostStatus, Intent, MemberInstance, Record, Run, Slot, State};
use crate::planner::memory::Event;
use crate::planner::rules::tasks::{clear, wait};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Operation, Patience, Purpose, Ready, Step, Task, gate, run};

const REASON: &str = "the restore didn't take effect";

fn has_failed(view: &View, node: &NodeView) -> bool {
    view.memory.has_failed(Some(&node.id), Purpose::RollBack)
}

/// Breaks until no host that answers has anything of an epoch that was given up.
pub fn discard(view: &View, state: &State) -> Flow {
    let epochs = view.epochs(state);
    let hosts = view
        .nodes
        .reached()
        .filter(|(node, _)| epochs.cutover.is_none() && !has_failed(view, node) && !view.is_of_unknown_restore(node));
    run(hosts.map(|(node, host)| discard_on(view, node, host)).filter(|task| !task.steps.is_empty()))
}

fn discard_on(view: &View, node: &NodeView, host: &HostStatus) -> Task {
    let is_given_up = |instance: &MemberInstance| instance.epoch > view.epoch;
    let (containers, kept): (Vec<_>, Vec<_>) =
        host.containers.iter().partition(|(_, it)| is_given_up(&it.identity.instance));
    let task =
        Task::on(node, Purpose::RollBack, REASON).doing(containers.iter().map(|(slot, _)| HostStep::Delete(**slot)));
    let is_set_aside = !kept.is_empty() && kept.iter().all(|(slot, _)| **slot == Slot::Previous);
    let rename = is_set_aside.then_some(HostStep::Rename { from: Slot::Previous, to: Slot::Current });
    let (instance, record) = match (node.instance, &host.record) {
        (Some(instance), record) if is_given_up(instance) => (instance, record),
        (Some(instance), Some(record)) if instance.epoch == view.epoch && !record.staged.is_empty() => {
            let emptied = Record { staged: Vec::new(), ..record.clone() };
            let folders = record.staged.iter().cloned().map(HostStep::EmptyFolder);
            return task.doing(folders).doing([HostStep::WriteRecord(Box::new(emptied))]);
        }
        _ => return task,
    };
    match record.as_ref().and_then(|record| record.intent.as_ref()) {
        // Its `staged` names the folders that were given up, so they go next.
        Some(Intent::Restore { before: Some(before), .. }) => task
            .doing((!before.instance.shares_keys_with(instance)).then(|| view.write_keys(node, &before.instance)))
            .doing(rename)
            .doing([HostStep::WriteRecord(Box::new(with_staged(before, record.as_ref(), instance)))]),
        Some(_) => clear(view, node, host, Purpose::RollBack, REASON),
        None => task.doing(rename).doing(instance.data_folders().into_iter().map(HostStep::EmptyFolder)),
    }
}

fn with_staged(before: &Record, record: Option<&Record>, instance: &MemberInstance) -> Record {
    let mut staged = before.staged.clone();
    staged.extend(record.into_iter().flat_map(|record| record.staged.clone()).chain(instance.data_folders()));
    staged.sort();
    staged.dedup();
    Record { staged, ..before.clone() }
}

/// Breaks until the members that have their data run again, and have been waited for if they can form a quorum.
pub fn old_members(view: &View) -> Flow {
    start_again(view, |_| true)
}

/// The same, for the members on some of the nodes.
pub fn start_again(view: &View, is_due: impl Fn(&NodeView) -> bool) -> Flow {
    let is_whole = |node: &&NodeView| {
        view.has_data(node) && node.current().is_some_and(|it| Some(&it.identity.instance) == node.instance)
    };
    let members: Vec<_> = view.nodes.iter().filter(is_whole).collect();
    let since_stop = |node: &NodeView| view.memory.since_stop(&node.id).filter(|it| it.is_about_starting()).count();
    let stopped = members.iter().filter(|node| {
        is_due(node)
            && since_stop(node) == 0
            && !has_failed_to_write(view, node)
            && node.current().is_some_and(|it| it.run == Run::Stopped || !it.restarts_itself)
    });
    run(stopped.map(|node| {
        let keys = node
            .instance
            .filter(|_| node.host.is_ok_and(|host| host.keys.is_none()))
            .map(|instance| view.write_keys(node, instance));
        Task::on(node, Purpose::RollBack, "start it on its old data").doing(keys).doing([HostStep::Start])
    }))?;

    let can_form = view.observed.has_quorum() || gate::might_be_quorum(view, members.len());
    let started = members
        .iter()
        .filter(|node| can_form && since_stop(node) == 1 && !view.serves(node) && !has_failed(view, node));
    let patience = if view.goal.operation == Operation::Recover { Patience::Short } else { Patience::Full };
    run(started.filter_map(|node| {
        let task = Task::on(node, Purpose::Verify, "it isn't serving yet");
        Some(task.doing([wait(node.instance?.member_id, Ready::CaughtUp, patience)]))
    }))
}

fn has_failed_to_write(view: &View, node: &NodeView) -> bool {
    let mut events = view.memory.on(&node.id).filter(|event| event.purpose == Purpose::RollBack);
    events.any(|event| matches!(event.step, Step::Host(_, HostStep::WriteKeys { .. })) && event.outcome.is_err())
}

/// Adds where things stand to the reason why a restore was taken back.
pub fn report(view: &View, diagnostic: Diagnostic) -> Diagnostic {
    let is_stop = |event: &Event| matches!(event.step, Step::Host(_, HostStep::Stop));
    let has_stopped = view.memory.events().iter().any(is_stop) || view.memory.restore.is_undone;
    let unseen = view.nodes.iter().filter(|node| view.observed.lost.contains(&node.id) || has_failed(view, node));
    let unseen: Vec<_> = unseen.map(NodeView::name).collect();
    let had_data = view.nodes.iter().any(|node| node.instance.is_some_and(|instance| instance.epoch == view.epoch));
    let mut diagnostic = diagnostic.cause(match (has_stopped, view.observed.has_quorum()) {
        _ if !had_data => "the restore was taken back",
        (false, _) => "no member was stopped, and the old data is as it was",
        (true, true) => "the old data was put back, and the cluster serves it",
        (true, false) => "the old data was put back, and has no quorum",
    });
    if !unseen.is_empty() {
        diagnostic = diagnostic.hint(format!("`quorate up` finishes putting back {}", unseen.join(", ")));
    }
    if diagnostic.code != Code::Interrupted && diagnostic.hints.is_empty() {
        diagnostic = diagnostic.hint("fix the cause and run the command again");
    }
    diagnostic
}
