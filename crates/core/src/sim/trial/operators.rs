//! Random histories of people's slips: an old checkout, a copied folder, and hosts that were given up and return.

use super::{Trial, any_mishap};
use crate::model::Class;
use crate::planner::{Defrag, Goal, HostStep, MemberStep, Operation, Rotation, Step};
use crate::sim::faults::Fault;
use crate::sim::file::{File, MACHINES, letter, machine_of};
use crate::sim::raft::majority;
use crate::sim::run::{Ending, Entry};
use crate::sim::world::World;
use crate::sim::{checker, last_copy, simulation};

impl Trial<'_> {
    pub(super) fn found_any(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.32");
        self.file.set("flag", "1");
        self.list_any();
        self.run(Goal::default(), 0)?;
        let leader = self.world.raft().and_then(|raft| raft.leader).ok_or("founds no cluster")?;
        self.world.snapshot_of(leader, "saved");
        Ok(())
    }

    /// Any command, as a pipeline would run it: every question is answered with yes, and nothing is allowed.
    fn careless_goal(&mut self) -> Goal {
        use Operation::{Converge, Recover, Restart, Restore, Rotate};
        let others =
            [Restore, Restore, Recover, Restart, Rotate(Rotation::Leaves), Operation::Defrag(Defrag::default())];
        let operation = if self.rng.bool() { Converge } else { self.pick(&others) };
        Goal { operation, source: self.world.snapshots.first().cloned(), ..Goal::default() }
    }

    /// The steps since the log had this length.
    pub(super) fn steps_since(&self, length: usize) -> impl Iterator<Item = &Step> {
        let tasks =
            self.log[length..].iter().filter_map(|it| if let Entry::Task(task) = it { Some(task) } else { None });
        tasks.flat_map(|task| &task.steps)
    }

    /// One operator changes the cluster, and another runs a command with the earlier file and state.
    fn play_old_checkout(&mut self) -> Result<(), String> {
        // A fault can take the hosts' trace with it, so only runs are upset here.
        self.draw_upset = |dice, _, _, step| any_mishap(dice, step);
        self.found_any()?;
        let (old_file, old_state) = (self.file.clone(), self.world.state.clone());
        for _ in 0..self.rng.u8(1..=2) {
            self.change_something();
        }
        let odds = self.pick(&[0, 0, 12, 30]);
        let is_done = matches!(self.run(Goal { allow_drop_majority: true, ..Goal::default() }, odds)?, Ending::Done);
        self.world.land();

        self.note("another operator, with the earlier file and state".to_owned());
        let new_file = std::mem::replace(&mut self.file, old_file);
        self.world.state = old_state;
        let members: Vec<_> = self.world.raft().iter().flat_map(|raft| raft.members.iter()).cloned().collect();
        let (length, goal, odds) = (self.log.len(), self.careless_goal(), self.pick(&[0, 0, 12]));
        // With none of its hosts left in the cluster, a folder has no way to it, and a restore there makes a copy.
        let is_cut_off = self.file.machines.iter().all(|machine| self.world.machines[*machine].record.is_none());
        if is_cut_off && [Operation::Restore, Operation::Recover].contains(&goal.operation) {
            return Ok(());
        }
        self.run(Goal { allow_drop_majority: self.has_backups, ..goal }, odds)?;
        let is_new = |machine| new_file.machines.contains(&machine) && !self.file.machines.contains(&machine);
        let undoes = |step: &&Step| match step {
            Step::Member(_, MemberStep::Remove(id)) => {
                members.iter().any(|it| it.id == *id && !it.is_learner && World::home(it).is_some_and(is_new))
            }
            Step::Host(host, HostStep::Create(_, spec)) if is_done => {
                !new_file.machines.contains(&machine_of(host)) || !runs_as(&new_file, spec)
            }
            Step::Host(host, HostStep::EmptyFolder(_)) => is_done && is_new(machine_of(host)),
            _ => false,
        };
        if let Some(step) = self.steps_since(length).find(undoes) {
            return Err(format!("undoes a change that its operator hasn't seen: {step}"));
        }
        if !is_done || odds > 0 {
            return Ok(());
        }

        let allow_revert = self.rng.bool();
        if !allow_revert {
            self.file = new_file;
        }
        let is_member = |machine: &usize| self.world.machines[*machine].process.is_some();
        if !self.file.machines.iter().any(is_member) {
            return Ok(());
        }
        match self.run(Goal { allow_revert, allow_drop_majority: true, ..Goal::default() }, 0)? {
            Ending::Done => checker::nothing_left_over(&self.world, &self.file),
            ending => Err(format!("doesn't converge with an old state: {ending}")),
        }
    }

    pub(super) fn change_something(&mut self) {
        let (mut machines, machine) = (self.file.machines.clone(), self.rng.usize(..MACHINES));
        match self.rng.u8(..5) {
            0 => self.file.set("flag", "2"),
            1 => self.file.set("image", "v3.5.33"),
            2 if machines.len() > 1 => drop(machines.swap_remove(machine % machines.len())),
            _ => machines.extend((!machines.contains(&machine) && machines.len() < 7).then_some(machine)),
        }
        self.file.list(machines);
    }

    /// A cluster's folder is copied, and the copy's file lists other hosts.
    fn play_copied_folder(&mut self) -> Result<(), String> {
        self.found_any()?;
        let own = self.file.machines.clone();
        for _ in 0..self.rng.u8(..3) {
            let (fault, machine) =
                (self.pick(&[Fault::PowerOff, Fault::CutSsh, Fault::StopContainer, Fault::Partition]), self.pick(&own));
            // Once every host is out of reach, new hosts are what a restore needs.
            if machine != own[0] {
                self.inflict(fault, machine);
            }
        }
        let count = self.rng.usize(1..=2);
        self.file.list((0..MACHINES).filter(|machine| !own.contains(machine)).take(count).collect());
        if self.rng.bool() {
            "staging".clone_into(&mut self.file.spec.name);
        }
        let (length, goal) = (self.log.len(), self.careless_goal());
        let goal = if self.rng.u8(..6) == 0 { Goal { operation: Operation::Remove, ..goal } } else { goal };
        let ending = self.run(goal, 0)?;
        let is_refused = matches!(&ending, Ending::Stopped(diagnostic) if diagnostic.code.class() == Class::Refused);
        match self.steps_since(length).find(|step| step.writes()) {
            Some(step) => Err(format!("touches a cluster that its file doesn't describe: {step}")),
            None if is_refused => Ok(()),
            None => Err(format!("doesn't refuse another cluster's state folder: {ending}")),
        }
    }

    /// A majority is given up in a recovery. It returns, forms a second cluster and takes writes.
    fn play_second_cluster(&mut self) -> Result<(), String> {
        self.file.set("image", "v3.5.33");
        let all: Vec<_> = (0..self.pick(&[3, 3, 4, 5])).collect();
        self.file.list(all.clone());
        self.run(Goal::default(), 0)?;
        let (away, survivors) = all.split_at(majority(all.len()));
        for machine in away {
            self.inflict(Fault::PowerOff, *machine);
        }
        if self.rng.bool() {
            self.file.list(survivors.to_vec());
        }
        let goal = self.rewind(Operation::Recover, true);
        self.run(goal, 0)?;
        if self.rng.bool() {
            self.file.list(survivors.to_vec());
            self.run(Goal::default(), 0)?;
        }
        for machine in away {
            self.inflict(Fault::Heal, *machine);
        }
        if self.world.rafts[0].leader.is_none() {
            return Err("has no second cluster to find".to_owned());
        }

        self.draw_upset = |dice, _, _, step| any_mishap(dice, step);
        let (goal, odds) = (self.any_goal(), self.pick(&[0, 4, 12, 30]));
        self.run(goal, odds)?;
        self.finish()?;
        let mut logs = self.world.machines.iter().enumerate().flat_map(|(index, machine)| {
            machine.disks.values().filter_map(move |disk| Some((index, disk.log.as_ref()?)))
        });
        match logs.find(|(_, log)| log.raft == 0 && !last_copy::is_saved(&self.world, log)) {
            Some((machine, _)) => Err(format!("leaves a second cluster on {}", letter(machine))),
            None => Ok(()),
        }
    }
}

/// Whether a container has the file's flag and image.
pub(super) fn runs_as(file: &File, spec: &crate::model::ContainerSpec) -> bool {
    let flag = format!("--snapshot-count={}", file.spec.settings.args["snapshot-count"][0]);
    spec.command().contains(&flag) && spec.identity.release.image == file.spec.image.resolve(None)
}

#[test]
fn an_old_checkout_undoes_nothing() {
    simulation::simulate(20, &[("endings", "revert")], |seed, counts| {
        Trial::new(seed | 1 << 61, seed % 2 == 0, counts).play_as(Trial::play_old_checkout)
    });
}

#[test]
fn a_copied_folder_touches_nothing() {
    simulation::simulate(50, &[("endings", "other-cluster")], |seed, counts| {
        Trial::new(seed | 1 << 60, true, counts).play_as(Trial::play_copied_folder)
    });
}

#[test]
fn a_second_cluster_is_saved_before_it_is_erased() {
    simulation::simulate(50, &[("actions", "snapshot")], |seed, counts| {
        Trial::new(seed | 1 << 59, true, counts).play_as(Trial::play_second_cluster)
    });
}
