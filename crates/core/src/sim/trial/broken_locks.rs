//! Random histories in which a run freezes, another breaks its lock and does its work, and the first wakes.

use super::Trial;
use crate::planner::Goal;
use crate::sim::run::Upset;
use crate::sim::simulation;

impl Trial<'_> {
    fn play_broken_lock(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.33");
        self.list_any();
        if self.rng.u8(..4) > 0 {
            self.run(Goal::default(), 0)?;
        }
        if self.has_backups {
            self.back_up();
        }
        self.edit();
        self.draw_upset =
            |dice, machines, _, _| Upset::BreakLock(dice.choice(machines).copied().filter(|_| dice.bool()));
        let (goal, odds) = (self.any_goal(), self.pick(&[3, 8, 20]));
        self.run(goal, odds)?;
        self.finish()
    }
}

#[test]
fn a_run_that_wakes_after_its_lock_was_broken_changes_nothing() {
    simulation::simulate(50, &[("mishaps", "break-lock"), ("endings", "lock-lost")], |seed, counts| {
        Trial::new(seed | 1 << 57, seed % 3 == 2, counts).play_as(Trial::play_broken_lock)
    });
}
