//! Runs each file in `tests/scenarios`, whose `README.md` describes the language.

use std::fmt::Write;
use std::path::Path;

use fastrand::Rng;

use super::faults::{Fault, Mishap};
use super::file::{File, machine_called, machine_of};
use super::machine::Condition;
use super::observe::Links;
use super::run::{self, Ending, Entry, Upset};
use super::tls::Authority;
use super::world::World;
use crate::model::{Age, State};
use crate::planner::{Defrag, Goal, Operation, Question, Rotation, SavedPlan, Step, Task, preview};

/// Set this variable to rewrite the expected output.
const REWRITE: &str = "QUORATE_REWRITE";

/// An upset that awaits its step in the next run.
struct Trap {
    machine: Option<usize>,
    step: String,
    upset: Upset,
}

struct Scenario {
    world: World,
    file: File,
    rng: Rng,
    traps: Vec<Trap>,
    /// Another copy of the state folder.
    copy: (Option<State>, Option<String>, Authority),
    /// What the last `plan` would save.
    plan: Option<Box<SavedPlan>>,
}

impl Scenario {
    /// Carries out one line, and returns what it prints.
    fn obey(&mut self, line: &str) -> String {
        let words: Vec<_> = line.split_whitespace().collect();
        let machines = || words[1..].iter().map(|word| machine_called(word));
        match words[..] {
            ["cluster", ..] => {
                self.file.list(machines().collect());
                let output = self.run(Operation::Converge, &[]);
                assert!(output.ends_with("done\n"), "{output}");
            }
            ["file", ..] => self.file.list(machines().collect()),
            ["set", key, value] => self.file.set(key, value),
            [key @ ("rename" | "new-ssh-address" | "new-peer-address"), ..] => {
                machines().for_each(|machine| self.file.edit(key, machine));
            }
            ["plan", ref flags @ ..] => return self.plan(flags),
            ["up", ref flags @ ..] => return self.run(Operation::Converge, flags),
            ["restart", ref flags @ ..] => return self.run(Operation::Restart, flags),
            ["leader", ref flags @ ..] => return self.run(Operation::MoveLeader, flags),
            ["drain", ref flags @ ..] => return self.run(Operation::Drain, flags),
            ["resume", ref flags @ ..] => return self.run(Operation::Resume, flags),
            ["roll", ref flags @ ..] => return self.run(Operation::Roll, flags),
            ["remove", ref flags @ ..] => return self.run(Operation::Remove, flags),
            ["restore", "--undo", ref flags @ ..] => return self.run(Operation::UndoRestore, flags),
            ["restore", ref flags @ ..] => return self.run(Operation::Restore, flags),
            ["recover", ref flags @ ..] => return self.run(Operation::Recover, flags),
            ["snapshot", name] => {
                let leader = self.world.raft().and_then(|raft| raft.leader);
                leader
                    .and_then(|id| self.world.snapshot_of(id, name))
                    .unwrap_or_else(|| self.world.save_snapshot(name, None));
            }
            ["foreign-snapshot", name] => drop(self.world.save_snapshot(name, None)),
            ["serials"] => self.world.has_serials = true,
            ["definition-1"] => self.world.make_old(&self.file),
            ["client", name, ref wishes @ ..] => self.file.set_client(name, wishes),
            ["drop-client", name] => self.file.spec.clients.iter_mut().for_each(|all| all.retain(|it| it.name != name)),
            ["no-clients"] => self.file.spec.clients = None,
            ["etcdctl-user", name] => self.world.rafts.last_mut().unwrap().auth.add_by_hand(name),
            ["other-admin"] => self.world.authority.lacks_root_name = true,
            ["issue", client] => self.world.issue(client, false),
            ["issue", client, "--no-common-name"] => self.world.issue(client, true),
            ["revoke", client] => return self.run(Operation::Revoke, &[&format!("--client={client}")]),
            ["revoked"] => {
                let names = self.world.authority.inventory.revoked().map(|(_, it)| it.name.as_str());
                return format!("{:?}\n", names.collect::<std::collections::BTreeSet<_>>());
            }
            ["disown"] => self.world.disown(),
            ["adopt"] => return self.run(Operation::Adopt, &[]),
            ["defrag"] => return self.run(Operation::Defrag(Defrag::default()), &[]),
            ["database", mebibytes] => self.world.db_size = mebibytes.parse::<u64>().unwrap() << 20,
            ["disk", path, what, ref hosts @ ..] => {
                for host in hosts {
                    self.world.change_disk(machine_called(host), path, what);
                }
            }
            ["at", ..] => self.traps.push(trap(line)),
            ["alarm", name] => self.world.alarms.push(name.to_owned()),
            [feature @ ("auth" | "v2-keys"), cutover] => {
                let raft = self.world.rafts.last_mut().unwrap();
                *(if feature == "auth" { &mut raft.auth.is_enabled } else { &mut raft.has_v2_keys }) = cutover == "on";
            }
            ["wait"] => (0..3).for_each(|_| self.world.tick()),
            ["copy-state"] => self.copy = self.folder(),
            ["swap-state"] => {
                let folder = self.folder();
                (self.world.state, self.world.trust, self.world.authority) = std::mem::replace(&mut self.copy, folder);
            }
            ["rotate"] => return self.run(Operation::Rotate(Rotation::Leaves), &[]),
            ["rotate", "--rotate-ca"] => return self.run(Operation::Rotate(Rotation::Begin), &[]),
            ["rotate", "--continue=reissue"] => return self.run(Operation::Rotate(Rotation::Reissue), &[]),
            ["rotate", "--continue=drop"] => return self.run(Operation::Rotate(Rotation::Drop), &[]),
            ["rotate", "--abort"] => return self.run(Operation::Rotate(Rotation::Abort), &[]),
            ["commit"] => self.world.commit(),
            ["checkout", commit] => self.world.team.head = commit.parse().ok(),
            ["clone", commit] => self.world.clone_at(commit.parse().unwrap()),
            ["leaves", "due"] => self.world.age_leaves(Age::Due),
            ["leaves", "expired"] => self.world.age_leaves(Age::Expired),
            ["expire-ca"] => self.world.expire_ca(),
            ["retire-ca"] => self.world.trust = Some("retired".to_owned()),
            ["lose-state"] => (self.world.state, self.world.trust) = (None, None),
            [word, ..] => machines().for_each(|machine| self.strike(word, machine)),
            [] => {}
        }
        String::new()
    }

