//! Random histories in which certificates age and are rotated, among the usual edits and faults.

use super::Trial;
use crate::model::Age;
use crate::planner::{Goal, Operation, Rotation};
use crate::sim::faults::Fault;
use crate::sim::file::{MACHINES, machine_of};
use crate::sim::run::Ending;
use crate::sim::{checker, simulation, tls};

impl Trial<'_> {
    fn rotate(&mut self, wish: Rotation, odds: u32) -> Result<Ending, String> {
        self.run(Goal { operation: Operation::Rotate(wish), ..Goal::default() }, odds)
    }

    fn let_time_pass(&mut self) {
        match self.rng.u8(..16) {
            0 | 1 => self.world.age_leaves(Age::Due),
            2 | 3 => self.world.age_leaves(Age::Expired),
            4 => self.world.expire_ca(),
            _ => return,
        }
        self.note(format!("time passes: {:?}", self.world.pki()));
    }

    fn play_rotations(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.33");
        self.list_any();
        if self.rng.bool() {
            self.file.set("schedule", "1");
        }
        self.run(Goal::default(), 0)?;
        for _ in 0..self.rng.u8(2..=5) {
            self.let_time_pass();
            if self.rng.u8(..5) == 0 {
                self.edit();
            }
            if self.rng.u8(..4) == 0 {
                self.strike();
            }
            let odds = self.pick(&[0, 0, 8, 20, 60]);
            let onward = match self.world.authority.rotation {
                Some(_) => {
                    self.pick(&[Rotation::Reissue, Rotation::Reissue, Rotation::Drop, Rotation::Drop, Rotation::Abort])
                }
                None => Rotation::Begin,
            };
            if self.rng.u8(..4) == 0 {
                let goal = self.any_goal();
                self.run(goal, odds)?;
            } else {
                let wish = self.pick(&[Rotation::Leaves, Rotation::Begin, onward, onward, onward, onward]);
                self.rotate(wish, odds)?;
            }
        }
        self.finish_rotations()
    }

    /// Once the cluster is whole again, nothing may keep a rotation from its end.
    fn finish_rotations(&mut self) -> Result<(), String> {
        if self.world.pki().has_expired {
            (0..MACHINES).for_each(|machine| Fault::Heal.strike(&mut self.world, machine));
            // Only a file that names some of the cluster's hosts may rotate its CA.
            let members = self.world.state.iter().flat_map(|state| &state.hosts);
            let members: Vec<_> = members.map(|known| machine_of(&known.node.access.id())).collect();
            let listed = self.file.machines.clone();
            if !members.is_empty() && !members.iter().any(|machine| listed.contains(machine)) {
                self.file.list([&listed[..], &members[..1]].concat());
            }
            self.rotate(Rotation::Leaves, 0)?;
            self.file.list(listed);
        }
        self.finish()?;
        if !checker::is_whole(&self.world) || !matches!(self.run(Goal::default(), 0)?, Ending::Done) {
            return Ok(());
        }
        let wish = if self.world.pki().is_aborted { Rotation::Abort } else { Rotation::Drop };
        match self.rotate(wish, 0)? {
            Ending::Done => tls::check_rotated(&self.world),
            ending => Err(format!("doesn't finish the rotation: {ending}")),
        }
    }
}

#[test]
fn random_rotations_keep_the_promise() {
    let kinds = [("actions", "renew"), ("actions", "trust"), ("endings", "unsettled"), ("endings", "ca-expired")];
    simulation::simulate(50, &kinds, |seed, counts| {
        Trial::new(seed | 1 << 63, seed % 5 == 4, counts).play_as(Trial::play_rotations)
    });
}
