//! Keeps certificates valid, and each member in step with the phase of the CA's rotation.

use crate::model::{Age, CaPhase, Code, Diagnostic, HostStatus, MemberInstance, Record, Slot};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Operation, PkiStep, Purpose, Step, Task, run, stop};

/// The hosts that have an instance of the cluster's epoch, and may be members.
pub fn holders<'v, 'a>(
    view: &'v View<'a>,
) -> impl Iterator<Item = (&'v NodeView<'a>, &'a HostStatus, &'a MemberInstance)> {
    let instances = view.nodes.reached().filter_map(|(node, host)| Some((node, host, node.instance?)));
    instances.filter(|(node, _, instance)| instance.epoch == view.epoch && !view.is_stale(node))
}

/// The oldest versions of etcd read their leaves only when they start.
pub fn restart_warning(node: &NodeView) -> Option<String> {
    let version = node.current()?.identity.release.version;
    (!version.rereads_leaves() && node.host.is_ok_and(HostStatus::is_running))
        .then(|| format!("etcd {version} on {} uses its new certificates only after `quorate restart`", node.name()))
}

/// A task for each sound set of keys that has a reason to be replaced, and hasn't been in this run.
pub fn new_leaves(
    view: &View,
    purpose: Purpose,
    why: impl Fn(&NodeView, &HostStatus) -> Option<&'static str>,
) -> Vec<Task> {
    let is_write = |step: &Step| matches!(step, Step::Host(_, HostStep::WriteKeys { .. }));
    let tasks = holders(view).filter_map(|(node, host, instance)| {
        let reason = why(node, host).filter(|_| host.keys.is_some())?;
        // Leaves that were written in an earlier phase don't count.
        let events = view.memory.events().iter().rev();
        let has_new_signer =
            |step: &Step| matches!(step, Step::Pki(PkiStep::Enter(CaPhase::Reissuing) | PkiStep::Abort(_)));
        let mut recent = events.take_while(|event| !has_new_signer(&event.step));
        let is_tried = recent.any(|event| event.host.as_ref() == Some(&node.id) && is_write(&event.step));
        (!is_tried).then(|| {
            Task { warning: restart_warning(node), ..Task::on(node, purpose, reason) }
                .doing([view.write_keys(node, instance)])
        })
    });
    tasks.collect()
}

fn new_admin(view: &View, reason: Option<&str>) -> Option<Task> {
    for_admin(view, PkiStep::RenewAdmin, reason)
}

/// Breaks until the state folder has the CA's key or the certificates that this run was given.
pub fn import(view: &View) -> Flow {
    run(for_admin(view, PkiStep::Import, view.observed.pki.has_news.then_some("the state folder takes what was given")))
}

/// A task with this step, if there is a reason and the run hasn't tried it.
fn for_admin(view: &View, step: PkiStep, reason: Option<&str>) -> Option<Task> {
    let reason = reason.filter(|_| !view.memory.has_tried_step(&Step::Pki(step)))?;
    Some(Task { member: "admin".to_owned(), ..Task::local(Purpose::Renew, reason) }.then(Step::Pki(step)))
}

/// Breaks with a step of the CA's rotation in the state folder.
pub fn take(step: PkiStep, reason: &str) -> Flow {
    run([Task::local(Purpose::Trust, reason).then(Step::Pki(step))])
}

/// Breaks until nothing that has expired hides the cluster, and each host has the bundle that a new container names.
/// None of this needs quorum or stops a member.
pub fn prepare(view: &View) -> Flow {
    // An interrupted run must get on to the rules that bring a member back.
    if view.memory.is_interrupted {
        return Flow::Continue(());
    }
    let pki = &view.observed.pki;
    if pki.has_expired {
        return stop(Diagnostic::ca_expired());
    }
    import(view)?;
    let admin = new_admin(view, (pki.admin == Age::Expired).then_some("its certificate has expired"));
    let why =
        |_: &NodeView, host: &HostStatus| (host.leaves.age == Age::Expired).then_some("its certificates have expired");
    // A failed repair lets the run go on without that host. A restore takes any repair for a sign that it is past its commit.
    let may_repair = !matches!(view.goal.operation, Operation::Restore | Operation::Recover);
    run(new_leaves(view, if may_repair { Purpose::Repair } else { Purpose::Renew }, why).into_iter().chain(admin))?;

    // The record changes before the container does, so that an older copy of the state folder is refused from here on.
    run(holders(view).filter_map(|(node, host, instance)| {
        let record = host.record.as_ref().filter(|record| record.trust != view.trust());
        let lacks_bundle = host.keys.is_some() && host.leaves.lack_bundle;
        let purpose = if may_repair && !node.in_file { Purpose::Repair } else { Purpose::Trust };
        if (record.is_none() && !lacks_bundle) || view.memory.has_failed(Some(&node.id), purpose) {
            return None;
        }
        let record = record.map(|record| Record { trust: view.trust().to_owned(), ..record.clone() });
        let task = Task::on(node, purpose, "its host gets the CAs to trust");
        Some(
            task.doing([HostStep::WriteTrust(instance.clone())]).doing(record.map(Box::new).map(HostStep::WriteRecord)),
        )
    }))
}

