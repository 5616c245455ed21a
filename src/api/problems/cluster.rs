//! Problems of the cluster as a whole.

use quorate_core::model::{Code, Diagnostic, HostStatus, Intent, Observed, Phase, Run, State};
use quorate_core::planner::NodeView;

use super::{Evidence, Problem, unhealthy};
use crate::api::ClusterState;

/// A founding, restore or removal that was cut short.
pub fn unfinished_work(Evidence { observed, nodes, .. }: &Evidence) -> Vec<Problem> {
    let Some(state) = &observed.state else { return Vec::new() };
    let hosts = || nodes.reached().map(|(_, host)| host);
    let failure = |code, message: &str, hint: &str| {
        // The run that holds the lock may be the one that is doing it.
        let is_locked = hosts().any(|host| host.locked_by.is_some());
        let hint = if is_locked { "wait for the run that holds the lock" } else { hint };
        Problem::failure("health", Diagnostic::new(code, message).hint(hint))
    };
    let problem = if state.phase == Phase::Removing {
        failure(Code::Removing, "the cluster's removal is unfinished", "run `quorate remove` to finish it")
    } else if let Some(cutover) = &state.epochs.cutover {
        let message = format!("the restore from {} is unfinished", cutover.source);
        failure(Code::Restoring, &message, "run `quorate up` to finish it")
    } else if hosts().any(|host| shows_an_uncommitted_restore(host, state, observed.epoch())) {
        let hint = "run the restore again, or `quorate up` to go on with the data from before it";
        failure(Code::Restoring, "a restore is unfinished, and hasn't taken effect", hint)
    } else if state.epochs.source.is_some() {
        let message = "a restore has taken effect, but its tidying is unfinished";
        Problem::warning("health", Diagnostic::new(Code::Restoring, message).hint("run `quorate up`"))
    } else if state.phase == Phase::Starting {
        failure(Code::Unhealthy, "the cluster's founding is unfinished", "run `quorate up` to finish it")
    } else {
        return Vec::new();
    };
    vec![problem]
}

/// Only a run turns a member's restart policy off, and a restore does so once it has taken the next epoch's number.
fn shows_an_uncommitted_restore(host: &HostStatus, state: &State, epoch: u32) -> bool {
    let is_stopped_for_good = host.containers.len() == 1
        && host
            .current()
            .is_some_and(|it| it.identity.instance.epoch == epoch && it.run == Run::Stopped && !it.restarts_itself);
    let is_recorded = host
        .record
        .as_ref()
        .is_some_and(|record| record.instance.epoch > epoch && matches!(record.intent, Some(Intent::Restore { .. })));
    (is_stopped_for_good && state.epochs.last > epoch)
        || is_recorded
        || host.containers.values().any(|container| container.identity.instance.epoch > epoch)
}

/// Members that a restore has replaced or undone, and that run all the same. Clients with old endpoints may use them.
pub fn second_cluster(Evidence { observed, nodes, .. }: &Evidence) -> Vec<Problem> {
    let is_undone = |id| observed.state.as_ref().is_some_and(|state| state.epochs.undone.contains(&id));
    let runs = |node: &&NodeView| match node.host {
        Ok(host) => host.current().is_some_and(|it| {
            it.run != Run::Stopped
                && (it.identity.instance.epoch < observed.epoch() || is_undone(it.identity.instance.member_id))
        }),
        Err(_) => node.instance.is_some_and(|instance| observed.replaced.contains_key(&instance.member_id)),
    };
    let running: Vec<_> = nodes.iter().filter(runs).collect();
    if running.is_empty() {
        return Vec::new();
    }
    let titles = running.iter().map(|node| node.title()).collect::<Vec<_>>().join(", ");
    let state = if observed.replaced.values().any(|answer| answer.serves) {
        "it has a quorum, and takes writes that this cluster never sees"
    } else {
        "it has no quorum for now"
    };
    let message = format!("a second cluster, of members that a restore replaced, runs on {titles}: {state}");
    let diagnostic = Diagnostic::new(Code::OtherCluster, message);
    let diagnostic = running.iter().filter(|node| node.host.is_err()).fold(diagnostic, |diagnostic, node| {
        diagnostic.hint(format!("{} can't be reached by SSH: fix that, or stop etcd there by hand", node.title()))
    });
    vec![Problem::failure("health", diagnostic.hint("`quorate up` stops it, and saves its data in a snapshot first"))]
}

pub fn quorum(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let diagnostic = match status.state {
        ClusterState::NoQuorum => Diagnostic::new(Code::NoQuorum, "the cluster has no quorum, so it takes no writes")
            .hint("bring a majority of the members back; if it is gone for good, run `quorate recover`"),
        ClusterState::Unknown => Diagnostic::new(Code::Unreachable, "no member could be asked")
            .hint("check the way from this machine to the hosts"),
        _ => return Vec::new(),
    };
    vec![Problem::failure("health", diagnostic)]
}

pub fn mixed_ids(Evidence { observed, status, .. }: &Evidence) -> Vec<Problem> {
    let is_mixed = observed.answers.values().any(|answer| Some(answer.cluster_id.to_string()) != status.cluster_id);
    let diagnostic = Diagnostic::new(Code::OtherCluster, "the members don't all have this cluster's id")
        .hint("`quorate plan` names those that differ");
    is_mixed.then(|| Problem::failure("health", diagnostic)).into_iter().collect()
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
        let diagnostic =
            Diagnostic { code: Code::Alarm, ..unhealthy(format!("etcd's alarm {alarm} is raised{effect}"), hint) };
        Problem::failure("health", diagnostic)
    };
    observed.alarms().into_iter().map(problem).collect()
}

pub fn lock(Evidence { status, .. }: &Evidence) -> Vec<Problem> {
    let hint = "wait for that run to end; if it hangs or its machine is gone, run `quorate up --break-lock`";
    let locked = |holder: &String| Diagnostic { hints: vec![hint.to_owned()], ..Diagnostic::locked(holder) };
    status.locked_by.iter().map(|holder| Problem::warning("lock", locked(holder))).collect()
}
