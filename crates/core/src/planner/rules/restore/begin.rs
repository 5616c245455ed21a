//! Checks that a restore can be made, asks the operator, and notes it in the state folder.

use super::{Kind, absent, fill, owner, source};
use crate::model::{Code, Diagnostic, Epochs, KnownHost, State};
use crate::planner::rules::tasks::known_hosts;
use crate::planner::rules::{admit, bootstrap, guards, mounts, other_epochs, room};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, Purpose, Question, Step, Task, gate, run_one, stop};

/// Checks, asks, and takes the next epoch's number.
pub fn begin<T>(view: &View, kind: Kind) -> Flow<T> {
    view.end_if_halted()?;
    let view = &kind.view(view);
    let is_recovery = kind == Kind::Recover;
    if is_recovery {
        source::is_due(view)?;
    }
    let nodes = || fill::founders(view).map(|(node, _)| node);
    if nodes().next().is_none() {
        admit::hosts(view, view.nodes.in_file())?;
    }
    keeps_the_majority(view)?;
    absent::check(view, kind)?;
    admit::hosts(view, nodes())?;
    view.state().map_or(Flow::Continue(()), |state| mounts::check(view, state))?;
    guards::all_can_be_saved(view)?;
    room::for_restore(view, nodes(), kind == Kind::Restore)?;
    let mut minors = if is_recovery { source::proposal(view)? } else { proposal(view) };
    if let Some(named) = view.goal.source.as_ref().filter(|_| kind == Kind::Restore) {
        // Its description tells whose it is, so another cluster's is refused before any of it is fetched.
        owner::check(view, named)?;
        minors.extend(owner::check(view, source::checked(view, named)?)?);
    }
    view.fetch_image(nodes())?;
    admit::restore_tool(view)?;
    let is_agreed = view.memory.agreed.iter().any(|question| matches!(question, Question::Rewind(_)));
    if !is_agreed && kind != Kind::Downgrade {
        minors.push(format!("the members will be {}", nodes().map(NodeView::name).collect::<Vec<_>>().join(", ")));
        let versions =
            view.version.zip(view.upgrade_path.running).filter(|(new, old)| new.minor() != old.version.minor());
        minors.extend(versions.map(|(new, old)| format!("they will run etcd {new}, not {}", old.version)));
        let later = kind.release_to_keep(view).zip(view.upgrade_path.target);
        minors.extend(
            later.map(|(now, file)| format!("they stay on etcd {}; `quorate up` takes them to {file}", now.version)),
        );
        let dropped = view.nodes.reached().filter(|(node, host)| !node.in_file && host.is_occupied());
        minors.extend(dropped.map(|(node, _)| format!("{} isn't in the file, and will be cleared", node.title())));
        let unfinished = view.state().and_then(|state| view.epochs(state).cutover);
        minors
            .extend(unfinished.map(|it| format!("the unfinished restore from {} can no longer be undone", it.source)));
        minors.extend(absent::lines(view));
        return Flow::Break(Decision::Ask(Question::Rewind(minors)));
    }

    let Some(state) = view.state() else { return bootstrap::make_state(view) };
    other_epochs::stop_and_save(view, state)?;
    let epochs = view.epochs(state);
    let last =
        view.nodes.iter().filter_map(|node| Some(node.instance?.epoch)).fold(epochs.last, u32::max).saturating_add(1);
    let mut begun = State { epochs: Epochs { last, source: None, cutover: None, ..epochs }, ..state.clone() };
    // A member that has lost its data still counts, and with no member list only the state knows its peer URL.
    let keep_known = |host: KnownHost| {
        let mut known = state.hosts.iter().filter(|known| known.instance.is_some());
        let is_wiped = |known: &KnownHost| host.instance.is_none() && known.node.access.id() == host.node.access.id();
        match known.find(|known| known.instance == host.instance || is_wiped(known)) {
            Some(known) => {
                KnownHost { node: host.node, peer_url: host.peer_url.or(known.peer_url.clone()), ..known.clone() }
            }
            None => host,
        }
    };
    let touched = view.nodes.iter().filter(|node| node.host.is_ok() || state.knows(&node.id));
    begun.hosts = known_hosts(touched).into_iter().map(keep_known).collect();
    begun.etcd_cluster_id = state.etcd_cluster_id.filter(|_| state.epochs.current == view.epoch);
    run_one(Task::local(Purpose::BeginRestore, "begin the restore").then(Step::SaveState(Box::new(begun))))
}

/// Breaks with a refusal if the file leaves out most of the hosts that have the data, since they would be erased.
fn keeps_the_majority(view: &View) -> Flow {
    let dropped: Vec<_> = view.nodes_with_data().filter(|node| !node.in_file).map(NodeView::name).collect();
    let members = gate::known_members(view).max(view.nodes_with_data().count());
    if view.goal.allow_drop_majority || !gate::drops_majority(dropped.len(), members) {
        return Flow::Continue(());
    }
    let message = format!("{} drops {} of {members} members: {}", view.goal.file, dropped.len(), dropped.join(", "));
    stop(Diagnostic::new(Code::DropMajority, message).hint("if the file is right, add `--allow drop-majority`"))
}

fn proposal(view: &View) -> Vec<String> {
    let source = view.goal.source.as_ref().map(source::describe).unwrap_or_default();
    let mut minors = vec![format!("This replaces all data of cluster {} with {source}:", view.name)];
    let revision = view.observed.answers.values().map(|answer| answer.revision).max();
    minors.extend(revision.map(|revision| format!("the cluster is at revision {revision} now")));
    if revision.is_some() || view.nodes.iter().any(|node| view.has_data(node)) {
        let fate = if view.goal.no_snapshot {
            "won't be saved"
        } else {
            "is saved as a snapshot, once the restored members serve"
        };
        minors.push(format!("the present data {fate}"));
    }
    minors
}