fn needs_reissue(view: &View, host: &HostStatus) -> bool {
    host.leaves.are_of_old_ca && view.observed.pki.phase >= Some(CaPhase::Reissuing)
}

/// Breaks with the renewal of whatever is close to its end, or is from a CA that no longer signs.
pub fn renew(view: &View) -> Flow {
    let why = |node: &NodeView, host: &HostStatus| match host.leaves.age {
        _ if !node.in_file => None,
        _ if needs_reissue(view, host) => Some("its certificates are from the old CA"),
        Age::Fresh => None,
        _ if view.observed.pki.is_finished => Some("it was given other certificates"),
        Age::Due | Age::Expired => Some("its certificates expire soon"),
    };
    let admin = new_admin(view, (view.observed.pki.admin != Age::Fresh).then_some("its certificate expires soon"));
    run(new_leaves(view, Purpose::Renew, why).into_iter().chain(admin))
}

/// Breaks until this run has replaced every leaf that it can reach.
pub fn renew_all(view: &View) -> Flow {
    let admin = new_admin(view, (!view.observed.pki.is_finished).then_some("as asked"));
    run(new_leaves(view, Purpose::Renew, |_, _| Some("as asked")).into_iter().chain(admin))
}

/// Why not every member is known to have all that the present phase gives it. A host that can't be reached may lack it.
pub fn laggards(view: &View) -> Vec<Diagnostic> {
    let lag = |node: &NodeView| {
        let Some(host) = node.host.ok().filter(|_| view.serves(node) && node.holds_member()) else {
            return Some(view.fault(node));
        };
        let why = if !host.containers.keys().eq([&Slot::Current]) {
            "a change of its container is unfinished"
        } else if node.current().is_some_and(|container| container.identity.trust != view.trust()) {
            "it hasn't loaded the CAs that it should trust"
        } else if host.keys.is_none() || needs_reissue(view, host) {
            "it lacks the certificates that it should have"
        } else if host.record.as_ref().is_none_or(|record| record.trust != view.trust()) {
            "its record is behind"
        } else {
            return None;
        };
        Some(Diagnostic::new(Code::Unsettled, why).at(node.title()))
    };
    let leavers = view.leavers().map(|member| {
        Diagnostic::new(Code::Unsettled, format!("it isn't in {}", view.goal.file)).at(view.nodes.name_of(member))
    });
    view.nodes.in_file().filter_map(lag).chain(leavers).collect()
}

/// Breaks with the end of a phase whose work is the members', once all have done it.
pub fn end_phase(view: &View) -> Flow {
    let (step, reason) = match view.observed.pki.phase {
        Some(CaPhase::Trusting) => (PkiStep::Enter(CaPhase::Trusted), "every member trusts both CAs"),
        Some(CaPhase::Reissuing) => (PkiStep::Enter(CaPhase::Reissued), "every member's certificates are new"),
        Some(CaPhase::Dropping) => (PkiStep::Finish, "no member trusts the old CA"),
        Some(CaPhase::Trusted | CaPhase::Reissued) | None => return Flow::Continue(()),
    };
    let diagnostic =
        Diagnostic::new(Code::Unsettled, "this phase of the CA's rotation can't end yet").because(laggards(view));
    if diagnostic.causes.is_empty() { take(step, reason) } else { stop(diagnostic.hint("run the command again")) }
}
