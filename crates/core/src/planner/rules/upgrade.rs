//! Takes a settled cluster to the next release on its route. Once one member runs that, the others follow by reloads.

use crate::model::{Code, Minor, Release, State, Trouble, WayBack};
use crate::planner::{Flow, HostStep, MemberStep, Purpose, Step, Task, gate, run, stop};
use crate::planner::view::{Site, View, raft_snapshot};
use super::restore::{Kind, self};
use super::drift::{is_settled};
use super::{conditions, reload, safety_snapshot};

/// Breaks with the next stage of a change of version. It comes after every other change.
pub fn advance(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let Some(running) = view.course.running else { return Flow::Continue(()) };
    let (line, next) = (running.version.line(), view.course.route(&view.goal.file)?.into_iter().next());
    let is_lowered = call_off_downgrade(view, line)?;
    if !blocked.is_empty() || !is_settled(view, state) || !view.observed.alarms().is_empty() {
        blocked.extend(next.map(|next| unsettled(view, &next)));
        return Flow::Continue(());
    }
    let has_reloaded = view.memory.has_tried(Purpose::Reload);
    let is_rising = has_reloaded && view.observed.cluster_line().is_some_and(|cluster| cluster < line);
    if !is_lowered && (next.is_some() || is_rising) {
        await_line(view, line)?;
    }
    let Some(mut next) = next else { return Flow::Continue(()) };

    if view.observed.answers.values().all(|answer| answer.standing.is_unsure) {
        let message = "no member said in time whether it has authentication on, or v2 keys";
        return stop(Trouble::new(Code::Timeout, message).hint("run the command again"));
    }

    match conditions::way_back(view, &next) {
        None if next.version.line() == line => {}
        // The first member's Raft snapshot comes before the save, so that the save is the last thing on this line.
        None if next.version.needs_raft_snapshot_first() && !view.sites.in_file().any(raft_snapshot::is_taken) => {}
        None => safety_snapshot::save_afresh(view, "before-upgrade")?,
        Some(WayBack::Restore) => return restore::begin(view, Kind::Downgrade),
        Some(WayBack::CompatibleFlag) => {
            safety_snapshot::save_afresh(view, "before-downgrade")?;
            next.follows_newer = true;
        }
        Some(WayBack::DowngradeCall) => {
            if !is_lowered {
                safety_snapshot::save_afresh(view, "before-downgrade")?;
                let (major, minor) = next.version.line();
                let reason = format!("the cluster's version goes back to {major}.{minor}");
                run(tell_etcd(view, MemberStep::Downgrade((major, minor)), &reason))?;
            }
            await_line(view, next.version.line())?;
        }
    }
    reload::next(&view.on(&next), state, blocked)
}

fn unsettled(view: &View, next: &Release) -> Trouble {
    let unwell = view.sites.in_file().filter(|site| site.host.is_err() || !view.serves(site));
    let message = format!("can't go on to etcd {}: that needs every member to be healthy", next.version);
    let trouble = Trouble::new(Code::Quorum, message).because(unwell.map(|site| view.ailment(site)));
    view.with_alarms(trouble).hint(gate::bring_them_back(view))
}

/// Breaks until every member is on this line.
fn await_line(view: &View, line: Minor) -> Flow {
    let is_behind =
        |site: &&Site| site.member.and_then(|it| view.observed.answers.get(&it.id)).is_none_or(|it| !it.is_on(line));
    let reason = format!("the cluster's version becomes {}.{}", line.0, line.1);
    let behind = view.sites.in_file().filter(is_behind);
    run(behind.map(|site| Task::on(site, Purpose::AwaitVersion, &reason).doing([HostStep::AwaitLine(line)])))
}

/// Breaks if etcd holds the cluster's version down, though the file no longer asks for that. Says whether it does so.
fn call_off_downgrade(view: &View, line: Minor) -> Flow<bool> {
    let mut serving = view.observed.answers.values().filter(|answer| answer.serves);
    let lowered = serving.find_map(|answer| answer.standing.downgrade).filter(|lowered| *lowered < line);
    if lowered.is_some() && lowered != view.course.target.map(crate::model::EtcdVersion::line) {
        let reason = format!("{} no longer asks for the downgrade that was begun", view.goal.file);
        run(tell_etcd(view, MemberStep::CancelDowngrade, &reason))?;
    }
    Flow::Continue(lowered.is_some())
}

fn tell_etcd(view: &View, step: MemberStep, reason: &str) -> Option<Task> {
    let call @ Step::Member(via, _) = view.call(None, step)? else { return None };
    let member = view.sites.name_of(view.observed.member(via)?);
    Some(Task { member, ..Task::local(Purpose::Downgrade, reason) }.then(call))
}
