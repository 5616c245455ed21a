//! One random history of edits, faults and runs. It ends with the faults healed and a run that must converge.

mod adoptions;
mod broken_locks;
mod definitions;
mod interrupts;
mod maintenance;
mod operators;
mod rotations;
mod small_disks;
mod teams;
mod users;

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use strum::VariantArray;

use super::faults::{Fault, Mishap};
use super::file::{BAD_PATCH, File, MACHINES, letter, machine_of, ssh_addresses};
use super::machine::Condition;
use super::observe::Links;
use super::run::{self, Ending, Entry, Upset};
use super::world::World;
use super::{checker, forecast};
use crate::model::{Code, Phase};
use crate::planner::{Goal, Operation, Question, Step, Task, preview};

/// How often each kind of thing happened, by group and word.
pub type Counts = BTreeMap<(&'static str, &'static str), u64>;

struct Trial<'a> {
    rng: Rng,
    world: World,
    file: File,
    log: Vec<Entry>,
    counts: &'a mut Counts,
    has_had_loss: bool,
    /// Whether the history has snapshots, schedules, restores and recoveries.
    has_backups: bool,
    /// Whether its file moves between minor versions.
    has_versions: bool,
    /// Draws what goes wrong at a step.
    draw_upset: fn(&mut Rng, &[usize], &Task, &Step) -> Upset,
}

const RELEASES: [&str; 11] = [
    "v3.2.32", "v3.3.27", "v3.4.23", "v3.4.45", "v3.4.45", "v3.5.21", "v3.5.33", "v3.5.33", "v3.6.14", "v3.6.14",
    "v3.7.1",
];

/// Plays the history of a seed and adds to the counts. An error holds what was broken, and a trace.
pub fn play(seed: u64, has_versions: bool, counts: &mut Counts) -> Result<(), (String, String)> {
    Trial { has_versions, ..Trial::new(seed, seed % 5 == 4, counts) }.play_as(Trial::play)
}

impl<'a> Trial<'a> {
    fn new(seed: u64, has_backups: bool, counts: &'a mut Counts) -> Self {
        let (rng, world, file) = (Rng::with_seed(seed), World::new(), File::new());
        let mut trial = Self {
            rng,
            world,
            file,
            log: Vec::new(),
            counts,
            has_had_loss: false,
            has_backups,
            has_versions: false,
            draw_upset: any_upset,
        };
        trial.world.has_serials = has_backups && seed.is_multiple_of(2);
        trial.count("totals", "histories");
        trial
    }

    fn play_as(mut self, history: fn(&mut Self) -> Result<(), String>) -> Result<(), (String, String)> {
        history(&mut self).map_err(|why| (why, trace(&self.log)))
    }

    fn note(&mut self, note: String) {
        self.log.push(Entry::Note(note));
    }

    fn count(&mut self, group: &'static str, word: &'static str) {
        *self.counts.entry((group, word)).or_default() += 1;
    }

