//! Finds the most advanced copy of a cluster's data, among the members that survive and the newest backup.

use super::Kind;
use crate::model::{Code, Diagnostic, Phase, Position, Source};
use crate::planner::gate::{self, quorum};
use crate::planner::rules::safety_snapshot;
use crate::planner::rules::salvage::{self, Survivor};
use crate::planner::view::View;
use crate::planner::{Flow, Output, Purpose, Step, Task, refuse_if_any, run_one, stop};

enum Choice<'v> {
    Survivor(Survivor<'v>),
    Snapshot(&'v Source),
}

/// Breaks with a refusal unless there is a cluster, and it has no quorum.
pub fn is_due(view: &View) -> Flow {
    if view.state().is_none_or(|state| state.phase == Phase::Preparing) {
        return stop(
            Diagnostic::new(Code::NoCluster, "the state folder names no cluster to recover").hint(
                "name its state folder with `--state-dir`, or run `quorate snapshot restore NAME` on empty hosts",
            ),
        );
    }
    if !view.observed.has_quorum() {
        return Flow::Continue(());
    }
    let message = format!("cluster {} has a quorum, so there is nothing to recover", view.name);
    let hint = format!("`quorate up` fixes its members, and removes those that {} has dropped", view.goal.file);
    stop(Diagnostic::new(Code::HasQuorum, message).hint(hint))
}

fn survivors<'v>(view: &'v View) -> Flow<Vec<Survivor<'v>>> {
    salvage::survivors(view, &salvage::holders(view.nodes_with_data()))
}

/// A snapshot's place in the log of this very etcd cluster. One from before a restore has none.
fn position(view: &View, source: &Source) -> Option<Position> {
    let state = view.state().filter(|state| state.epochs.current == view.epoch)?;
    source.origin.filter(|(id, _)| Some(*id) == state.etcd_cluster_id).map(|(_, position)| position)
}

fn choose<'v>(view: &'v View) -> Flow<Choice<'v>> {
    let (survivors, snapshot) = (survivors(view)?, view.goal.source.as_ref());
    let names: Vec<_> = survivors.iter().filter(|it| it.log.is_ok()).map(|it| it.node.name()).collect();
    let names = names.into_iter().chain(snapshot.map(|source| source.name.as_str())).collect::<Vec<_>>().join(", ");
    if let Some(from) = &view.goal.from {
        let survivor = survivors.into_iter().find(|it| it.node.spec.is_called(from) && it.log.is_ok());
        return match survivor.map(Choice::Survivor).or(snapshot.filter(|it| it.name == *from).map(Choice::Snapshot)) {
            Some(choice) => Flow::Continue(choice),
            None => stop(
                Diagnostic::new(Code::Usage, format!("--from names {from:?}, which has no data to recover from"))
                    .hint(format!("the copies are: {names}")),
            ),
        };
    }
    // A log that can't be read may be the longest, so only the operator may pass it over.
    let hint = if names.is_empty() {
        "run `quorate snapshot restore FILE`".to_owned()
    } else {
        format!("fix the cause, or choose one of the other copies with `--from`: {names}")
    };
    let unread = survivors.iter().filter_map(|it| Some(it.log.err()?.clone().at(it.node.title()).hint(&hint)));
    refuse_if_any(Code::DataLost, "not every survivor's log can be read", unread)?;
    match (survivors.into_iter().next(), snapshot) {
        (Some(best), Some(source)) if position(view, source) > best.log.ok() => {
            Flow::Continue(Choice::Snapshot(source))
        }
        (Some(best), _) => Flow::Continue(Choice::Survivor(best)),
        (None, Some(source)) => Flow::Continue(Choice::Snapshot(source)),
        (None, None) => stop(
            Diagnostic::new(
                Code::DataLost,
                "no host that answers has the cluster's data, and no snapshot of this etcd cluster is known",
            )
            .because(view.nodes.iter().map(|node| view.fault(node)))
            .hint(
                "bring back one host with its data, or see `quorate snapshot list` and run `quorate snapshot restore`",
            ),
        ),
    }
}

/// The recorded changes, if they have more than a survivor whose data has this revision.
fn recorded_beyond<'a>(view: &View<'a>, revision: u64) -> Option<&'a Source> {
    let recorded = view.goal.source.as_ref().filter(|it| it.is_replayed && position(view, it).is_some());
    recorded.filter(|it| view.goal.from.is_none() && it.revision > revision)
}

pub fn describe(source: &Source) -> String {
    source.title()
}

/// Breaks until all of a snapshot has been read and found whole. That tells what its description doesn't.
pub fn checked<'a>(view: &View<'a>, source: &'a Source) -> Flow<&'a Source> {
    let event = view.memory.events().iter().find(|event| matches!(event.step, Step::OpenSnapshot(_)));
    match event.map(|event| &event.outcome) {
        Some(Ok(Output::Snapshot(opened))) => Flow::Continue(opened),
        None if !source.is_checked => {
            let task = Task::local(Purpose::CheckSnapshot, format!("the snapshot {}", source.name));
            run_one(task.then(Step::OpenSnapshot(Box::new(source.clone()))))
        }
        _ => Flow::Continue(source),
    }
}

