//! Random histories that begin with the adoption of somebody else's cluster, among the usual edits and faults.

use super::Trial;
use crate::planner::{Defrag, Goal, Operation};
use crate::sim::foreign::TUNING;
use crate::sim::machine::Machine;
use crate::sim::run::Ending;
use crate::sim::{checker, simulation};

impl Trial<'_> {
    fn adopt(&mut self, odds: u32) -> Result<Ending, String> {
        self.run(Goal { operation: Operation::Adopt, adopted: self.world.adopted(&self.file), ..Goal::default() }, odds)
    }

    fn play_adoption(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.33");
        self.list_any();
        if self.rng.bool() {
            self.file.set("schedule", "1");
        }
        self.run(Goal::default(), 0)?;
        self.world.disown();
        let ids = |trial: &Self| trial.world.raft().map(|raft| raft.voters().collect::<Vec<_>>());
        let (before, odds) = (ids(self), self.pick(&[0, 4, 8, 12, 30]));
        let ending = self.adopt(odds)?;
        let is_saved = self.world.snapshots.iter().any(|snapshot| snapshot.name == "before-adopt");
        if odds == 0 && !(matches!(ending, Ending::Done) && ids(self) == before && is_saved) {
            return Err("doesn't adopt the same members, after a snapshot".to_owned());
        }
        if self.world.state.is_none() {
            return Ok(());
        }
        let cluster = self.world.state.as_ref().map(|state| state.cluster);
        for _ in 0..self.rng.u8(..=2) {
            if self.rng.u8(..3) == 0 {
                self.edit();
            }
            if self.rng.u8(..3) == 0 {
                self.strike();
            }
            let odds = self.pick(&[0, 4, 12, 30]);
            let goal = match self.rng.u8(..4) {
                0 => Goal { operation: Operation::Adopt, ..Goal::default() },
                1 => Goal { operation: Operation::Defrag(Defrag::default()), ..Goal::default() },
                _ => self.any_goal(),
            };
            self.run(goal, odds)?;
        }
        self.finish()?;

        let is_same = self.world.state.as_ref().map(|state| state.cluster) == cluster;
        if !is_same || !checker::is_whole(&self.world) || !matches!(self.run(Goal::default(), 0)?, Ending::Done) {
            return Ok(());
        }
        let is_taken_over = |machine: &Machine| {
            let is_ours =
                machine.current().is_some_and(|it| !it.is_foreign() && it.spec.command().contains(&TUNING.to_owned()));
            is_ours && !(machine.has_rke_scheduler && machine.scheduler.is_some())
        };
        let is_done = self.file.machines.iter().all(|index| is_taken_over(&self.world.machines[*index]));
        is_done.then_some(()).ok_or_else(|| "is done, but a member isn't Quorate's or has lost its tuning".to_owned())
    }
}

#[test]
fn random_adoptions_keep_the_promise() {
    let kinds = [("actions", "adopt"), ("actions", "defrag"), ("actions", "roll-back")];
    simulation::simulate(50, &kinds, |seed, counts| {
        Trial::new(seed | 1 << 62, seed % 5 == 4, counts).play_as(Trial::play_adoption)
    });
}
