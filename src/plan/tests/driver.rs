//! One run of a command against the model, driven as the real loop drives the planner.

use std::fmt;

use fastrand::Rng;

use super::faults::{Fault, Mishap};
use super::file::{File, letter, machine_of, ssh_addresses};
use super::locks::Locks;
use super::machine::{Condition, Made};
use super::observe::Links;
use super::world::World;
use super::{checker, disks, last_copy, tls};
use crate::model::{Code, HostId, Observed, Trouble};
use crate::plan::{Decision, Goal, History, HostStep, Question, Ready, Stage, Step, Task, Wait, plan};

/// Enough to repair and then replace each of nine members.
const MOST_STAGES: usize = 250;
/// How often a membership call is tried before the run's timeout is up.
const MOST_TRIES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Upset {
    Mishap(Mishap),
    Fault(Fault, usize),
    /// The run freezes, and wakes once `up --break-lock` has ended. That run may fail to reach one machine.
    BreakLock(Option<usize>),
}

pub enum Ending {
    Done,
    Stopped(Trouble),
    Interrupted,
    Killed,
    /// The checker saw the promise broken.
    Broken(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Stopped(trouble) => {
                write!(f, "error [{}]: {trouble}", trouble.code.word())?;
                trouble.hints.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
            }
            Self::Interrupted => f.write_str("interrupted"),
            Self::Killed => f.write_str("killed"),
            Self::Broken(why) => write!(f, "the planner {why}"),
        }
    }
}

/// What a run did, in order.
pub enum Entry {
    Task(Task),
    Question(Question),
    Note(String),
}

pub struct Driver<'a> {
    world: &'a mut World,
    file: &'a File,
    rng: &'a mut Rng,
    /// Asked before each step.
    upset: &'a mut dyn FnMut(&Task, &Step) -> Option<Upset>,
    goal: Goal,
    links: Links,
    locks: Locks,
    history: History,
    unanswered: Vec<Step>,
    is_interrupted: bool,
    /// The last look, where the loop would take no new one.
    kept_look: Option<Observed>,
    log: Vec<Entry>,
}

/// Runs a command to its end, answering each question with yes.
pub fn run(
    world: &mut World,
    file: &File,
    goal: Goal,
    rng: &mut Rng,
    upset: &mut dyn FnMut(&Task, &Step) -> Option<Upset>,
) -> (Ending, Vec<Entry>) {
    run_with(Links::default(), world, file, goal, rng, upset)
}

fn run_with(
    links: Links,
    world: &mut World,
    file: &File,
    goal: Goal,
    rng: &mut Rng,
    upset: &mut dyn FnMut(&Task, &Step) -> Option<Upset>,
) -> (Ending, Vec<Entry>) {
    let (history, unanswered, log) = (History::default(), Vec::new(), Vec::new());
    let mut driver = Driver {
        world,
        file,
        rng,
        upset,
        goal,
        links,
        locks: Locks::default(),
        history,
        unanswered,
        is_interrupted: false,
        kept_look: None,
        log,
    };
    let ending = (0..MOST_STAGES).find_map(|_| driver.turn().err());
    (ending.unwrap_or_else(|| Ending::Broken("the run doesn't end".to_owned())), driver.log)
}

