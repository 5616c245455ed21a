//! Takes a settled cluster to the next release on its route. Once one member runs that, the others follow by reloads.

use super::drift::is_settled;
use super::restore::{self, Kind};
use super::{conditions, reload, safety_snapshot};
use crate::model::{Code, Diagnostic, Minor, Release, State, WayBack};
use crate::planner::view::{NodeView, View, raft_snapshot};
use crate::planner::{Flow, HostStep, MemberStep, Purpose, Step, Task, gate, run, stop};

/// Breaks with the next stage of a change of version. It comes after every other change.
pub fn advance(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    let Some(running) = view.upgrade_path.running else { return Flow::Continue(()) };
    let (minor, next) = (running.version.minor(), view.upgrade_path.route(&view.goal.file)?.into_iter().next());
    let is_lowered = call_off_downgrade(view, minor)?;
    if !blocked.is_empty() || !is_settled(view, state) || !view.observed.alarms().is_empty() {
        blocked.extend(next.map(|next| unsettled(view, &next)));
        return Flow::Continue(());
    }
    let has_reloaded = view.memory.has_tried(Purpose::Reload);
    let is_rising = has_reloaded && view.observed.cluster_minor().is_some_and(|cluster| cluster < minor);
    if !is_lowered && (next.is_some() || is_rising) {
        await_minor(view, minor)?;
    }
    let Some(mut next) = next else { return Flow::Continue(()) };

    if view.observed.answers.values().all(|answer| answer.version_info.is_unsure) {
        let message = "no member said in time whether it has authentication on, or v2 keys";
        return stop(Diagnostic::new(Code::Timeout, message).hint("run the command again"));
    }

    match conditions::way_back(view, &next) {
        None if next.version.minor() == minor => {}
        // The first member's Raft snapshot comes before the save, so that the save is the last thing on this minor.
        None if next.version.needs_raft_snapshot_first() && !view.nodes.in_file().any(raft_snapshot::is_taken) => {}
        None => safety_snapshot::save_afresh(view, "before-upgrade")?,
        Some(WayBack::Restore) => return restore::begin(view, Kind::Downgrade),
        Some(WayBack::CompatibleFlag) => {
            safety_snapshot::save_afresh(view, "before-downgrade")?;
            next.follows_newer = true;
        }
        Some(WayBack::DowngradeCall) => {
            if !is_lowered {
                safety_snapshot::save_afresh(view, "before-downgrade")?;
                let (major, minor) = next.version.minor();
                let reason = format!("the cluster's version goes back to {major}.{minor}");
                run(tell_etcd(view, MemberStep::Downgrade((major, minor)), &reason))?;
            }
            await_minor(view, next.version.minor())?;
        }
    }
    reload::next(&view.on(&next), state, blocked)?;
    // No member has moved, so the run must not end as done.
    if blocked.is_empty() {
        blocked.push(unsettled(view, &next));
    }
    Flow::Continue(())
}

fn unsettled(view: &View, next: &Release) -> Diagnostic {
    let unwell = view.nodes.in_file().filter(|node| node.host.is_err() || !view.serves(node));
    let message = format!("can't go on to etcd {}: that needs every member to be healthy", next.version);
    let diagnostic = Diagnostic::new(Code::Quorum, message).because(unwell.map(|node| view.fault(node)));
    view.with_alarms(diagnostic).hint(gate::bring_them_back(view))
}

/// Breaks until every member is on this minor.
fn await_minor(view: &View, minor: Minor) -> Flow {
    let is_behind = |node: &&NodeView| {
        node.member.and_then(|it| view.observed.answers.get(&it.id)).is_none_or(|it| !it.is_on(minor))
    };
    let reason = format!("the cluster's version becomes {}.{}", minor.0, minor.1);
    let behind = view.nodes.in_file().filter(is_behind);
    run(behind.map(|node| Task::on(node, Purpose::AwaitVersion, &reason).doing([HostStep::AwaitMinor(minor)])))
}

/// Breaks if etcd holds the cluster's version down, though the file no longer asks for that. Says whether it does so.
fn call_off_downgrade(view: &View, minor: Minor) -> Flow<bool> {
    let mut serving = view.observed.answers.values().filter(|answer| answer.serves);
    let lowered = serving.find_map(|answer| answer.version_info.downgrade).filter(|lowered| *lowered < minor);
    if lowered.is_some() && lowered != view.upgrade_path.target.map(crate::model::EtcdVersion::minor) {
        let reason = format!("{} no longer asks for the downgrade that was begun", view.goal.file);
        run(tell_etcd(view, MemberStep::CancelDowngrade, &reason))?;
    }
    Flow::Continue(lowered.is_some())
}

fn tell_etcd(view: &View, step: MemberStep, reason: &str) -> Option<Task> {
    let call @ Step::Member(via, _) = view.call(None, step)? else { return None };
    let member = view.nodes.name_of(view.observed.member(via)?);
    Some(Task { member, ..Task::local(Purpose::Downgrade, reason) }.then(call))
}
