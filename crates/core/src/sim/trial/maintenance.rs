//! Random histories of work on hosts: rolls, drains and hand-overs among the usual edits, faults and commands.

use super::Trial;
use crate::planner::{Goal, Operation};
use crate::sim::simulation;

impl Trial<'_> {
    fn play_maintenance(&mut self) -> Result<(), String> {
        use Operation::{Drain, MoveLeader, Restart, Resume, Roll};
        self.file.set("image", "v3.5.33");
        self.list_any();
        self.run(Goal::default(), 0)?;
        for _ in 0..5 {
            match self.rng.u8(..6) {
                0 => self.edit(),
                1 => self.strike(),
                _ => {}
            }
            let operation = self.pick(&[Drain, Drain, Drain, Resume, Roll, Roll, MoveLeader, Restart]);
            let is_for_all = operation == Roll && self.rng.bool();
            let node = self.rng.choice(&self.file.spec.nodes).filter(|_| !is_for_all);
            let members = node.map(|node| node.name.clone()).into_iter().collect();
            let goal =
                if self.rng.u8(..4) == 0 { self.any_goal() } else { Goal { operation, members, ..Goal::default() } };
            let odds = self.pick(&[0, 0, 4, 12]);
            self.run(goal, odds)?;
        }
        // A resume would need each host to be reached, so the operator takes the marks off by hand.
        let containers = self.world.machines.iter_mut().flat_map(|machine| machine.containers.values_mut());
        containers.for_each(|made| made.is_drained = false);
        self.finish()
    }
}

#[test]
fn work_on_hosts_keeps_the_promise() {
    let kinds = [("actions", "drain"), ("actions", "resume"), ("actions", "run"), ("endings", "drained")];
    simulation::simulate(10, &kinds, |seed, counts| {
        Trial::new(seed | 1 << 52, seed.is_multiple_of(4), counts).play_as(Trial::play_maintenance)
    });
}
