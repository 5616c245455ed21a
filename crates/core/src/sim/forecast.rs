//! Checks that the preview which `plan` prints is the one that a run takes.

use super::machine::{Condition, Machine};
use super::run::Entry;
use super::world::World;
use crate::model::{Intent, Record, Slot};
use crate::planner::{Action, Preview, Task};

/// Whether one observation shows all that a forecast needs. It doesn't show the membership while there is no quorum, why a
/// member is cut off or crashing, whether one that can't read its keys votes, or what a folder holds that
/// a restore has filled.
pub fn is_possible(world: &World) -> bool {
    let is_obscure = |machine: &Machine| {
        machine.is(Condition::Partitioned)
            || machine.is_crashing()
            || (machine.is(Condition::LostPeerAddress) && machine.current().is_some() && world.raft().is_none_or(|raft| raft.is_lowered))
            || !world.admits_admin(machine)
            || matches!(machine.record, Some(Record { intent: Some(Intent::Restore { .. }), .. }))
            // Who leads once the last founder has started sets the order of what follows.
            || (matches!(machine.record, Some(Record { intent: Some(Intent::Found { .. }), .. }))
                && machine.process.is_some()
                && world.raft().is_none())
            || machine.containers.get(&Slot::Next).is_some_and(|made| made.spec.identity.instance.epoch > 0)
            || machine.process.as_ref().is_some_and(|process| !process.sees_keys)
            // Keys that lack the bundle for a new container look damaged, until it is written.
            || (machine.containers.is_empty() && machine.keys.is_some() && world.authority.rotation.is_some())
    };
    world.in_flight.is_none()
        && world.state.as_ref().is_none_or(|state| state.epochs.cutover.is_none())
        && !world.machines.iter().any(is_obscure)
        && world.raft().is_none_or(|raft| raft.leader.is_some() && raft.misdirected.is_empty())
}

/// What a plan would list for the tasks that ran.
pub fn steps(log: &[Entry]) -> Vec<(Action, String)> {
    let mut steps: Vec<(Action, String)> = Vec::new();
    for entry in log {
        let Entry::Task(task @ Task { action, member, .. }) = entry else { continue };
        let goes_on = steps.iter().rfind(|it| it.1 == *member).is_some_and(|it| task.continues(it.0));
        steps.extend((action.is_listed() && !member.is_empty() && !goes_on).then(|| (*action, member.clone())));
    }
    steps
}

/// Compares a preview with the steps of a run that ended well.
pub fn compare(preview: Preview, taken: &[(Action, String)]) -> Result<(), String> {
    let told: Vec<_> = preview.steps.into_iter().map(|plan_step| (plan_step.action, plan_step.member)).collect();
    // Only the logs say which member's is the longest, and a learner that never started may be known only by its id.
    let is_alike = |(told, taken): (&(Action, String), &(Action, String))| {
        // A renamed member whose host is lost is listed under the name that etcd or the state folder has for it.
        let is_same = told.1.trim_end_matches("-renamed") == taken.1.trim_end_matches("-renamed");
        told.0 == taken.0 && (is_same || told.0 == Action::Snapshot || !told.1.starts_with("etcd-"))
    };
    if preview.end.is_ok() && told.len() == taken.len() && told.iter().zip(taken).all(is_alike) {
        Ok(())
    } else {
        Err(format!("differs from its plan: {told:?}, {:?}", preview.end))
    }
}