    fn folder(&self) -> (Option<State>, Option<String>, Authority) {
        (self.world.state.clone(), self.world.trust.clone(), self.world.authority.clone())
    }

    fn strike(&mut self, word: &str, index: usize) {
        let machine = &mut self.world.machines[index];
        match word {
            "foreign-etcd" => drop(machine.conditions.insert(Condition::ForeignEtcd)),
            "limit-memory" => machine.containers.values_mut().for_each(|made| made.memory = Some(64 << 20)),
            "other-cpu" => drop(machine.conditions.insert(Condition::OtherCpu)),
            "lock" => drop(machine.conditions.insert(Condition::Locked)),
            "keep-restarting" => drop(machine.conditions.insert(Condition::KeepsRestarting)),
            "new-host-key" => drop(machine.conditions.insert(Condition::NewHostKey)),
            "other-cluster" => machine.keys_dir = Some("/etc/quorate/5a".to_owned()),
            _ => {
                word.parse::<Fault>()
                    .ok()
                    .unwrap_or_else(|| panic!("no command {word}"))
                    .strike(&mut self.world, index);
            }
        }
    }

    fn goal(&mut self, operation: Operation, flags: &[&str]) -> Goal {
        let mut goal = Goal { operation, seed: self.rng.u128(..), file: "cluster.yml".to_owned(), ..Goal::default() };
        "kim@laptop, on Monday,".clone_into(&mut goal.author);
        goal.source = self.world.snapshots.last().cloned();
        goal.adopted = self.world.adopted(&self.file).filter(|_| operation == Operation::Adopt);
        for flag in flags {
            match flag.split_once('=') {
                Some(("--allow", "drop-majority")) => goal.allow_drop_majority = true,
                Some(("--allow", "auth-off")) => goal.allow_auth_off = true,
                Some(("--allow", "revert")) => goal.allow_revert = true,
                Some(("--allow", "other-cluster")) => goal.allow_other_cluster = true,
                Some(("--allow", "downgrade")) => goal.allow_downgrade = true,
                Some(("--replace", name)) => drop(goal.replace.insert(name.to_owned())),
                Some(("--gone", name)) => goal.gone.push(name.to_owned()),
                Some(("--from", name)) => goal.from = Some(name.to_owned()),
                None if *flag == "--no-snapshot" => goal.no_snapshot = true,
                None if flag.starts_with("etcd-") => drop(goal.members.insert((*flag).to_owned())),
                None if !flag.starts_with('-') => {
                    goal.source = self.world.snapshots.iter().find(|it| it.name == *flag).cloned();
                }
                Some(("--client", name)) => name.clone_into(&mut goal.client),
                None if *flag == "--upgrade-definition" => goal.upgrade_definition = true,
                None if *flag == "--plan" => goal.plan.clone_from(&self.plan),
                None if *flag == "--new-cluster" => goal.new_cluster = true,
                _ => panic!("no flag {flag}"),
            }
        }
        goal
    }

    fn plan(&mut self, flags: &[&str]) -> String {
        let goal = self.goal(Operation::Converge, flags);
        let goal = Goal { checkout: self.world.team.checkout(), ..goal };
        let observed = Links::default().observe(&self.world, &self.file, &mut self.rng);
        let preview = preview(&goal, &self.file.spec, &observed);
        self.plan = Some(Box::new(SavedPlan::new(&goal, &self.file.spec, &observed, &preview)));
        let mut output = String::new();
        for plan_step in preview.steps {
            let margin = format!("voters {}, can lose {}", plan_step.margin.voters, plan_step.margin.can_lose());
            writeln!(output, "{} {}: {} [{margin}]", plan_step.action.word(), plan_step.member, plan_step.reason)
                .unwrap();
        }
        format!("{output}{}\n", preview.end.map_or_else(Ending::Stopped, |()| Ending::Done))
    }

