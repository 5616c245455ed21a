//! One run of a command against the model, with what upsets it and how it ends.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;

use super::backend::Simulated;
use super::checker;
use super::faults::{Fault, Mishap};
use super::file::{File, letter};
use super::locks::Locks;
use super::observe::Links;
use super::world::World;
use crate::engine::{self, Options};
use crate::model::{Code, Diagnostic};
use crate::planner::{Goal, Question, Step, Task};

/// The checker judges a stage by the truth at its start, so no observation from before an upset may count as fresh.
const UPSET_TIME: Duration = Duration::from_secs(1);
pub const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub enum Upset {
    Mishap(Mishap),
    Fault(Fault, usize),
    /// The run freezes, and wakes once `up --break-lock` has ended. That run may fail to reach one machine.
    BreakLock(Option<usize>),
}

pub enum Ending {
    Done,
    Stopped(Diagnostic),
    Killed,
    /// The checker saw the promise broken.
    Broken(String),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("done"),
            Self::Stopped(diagnostic) => {
                write!(f, "error [{}]: {diagnostic}", diagnostic.code.word())?;
                diagnostic.hints.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
            }
            Self::Killed => f.write_str("killed"),
            Self::Broken(why) => write!(f, "the planner {why}"),
        }
    }
}

/// What a run did, in order.
pub enum Entry {
    Observation,
    Task(Task),
    Question(Question),
    Note(String),
}

/// All that a run's backend keeps.
pub struct Run<'a> {
    pub world: &'a mut World,
    pub file: &'a File,
    pub goal: &'a Goal,
    pub rng: &'a mut Rng,
    /// Asked before each step.
    upset: &'a mut dyn FnMut(&Task, &Step) -> Option<Upset>,
    pub links: Links,
    pub locks: Locks,
    pub log: Vec<Entry>,
    pub agreed: Vec<Question>,
    pub is_interrupted: bool,
    pub clock: Duration,
    pub observations: usize,
    /// What befalls the step that is under way.
    pub mishap: Option<Mishap>,
    /// Set when the run is killed or breaks the promise, so that the engine gets no further.
    pub cut_short: Option<Ending>,
    pub turns: Turns,
}

/// Interleaves a stage's tasks at random. Each is known by its address.
#[derive(Default)]
pub struct Turns {
    pub tasks: Vec<*const Task>,
    /// Those that are about to take a step, and whether that is a wait.
    pub ready: BTreeMap<*const Task, bool>,
    pub next: Option<*const Task>,
}

impl Turns {
    /// A wait ends only once the other tasks have got as far as they can.
    fn choose(&mut self, rng: &mut Rng) {
        self.tasks.retain(|task| self.ready.contains_key(task));
        rng.shuffle(&mut self.tasks);
        self.next = self.tasks.iter().copied().min_by_key(|task| self.ready[task]);
        assert!(self.next.is_some(), "the engine waits, and no task does");
    }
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
    let goal = Goal { checkout: world.team.checkout(), ..goal };
    let backend = Simulated(RefCell::new(Run {
        world,
        file,
        goal: &goal,
        rng,
        upset,
        links,
        locks: Locks::default(),
        log: Vec::new(),
        agreed: Vec::new(),
        is_interrupted: false,
        clock: Duration::ZERO,
        observations: 0,
        mishap: None,
        cut_short: None,
        turns: Turns::default(),
    }));
    let mut engine = pin!(engine::run(&backend, &goal, &file.spec, Options { timeout: TIMEOUT, break_lock: false }));
    loop {
        let polled = engine.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        let run = &mut *backend.0.borrow_mut();
        let ending = match (run.cut_short.take(), polled) {
            (Some(ending), _) => ending,
            (None, Poll::Ready(ending)) => run.judge(ending.diagnostic),
            (None, Poll::Pending) => {
                run.turns.choose(run.rng);
                continue;
            }
        };
        if matches!(ending, Ending::Done) {
            run.world.team.finish(&goal);
        }
        return (ending, std::mem::take(&mut run.log));
    }
}

impl Run<'_> {
    fn judge(&self, diagnostic: Option<Diagnostic>) -> Ending {
        match diagnostic {
            Some(diagnostic) if diagnostic.code == Code::Internal => {
                Ending::Broken(format!("is at a loss: {diagnostic}"))
            }
            Some(diagnostic) => Ending::Stopped(diagnostic),
            None => checker::done(self.world, self.file, self.goal, &self.links.dropped)
                .map_or_else(Ending::Broken, |()| Ending::Done),
        }
    }

    pub fn draw_upset(&mut self, task: &Task, step: &Step) -> Result<Option<Mishap>, Ending> {
        if self.world.in_flight.is_some() && self.rng.u8(..3) == 0 {
            self.log.push(Entry::Note("the call in flight lands".to_owned()));
            self.world.land();
            self.clock += UPSET_TIME;
        }
        let Some(upset) = (self.upset)(task, step) else { return Ok(None) };
        self.clock += UPSET_TIME;
        let what = match upset {
            Upset::Mishap(mishap) => <&str>::from(mishap).to_owned(),
            Upset::Fault(fault, machine) => format!("{} {}", <&str>::from(fault), letter(machine)),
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
}
