//! Random histories of a cluster that is run from git: fresh clones, old pipelines and saved plans.

use std::collections::BTreeSet;

use super::operators::runs_as;
use super::{Trial, any_mishap};
use crate::model::Code;
use crate::planner::{Goal, HostStep, MemberStep, Operation, Rotation, SavedPlan, Step, preview};
use crate::sim::file::machine_of;
use crate::sim::observe::Links;
use crate::sim::run::{Ending, Entry};
use crate::sim::{checker, simulation};

fn up() -> Goal {
    Goal { allow_drop_majority: true, ..Goal::default() }
}

impl Trial<'_> {
    /// Commits the file, and runs a command from a fresh clone. It commits again whenever the command asks for that.
    fn pipeline(&mut self, goal: &Goal, odds: u32) -> Result<Ending, String> {
        loop {
            self.world.commit();
            self.world.clone_at(self.world.team.tip);
            match self.run(goal.clone(), odds)? {
                Ending::Stopped(it) if it.code == Code::Uncommitted => {}
                Ending::Stopped(it) if it.code == Code::Revert => return Err("refuses the newest commit".to_owned()),
                ending => return Ok(ending),
            }
        }
    }

    /// Each commit is applied from a fresh clone, and then an earlier commit's pipeline is run again.
    fn play_old_pipeline(&mut self) -> Result<(), String> {
        self.draw_upset = |dice, _, _, step| any_mishap(dice, step);
        self.file.set("image", "v3.5.32");
        self.file.set("flag", "1");
        self.list_any();
        let mut earlier = Vec::new();
        for _ in 0..self.rng.u8(2..=3) {
            let odds = self.pick(&[0, 0, 12]);
            self.pipeline(&up(), odds)?;
            self.world.land();
            if !matches!(self.pipeline(&up(), 0)?, Ending::Done) {
                return Ok(());
            }
            earlier.push((self.file.clone(), self.world.team.tip));
            if self.rng.u8(..4) == 0 {
                let wish = self.pick(&[Rotation::Begin, Rotation::Begin, Rotation::Drop, Rotation::Abort]);
                self.pipeline(&Goal { operation: Operation::Rotate(wish), ..Goal::default() }, 0)?;
            }
            self.change_something();
        }
        let (newest, _) = earlier.pop().ok_or("has no commit")?;
        let (file, commit) = earlier.swap_remove(self.rng.usize(..earlier.len()));
        self.file = file;
        // A runner may also keep its workspace, and with it a state folder that has seen everything.
        if self.rng.bool() {
            self.world.clone_at(commit);
        } else {
            self.world.team.head = Some(commit);
        }
        let length = self.log.len();
        self.run(up(), 0)?;
        let undoes = |step: &&Step| match step {
            Step::Member(_, MemberStep::Remove(_) | MemberStep::AddLearner { .. }) => true,
            Step::Host(_, HostStep::Create(_, spec)) => !runs_as(&newest, spec),
            _ => false,
        };
        self.steps_since(length).find(undoes).map_or(Ok(()), |step| Err(format!("undoes a newer commit: {step}")))
    }

    /// A plan is saved, and applied until it is finished. Somebody may have changed the cluster in between.
    fn play_saved_plan(&mut self) -> Result<(), String> {
        self.draw_upset = |dice, _, _, step| any_mishap(dice, step);
        self.found_any()?;
        let before = self.file.clone();
        for _ in 0..self.rng.u8(1..=2) {
            if self.rng.bool() { self.change_something() } else { self.edit() }
        }
        self.file.correct();
        let planning = Goal { seed: self.rng.u128(..), ..up() };
        let observed = Links::default().observe(&self.world, &self.file, &mut self.rng);
        let preview = preview(&planning, &self.file.spec, &observed);
        if preview.end.is_err() {
            return Ok(());
        }
        let goal =
            Goal { plan: Some(Box::new(SavedPlan::new(&planning, &self.file.spec, &observed, &preview))), ..up() };
        if self.rng.u8(..4) == 0 {
            let planned = std::mem::replace(&mut self.file, before);
            self.file.set("flag", "3");
            self.run(up(), 0)?;
            self.file = planned;
            let length = self.log.len();
            let is_refused = matches!(self.run(goal, 0)?, Ending::Stopped(it) if it.code == Code::StalePlan);
            let is_untouched = !self.steps_since(length).any(Step::changes_cluster);
            return (is_refused && is_untouched).then_some(()).ok_or_else(|| "applies a stale plan".to_owned());
        }

        let (length, odds) = (self.log.len(), self.pick(&[0, 4, 12, 30]));
        if !matches!(self.run(goal.clone(), odds)?, Ending::Done) {
            self.world.land();
            match self.run(goal, 0)? {
                Ending::Done => {}
                ending => return Err(format!("doesn't finish its saved plan: {ending}")),
            }
        }
        let listed: BTreeSet<_> = preview.steps.iter().map(|step| &step.member).collect();
        let tasks =
            self.log[length..].iter().filter_map(|it| if let Entry::Task(task) = it { Some(task) } else { None });
        for task in tasks.filter(|task| !listed.contains(&task.member)) {
            for step in &task.steps {
                if let Step::Host(host, HostStep::Stop | HostStep::Restart | HostStep::Create(..)) = step {
                    return Err(format!("touches machine {}, which its saved plan doesn't list", machine_of(host)));
                }
            }
        }
        checker::world(&self.world)
    }
}

#[test]
fn an_old_pipeline_undoes_nothing_and_the_newest_is_never_refused() {
    simulation::simulate(50, &[("endings", "revert"), ("endings", "uncommitted")], |seed, counts| {
        Trial::new(seed | 3 << 56, false, counts).play_as(Trial::play_old_pipeline)
    });
}

#[test]
fn a_saved_plan_is_finished_or_refused_whole() {
    simulation::simulate(20, &[("endings", "stale-plan"), ("endings", "killed")], |seed, counts| {
        Trial::new(seed | 5 << 55, false, counts).play_as(Trial::play_saved_plan)
    });
}
