//! Keeps a run with an old file from undoing a later change, and has each change leave its trace on the hosts.
//!
//! Every decision passes here. The state folder lists a change before any host does, and the hosts before the change
//! is begun, so a run that is killed anywhere never takes its own change for somebody else's.

use std::collections::{BTreeMap, BTreeSet};

use super::tasks::save;
use crate::model::{Ancestry, Code, Diagnostic, Image, Record, Setting, Spec, State, Trace, Values};
use crate::planner::view::View;
use crate::planner::{Decision, Flow, HostStep, MemberStep, Operation, Purpose, Question, Step, Task, run, stop};

/// Whether a step brings something of the file to the cluster, or takes away what the file lacks.
fn applies_the_file(step: &Step) -> bool {
    use HostStep::{Defragment, Drain, Restart, RunCommand, Start, WriteInventory};
    use MemberStep::{Compact, DisarmAlarms, MoveLeader, TryWrite};
    step.changes_cluster()
        && !matches!(
            step,
            Step::Host(_, Start | Restart | Drain | RunCommand | WriteInventory(_) | Defragment { .. })
                | Step::Member(_, MoveLeader(_) | Compact(_) | DisarmAlarms | TryWrite)
        )
}

/// Breaks with whatever must come before this decision. Else it gives the decision's records the trace.
pub fn check(view: &View, spec: &Spec, decision: &mut Decision) -> Flow {
    let Some(state) = view
        .state()
        .filter(|_| !matches!(view.goal.operation, Operation::Remove | Operation::UndoRestore | Operation::Revoke))
    else {
        return Flow::Continue(());
    };
    let mut events = view.memory.events().iter().filter(|event| event.purpose != Purpose::Record);
    let has_begun = events.any(|event| applies_the_file(&event.step));
    let values = || spec.values(&view.upgrade_path.wanted);
    match decision {
        Decision::Run(stage) => {
            let writes_record = stage.steps().any(|step| matches!(step, Step::Host(_, HostStep::WriteRecord(_))));
            if !has_begun && stage.steps().any(applies_the_file) {
                refuse_to_undo(view, state, &values())?;
                leave_trace(view, state, &values(), writes_record)?;
            } else if !has_begun && !view.observed.more_hosts.is_empty() && stage.steps().any(Step::writes) {
                // Once the state folder knows those hosts, nothing shows that it never saw them join.
                refuse_to_undo(view, state, &values())?;
            }
            if writes_record {
                // A run's first change has given the trace its present form, on every host that could take it.
                let present = || view.observed.trace().cloned().unwrap_or_default();
                let trace = if has_begun { present() } else { next_trace(view, state, &values()) };
                for step in stage.tasks.iter_mut().flat_map(|task| &mut task.steps) {
                    if let Step::Host(_, HostStep::WriteRecord(record)) = step {
                        record.trace.clone_from(&trace);
                    }
                }
            }
            Flow::Continue(())
        }
        _ if has_begun => Flow::Continue(()),
        // Their hints and answers would lead the operator on to undo it.
        Decision::Ask(Question::Drop(_) | Question::DropClients(_) | Question::Rewind(_))
        | Decision::Stop(Diagnostic {
            code:
                Code::DropMajority | Code::Downgrade | Code::Retention | Code::Encryption | Code::AuthOff | Code::LockOut,
            ..
        }) => refuse_to_undo(view, state, &values()),
        // The cluster is as the file asks, so this state folder is up to date, unless a change is yet to take effect.
        Decision::Done if view.goal.operation == Operation::Converge && view.observed.trace().is_some() => {
            let values = values();
            if undone(view, state, &values).is_empty() {
                leave_trace(view, state, &values, true)
            } else {
                Flow::Continue(())
            }
        }
        _ => Flow::Continue(()),
    }
}

fn next_trace(view: &View, state: &State, values: &Values) -> Trace {
    let (goal, last) = (view.goal, view.observed.trace());
    let nodes: Vec<_> = view.nodes.in_file().map(|node| node.spec.clone()).collect();
    let after = |trace: &Trace| trace.after(values, &nodes, (&goal.id(), &goal.author));
    let mut next = last.map_or_else(|| after(&Trace::of_state(state)), after);
    if last.is_none_or(|last| next.number > last.number) {
        next.checkout.clone_from(&goal.checkout);
    } else if goal.checkout.as_ref().is_some_and(|own| own.supersedes(next.checkout.as_ref())) {
        (next.number, next.checkout) = (next.number.saturating_add(1), goal.checkout.clone());
    }
    next
}

