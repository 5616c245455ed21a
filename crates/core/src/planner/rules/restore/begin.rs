//! Checks that a restore can be made, asks the operator, and notes it in the state folder.

use crate::model::{Code, Eras, KnownHost, State, Trouble};
use crate::planner::{Decision, Flow, Purpose, Question, Step, Task, gate, run_one, stop};
use crate::planner::view::{Site, View};
use super::{Kind, absent, fill, owner, source};
use crate::planner::rules::tasks::{known_hosts};
use crate::planner::rules::{admit, bootstrap, guards, mounts, other_epochs, room};

/// Checks, asks, and takes the next era's number.
pub fn begin<T>(view: &View, kind: Kind) -> Flow<T> {
    view.end_if_halted()?;
    let view = &kind.view(view);
    let is_recovery = kind == Kind::Recover;
    if is_recovery {
        source::is_due(view)?;
    }
    let sites = || fill::founders(view).map(|(site, _)| site);
    if sites().next().is_none() {
        admit::hosts(view, view.sites.in_file())?;
    }
    keeps_the_majority(view)?;
    absent::check(view, kind)?;
    admit::hosts(view, sites())?;
    view.state().map_or(Flow::Continue(()), |state| mounts::check(view, state))?;
    guards::all_can_be_saved(view)?;
    room::for_restore(view, sites(), kind == Kind::Restore)?;
    let mut lines = if is_recovery { source::proposal(view)? } else { proposal(view) };
    if let Some(source) = view.goal.source.as_ref().filter(|_| kind == Kind::Restore) {
        lines.extend(owner::check(view, source)?);
    }
    view.fetch_image(sites())?;
    admit::restore_tool(view)?;
    let is_agreed = view.memory.agreed.iter().any(|question| matches!(question, Question::Rewind(_)));
    if !is_agreed && kind != Kind::Downgrade {
        lines.push(format!("the members will be {}", sites().map(Site::name).collect::<Vec<_>>().join(", ")));
        let versions = view.version.zip(view.course.running).filter(|(new, old)| new.line() != old.version.line());
        lines.extend(versions.map(|(new, old)| format!("they will run etcd {new}, not {}", old.version)));
        let later = kind.release_to_keep(view).zip(view.course.target);
        lines.extend(
            later.map(|(now, file)| format!("they stay on etcd {}; `quorate up` takes them to {file}", now.version)),
        );
        let dropped = view.sites.reached().filter(|(site, host)| !site.in_file && host.is_occupied());
        lines.extend(dropped.map(|(site, _)| format!("{} isn't in the file, and will be cleared", site.title())));
        let unfinished = view.state().and_then(|state| view.eras(state).switch);
        lines.extend(unfinished.map(|it| format!("the unfinished restore from {} can no longer be undone", it.source)));
        lines.extend(absent::lines(view));
        return Flow::Break(Decision::Ask(Question::Rewind(lines)));
    }

    let Some(state) = view.state() else { return bootstrap::make_state(view) };
    other_epochs::stop_and_save(view, state)?;
    let eras = view.eras(state);
    let last = view.sites.iter().filter_map(|site| Some(site.life?.era)).fold(eras.last, u32::max).saturating_add(1);
    let mut begun = State { eras: Eras { last, source: None, switch: None, ..eras }, ..state.clone() };
    // A member that has lost its data still counts, and with no member list only the state knows its peer URL.
    let keep_known = |host: KnownHost| {
        let mut known = state.hosts.iter().filter(|known| known.life.is_some());
        match known.find(|known| known.life == host.life || (host.life.is_none() && known.node == host.node)) {
            Some(known) => {
                KnownHost { node: host.node, peer_url: host.peer_url.or(known.peer_url.clone()), ..known.clone() }
            }
            None => host,
        }
    };
    let touched = view.sites.iter().filter(|site| site.host.is_ok() || state.knows(&site.id));
    begun.hosts = known_hosts(touched).into_iter().map(keep_known).collect();
    begun.etcd_cluster_id = state.etcd_cluster_id.filter(|_| state.eras.current == view.era);
    run_one(Task::local(Purpose::BeginRestore, "begin the restore").then(Step::SaveState(Box::new(begun))))
}

/// Breaks with a refusal if the file leaves out most of the hosts that have the data, since they would be erased.
fn keeps_the_majority(view: &View) -> Flow {
    let dropped: Vec<_> = view.sites_with_data().filter(|site| !site.in_file).map(Site::name).collect();
    let members = gate::known_members(view).max(view.sites_with_data().count());
    if view.goal.allow_drop_majority || !gate::drops_majority(dropped.len(), members) {
        return Flow::Continue(());
    }
    let message = format!("{} drops {} of {members} members: {}", view.goal.file, dropped.len(), dropped.join(", "));
    stop(Trouble::new(Code::DropMajority, message).hint("if the file is right, add `--allow drop-majority`"))
}

fn proposal(view: &View) -> Vec<String> {
    let source = view.goal.source.as_ref().map(source::describe).unwrap_or_default();
    let mut lines = vec![format!("This replaces all data of cluster {} with {source}:", view.name)];
    let revision = view.observed.answers.values().map(|answer| answer.revision).max();
    lines.extend(revision.map(|revision| format!("the cluster is at revision {revision} now")));
    if revision.is_some() || view.sites.iter().any(|site| view.has_data(site)) {
        let fate = if view.goal.no_snapshot {
            "won't be saved"
        } else {
            "is saved as a snapshot, once its members have stopped"
        };
        lines.push(format!("the present data {fate}"));
    }
    lines
}
