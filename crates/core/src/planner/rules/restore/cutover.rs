//! Finishes a restore that is committed, or undoes it.
//!
//! It is undone unasked only with proof that its founders never had a quorum, because only a quorum serves a client.

use super::rollback;
use crate::model::{
    Code, Cutover, Diagnostic, Epochs, Founder, HostStatus, Intent, MemberId, Position, Record, Run, Slot, State,
};
use crate::planner::gate::quorum;
use crate::planner::memory::Event;
use crate::planner::rules::other_epochs;
use crate::planner::rules::tasks::{former_folders, save, stop_for_good, wait};
use crate::planner::view::{NodeView, View};
use crate::planner::{
    Flow, HostStep, MemberStep, Operation, Patience, Purpose, Ready, Step, Task, refuse_if_any, run, stop,
};

/// What this run has done about the latest restore. It may have tried to finish an earlier one first.
fn recent<'a>(view: &'a View) -> impl Iterator<Item = &'a Event> {
    view.memory
        .events()
        .iter()
        .rev()
        .take_while(|event| !matches!(event.purpose, Purpose::Stop | Purpose::CommitRestore))
}

fn has_failed(view: &View, node: &NodeView) -> bool {
    recent(view).any(|event| {
        event.host.as_ref() == Some(&node.id) && event.purpose == Purpose::Cutover && event.outcome.is_err()
    })
}

pub(super) fn pending<'a>(view: &View, state: &'a State) -> Option<&'a Cutover> {
    state.epochs.cutover.as_deref().filter(|_| state.epochs.current == view.epoch)
}

/// The nodes whose current container is a restored member's.
pub(super) fn switched<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = &'v NodeView<'a>> + Clone {
    view.nodes.iter().filter(|node| node.current().is_some_and(|it| it.identity.instance.epoch == view.epoch))
}

/// Those of them that could run, and that this run hasn't tried to start since they stopped.
fn unstarted<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = &'v NodeView<'a>> {
    switched(view).filter(|node| {
        view.has_data(node)
            && !has_failed(view, node)
            && !view.memory.since_stop(&node.id).any(Event::is_about_starting)
    })
}

/// A host forgets its intent only once its member is a healthy voter.
pub(super) fn has_been_healthy(view: &View) -> bool {
    let mut records = view.nodes.reached().filter_map(|(_, host)| host.record.as_ref());
    records.any(|record| record.instance.epoch == view.epoch && record.intent.is_none())
}

/// Breaks until no restore is unfinished. It goes on past one that has no quorum only for a run that may replace it.
pub fn finish(view: &View, state: &State) -> Flow {
    let Some(cutover) = pending(view, state) else { return Flow::Continue(()) };
    // A save whose reply was lost has committed the restore all the same, and then the members must be seen back.
    if recent(view).any(|event| event.halts) {
        view.end_if_halted()?;
    }
    other_epochs::notice_restarts(view, state)?;
    // Each founder's old member was stopped for good before the commit, so somebody has chosen to start it again.
    let is_founder = |node: &NodeView| {
        let mut known = state.hosts.iter().filter(|known| known.node.access.id() == node.id);
        known.any(|known| known.instance.as_ref().is_some_and(|instance| instance.epoch == view.epoch))
    };
    let revived = view.nodes.reached().filter(|(node, host)| {
        is_founder(node)
            && host.is_running()
            && host.current().is_some_and(|it| it.identity.instance.epoch < view.epoch)
    });
    if revived.clone().next().is_some() && !view.observed.has_quorum() && !view.memory.restore.is_committed {
        let causes = revived.map(|(node, _)| {
            Diagnostic::new(Code::Restoring, format!("{} runs its old member", node.title()))
                .hint("if the restore was undone, run `quorate snapshot restore --undo` with this state folder too")
                .hint(format!(
                    "to finish it, run `docker stop {}` on those hosts, and then `quorate up`",
                    node.container_name()
                ))
        });
        let message = format!("the restore from {} is unfinished, but the old cluster runs again", cutover.source);
        let is_replaced = view.goal.operation == Operation::Restore;
        return if is_replaced { Flow::Continue(()) } else { refuse_if_any(Code::Restoring, &message, causes) };
    }
    if !has_been_healthy(view) {
        start(view, state, cutover)?;
    }
    if view.observed.has_quorum() || has_been_healthy(view) {
        return run([save(State { epochs: Epochs { cutover: None, ..state.epochs.clone() }, ..state.clone() })]);
    }

    if never_served(view, cutover)? {
        // A founder that runs may be about to form a quorum, so the proof counts only once all have stopped.
        stop_for_good(switched(view), Purpose::RollBack, "the restored cluster never formed")?;
        return undo(state, cutover, cutover.founders.iter().map(|founder| founder.member_id));
    }
    run(unstarted(view).map(|node| Task::on(node, Purpose::Cutover, "it may have served").doing([HostStep::Start])))?;
    if view.goal.operation != Operation::Converge && !view.memory.restore.is_committed {
        return Flow::Continue(());
    }
    let founders = view
        .nodes
        .iter()
        .filter(|node| node.in_file || node.instance.is_some_and(|instance| instance.epoch == view.epoch));
    stop(
        Diagnostic::new(Code::NoQuorum, format!("the cluster restored from {} has no quorum", cutover.source))
            .because(founders.map(|node| view.fault(node)))
            .cause("it may have served a client, so the old data wasn't put back")
            .hint("bring a majority of the restored members up, and run `quorate up`")
            .hint(format!("to {}, run `quorate snapshot restore --undo`", undoing(view))),
    )
}

