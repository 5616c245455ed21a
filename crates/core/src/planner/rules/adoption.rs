//! Prepares the hosts of an adopted cluster for Quorate's own containers.

use super::safety_snapshot;
use crate::model::{HostStatus, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Purpose, Task, run};

fn is_foreign(node: &NodeView) -> bool {
    node.current().is_some_and(|container| container.identity.is_foreign())
}

/// Breaks until a snapshot is saved, and each host with an adopted container has what its next one needs.
pub fn move_in(view: &View, state: &State) -> Flow {
    let adopted = || view.nodes.reached().filter(|(node, _)| is_foreign(node) && !view.is_stale(node));
    if adopted().next().is_none() || view.memory.is_interrupted || view.memory.is_halted() {
        return Flow::Continue(());
    }
    let is_untouched = |host: &HostStatus| host.containers.values().all(|container| container.identity.is_foreign());
    let has_begun = view.memory.events().iter().any(|event| event.step.begins_a_reload());
    if view.observed.has_quorum() && !has_begun && view.nodes.reached().all(|(_, host)| is_untouched(host)) {
        safety_snapshot::save(view, "before-adopt")?;
    }
    run(adopted().filter(|(_, host)| host.record.is_none()).filter_map(|(node, _)| {
        let instance = node.instance?;
        let steps = [HostStep::WriteRecord(Box::new(view.record(state, instance))), view.write_keys(node, instance)];
        Some(Task::on(node, Purpose::Adopt, "its host gets a record and keys").doing(steps))
    }))
}
