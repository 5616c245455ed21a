//! Random histories in which nothing goes wrong but Ctrl-C, which must never leave a member down.

use super::Trial;
use crate::planner::Goal;
use crate::sim::faults::Mishap;
use crate::sim::run::Upset;
use crate::sim::simulation;

impl Trial<'_> {
    fn play_interrupted(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.33");
        self.list_any();
        self.run(Goal::default(), 0)?;
        self.draw_upset = |_, _, _, _| Upset::Mishap(Mishap::CtrlC);
        for _ in 0..3 {
            self.edit();
            let (goal, odds) = (self.any_goal(), self.pick(&[5, 15, 40]));
            self.run(goal, odds)?;
        }
        self.finish()
    }
}

#[test]
fn ctrl_c_leaves_no_member_down() {
    simulation::simulate(20, &[("endings", "interrupted")], |seed, counts| {
        Trial::new(seed | 1 << 56, seed.is_multiple_of(2), counts).play_as(Trial::play_interrupted)
    });
}
