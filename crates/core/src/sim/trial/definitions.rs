//! Random histories of a cluster that an older release founded, which is moved to the newest definition among the usual
//! edits and faults, while clients are revoked.

use super::Trial;
use crate::planner::{Goal, Operation};
use crate::sim::run::Ending;
use crate::sim::{checker, revocation, simulation};

impl Trial<'_> {
    fn play_definitions(&mut self) -> Result<(), String> {
        self.world.has_serials = true;
        self.file.set("image", "v3.5.33");
        self.list_any();
        self.run(Goal::default(), 0)?;
        self.world.make_old(&self.file);
        self.world.issue("app", false);
        self.run(Goal::default(), 0)?;
        let mut containers = self.world.machines.iter().flat_map(|machine| machine.containers.values());
        if containers.any(|made| made.spec.identity.definition > 1) {
            return Err("moves to another definition unasked".to_owned());
        }
        for _ in 0..self.rng.u8(2..=4) {
            if self.has_backups {
                self.back_up();
            }
            if self.rng.u8(..3) == 0 {
                self.edit();
            }
            if self.rng.u8(..3) == 0 {
                self.strike();
            }
            let goal = match self.rng.u8(..6) {
                0 => Goal { operation: Operation::Revoke, client: "app".to_owned(), ..Goal::default() },
                1 | 2 => self.any_goal(),
                _ => Goal { upgrade_definition: true, allow_drop_majority: true, ..Goal::default() },
            };
            let odds = self.pick(&[0, 6, 12, 30]);
            self.run(goal, odds)?;
        }
        self.finish()?;
        if !checker::is_whole(&self.world) || !matches!(self.run(Goal::default(), 0)?, Ending::Done) {
            return Ok(());
        }
        match self.run(Goal { upgrade_definition: true, ..Goal::default() }, 0)? {
            Ending::Done => revocation::check_moved(&self.world),
            ending => Err(format!("doesn't finish the move: {ending}")),
        }
    }
}

#[test]
fn random_moves_to_the_newest_definition_keep_the_promise() {
    let kinds = [("actions", "renew"), ("actions", "revoke"), ("endings", "unsettled"), ("endings", "not-revoked")];
    simulation::simulate(20, &kinds, |seed, counts| {
        Trial::new(seed | 3 << 62, seed % 3 == 2, counts).play_as(Trial::play_definitions)
    });
}