/// What undoing the restore comes to.
pub(super) fn undoing(view: &View) -> &'static str {
    let had_instance = |record: &Record| matches!(record.intent, Some(Intent::Restore { before: Some(_), .. }));
    let has_old = view.nodes.iter().any(|node| match node.host {
        Ok(host) => {
            host.record.as_ref().is_some_and(had_instance)
                || node.instance.is_some_and(|instance| instance.epoch < view.epoch)
        }
        Err(_) => true,
    });
    if has_old { "go back to the old data" } else { "empty the hosts, which had no data before" }
}

/// Breaks until every founder that can be has been switched, started and waited for.
fn start(view: &View, state: &State, cutover: &Cutover) -> Flow {
    let is_old = |node: &&NodeView| node.current().is_some_and(|it| it.identity.instance.epoch != view.epoch);
    let untried = view.nodes.iter().filter(is_old).filter(|node| !has_failed(view, node));
    stop_for_good(untried, Purpose::Cutover, "the old cluster ends")?;
    let is_undoing = recent(view).any(|event| event.purpose == Purpose::RollBack);
    if is_undoing || view.nodes.iter().filter(is_old).filter_map(NodeView::current).any(|it| it.run != Run::Stopped) {
        return Flow::Continue(());
    }

    let untried = view.nodes.reached().filter(|(node, _)| !has_failed(view, node));
    run(untried.filter_map(|(node, host)| cut_over(view, state, &cutover.source, node, host)))?;
    run(unstarted(view).filter_map(|node| {
        let keys = node.host.is_ok_and(|host| host.keys.is_none()).then_some(view.write_keys(node, node.instance?));
        let steps = [HostStep::Start, wait(node.instance?.member_id, Ready::Serving, Patience::Full)];
        Some(Task::on(node, Purpose::Cutover, "start it with the others").doing(keys).doing(steps))
    }))?;

    // Alarms come along in a snapshot. One whose cause remains is raised again.
    let led = view.observed.answers.iter().find(|(_, answer)| answer.leader.is_some() && !answer.alarms.is_empty());
    let is_tried = recent(view).any(|event| matches!(event.step, Step::Member(_, MemberStep::DisarmAlarms)));
    run(led.filter(|_| !is_tried).map(|(id, _)| {
        Task::local(Purpose::Cutover, "disarm the snapshot's alarms").then(Step::Member(*id, MemberStep::DisarmAlarms))
    }))
}

/// Breaks with the cutover of founders that were away when the others formed the cluster.
pub fn latecomers(view: &View, state: &State) -> Flow {
    let late = view.nodes.reached().filter(|(node, host)| {
        let is_wanted = node.member.is_some() || !view.observed.has_quorum();
        is_wanted
            && node.instance.is_some_and(|instance| instance.epoch < view.epoch)
            && !host.is_running()
            && !has_failed(view, node)
    });
    run(late.filter_map(|(node, host)| cut_over(view, state, "the last restore", node, host)))
}

