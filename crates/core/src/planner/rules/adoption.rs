//! Prepares the hosts of an adopted cluster for Quorate's own containers.

use crate::model::{Holdings, State};
use crate::planner::{Flow, HostStep, Purpose, Task, run};
use crate::planner::view::{Site, View};
use super::{safety_snapshot};

fn is_foreign(site: &Site) -> bool {
    site.current().is_some_and(|container| container.identity.is_foreign())
}

/// Breaks until a snapshot is saved, and each host with an adopted container has what its next one needs.
pub fn move_in(view: &View, state: &State) -> Flow {
    let adopted = || view.sites.reached().filter(|(site, _)| is_foreign(site) && !view.is_stale(site));
    if adopted().next().is_none() || view.memory.is_interrupted || view.memory.is_halted() {
        return Flow::Continue(());
    }
    let is_untouched = |host: &Holdings| host.containers.values().all(|container| container.identity.is_foreign());
    let has_begun = view.memory.events().iter().any(|event| event.step.begins_a_reload());
    if view.observed.has_quorum() && !has_begun && view.sites.reached().all(|(_, host)| is_untouched(host)) {
        safety_snapshot::save(view, "before-adopt")?;
    }
    run(adopted().filter(|(_, host)| host.record.is_none()).filter_map(|(site, _)| {
        let life = site.life?;
        let steps = [HostStep::WriteRecord(Box::new(view.record(state, life))), view.write_keys(site, life)];
        Some(Task::on(site, Purpose::Adopt, "its host gets a record and keys").doing(steps))
    }))
}
