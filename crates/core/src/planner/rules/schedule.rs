//! Gives each member's host the scheduler that the file asks for, and takes the snapshots off a host that leaves.

use super::tasks::save;
use crate::model::{
    Backup, BackupPolicy, ClusterId, Code, Diagnostic, HostStatus, MemberId, MemberInstance, Observed, Scheduler,
    SchedulerSpec, Spec, State,
};
use crate::planner::needs::Property;
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, Goal, HostStep, Operation, Purpose, Step, Task, run};

/// Before there is a cluster, any id will do for a try.
fn wanted(view: &View, node: &NodeView) -> Option<Box<SchedulerSpec>> {
    view.backup.schedule?;
    let cluster = view.state().map_or(ClusterId(0), |state| state.cluster);
    let instance = MemberInstance::new(cluster, MemberId(0), &view.settings);
    Some(Box::new(SchedulerSpec {
        cluster,
        cluster_name: view.name.to_owned(),
        member: node.spec.name.clone(),
        keys_dir: instance.keys_dir,
        trust: view.trust().to_owned(),
        client_port: view.settings.client_port,
        backup: view.backup.clone(),
    }))
}

fn is_made_from(scheduler: &Scheduler, spec: &SchedulerSpec) -> bool {
    scheduler.settings == spec.digest() && !scheduler.has_old_keys
}

/// A schedule that the file never asked for is no reason to fail where it can't run.
fn goes_without(backup: &Backup, host: &HostStatus) -> bool {
    backup.is_default && host.lacks_agent.is_some() && host.scheduler.is_none()
}

/// A warning of the file's hosts that take no snapshots for that reason, if there are any.
pub fn missing_schedulers(spec: &Spec, observed: &Observed) -> Option<String> {
    let lacking = spec.nodes.iter().filter_map(|node| {
        let host = observed.hosts.get(&node.access.id())?.as_ref().ok().filter(|it| goes_without(&spec.backup, it))?;
        Some((node.name.as_str(), host.lacks_agent.as_deref()?))
    });
    let (names, reasons): (Vec<_>, Vec<_>) = lacking.unzip();
    Some(format!(
        "no snapshots are scheduled on {}, since {}; {}",
        names.join(", "),
        reasons.first()?,
        Backup::GET_AN_AGENT
    ))
}

/// The refusal that takes a decision's place if the file prunes more, or ends encryption, without saying so.
pub fn refusal(view: &View, decision: &Decision) -> Option<Diagnostic> {
    let Goal { operation, file, .. } = view.goal;
    if !matches!(decision, Decision::Run(_) | Decision::Ask(_))
        || operation.has(Property::OnlyMaintains)
        || *operation == Operation::UndoRestore
        || (*operation == Operation::Remove && view.goal.no_snapshot)
        || view.memory.changed_cluster()
    {
        return None;
    }
    let (backup, policies) = (&view.backup, view.observed.backup_policies());
    let mut pruning =
        policies.iter().filter(|_| *operation != Operation::Remove).map(|it| backup.check_retention(*it, file));
    let encryption = backup.check_encryption(policies.iter().any(|it| it.is_encrypted), file);
    encryption.err().or_else(|| pruning.find_map(Result::err))
}

/// Breaks until each host that needs a new scheduler has shown that it could run it.
///
/// The default schedule has no bucket to try, and holds up no other change.
pub fn check(view: &View) -> Flow {
    if view.backup.is_default {
        return Flow::Continue(());
    }
    let untried = view
        .nodes
        .reached()
        .filter(|(node, _)| node.in_file && !view.memory.has_tried_on(&node.id, Purpose::CheckSchedule));
    run(untried.filter_map(|(node, host)| {
        let spec =
            wanted(view, node).filter(|spec| !host.scheduler.as_ref().is_some_and(|it| is_made_from(it, spec)))?;
        Some(Task::on(node, Purpose::CheckSchedule, "the snapshot schedule").doing([HostStep::TryScheduler(spec)]))
    }))
}

/// Breaks with the schedulers to start, replace or delete.
pub fn install(view: &View) -> Flow {
    remember_policy(view)?;
    install_ours(view)?;
    // RKE's goes only once ours runs on the same host, so that no snapshot is missed.
    run(view.nodes.reached().filter_map(|(node, host)| {
        let reason = match &host.scheduler {
            _ if !host.has_rke_scheduler || !node.in_file => return None,
            Some(scheduler) if scheduler.is_running => "Quorate's scheduler takes over from RKE's",
            _ if view.backup.is_off => "the file turns snapshots off",
            _ => return None,
        };
        let is_new = !view.memory.has_failed(Some(&node.id), Purpose::Schedule);
        is_new.then(|| Task::on(node, Purpose::Schedule, reason).doing([HostStep::DeleteRkeScheduler]))
    }))
}

/// The hosts know the policy only while they have schedulers.
fn remember_policy(view: &View) -> Flow {
    let (Some(state), policy) = (view.state(), view.backup.policy()) else { return Flow::Continue(()) };
    let backups =
        BackupPolicy { is_encrypted: policy.is_encrypted, ..policy.schedule.map_or(state.backups, |_| policy) };
    run((backups != state.backups).then(|| save(State { backups, ..state.clone() })))
}

/// A host waits for its own until its member is a voter.
fn install_ours(view: &View) -> Flow {
    let untried =
        view.nodes.reached().filter(|(node, _)| node.in_file && !view.memory.has_tried_on(&node.id, Purpose::Schedule));
    run(untried.filter_map(|(node, host)| {
        let Some(spec) = wanted(view, node) else {
            let task = || Task::on(node, Purpose::Schedule, "the file sets none").doing([HostStep::DeleteScheduler]);
            return host.scheduler.as_ref().map(|_| task());
        };
        node.voter().filter(|_| node.holds_member() && !goes_without(&spec.backup, host))?;
        let can_renew = spec.backup.image.is_none() && host.lacks_agent.is_none();
        let reason = match &host.scheduler {
            None => "its host takes no snapshots yet",
            Some(scheduler) if !is_made_from(scheduler, &spec) => "its schedule or destination changed",
            Some(scheduler) if scheduler.is_outdated && can_renew => "its scheduler is from an older Quorate",
            Some(scheduler) if scheduler.is_unsettled => "a change of scheduler was cut short",
            Some(scheduler) if !scheduler.is_running => "its scheduler is stopped",
            Some(_) => return None,
        };
        Some(Task::on(node, Purpose::Schedule, reason).doing([HostStep::RunScheduler(spec)]))
    }))
}

/// Adds a step on the snapshot folder to a task that clears a host. It comes before the key folder is emptied, so that
/// a second try still finds the host's record.
pub fn with_snapshots(mut task: Task, host: &HostStatus, step: HostStep) -> Task {
    let place = task.steps.len().saturating_sub(usize::from(host.keys_dir.is_some()));
    if let Some(id) = task.host.clone() {
        task.steps.insert(place, Step::Host(id, step));
    }
    task
}

/// Why a dropped host still has its snapshots, if this run has failed to take them off.
pub fn unmoved(view: &View, node: &NodeView) -> Option<Diagnostic> {
    view.memory.on(&node.id).find_map(|event| {
        let Step::Host(_, HostStep::MoveSnapshots(folder)) = &event.step else { return None };
        let message = format!("{} has left the cluster, but its host still has snapshots", node.name());
        Some(
            Diagnostic::new(Code::Snapshot, message)
                .because([event.failure()?.clone()])
                .hint(format!("fix the cause, or empty {folder} on the host yourself, and run the command again")),
        )
    })
}