/// A container for the new instance is made only once its folders are full, so it is the sign that a host is ready.
fn cut_over(view: &View, state: &State, source: &str, node: &NodeView, host: &HostStatus) -> Option<Task> {
    let instance =
        &host.containers.get(&Slot::Next).filter(|next| next.identity.instance.epoch == view.epoch)?.identity.instance;
    let before = match &host.record {
        Some(Record { instance: recorded, intent: Some(Intent::Restore { before, .. }), .. })
            if recorded == instance =>
        {
            before.clone()
        }
        Some(record) => Some(Box::new(record.clone())),
        None => {
            let mut instances = host.containers.values().map(|container| &container.identity.instance);
            instances.find(|old| old.epoch != view.epoch).map(|old| Box::new(view.record(state, old)))
        }
    };
    let old = before.as_ref().map(|before| &before.instance);
    let keys = old.is_some_and(|old| !old.shares_keys_with(instance)).then(|| view.write_keys(node, instance));
    // Of an unfinished reload's two containers, the earlier is the one that is known to work.
    let is_old = |slot: &Slot| host.containers.get(slot).is_some_and(|it| Some(&it.identity.instance) == old);
    let kept = [Slot::Previous, Slot::Current].into_iter().find(is_old);
    let surplus = host.containers.keys().filter(|slot| **slot != Slot::Next && Some(**slot) != kept);

    let intent = Some(Intent::Restore { source: source.to_owned(), before: before.clone() });
    let record = Record { former: former_folders(host, instance), intent, ..view.record(state, instance) };
    Some(
        Task::on(node, Purpose::Cutover, format!("switch it to the data of {source}"))
            .doing([HostStep::WriteRecord(Box::new(record))])
            .doing(keys)
            .doing(surplus.map(|slot| HostStep::Delete(*slot)))
            .doing(
                (kept == Some(Slot::Current)).then_some(HostStep::Rename { from: Slot::Current, to: Slot::Previous }),
            )
            .doing([HostStep::Rename { from: Slot::Next, to: Slot::Current }]),
    )
}

/// Breaks until the founders' logs have been read. One that can't be, like a host that can't be reached, proves nothing.
fn never_served(view: &View, cutover: &Cutover) -> Flow<bool> {
    let log_end = |node: &NodeView| view.memory.log_end(&node.id, node.instance?);
    let unread = switched(view).filter(|node| view.has_data(node) && log_end(node).is_none());
    run(unread.filter_map(|node| {
        let step = HostStep::ReadLog(node.instance?.clone());
        Some(Task::on(node, Purpose::Verify, "find out whether it ever had a leader").doing([step]))
    }))?;
    let is_untouched = |founder: &&Founder| {
        view.nodes.reached().any(|(node, host)| {
            let is_it =
                |slot| host.containers.get(&slot).is_some_and(|it| it.identity.instance.member_id == founder.member_id);
            let is_unled = |end: Result<Position, _>| end.is_ok_and(|end| !end.has_had_a_leader());
            is_it(Slot::Next) || (is_it(Slot::Current) && log_end(node).is_some_and(is_unled))
        })
    };
    let founders = &cutover.founders;
    Flow::Continue(founders.iter().filter(|founder| !is_untouched(founder)).count() < quorum(founders.len()))
}

/// With this save the old members are the cluster again, and `rollback` sees to the hosts.
///
/// `saved` are the restored members that hold no write which a snapshot lacks.
pub(super) fn undo(state: &State, cutover: &Cutover, saved: impl Iterator<Item = MemberId>) -> Flow {
    let mut epochs =
        Epochs { last: state.epochs.last, revision: state.epochs.revision, ..cutover.before.epochs.clone() };
    epochs.undone.extend(cutover.founders.iter().map(|founder| founder.member_id));
    epochs.saved.extend(saved);
    let step =
        Step::SaveState(Box::new(State { epochs, seen_changes: state.seen_changes.clone(), ..cutover.before.clone() }));
    run([Task::local(Purpose::UndoRestore, "undo the restore").then(step)])
}

pub fn never_formed(view: &View) -> Diagnostic {
    let mut failures: Vec<_> = recent(view).skip_while(|event| !matches!(event.step, Step::SaveState(_))).collect();
    failures.reverse();
    let causes = failures.iter().filter_map(|event| Some(event.failure()?.clone().at(&event.member)));
    let lost = view.nodes.iter().filter(|node| view.observed.lost.contains(&node.id)).map(|node| view.fault(node));
    Diagnostic::new(Code::Unhealthy, "the restored cluster never formed a quorum").because(causes.chain(lost))
}

/// Breaks if this run has undone a restore: whoever began it must hear of that.
pub fn end_if_undone(view: &View, state: &State) -> Flow {
    if !view.memory.restore.is_undone || pending(view, state).is_some() {
        return Flow::Continue(());
    }
    rollback::old_members(view)?;
    stop(rollback::report(view, never_formed(view)))
}

/// Breaks with a save once nothing of a restore is left to do. From then on, the same snapshot can be restored anew.
pub fn close(view: &View, state: &State) -> Flow {
    let closed = || State { epochs: Epochs { source: None, ..state.epochs.clone() }, ..state.clone() };
    run((state.epochs.source.is_some() && !view.memory.restore.is_closed)
        .then(|| Task::local(Purpose::CloseRestore, "the restore is done").then(Step::SaveState(Box::new(closed())))))
}