impl Driver<'_> {
    fn turn(&mut self) -> Result<(), Ending> {
        self.locks.check(&self.links.dropped).map_err(Ending::Stopped)?;
        self.goal.is_interrupted = self.is_interrupted;
        let decide = |observed| (plan(&self.goal, &self.file.spec, &observed, &self.history), observed);
        let kept = self.kept_look.take().filter(|_| !self.is_interrupted).map(decide);
        let (decision, observed) = kept.filter(|(decision, _)| decision.only_adds()).unwrap_or_else(|| {
            self.world.unseen.clear();
            decide(self.links.observe(self.world, self.file, self.rng))
        });
        match decision {
            Decision::Done => {
                checker::done(self.world, self.file, &self.goal, &self.links.dropped).map_err(Ending::Broken)?;
                Err(Ending::Done)
            }
            Decision::Stop(trouble) => Err(Ending::Stopped(trouble)),
            Decision::Ask(_) if self.is_interrupted => Err(Ending::Interrupted),
            Decision::Ask(question) => {
                self.log.push(Entry::Question(question.clone()));
                self.goal.agreed.push(question);
                Ok(())
            }
            Decision::Run(stage) if self.is_interrupted && !stage.tasks.iter().all(|task| self.may_follow(task)) => {
                Err(Ending::Interrupted)
            }
            Decision::Run(stage) => {
                self.log.extend(stage.tasks.iter().cloned().map(Entry::Task));
                checker::stage(self.world, self.file, &self.goal, &self.links.dropped, &stage)
                    .map_err(Ending::Broken)?;
                last_copy::note_forfeit(self.world, &self.goal);
                last_copy::stage(self.world, &stage).map_err(Ending::Broken)?;
                disks::check_stage(self.world, self.file, &stage).map_err(Ending::Broken)?;
                stage.tasks.iter().filter_map(|task| task.warning.as_ref()).for_each(|warning| self.warn(warning));
                if stage.steps().any(Step::writes) {
                    self.locks.take(&observed);
                }
                self.run_stage(&stage)?;
                let saved = stage.mere_bookkeeping(&self.file.spec, &observed, &self.history);
                self.kept_look = saved.map(|state| Observed { state: Some(state.clone()), ..observed });
                Ok(())
            }
        }
    }

    /// A warning comes before its task, which may be the last that knows of the hosts that it names.
    fn warn(&mut self, warning: &str) {
        for (index, machine) in self.world.machines.iter_mut().enumerate() {
            let is_named = ssh_addresses(index).iter().any(|address| warning.contains(&format!("({address})")));
            machine.conditions.extend(is_named.then_some(Condition::GivenUp));
        }
    }

    /// Whether a task may still run after Ctrl-C.
    fn may_follow(&self, task: &Task) -> bool {
        let brings_back = |step: &Step| match step {
            Step::Host(host, HostStep::Start | HostStep::Await(_)) => {
                self.history.on(host).any(|event| matches!(event.step, Step::Host(_, HostStep::Stop)))
            }
            _ => false,
        };
        let only_waits = task.steps.iter().all(|step| matches!(step, Step::Host(_, HostStep::Await(_))));
        task.action.settles() || (task.steps.iter().all(brings_back) && (!only_waits || task.action.must_finish()))
    }

    /// Interleaves the tasks at random. A wait ends only once the other tasks have got as far as they can.
    fn run_stage(&mut self, stage: &Stage) -> Result<(), Ending> {
        let mut tasks: Vec<_> = stage.tasks.iter().map(|task| (task, task.steps.as_slice())).collect();
        loop {
            tasks.retain(|(_, steps)| !steps.is_empty());
            self.rng.shuffle(&mut tasks);
            let next = tasks.iter_mut().min_by_key(|(_, steps)| matches!(steps[0], Step::Host(_, HostStep::Await(_))));
            let Some((task, steps)) = next else { return Ok(()) };
            let goes_on = self.step(task, &steps[0])?;
            *steps = if goes_on { &steps[1..] } else { &[] };
        }
    }

    /// Says whether the task goes on.
    fn step(&mut self, task: &Task, step: &Step) -> Result<bool, Ending> {
        let mishap = self.draw_upset(task, step)?;
        self.locks.check(&self.links.dropped).map_err(Ending::Stopped)?;
        self.locks.judge(step).map_err(Ending::Broken)?;
        self.is_interrupted |= mishap == Some(Mishap::CtrlC);
        if mishap == Some(Mishap::KillBefore) {
            return Err(Ending::Killed);
        }
        let is_pull = matches!(step, Step::Host(_, HostStep::FetchImage(_)));
        if self.is_interrupted && !task.action.must_finish() && step.can_be_cut_short() && !is_pull {
            return Ok(false);
        }
        checker::step(self.world, &self.goal, &self.links.dropped, step).map_err(Ending::Broken)?;
        tls::check_step(self.world, &self.goal, step).map_err(Ending::Broken)?;
        let outcome = self.perform(step, mishap);
        tls::check_world(self.world).map_err(Ending::Broken)?;
        super::revocation::check_world(self.world).map_err(Ending::Broken)?;
        checker::note_consent(self.world, &self.goal);
        last_copy::note_forfeit(self.world, &self.goal);
        checker::world(self.world).map_err(Ending::Broken)?;
        if matches!(mishap, Some(Mishap::KillDuring | Mishap::KillAfter)) {
            return Err(Ending::Killed);
        }
        if let Err(trouble) = &outcome {
            self.log.push(Entry::Note(format!("{}: can't {step}: {}", task.member, trouble.message)));
            if matches!(step, Step::Member(..)) && mishap != Some(Mishap::Fail) {
                self.unanswered.push(step.clone());
                if self.unanswered.iter().filter(|it| *it == step).count() < MOST_TRIES {
                    return Ok(false);
                }
            }
        }
        let goes_on = outcome.is_ok();
        self.history.push(task, step, outcome);
        Ok(goes_on)
    }

    fn draw_upset(&mut self, task: &Task, step: &Step) -> Result<Option<Mishap>, Ending> {
        if self.world.in_flight.is_some() && self.rng.u8(..3) == 0 {
            self.log.push(Entry::Note("the call in flight lands".to_owned()));
            self.world.land();
        }
        let Some(upset) = (self.upset)(task, step) else { return Ok(None) };
        let what = match upset {
            Upset::Mishap(mishap) => mishap.word().to_owned(),
            Upset::Fault(fault, machine) => format!("{} {}", fault.word(), letter(machine)),
            Upset::BreakLock(_) => "break-lock".to_owned(),
        };
        self.log.push(Entry::Note(format!("{what}, at: {} {step}", task.member)));
        match upset {
            Upset::Mishap(mishap) => return Ok(Some(mishap)),
            Upset::Fault(fault, machine) => {
                fault.strike(self.world, machine);
                self.links.dropped.extend(fault.drops_link().then_some(machine));
            }
            Upset::BreakLock(unreached) => self.break_lock(unreached)?,
        }
        Ok(None)
    }

    /// Has another run break this one's locks and do its work. Each host that it reaches cuts this run off.
    fn break_lock(&mut self, unreached: Option<usize>) -> Result<(), Ending> {
        let reached = self.locks.taken.iter().filter(|it| Some(**it) != unreached && !self.links.dropped.contains(it));
        self.locks.broken.extend(reached);
        if self.locks.broken.is_empty() {
            return Ok(());
        }
        self.links.dropped.extend(&self.locks.broken);
        let mut links = Links::default();
        links.dropped.extend(unreached);
        let goal = Goal { seed: self.rng.u128(..), file: self.goal.file.clone(), ..Goal::default() };
        let (ending, log) = run_with(links, self.world, self.file, goal, self.rng, &mut |_, _| None);
        self.log.extend(log);
        self.log.push(Entry::Note(format!("the first run wakes, after the other's end: {ending}")));
        if matches!(ending, Ending::Broken(_)) { Err(ending) } else { Ok(()) }
    }

    fn perform(&mut self, step: &Step, mishap: Option<Mishap>) -> Result<(), Trouble> {
        let code = match step {
            Step::Host(..) => Code::Docker,
            Step::Member(..) => Code::Etcd,
            _ => Code::State,
        };
        let failure = Err(Trouble::new(code, "input/output error"));
        let is_halved = matches!(mishap, Some(Mishap::FailHalfway | Mishap::KillDuring));
        match step {
            _ if mishap == Some(Mishap::Fail) => return failure,
            Step::Host(host, step) if is_halved => {
                let machine = self.links.reach(self.world, host)?;
                self.world.machines[machine].apply_half(step);
                self.world.tick();
                return failure;
            }
            Step::Host(host, step) => self.on_host(host, step)?,
            Step::Member(via, step) => {
                let process = self.world.runner(*via).and_then(|index| self.world.machines[index].process.as_ref());
                let raft = process.map(|process| process.raft).filter(|raft| self.world.rafts[*raft].serves(*via));
                let timeout = Trouble::new(Code::Timeout, "request timed out");
                let Some(raft) = raft else { return Err(timeout) };
                if is_halved || mishap == Some(Mishap::CommitLate) {
                    self.world.land();
                    self.world.in_flight = Some((raft, step.clone()));
                    return Err(timeout);
                }
                self.world.call(raft, step).map_err(|refusal| Trouble::new(Code::Timeout, refusal))?;
            }
            _ if is_halved => return failure,
            Step::SaveSnapshot(member, label) => {
                self.world.snapshot_of(*member, label).ok_or_else(|| Trouble::new(Code::Snapshot, "it has stopped"))?;
            }
            Step::OpenSnapshot(_) => {}
            Step::MakePki if self.goal.takeover.is_some() => self.world.trust = self.world.members_trust(),
            Step::MakePki => {
                self.world.trust = Some(format!("ca{}", self.world.serial()));
                self.world.authority = tls::Authority::default();
            }
            Step::Pki(step) => self.world.change_pki(*step),
            Step::SaveState(state) => self.world.state = Some((**state).clone()),
            Step::SaveInventory(inventory) => self.world.authority.inventory.merge(inventory),
            Step::ForgetState => (self.world.state, self.world.trust) = (None, None),
        }
        if mishap == Some(Mishap::LoseReply) { failure } else { Ok(()) }
    }

    fn on_host(&mut self, host: &HostId, step: &HostStep) -> Result<(), Trouble> {
        let machine = self.links.reach(self.world, host)?;
        let outcome = self.world.machines[machine].apply(step);
        self.world.write_certs(machine, step);
        self.world.write_lists(machine, step);
        match step {
            HostStep::FetchImage(image) if outcome.is_ok() => drop(self.links.fetched.insert((machine, image.clone()))),
            HostStep::Fill(filling) => self.world.fill(machine, filling),
            HostStep::ReadLog(life) => {
                self.links.log_ends.insert(machine, self.world.machines[machine].log(life)?.end().1);
            }
            HostStep::Salvage { life, label, .. } => {
                let end = self.world.machines[machine].log(life)?.end();
                let is_read = self.history.log_reading(host).map(Result::is_ok);
                let is_current = is_read == Some(true) && self.links.log_ends.get(&machine) == Some(&end.1);
                assert!(is_current || is_read == Some(false), "the copy has an outdated log");
                self.links.salvaged.insert(machine, self.world.save_snapshot(label, Some(end)));
            }
            HostStep::Await(wait) => return self.wait(host, wait),
            HostStep::AwaitLine(line) => {
                (0..3).for_each(|_| self.world.tick());
                let raft = self.world.machines[machine].process.as_ref().map(|it| &self.world.rafts[it.raft]);
                if raft.is_none_or(|raft| raft.line != *line) {
                    return Err(Trouble::new(Code::Timeout, "the cluster's version is another"));
                }
            }
            _ => self.world.tick(),
        }
        outcome
    }

    fn wait(&mut self, host: &HostId, wait: &Wait) -> Result<(), Trouble> {
        self.world.tick();
        let machine = &self.world.machines[machine_of(host)];
        let Some(process) = &machine.process else {
            let exited = Trouble::new(Code::Exited, "etcd exited");
            let has_bad_flag = machine.current().is_some_and(Made::has_bad_flag);
            return Err(if has_bad_flag {
                exited.cause("flag provided but not defined: -no-such-flag")
            } else if machine.is_outgrown() {
                Trouble { code: Code::Outgrown, ..exited }.cause("its version is lower than the cluster's")
            } else {
                exited
            });
        };
        if wait.ready == Ready::Steady && machine.is(super::machine::Condition::KeepsRestarting) {
            return Err(Trouble::new(Code::Exited, "etcd keeps exiting"));
        }
        let raft = &self.world.rafts[process.raft];
        let has_caught_up = raft.leader.is_some() && raft.connected.contains(&wait.member);
        let is_ready = raft.serves(wait.member) || (wait.ready == Ready::CaughtUp && has_caught_up);
        if is_ready && process.sees_keys && process.member == wait.member && self.world.admits_admin(machine) {
            Ok(())
        } else {
            Err(Trouble::new(Code::Timeout, "it answered no linearizable read in time"))
        }
    }
}