/// What each copy holds, which one is used, and what that may lose.
pub fn proposal(view: &View) -> Flow<Vec<String>> {
    let (choice, survivors) = (choose(view)?, survivors(view)?);
    if let Choice::Snapshot(source) = choice {
        checked(view, source)?;
    }
    let chosen = match &choice {
        Choice::Survivor(survivor) => {
            // Its log may hold more than it has applied, so only the copy tells how far it goes.
            let applied = view.observed.answers.get(&survivor.instance.member_id).map_or(0, |answer| answer.revision);
            let other = recorded_beyond(view, applied).map(|_| ", or from the recorded changes if they go further");
            format!("a copy of {}'s data{}", survivor.node.name(), other.unwrap_or_default())
        }
        Choice::Snapshot(source) => describe(source),
    };
    let mut lines = vec![format!("Cluster {} has no quorum. This founds it anew from {chosen}:", view.name)];
    let place = |Position { term, index }| format!("up to entry {index}, of term {term}");
    for node in view.nodes.iter().filter(|node| node.instance.is_some() || node.member.is_some()) {
        let holds = match (survivors.iter().find(|it| it.node.id == node.id).map(|it| it.log), node.host) {
            (Some(Ok(position)), _) => format!("has the log {}", place(position)),
            (Some(Err(diagnostic)), _) => format!("has a log that can't be read: {}", diagnostic.message),
            (None, Ok(host)) if !host.remains.is_empty() => {
                format!("has only part of its data, in {}, which will be deleted", host.remains.join(" and "))
            }
            (None, Ok(_)) => "has none of the data".to_owned(),
            (None, Err(_)) => "can't be reached".to_owned(),
        };
        lines.push(format!("{} {holds}", node.title()));
    }
    lines.push(match &view.goal.source {
        Some(source) if source.is_replayed => format!("the newest backup is {}", describe(source)),
        Some(source) => {
            let holds = position(view, source)
                .map_or("has no known place in this log".to_owned(), |it| format!("goes {}", place(it)));
            format!("{} {holds}", describe(source))
        }
        None => "no snapshot of this etcd cluster is known".to_owned(),
    });

    // Each acknowledged write is on a quorum, so a set of members that every quorum meets has them all.
    let members = view.observed.members.len().max(gate::known_members(view));
    let read = survivors.iter().filter(|it| it.log.is_ok()).count();
    lines.push(match choice {
        Choice::Survivor(chosen) if read >= quorum(members) && chosen.log.ok() == survivors[0].log.ok() => {
            "no acknowledged write is lost. A majority has its data, so `quorate up` may be all that is needed"
                .to_owned()
        }
        Choice::Survivor(chosen) => format!("may be lost: writes that never reached {}", chosen.node.name()),
        Choice::Snapshot(source) if source.is_replayed => "will be lost: every write that wasn't recorded".to_owned(),
        Choice::Snapshot(_) => "will be lost: every write since that snapshot".to_owned(),
    });
    Flow::Continue(lines)
}

/// What it means to this run that a reading or a copy of a member's data has failed.
pub fn explain(view: &View, kind: Kind, cause: Diagnostic) -> Diagnostic {
    match kind {
        Kind::Recover => {
            let failed = |name: &&str| view.memory.events().iter().any(|it| it.member == *name && it.outcome.is_err());
            let members = view.nodes_with_data().map(crate::planner::NodeView::name).filter(|name| !failed(name));
            let others: Vec<_> = members.chain(view.goal.source.iter().map(|source| source.name.as_str())).collect();
            let hint = if others.is_empty() {
                "fix the cause, or see `quorate snapshot list` and run `quorate snapshot restore`".to_owned()
            } else {
                format!("fix the cause, or choose a copy that may have less with `--from`: {}", others.join(", "))
            };
            Diagnostic::new(cause.code, "can't make a snapshot from the survivor's data").because([cause]).hint(hint)
        }
        Kind::Downgrade => Diagnostic::new(cause.code, "can't make a snapshot for the older version").because([cause]),
        Kind::Restore => safety_snapshot::explain(cause),
    }
}

/// Breaks until there is a snapshot to found the cluster from. Every survivor must have stopped.
pub fn best_copy(view: &View) -> Flow<Source> {
    let keep_the_best = || salvage::save(view, view.nodes_with_data(), "before-restore");
    match choose(view)? {
        Choice::Snapshot(source) => {
            keep_the_best()?;
            Flow::Continue(checked(view, source)?.clone())
        }
        Choice::Survivor(chosen) if view.goal.from.is_some() => {
            if survivors(view)?.first().is_some_and(|best| best.log.ok() > chosen.log.ok()) {
                keep_the_best()?;
            }
            copy_the_best(view, &[chosen], Kind::Recover)
        }
        Choice::Survivor(_) => {
            let copy = copy_the_best(view, &survivors(view)?, Kind::Recover)?;
            let Some(recorded) = recorded_beyond(view, copy.revision) else { return Flow::Continue(copy) };
            Flow::Continue(checked(view, recorded)?.clone())
        }
    }
}

/// Breaks until there is a snapshot of the first survivor's data, or failing that, of another's that is as advanced.
fn copy_the_best(view: &View, survivors: &[Survivor], kind: Kind) -> Flow<Source> {
    let label = if kind == Kind::Recover { "recovered" } else { "before-downgrade" };
    let mut failure = Diagnostic::new(Code::Internal, "no member has data");
    for survivor in survivors.iter().take_while(|it| it.log == survivors[0].log) {
        match salvage::copy(view, survivor, label)? {
            Ok(source) => return Flow::Continue(source),
            Err(diagnostic) => failure = explain(view, kind, diagnostic),
        }
    }
    stop(failure)
}

/// Breaks until there is a snapshot of the longest of all members' logs. Every member must have stopped.
pub fn all_that_was_written(view: &View) -> Flow<Source> {
    let survivors = survivors(view)?;
    let unread = view.nodes.in_file().filter_map(|node| match survivors.iter().find(|it| it.node.id == node.id) {
        Some(survivor) => Some(survivor.log.err()?.clone().at(node.title())),
        None => Some(view.fault(node)),
    });
    refuse_if_any(Code::DataLost, "not every member's log can be read", unread)?;
    copy_the_best(view, &survivors, Kind::Downgrade)
}