/// What the file would undo of the changes that its checkout or the state folder hasn't seen, by who made them.
fn undone<'a>(view: &View<'a>, state: &State, values: &Values) -> BTreeMap<Option<&'a str>, BTreeSet<String>> {
    let mut undone = BTreeMap::<_, BTreeSet<_>>::new();
    let trace = view.observed.trace();
    let author = |setting: &Setting| Some(trace?.changes.get(setting.change.as_ref()?)?.as_str());
    for (name, setting) in trace.iter().flat_map(|trace| trace.differences(values)) {
        let is_unseen = setting.change.as_ref().is_some_and(|id| match view.observed.ancestry {
            Ancestry::Current => false,
            Ancestry::Behind => true,
            Ancestry::Unknown => !state.seen_changes.contains(id),
        });
        if is_unseen && !goes_further(name, setting, &view.upgrade_path.wanted) {
            let what = match (&setting.value, values.get(name)) {
                (None, _) => format!("dropped {name}"),
                (Some(_), None) => format!("added {name}"),
                (Some(image), Some(_)) if name == Trace::IMAGE => format!("changed {name} to {image}"),
                (Some(_), Some(_)) => format!("changed {name}"),
            };
            undone.entry(author(setting)).or_default().insert(what);
        }
    }
    // A voter may also have been added by hand, or by a release that left no trace.
    for member in view.leavers().filter(|member| !member.is_learner && !member.name.is_empty()) {
        let name = Trace::member(&member.name);
        let is_traced = trace.and_then(|trace| trace.settings.get(&name)).is_some_and(|it| it.change.is_some());
        let is_known = state.hosts.iter().any(|known| known.had(member))
            || view.nodes.of(member.id).is_some_and(|node| state.knows(&node.id));
        if !is_traced && !is_known {
            undone.entry(None).or_default().insert(format!("added {name}"));
        }
    }
    undone
}

/// A later release of etcd builds on an upgrade rather than undoes it.
fn goes_further(name: &str, setting: &Setting, wanted: &Image) -> bool {
    let traced = setting.value.as_ref().and_then(|image| image.parse::<Image>().ok()?.version());
    name == Trace::IMAGE && traced.is_some() && wanted.version() > traced
}

fn refuse_to_undo(view: &View, state: &State, values: &Values) -> Flow {
    let undone = undone(view, state, values);
    if undone.is_empty() || view.goal.allow_revert {
        return Flow::Continue(());
    }
    let file = &view.goal.file;
    let lines = undone.into_iter().map(|(author, what)| {
        format!("{} {}", author.unwrap_or("somebody"), what.into_iter().collect::<Vec<_>>().join(", "))
    });
    let own = view.goal.checkout.as_ref();
    let who = if own.is_some() { "checkout" } else { "state folder" };
    let diagnostic = Diagnostic::new(Code::Revert, format!("{file} would undo a change that this {who} hasn't seen"));
    let commits = view.observed.trace().and_then(|trace| trace.checkout.as_ref()).zip(own);
    let lines =
        lines.chain(commits.map(|(last, own)| format!("the last change was from commit {last}; this is {own}")));
    let is_in_doubt = commits.is_some() && view.observed.ancestry == Ancestry::Unknown;
    let doubt =
        is_in_doubt.then_some("if that change is merged and this clone is shallow, run `git fetch --unshallow`");
    let allow = match view.goal.operation {
        Operation::Converge | Operation::Restore | Operation::Recover => "add `--allow revert`",
        _ => "first run `quorate up --allow revert`",
    };
    let diagnostic = lines
        .fold(diagnostic, Diagnostic::cause)
        .hint(format!("bring {file} up to date, as with `git pull`, and run the command again"));
    stop(doubt.into_iter().fold(diagnostic, Diagnostic::hint).hint(format!("to undo that change on purpose, {allow}")))
}

/// Breaks until the state folder has seen every change, this run's too, and each host has been offered the trace.
///
/// A host that can't take it, as with a full disk, holds nothing up. Half of them must, unless `is_optional`.
fn leave_trace(view: &View, state: &State, values: &Values, is_optional: bool) -> Flow {
    let (trace, name) = (next_trace(view, state, values), &view.name.to_owned());
    if trace.changes.keys().any(|id| !state.seen_changes.contains(id)) || state.name.as_ref() != Some(name) {
        view.end_if_halted()?;
        let mut state = State { name: Some(name.clone()), ..state.clone() };
        state.seen_changes.extend(trace.changes.keys().cloned());
        return run([save(state)]);
    }
    let mut failures = Vec::new();
    run(view.nodes.reached().filter_map(|(node, host)| {
        let record = host.record.as_ref().filter(|record| record.trace != trace || record.cluster_name != *name)?;
        if let Some(event) = view.memory.on(&node.id).find(|event| event.purpose == Purpose::Record) {
            failures.extend(event.failure().map(|diagnostic| diagnostic.clone().at(node.title())));
            return None;
        }
        let record = Record { cluster_name: name.clone(), trace: trace.clone(), ..record.clone() };
        let task = Task::on(node, Purpose::Record, "note who changes the cluster");
        Some(task.doing([HostStep::WriteRecord(Box::new(record))]))
    }))?;
    let recorded = view.nodes.reached().filter(|(_, host)| host.record.as_ref().is_some_and(|it| it.trace == trace));
    match failures.first().filter(|_| !is_optional && recorded.count() < failures.len()) {
        Some(Diagnostic { code, .. }) => stop(
            Diagnostic::new(*code, "too few hosts can record this change, so it isn't made")
                .because(failures)
                .hint("fix the cause and run the command again"),
        ),
        None => Flow::Continue(()),
    }
}
