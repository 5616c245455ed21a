//! Gives the members' free pages back to the disk, and clears the quota's alarm.
//!
//! A member serves nobody while it is defragmented, so that passes the gate as a stop does.

use super::{admit, hop, restart};
use crate::model::{Answer, Code, Observed, Slot, State, Trouble};
use crate::plan::tasks::wait;
use crate::plan::verdict::verdict;
use crate::plan::view::{Site, View};
use crate::plan::{
    Action, Defrag, Flow, HostStep, MemberStep, Patience, Ready, Step, Task, gate, guards, room, run, stop,
};

/// With less than this free, or less than a tenth, the pause isn't worth it.
const LEAST_GAIN: u64 = 1 << 20;

pub fn plan(view: &View, wish: Defrag) -> Flow {
    restart::working_cluster(view, "defragment")?;
    require_calm(view)?;
    let is_full = is_full(view);
    let compacts = is_full && !wish.no_compact;
    if compacts {
        view.goal.ask_once(|| {
            let lines = [
                "The quota is used up, so etcd takes no writes. Compacting drops the history of every key:",
                "present values stay, and a client that watches from an earlier revision must start over",
                "`--no-compact` defragments without it",
            ];
            lines.map(str::to_owned).into()
        })?;
    }

    let answer = |site: &Site| view.observed.answers.get(&site.voter()?.id).filter(|_| site.holds_member());
    let is_due = |site: &Site| {
        let is_done = view.history.on(&site.id).any(|event| event.action == Action::Defrag);
        site.host.is_ok()
            && !is_done
            && answer(site).is_some_and(|it| it.serves && (wish.all || is_full || would_gain(it)))
    };
    let due = view.sites.iter().filter(|site| is_due(site));
    let due = due.filter_map(|site| Some((site, site.member?, site.life?, answer(site)?)));
    room::for_defrag(due.clone().map(|(site, .., answer)| (site, in_use(answer))))?;
    if let Some((site, member, life, answer)) = due.min_by_key(|(_, it, ..)| view.observed.leader() == Some(it.id)) {
        if let Err(why) = gate::may_stop(view, site) {
            return stop(why.explain(view, "defragment", site.name()));
        }
        view.hand_over(member, is_due)?;
        let defect = answer.version.and_then(|version| Some(format!("etcd {version}: {}", version.known_defect()?)));
        let mut task = Task { warning: defect, ..Task::on(site, Action::Defrag, sizes(answer)) };
        // Each member compacts in its own time, and asking it is the way to wait for that.
        task.steps.extend(compacts.then_some(Step::Member(member.id, MemberStep::Compact(answer.revision))));
        let step = HostStep::Defragment { life: life.clone(), bytes: in_use(answer) };
        run([task.doing([step, wait(member.id, Ready::Serving, Patience::Full)])])?;
    }

    if is_full {
        let (size, quota) = (largest(view), admit::quota_in_force(view));
        if size >= quota {
            let message = format!("the database still has {size} bytes, and the quota is {quota}");
            return stop(Trouble::new(Code::Quota, message).because(view.ailing_voters()).hint(format!(
                "delete keys and run the command again, or raise `quota-backend-bytes` in {} and run `quorate up`",
                view.goal.file
            )));
        }
        disarm(view)?;
    }
    if !has_room(view) {
        let (size, quota) = (largest(view), admit::quota_in_force(view));
        let message = format!(
            "the database still takes {}% of its quota, {size} of {quota} bytes, so writes may soon fail",
            size.saturating_mul(100) / quota.max(1)
        );
        let raise = format!(
            "set `quota-backend-bytes: {}` under services.etcd.extra_args in {}, and run `quorate up`",
            quota.saturating_mul(2),
            view.goal.file
        );
        let shrink = "or delete keys, run `quorate etcdctl compact REVISION`, and run the command again";
        return stop(Trouble::new(Code::Unhealthy, message).hint(raise).hint(shrink));
    }
    verdict(view, view.sites.iter().filter(|site| site.voter().is_some()), Vec::new())
}

/// Breaks if the quota's alarm has outlived its cause, as it does when the quota is raised.
pub fn disarm_if_there_is_room(view: &View, state: &State) -> Flow {
    if is_full(view) && hop::is_settled(view, state) && has_room(view) {
        disarm(view)?;
    }
    Flow::Continue(())
}

/// Any other alarm is a sign of damage, and only the operator may disarm it.
fn is_full(view: &View) -> bool {
    view.observed.alarms().iter().eq([Observed::QUOTA_ALARM])
}

fn has_room(view: &View) -> bool {
    largest(view) < admit::quota_in_force(view) / 10 * 9
}

fn largest(view: &View) -> u64 {
    view.observed.answers.values().map(|answer| answer.db_size).max().unwrap_or_default()
}

fn in_use(answer: &Answer) -> u64 {
    answer.db_in_use.unwrap_or(answer.db_size)
}

fn would_gain(answer: &Answer) -> bool {
    answer.db_in_use.is_none_or(|used| answer.db_size.saturating_sub(used) >= LEAST_GAIN.max(answer.db_size / 10))
}

fn sizes(answer: &Answer) -> String {
    let mib = |bytes: u64| bytes.div_ceil(1 << 20);
    let used = answer.db_in_use.map(|used| format!(", with {} in use", mib(used))).unwrap_or_default();
    format!("its database has {} MiB{used}", mib(answer.db_size))
}

/// An alarm that comes back after one try is left to the verdict.
fn disarm(view: &View) -> Flow {
    let is_tried = view.history.events().iter().any(|event| event.action == Action::Disarm);
    let Some(call @ Step::Member(via, _)) = view.call(None, MemberStep::DisarmAlarms).filter(|_| !is_tried) else {
        return Flow::Continue(());
    };
    let member = view.observed.member(via).map(|member| view.sites.name_of(member)).unwrap_or_default();
    let task = Task { member, ..Task::local(Action::Disarm, "the database is within its quota") };
    run([task.then(call).then(Step::Member(via, MemberStep::TryWrite))])
}

/// A member that receives a snapshot while it is defragmented can be corrupted, and a damaged one is best left as it is.
fn require_calm(view: &View) -> Flow {
    let unsettled =
        |name: String, why: &str| Trouble::new(Code::Unsettled, why).at(name).hint("run `quorate up` first");
    let learners = view.observed.members.iter().filter(|member| member.is_learner);
    let learners = learners.map(|member| unsettled(view.sites.name_of(member), "it is still joining"));
    let changing = view.sites.reached().filter(|(_, host)| host.containers.keys().any(|slot| *slot != Slot::Current));
    let changing = changing.map(|(site, _)| unsettled(site.title(), "a change of its container is unfinished"));
    let alarms = view.observed.alarms().into_iter().filter(|alarm| alarm != Observed::QUOTA_ALARM).map(|alarm| {
        Trouble::new(Code::Unsettled, format!("etcd's alarm {alarm} is raised")).hint("see `quorate doctor`")
    });
    guards::refuse_if_any(
        Code::Unsettled,
        "the cluster can't be defragmented now",
        learners.chain(changing).chain(alarms),
    )
}