    fn run(&mut self, operation: Operation, flags: &[&str]) -> String {
        let (goal, mut traps) = (self.goal(operation, flags), std::mem::take(&mut self.traps));
        let mut upset = |task: &Task, step: &Step| {
            let machine = task.host.as_ref().map(machine_of);
            let due = traps.iter().position(|trap| trap.machine == machine && step.to_string().starts_with(&trap.step));
            Some(traps.remove(due?).upset)
        };
        let (ending, log) = run::run(&mut self.world, &self.file, goal, &mut self.rng, &mut upset);
        assert!(traps.is_empty(), "the run never came to the step `{}`", traps[0].step);
        assert!(!matches!(ending, Ending::Broken(_)), "{ending}");
        let mut lines: Vec<_> = log.iter().flat_map(describe).collect();
        lines.dedup();
        format!("{}{ending}\n", lines.into_iter().map(|line| line + "\n").collect::<String>())
    }
}

/// Reads `at MACHINE STEP: UPSET`.
fn trap(line: &str) -> Trap {
    let (place, upset) = line.split_once(": ").unwrap_or_else(|| panic!("no upset in `{line}`"));
    let (machine, step) = place["at ".len()..].split_once(' ').unwrap_or_else(|| panic!("no step in `{line}`"));
    let upset = match upset.split_once(' ') {
        Some((fault, machine)) => fault.parse::<Fault>().ok().map(|fault| Upset::Fault(fault, machine_called(machine))),
        None => upset.parse::<Mishap>().ok().map(Upset::Mishap),
    };
    let machine = (machine != "local").then(|| machine_called(machine));
    Trap { machine, step: step.to_owned(), upset: upset.unwrap_or_else(|| panic!("no such upset in `{line}`")) }
}

/// What the operator would see of an entry.
fn describe(entry: &Entry) -> Vec<String> {
    match entry {
        Entry::Task(task) => {
            let plan_step = (task.action.is_listed() && !task.member.is_empty())
                .then(|| format!("{} {}: {}", task.action.word(), task.member, task.reason));
            let plan_step =
                plan_step.or_else(|| matches!(task.steps[..], [Step::Pki(_)]).then(|| task.steps[0].to_string()));
            plan_step.into_iter().chain(task.warning.iter().map(|warning| format!("warning: {warning}"))).collect()
        }
        Entry::Question(Question::Drop(members)) => members.iter().map(|(_, line)| format!("drop? {line}")).collect(),
        Entry::Question(Question::DropClients(names)) => vec![format!("drop? {}", names.join(", "))],
        Entry::Question(Question::Destroy(lines)) => lines.iter().map(|line| format!("destroy? {line}")).collect(),
        Entry::Question(Question::Rewind(lines) | Question::Proceed(lines)) => {
            lines.iter().map(|line| format!("? {line}")).collect()
        }
        Entry::Note(_) | Entry::Observation => Vec::new(),
    }
}

/// The file as it should be: its own lines, each followed by what it prints.
fn play(text: &str) -> String {
    let fresh = || Scenario {
        world: World::new(),
        file: File::new(),
        rng: Rng::with_seed(1),
        traps: Vec::new(),
        copy: Default::default(),
        plan: None,
    };
    let (mut scenario, mut played) = (fresh(), String::new());
    for line in text.lines().filter(|line| !line.starts_with('|')) {
        writeln!(played, "{line}").unwrap();
        if line == "---" {
            scenario = fresh();
        } else if !line.starts_with('#') {
            scenario.obey(line).lines().for_each(|printed| writeln!(played, "| {printed}").unwrap());
        }
    }
    played
}

#[test]
fn each_file_prints_what_it_expects() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/scenarios");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| path.extension().is_some_and(|extension| extension == "txt")).collect();
    assert!(!paths.is_empty());
    let mut differences = String::new();
    for path in paths {
        // The last of these lines names the file in which a panic happened.
        println!("{}", path.display());
        let text = std::fs::read_to_string(&path).unwrap();
        let played = play(&text);
        if std::env::var_os(REWRITE).is_some() {
            std::fs::write(&path, played).unwrap();
        } else if !played.lines().eq(text.lines()) {
            let same = played.lines().zip(text.lines()).take_while(|(now, then)| now == then).count();
            let line = |text: &str| text.lines().nth(same).unwrap_or("(nothing)").to_owned();
            let (expected, got) = (line(&text), line(&played));
            writeln!(differences, "{}:{}\n  expected: {expected}\n  got:      {got}", path.display(), same + 1)
                .unwrap();
        }
    }
    assert!(differences.is_empty(), "{differences}If the new output is right, run again with {REWRITE}=1.");
}