    fn count_fault(&mut self, fault: Fault) {
        self.count("faults", <&str>::from(fault));
        self.has_had_loss |=
            [Fault::Wipe, Fault::DeleteData, Fault::DeleteLog, Fault::DeleteKeys, Fault::LosePeerAddress]
                .contains(&fault);
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn play(&mut self) -> Result<(), String> {
        let image = self.pick(if self.has_versions { &RELEASES } else { &["v3.5.33", "v3.5.33", "v3.5.21"] });
        self.file.set("image", image);
        self.list_any();
        if self.rng.u8(..4) > 0 {
            self.run(Goal::default(), 0)?;
        }
        for _ in 0..self.rng.u8(1..=3) {
            if self.has_backups {
                self.back_up();
            }
            for _ in 0..self.rng.u8(..=2) {
                if self.has_versions && self.rng.u8(..3) > 0 { self.change_version() } else { self.edit() }
            }
            for _ in 0..self.pick(&[0, 0, 1, 1, 2, 3]) {
                self.strike();
            }
            let (goal, odds) = (self.any_goal(), self.pick(&[0, 4, 12, 12, 30]));
            self.run(goal, odds)?;
        }
        self.finish()
    }

    /// Most often to a neighbouring line, and now and then to a release that doesn't start.
    fn change_version(&mut self) {
        let minor = self.file.spec.image.resolve(None).version().map_or(5, |version| version.minor);
        let wanted = minor.saturating_add_signed(self.pick(&[-2, -1, -1, -1, 1, 1, 1, 2, 3])).clamp(2, 7);
        let mut tags: Vec<_> = RELEASES.iter().filter(|tag| tag.starts_with(&format!("v3.{wanted}."))).collect();
        self.rng.shuffle(&mut tags);
        let tag = if self.rng.u8(..8) == 0 { format!("v3.{wanted}.{BAD_PATCH}") } else { (*tags[0]).to_owned() };
        self.file.set("image", &tag);
        self.note(format!("set image {tag}"));
    }

    fn back_up(&mut self) {
        let leader = self.world.raft().and_then(|raft| raft.leader);
        match (self.rng.u8(..6), leader) {
            (0, _) => {
                let value = self.pick(&["1", "2", "none", "bad"]);
                self.file.set("schedule", value);
                self.note(format!("set schedule {value}"));
            }
            (1 | 2, Some(leader)) => drop(self.world.snapshot_of(leader, "saved")),
            (3, _) => (0..3).for_each(|_| self.strike()),
            (4, _) => {
                for machine in self.file.machines.clone() {
                    let fault = self.pick(&[Fault::Heal, Fault::Reboot, Fault::Wipe, Fault::PowerOff]);
                    self.inflict(fault, machine);
                }
            }
            _ => {}
        }
    }

    /// A goal of this work, with the newest snapshot. With `is_sure`, each host that is away is named as gone.
    fn rewind(&mut self, operation: Operation, is_sure: bool) -> Goal {
        if operation == Operation::Restore && self.world.snapshots.is_empty() {
            self.world.save_snapshot("foreign", None);
        }
        let mut gone = Vec::new();
        for (index, machine) in self.world.machines.iter().enumerate().filter(|_| is_sure) {
            let is_away = machine.is(Condition::Off) || machine.is(Condition::NoSsh);
            let addresses = if is_away { 2 } else { usize::from(machine.is(Condition::LostSshAddress)) };
            gone.extend(ssh_addresses(index).into_iter().take(addresses));
        }
        let source = self.world.snapshots.last().cloned();
        Goal { operation, gone, source, allow_drop_majority: true, allow_other_cluster: true, ..Goal::default() }
    }

    fn list_any(&mut self) {
        let mut machines: Vec<_> = (0..MACHINES).collect();
        self.rng.shuffle(&mut machines);
        machines.truncate(self.pick(&[1, 1, 2, 2, 3, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7]));
        self.file.list(machines);
    }

    fn edit(&mut self) {
        let mut machines = self.file.machines.clone();
        let (listed, other) = (self.pick(&machines), self.rng.usize(..MACHINES));
        match self.rng.u8(..12) {
            0 => self.list_any(),
            kind @ 1..=6 => {
                machines.retain(|machine| *machine != other && (kind <= 2 || *machine != listed));
                if machines.is_empty() || (kind <= 4 && machines.len() < 7) {
                    machines.push(other);
                }
                self.file.list(machines);
            }
            7 | 8 => {
                let key = self.pick(&["rename", "new-ssh-address", "new-peer-address"]);
                self.file.edit(key, listed);
                self.note(format!("edit {key} {}", letter(listed)));
            }
            _ => {
                let (key, value) = self.pick(&[
                    ("flag", "1"),
                    ("flag", "2"),
                    ("flag", "bad"),
                    ("flag", "bad"),
                    ("bind", "bad"),
                    ("image", "bad"),
                    ("image", "v3.5.32"),
                    ("data-dir", "/srv/etcd"),
                    ("peer-port", "2390"),
                ]);
                self.file.correct();
                self.file.set(key, value);
                self.note(format!("set {key} {value}"));
            }
        }
    }

    fn strike(&mut self) {
        let mut likely = self.file.machines.clone();
        likely.extend(self.world.raft().iter().flat_map(|raft| raft.members.iter().filter_map(World::home)));
        likely.push(self.rng.usize(..MACHINES));
        let (fault, machine) = (self.pick(Fault::VARIANTS), self.pick(&likely));
        self.inflict(fault, machine);
    }

    fn inflict(&mut self, fault: Fault, machine: usize) {
        self.note(format!("{} {}", <&str>::from(fault), letter(machine)));
        self.count_fault(fault);
        fault.strike(&mut self.world, machine);
        match fault {
            Fault::LosePeerAddress => self.file.edit("new-peer-address", machine),
            Fault::LoseSshAddress => self.file.edit("new-ssh-address", machine),
            _ => {}
        }
    }

    fn any_goal(&mut self) -> Goal {
        if self.has_backups && self.rng.u8(..3) > 0 {
            let has_quorum = self.world.raft().is_none_or(|raft| raft.leader.is_some());
            let is_unfinished = self.world.state.as_ref().is_some_and(|state| state.epochs.cutover.is_some());
            let likely = if has_quorum { Operation::Restore } else { Operation::Recover };
            let other = if is_unfinished { Operation::UndoRestore } else { likely };
            let (operation, is_sure) = (
                self.pick(&[Operation::Restore, Operation::Recover, likely, likely, other, other]),
                self.rng.u8(..4) > 0,
            );
            return self.rewind(operation, is_sure);
        }
        let no_snapshot = !self.has_backups && !self.has_versions;
        let mut goal = Goal { allow_drop_majority: self.rng.u8(..4) > 0, no_snapshot, ..Goal::default() };
        goal.allow_downgrade = self.has_versions && self.rng.u8(..8) > 0;
        match self.rng.u8(..16) {
            0 => goal.operation = Operation::Remove,
            1 | 2 => goal.operation = Operation::Restart,
            3 => goal.replace.extend(self.rng.choice(&self.file.spec.nodes).map(|node| node.name.clone())),
            4 => goal.new_cluster = true,
            _ => {}
        }
        goal
    }

    /// Runs a command, with an upset at about one step in `odds`, or at none for 0.
    fn run(&mut self, mut goal: Goal, odds: u32) -> Result<Ending, String> {
        (goal.seed, goal.file) = (self.rng.u128(..), "cluster.yml".to_owned());
        let names: String = self.file.machines.iter().map(|machine| letter(*machine)).collect();
        self.note(format!(
            "== {:?} {names}, replace {:?}, new cluster {}",
            goal.operation, goal.replace, goal.new_cluster
        ));
        let is_calm = self.world.in_flight.is_none() && self.world.machines.iter().all(|it| it.conditions.is_empty());
        let is_calm = is_calm && !checker::lives_on_old_connections(&self.world);
        let is_calm = is_calm && self.world.raft().is_none_or(|raft| Some(raft.epoch) == self.epoch());
        let is_calm = is_calm
            && !([Operation::Restore, Operation::Recover].contains(&goal.operation)
                && checker::runs_without_data(&self.world));
        // A documented limit: after an expired CA, no old container is fit to be put back.
        let settings = &self.file.spec.settings;
        let is_bad =
            settings.is_set(super::file::BAD_FLAG) || settings.binds.iter().any(|bind| bind == super::file::BAD_BIND);
        let cant_roll_back = is_bad
            && (self.world.pki().has_expired
                || self.world.machines.iter().any(|it| it.current().is_some() && !self.world.admits_admin(it)));
        let was_whole = is_calm
            && checker::is_whole(&self.world)
            && ![Operation::Remove, Operation::UndoRestore, Operation::Drain].contains(&goal.operation);
        let drops_majority = self.world.in_flight.is_none()
            && !goal.allow_drop_majority
            && checker::drops_majority(&self.world, &self.file);
        let has_plan = matches!(goal.operation, Operation::Converge | Operation::Restart | Operation::Remove);
        let forecast = (has_plan && odds == 0 && forecast::is_possible(&self.world) && self.rng.u8(..3) == 0)
            .then(|| Links::default().observe(&self.world, &self.file, &mut self.rng))
            .filter(|observed| observed.has_quorum() || self.world.raft().is_none())
            .map(|observed| preview(&goal, &self.file.spec, &observed));

        let (mut dice, mut upsets, mut steps) = (self.rng.fork(), Vec::new(), 0);
        let (machines, draw) = (&self.file.machines, self.draw_upset);
        let mut upset = |task: &Task, step: &Step| {
            steps += 1;
            let upset = (odds > 0 && dice.u32(..odds) == 0).then(|| draw(&mut dice, machines, task, step))?;
            upsets.push(upset);
            Some(upset)
        };
        let (ending, log) = run::run(&mut self.world, &self.file, goal, &mut self.rng, &mut upset);
        let went_smoothly = log.iter().all(|entry| !matches!(entry, Entry::Note(_)));
        let was_asked_to_drop = log.iter().any(|entry| matches!(entry, Entry::Question(Question::Drop(_))));
        self.tally(&ending, &log, &upsets, steps);
        let taken = forecast::steps(&log);
        self.log.extend(log);
        self.note(format!("== {ending}"));

        if let Ending::Broken(why) = ending {
            return Err(why);
        }
        let only_ctrl_c = upsets.iter().all(|upset| matches!(upset, Upset::Mishap(Mishap::CtrlC)));
        if was_whole && !cant_roll_back && only_ctrl_c && !checker::is_whole(&self.world) {
            return Err("leaves a voter down, though no fault struck".to_owned());
        }
        if drops_majority && upsets.is_empty() && was_asked_to_drop {
            return Err("goes on to drop a majority that wasn't allowed".to_owned());
        }
        if let Some(preview) = forecast.filter(|_| went_smoothly && matches!(ending, Ending::Done)) {
            self.count("totals", "forecasts");
            forecast::compare(preview, &taken)?;
        }
        Ok(ending)
    }

    fn tally(&mut self, ending: &Ending, log: &[Entry], upsets: &[Upset], steps: u64) {
        self.count("totals", "runs");
        *self.counts.entry(("totals", "steps")).or_default() += steps;
        let word = match ending {
            Ending::Done => "done",
            Ending::Stopped(diagnostic) => diagnostic.code.word(),
            Ending::Killed | Ending::Broken(_) => "killed",
        };
        self.count("endings", word);
        for upset in upsets {
            match upset {
                Upset::Mishap(mishap) => self.count("mishaps", <&str>::from(mishap)),
                Upset::Fault(fault, _) => self.count_fault(*fault),
                Upset::BreakLock(_) => self.count("mishaps", "break-lock"),
            }
        }
        for entry in log {
            if let Entry::Task(task) = entry {
                self.count("actions", task.action.word());
            }
        }
    }

    /// Heals what can heal, and follows the hints of each refusal that the operator can answer.
    fn finish(&mut self) -> Result<(), String> {
        self.note("all heals".to_owned());
        self.world.land();
        self.file.correct();
        // A cluster that has been put on a release which doesn't start needs one of the same minor version first.
        let remembered = self.world.state.as_ref().and_then(|state| Some(state.release.as_ref()?.version));
        if let Some(bad) = remembered.filter(|version| version.patch == BAD_PATCH) {
            self.file.set("image", &format!("v{}.{}.40", bad.major, bad.minor));
        }
        for machine in 0..MACHINES {
            Fault::Heal.strike(&mut self.world, machine);
        }
        checker::world(&self.world)?;
        if self.world.state.as_ref().is_some_and(|state| state.phase == Phase::Removing) {
            self.remove()?;
        }
        self.converge()?;
        if self.has_backups { self.bring_back() } else { Ok(()) }
    }

    /// However the cluster stands, one recovery or restore must leave it as the file asks.
    fn bring_back(&mut self) -> Result<(), String> {
        if checker::is_whole(&self.world) {
            return Ok(());
        }
        let goal = self.rewind(Operation::Recover, true);
        let ending = match self.insist(goal)? {
            Ending::Stopped(it) if [Code::DataLost, Code::NoCluster, Code::HasQuorum].contains(&it.code) => {
                let goal = self.rewind(Operation::Restore, true);
                self.insist(goal)?
            }
            ending => ending,
        };
        match ending {
            Ending::Done => checker::nothing_left_over(&self.world, &self.file),
            // Only the operator can stop a member that answers from a host which can't be reached.
            Ending::Stopped(it) if it.code == Code::NotGone => Ok(()),
            Ending::Stopped(it) if it.code == Code::Version && checker::versions_forbid(&self.world, &self.file) => {
                Ok(())
            }
            ending => Err(format!("doesn't bring the cluster back: {}", ending.to_string().lines().next().unwrap())),
        }
    }

    fn remove(&mut self) -> Result<(), String> {
        let moved = (0..MACHINES).filter(|machine| self.world.machines[*machine].is(Condition::LostSshAddress));
        let gone = moved.map(|machine| ssh_addresses(machine)[0].clone()).collect();
        match self.insist(Goal {
            operation: Operation::Remove,
            gone,
            no_snapshot: !self.has_backups,
            ..Goal::default()
        })? {
            Ending::Done => Ok(()),
            _ => Err("doesn't finish the removal".to_owned()),
        }
    }

    fn epoch(&self) -> Option<u32> {
        self.world.state.as_ref().map(|state| state.epochs.current)
    }

    /// A file with one node can't give that node's member a new data folder: no other member could hold the data meanwhile.
    fn must_rebuild_the_only_voter(&self) -> bool {
        let [only] = self.file.machines[..] else { return false };
        let (machine, root) = (&self.world.machines[only], &self.file.spec.settings.storage.data_root);
        let instance = machine.current().map(|made| &made.spec.identity.instance);
        instance.is_none_or(|instance| machine.log(instance).is_err() || !instance.data_dir.starts_with(root))
    }

    /// Runs a command with no upset. If it is refused for folders with part of the data, the operator moves them away.
    fn insist(&mut self, goal: Goal) -> Result<Ending, String> {
        // A member whose URL was changed by hand may be past recognising, and the operator knows of that change.
        let is_edited = self.world.raft().is_some_and(|raft| !raft.misdirected.is_empty());
        let goal = Goal { allow_revert: goal.allow_revert || is_edited, ..goal };
        let ending = self.run(goal.clone(), 0)?;
        let has_remains = self.world.machines.iter().flat_map(|it| it.disks.values()).any(|disk| disk.is_partial);
        if !has_remains || !matches!(&ending, Ending::Stopped(it) if it.code == Code::DataLost) {
            return Ok(ending);
        }
        self.world.machines.iter_mut().for_each(|machine| machine.disks.retain(|_, disk| !disk.is_partial));
        self.run(goal, 0)
    }

    /// Returns whether there were any.
    fn restart_the_keyless(&mut self) -> bool {
        let is_keyless = |index: &usize| {
            let machine = &self.world.machines[*index];
            machine.keys.is_some() && machine.process.as_ref().is_some_and(|process| !process.sees_keys)
        };
        let keyless: Vec<_> = (0..MACHINES).filter(is_keyless).collect();
        for machine in &keyless {
            Fault::Reboot.strike(&mut self.world, *machine);
        }
        !keyless.is_empty()
    }

    fn converge(&mut self) -> Result<(), String> {
        let cluster = self.world.state.as_ref().map(|state| state.cluster);
        for machine in 0..MACHINES {
            let held = &self.world.machines[machine];
            let has_unmanaged = held.containers.values().any(|made| !self.world.recognises(made));
            if has_unmanaged || held.cluster().is_some_and(|other| Some(other) != cluster) {
                Fault::Wipe.strike(&mut self.world, machine);
            }
        }
        let is_intact = self.world.raft().is_none_or(|raft| checker::is_quorum_intact(&self.world, &self.file, raft));
        let epochs = self.world.state.as_ref().map(|state| state.epochs.clone()).unwrap_or_default();
        // A restore that hasn't formed may end in its undoing, or in a refusal.
        let is_unformed = epochs.cutover.is_some() || self.world.raft().map_or(0, |raft| raft.epoch) != epochs.current;
        let is_intact = is_intact && !is_unformed;
        let (new_cluster, allow_downgrade) = (self.world.raft().is_none(), self.has_versions);
        let goal = Goal { allow_drop_majority: true, allow_downgrade, new_cluster, ..Goal::default() };
        match self.insist(goal)? {
            Ending::Done => checker::nothing_left_over(&self.world, &self.file),
            Ending::Stopped(it) if it.code == Code::Version && checker::versions_forbid(&self.world, &self.file) => {
                Ok(())
            }
            Ending::Stopped(it) if it.code == Code::Quorum && self.must_rebuild_the_only_voter() => Ok(()),
            Ending::Stopped(it) if it.code == Code::BadSnapshot && checker::has_unreadable_old_data(&self.world) => {
                Ok(())
            }
            // Whether a member that can't read its keys may pause is for the operator to say, while a host is unseen.
            Ending::Stopped(it) if it.code == Code::NoQuorum && self.restart_the_keyless() => self.converge(),
            // It has undone a restore that never formed, and says so.
            Ending::Stopped(it) if it.code == Code::Unhealthy && self.epoch() < Some(epochs.current) => self.converge(),
            // Once a founder's disk or address is lost, nothing can prove that a half-founded cluster never took a write.
            Ending::Stopped(it) if it.code == Code::NoQuorum && self.world.raft().is_none() && self.has_had_loss => {
                self.has_had_loss = false;
                self.remove()?;
                self.converge()
            }
            Ending::Stopped(it) if is_intact => Err(format!("doesn't converge: {}", it.message)),
            _ => Ok(()),
        }
    }
}

fn any_mishap(dice: &mut Rng, step: &Step) -> Upset {
    let fits = |mishap: &&Mishap| **mishap != Mishap::CommitLate || matches!(step, Step::Member(..));
    Upset::Mishap(*dice.choice(Mishap::VARIANTS.iter().filter(fits).collect::<Vec<_>>()).unwrap())
}

fn any_upset(dice: &mut Rng, machines: &[usize], task: &Task, step: &Step) -> Upset {
    if dice.u8(..5) < 3 {
        return any_mishap(dice, step);
    }
    // The file has to follow a lost address, and it can't change during a run.
    let fits = |fault: &&Fault| ![Fault::LosePeerAddress, Fault::LoseSshAddress].contains(fault);
    let fault = *dice.choice(Fault::VARIANTS.iter().filter(fits).collect::<Vec<_>>()).unwrap();
    let own = task.host.as_ref().map(machine_of).filter(|_| dice.bool());
    Upset::Fault(fault, own.unwrap_or_else(|| machines[dice.usize(..machines.len())]))
}

fn trace(log: &[Entry]) -> String {
    log.iter().fold(String::new(), |mut text, entry| {
        match entry {
            Entry::Task(task) => {
                let steps: Vec<_> = task.steps.iter().map(ToString::to_string).collect();
                writeln!(text, "    {} {} ({}): {}", task.action.word(), task.member, task.reason, steps.join(", "))
            }
            Entry::Question(_) | Entry::Observation => Ok(()),
            Entry::Note(note) => writeln!(text, "{note}"),
        }
        .unwrap();
        text
    })
}
