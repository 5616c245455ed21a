//! Random histories on disks that have room for few copies of the data or none, among the usual edits and faults.

use super::Trial;
use crate::planner::{Defrag, Goal, Operation};
use crate::sim::file::{MACHINES, letter};
use crate::sim::simulation;

impl Trial<'_> {
    fn leave_free(&mut self, choices: &[&'static str]) {
        let mut sizes = Vec::new();
        for machine in 0..MACHINES {
            let free = self.pick(choices);
            self.world.change_disk(machine, "/", free);
            sizes.push(format!("{} {free}", letter(machine)));
        }
        self.note(format!("MiB free: {}", sizes.join(", ")));
    }

    fn play_small_disks(&mut self) -> Result<(), String> {
        self.world.db_size = 400 << 20;
        self.file.set("image", "v3.5.33");
        self.list_any();
        self.run(Goal::default(), 0)?;
        for _ in 0..self.rng.u8(1..=3) {
            self.leave_free(&["200", "500", "700", "1000", "1100", "1100", "1500", "1500", "9000", "9000"]);
            if self.has_backups {
                self.back_up();
            }
            match self.rng.u8(..4) {
                0 => self.file.set("data-dir", "/srv/etcd"),
                1 => self.strike(),
                _ => self.edit(),
            }
            let defrag = Goal { operation: Operation::Defrag(Defrag::default()), ..Goal::default() };
            let goal = if self.rng.u8(..8) == 0 { defrag } else { self.any_goal() };
            let odds = self.pick(&[0, 0, 12, 30]);
            self.run(goal, odds)?;
        }
        self.leave_free(&["9000"]);
        self.finish()
    }
}

#[test]
fn simulation_of_small_disks_keeps_the_promise() {
    let kinds = [("endings", "no-room"), ("actions", "join"), ("actions", "fill"), ("actions", "defrag")];
    simulation::simulate(10, &kinds, |seed, counts| {
        Trial::new(seed | 1 << 62, seed % 3 == 2, counts).play_as(Trial::play_small_disks)
    });
}
