//! The rule that the last copy of data is never erased, judged from the model's truth.

use super::file::machine_of;
use super::foreign::disk_of;
use super::machine::Log;
use super::world::World;
use crate::planner::{Goal, HostStep, Stage, Step};

/// A log may go only if a working cluster or a snapshot holds its writes, or a flag has named their loss.
pub fn stage(world: &World, stage: &Stage) -> Result<(), String> {
    for step in stage.steps() {
        if let Step::Host(host, HostStep::EmptyFolder(path)) = step
            && let Some(log) = world.machines[machine_of(host)].disks.get(disk_of(path)).and_then(|it| it.log.as_ref())
            && !is_held_elsewhere(world, log)
            && !was_given_up(world, machine_of(host), path, log)
        {
            return Err(format!("erases the last copy of {} writes on {host}", log.writes));
        }
    }
    Ok(())
}

/// A removed member's folder is due to go once a quorum holds its writes, and only waits for the host's next member.
fn was_given_up(world: &World, machine: usize, path: &String, log: &Log) -> bool {
    let is_former = world.machines[machine].record.as_ref().is_some_and(|record| record.former.contains(path));
    is_former && world.rafts[log.raft].members.iter().all(|member| member.id != log.member)
}

fn is_held_elsewhere(world: &World, log: &Log) -> bool {
    let raft = &world.rafts[log.raft];
    let has_healthy_copy = raft.voters().any(|id| id != log.member && raft.serves(id));
    log.writes <= raft.forfeited || has_healthy_copy || is_saved(world, log)
}

pub fn is_saved(world: &World, log: &Log) -> bool {
    let (cluster, end) = log.end();
    world.snapshots.iter().filter_map(|it| it.origin).any(|origin| origin.0 == cluster && origin.1 >= end)
}

/// Notes what the operator gives up with a flag that names the loss.
pub fn note_forfeit(world: &mut World, goal: &Goal) {
    for raft in world.rafts.iter_mut().filter(|_| goal.no_snapshot || goal.new_cluster) {
        raft.forfeited = raft.acknowledged;
    }
}
