//! Revokes the certificates of hosts that have left, and keeps every copy of the list of certificates whole.

use super::certs;
use crate::model::Inventory;
use crate::planner::view::View;
use crate::planner::{Flow, HostStep, Purpose, Step, Task, run};

/// What makes a host's copy worth an upload.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A revocation that it lacks.
    Revocations,
    /// Anything that it lacks, so that another operator can revoke what this one has issued.
    Everything,
}

/// All that the state folder and the hosts know.
pub fn merged(view: &View) -> Inventory {
    let mut all = view.observed.pki.inventory.clone();
    for (_, host) in view.nodes.reached() {
        all.merge(&host.key_files.inventory);
        all.merge(&host.key_files.leaves);
    }
    all
}

/// Breaks until the state folder and the hosts have the whole list, with former members' certificates revoked.
pub fn update(view: &View, urgency: Urgency) -> Flow {
    let (observed, mut all) = (view.observed, merged(view));
    // While a restore can be undone, the members that it replaced may be needed again.
    if observed.has_quorum() && view.state().is_some_and(|state| state.epochs.cutover.is_none()) {
        all.revoke(|serial, certificate| {
            !certificate.members.is_empty()
                && certificate.members.iter().all(|id| observed.member(*id).is_none())
                && !observed.pki.needed_serials.contains(serial)
        });
    }
    let warning = why_left_open(view, &all);
    spread(view, all, urgency, warning)
}

/// What a host that has just left can still do, if anything.
fn why_left_open(view: &View, all: &Inventory) -> Option<String> {
    let known = &view.observed.pki.inventory;
    let (_, left) = all.revoked().find(|(serial, it)| !it.members.is_empty() && !known.is_revoked(serial))?;
    let why = match view.definition.why_no_crl(&view.settings, view.version?) {
        Some(why) => format!("the cluster takes them all the same: {why}"),
        None if view.observed.pki.is_finished => {
            "its host has held the admin's too, which Quorate can't replace; have a new one signed by a new CA"
                .to_owned()
        }
        None => return None,
    };
    Some(format!("the former certificates of {} are revoked, but {why}", left.name))
}

/// Breaks until this list is in the state folder, and then on each member's host that reads one.
pub fn spread(view: &View, all: Inventory, urgency: Urgency, warning: Option<String>) -> Flow {
    if !view.observed.pki.inventory.includes(&all) {
        view.end_if_halted()?;
        let task = Task { warning, ..Task::local(Purpose::Save, "update the list of certificates") };
        return run([task.then(Step::SaveInventory(Box::new(all)))]);
    }
    run(certs::holders(view).filter_map(|(node, host, instance)| {
        let own = &host.key_files.inventory;
        let is_behind =
            if urgency == Urgency::Everything { !own.includes(&all) } else { own.lacks_revocations_of(&all) };
        let may_take_it = view.definition.needs_crl() && host.keys.is_some();
        (is_behind && may_take_it && !view.memory.has_failed(Some(&node.id), Purpose::Revoke)).then(|| {
            Task::on(node, Purpose::Revoke, "its host gets the list of certificates")
                .doing([HostStep::WriteInventory(instance.clone())])
        })
    }))
}
