//! Checks that the road which `plan` prints is the one that a run takes.

use super::machine::{Condition, Machine};
use super::run::Entry;
use super::world::World;
use crate::model::{Intent, Record, Slot};
use crate::planner::{Action, Road, Task};

/// Whether one look shows all that a forecast needs. It doesn't show the membership while there is no quorum, why a
/// member is cut off or crashing, whether one that can't read its keys votes, or what a folder holds that
/// a restore has filled.
pub fn is_possible(world: &World) -> bool {
    let is_obscure = |machine: &Machine| {
        machine.is(Condition::Partitioned)
            || machine.is_crashing()
            || (machine.is(Condition::LostPeerAddress) && machine.current().is_some() && world.raft().is_none())
            || !world.admits_admin(machine)
            || matches!(machine.record, Some(Record { intent: Some(Intent::Restore { .. }), .. }))
            || machine.containers.get(&Slot::Next).is_some_and(|made| made.spec.identity.life.era > 0)
            || machine.process.as_ref().is_some_and(|process| !process.sees_keys)
            // Keys that lack the bundle for a new container look damaged, until it is written.
            || (machine.containers.is_empty() && machine.keys.is_some() && world.authority.rotation.is_some())
    };
    world.in_flight.is_none()
        && world.state.as_ref().is_none_or(|state| state.eras.switch.is_none())
        && !world.machines.iter().any(is_obscure)
        && world.raft().is_none_or(|raft| raft.leader.is_some() && raft.misdirected.is_empty())
}

/// What a plan would list for the tasks that ran.
pub fn legs(log: &[Entry]) -> Vec<(Action, String)> {
    let mut legs: Vec<(Action, String)> = Vec::new();
    for entry in log {
        let Entry::Task(task @ Task { action, member, .. }) = entry else { continue };
        let goes_on = legs.iter().rfind(|leg| leg.1 == *member).is_some_and(|leg| task.continues(leg.0));
        legs.extend((action.is_listed() && !member.is_empty() && !goes_on).then(|| (*action, member.clone())));
    }
    legs
}

/// Compares a road with the legs of a run that ended well.
pub fn compare(road: Road, taken: &[(Action, String)]) -> Result<(), String> {
    let told: Vec<_> = road.legs.into_iter().map(|leg| (leg.action, leg.member)).collect();
    // Only the logs say which member's is the longest.
    let is_alike = |(told, taken): (&(Action, String), &(Action, String))| {
        told == taken || (told.0, taken.0) == (Action::Snapshot, Action::Snapshot)
    };
    if road.end.is_ok() && told.len() == taken.len() && told.iter().zip(taken).all(is_alike) {
        Ok(())
    } else {
        Err(format!("differs from its plan: {told:?}, {:?}", road.end))
    }
}
