//! Problems of the cluster as a whole.

use quorate_core::model::{Code, Holdings, Intent, Observed, Phase, Run, State, Trouble};
use quorate_core::planner::Site;

use super::{Evidence, Problem, unhealthy};
use crate::api::ClusterState;

/// A founding, restore or removal that was cut short.
pub fn unfinished_work(Evidence { observed, sites, .. }: &Evidence) -> Vec<Problem> {
    let Some(state) = &observed.state else { return Vec::new() };
    let hosts = || sites.reached().map(|(_, host)| host);
    let failure = |code, message: &str, hint: &str| {
        // The run that holds the lock may be the one that is doing it.
        let is_locked = hosts().any(|host| host.locked_by.is_some());
        let hint = if is_locked { "wait for the run that holds the lock" } else { hint };
        Problem::failure("health", Trouble::new(code, message).hint(hint))
    };
    let problem = if state.phase == Phase::Removing {
        failure(Code::Removing, "the cluster's removal is unfinished", "run `quorate remove` to finish it")
    } else if let Some(switch) = &state.eras.switch {
        let message = format!("the restore from {} is unfinished", switch.source);
        failure(Code::Restoring, &message, "run `quorate up` to finish it")
    } else if hosts().any(|host| shows_an_uncommitted_restore(host, state, observed.era())) {
        let hint = "run the restore again, or `quorate up` to go on with the data from before it";
        failure(Code::Restoring, "a restore is unfinished, and hasn't taken effect", hint)
    } else if state.eras.source.is_some() {
        let message = "a restore has taken effect, but its tidying is unfinished";
        Problem::warning("health", Trouble::new(Code::Restoring, message).hint("run `quorate up`"))
    } else if state.phase == Phase::Starting {
        failure(Code::Unhealthy, "the cluster's founding is unfinished", "run `quorate up` to finish it")
    } else {
        return Vec::new();
    };
    vec![problem]
}

/// Only a run turns a member's restart policy off, and a restore does so once it has taken the next era's number.
fn shows_an_uncommitted_restore(host: &Holdings, state: &State, era: u32) -> bool {
    let is_stopped_for_good = host.containers.len() == 1
        && host
            .current()
            .is_some_and(|it| it.identity.life.era == era && it.run == Run::Stopped && !it.restarts_itself);
    let is_recorded = host
        .record
        .as_ref()
        .is_some_and(|record| record.life.era > era && matches!(record.intent, Some(Intent::Restore { .. })));
    (is_stopped_for_good && state.eras.last > era)
        || is_recorded
        || host.containers.values().any(|container| container.identity.life.era > era)
}

/// Members that a restore has replaced or undone, and that run all the same. Clients with old endpoints may use them.
pub fn second_cluster(Evidence { observed, sites, .. }: &Evidence) -> Vec<Problem> {
    let is_undone = |id| observed.state.as_ref().is_some_and(|state| state.eras.undone.contains(&id));
    let runs = |site: &&Site| match site.host {
        Ok(host) => host.current().is_some_and(|it| {
            it.run != Run::Stopped && (it.identity.life.era < observed.era() || is_undone(it.identity.life.member_id))
        }),
        Err(_) => site.life.is_some_and(|life| observed.replaced.contains_key(&life.member_id)),
    };
    let running: Vec<_> = sites.iter().filter(runs).collect();
    if running.is_empty() {
        return Vec::new();
    }
    let titles = running.iter().map(|site| site.title()).collect::<Vec<_>>().join(", ");
    let state = if observed.replaced.values().any(|answer| answer.serves) {
        "it has a quorum, and takes writes that this cluster never sees"
    } else {
        "it has no quorum for now"
    };
    let message = format!("a second cluster, of members that a restore replaced, runs on {titles}: {state}");
    let trouble = Trouble::new(Code::OtherCluster, message);
    let trouble = running.iter().filter(|site| site.host.is_err()).fold(trouble, |trouble, site| {
        trouble.hint(format!("{} can't be reached by SSH: mend that, or stop etcd there by hand", site.title()))
    });
    vec![Problem::failure("health", trouble.hint("`quorate up` stops it, and saves its data in a snapshot first"))]
}

pub fn quorum(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let trouble = match status.state {
        ClusterState::NoQuorum => Trouble::new(Code::NoQuorum, "the cluster has no quorum, so it takes no writes")
            .hint("bring a majority of the members back; if it is gone for good, run `quorate recover`"),
        ClusterState::Unknown => Trouble::new(Code::Unreachable, "no member could be asked")
            .hint("check the way from this machine to the hosts"),
        _ => return Vec::new(),
    };
    vec![Problem::failure("health", trouble)]
}

pub fn mixed_ids(Evidence { observed, status, .. }: &Evidence) -> Vec<Problem> {
    let is_mixed = observed.answers.values().any(|answer| Some(answer.cluster_id.to_string()) != status.cluster_id);
    let trouble = Trouble::new(Code::OtherCluster, "the members don't all have this cluster's id")
        .hint("`quorate plan` names those that differ");
    is_mixed.then(|| Problem::failure("health", trouble)).into_iter().collect()
}

pub fn alarms(Evidence { observed, .. }: &Evidence) -> Vec<Problem> {
    let problem = |alarm: String| {
        let (effect, hint) = if alarm == Observed::QUOTA_ALARM {
            (
                ": the quota is used up, so etcd takes no writes",
                "run `quorate defrag`, or raise `quota-backend-bytes` in the file and run `quorate up`",
            )
        } else {
            (
                "",
                "rebuild the member whose hash `quorate doctor` finds to differ, and run `quorate etcdctl alarm disarm`",
            )
        };
        let trouble =
            Trouble { code: Code::Alarm, ..unhealthy(format!("etcd's alarm {alarm} is raised{effect}"), hint) };
        Problem::failure("health", trouble)
    };
    observed.alarms().into_iter().map(problem).collect()
}

pub fn lock(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let hint = "wait for that run to end; if it hangs or its machine is gone, run `quorate up --break-lock`";
    let locked = |holder: &String| Trouble { hints: vec![hint.to_owned()], ..Trouble::locked(holder) };
    status.locked_by.iter().map(|holder| Problem::warning("lock", locked(holder))).collect()
}
