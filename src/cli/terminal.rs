//! The operator at a terminal or in a pipeline: progress, questions and Ctrl-C.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{IsTerminal, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use quorate_adapters::util::lock;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Secret};
use quorate_core::planner::{Action, Question, Task};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use super::args::Global;
use super::render::printable;
use super::timings::Timings;
use crate::session::Ui;

const CTRL_C: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Quiet,
    /// A spinner for each member that is being worked on, and a line for each thing done.
    Live,
    Lines,
    EveryStep,
}

pub struct Terminal {
    progress: Progress,
    says_yes: bool,
    bars: MultiProgress,
    shown: Mutex<Shown>,
    interrupted: watch::Sender<bool>,
    is_asking: AtomicBool,
    timings: Option<Mutex<Timings>>,
}

#[derive(Default)]
struct Shown {
    spinners: BTreeMap<String, ProgressBar>,
    /// The last task and the last wait that each member was announced with. A retry says neither again.
    announced: BTreeMap<(String, bool), String>,
    warnings: BTreeSet<String>,
    cluster_name: String,
}

impl Terminal {
    pub fn new(global: &Global) -> Self {
        let bars = MultiProgress::new();
        let progress = match (global.quiet, global.verbose) {
            (true, _) => Progress::Quiet,
            (_, 1..) => Progress::EveryStep,
            _ if bars.is_hidden() => Progress::Lines,
            _ => Progress::Live,
        };
        let interrupted = watch::channel(false).0;
        Self {
            progress,
            says_yes: global.yes,
            bars,
            shown: Mutex::default(),
            interrupted,
            is_asking: AtomicBool::new(false),
            timings: global.timings.then(|| Mutex::new(Timings::new(Instant::now()))),
        }
    }

    /// Sets the name that the operator must type to destroy the cluster. An empty one needs no typing.
    pub fn expect_name(&self, name: &str) {
        name.clone_into(&mut lock(&self.shown).cluster_name);
    }

    /// From here on, the first signal stops the run at a safe point and the second ends the process.
    pub fn catch_signals(self: &Arc<Self>) {
        // A terminal that closes may send two, and nobody is left to want the run ended at once. Under nohup there is none.
        if let Some(mut hangups) = std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup()).ok()).flatten()
        {
            let terminal = Arc::clone(self);
            tokio::spawn(async move { hangups.recv().await.map(|()| terminal.interrupted.send_replace(true)) });
        }
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (Ok(mut signals), terminal) = (signal(kind), Arc::clone(self)) else { continue };
            tokio::spawn(async move {
                while signals.recv().await.is_some() {
                    if terminal.interrupted.send_replace(true) || terminal.is_asking.load(Ordering::Relaxed) {
                        exit_at_once();
                    }
                    terminal.line("Stopping at the next safe point. Press Ctrl-C again to exit at once.");
                }
            });
        }
    }

    /// Writes a line to stderr, above any spinners. A closed stderr must not end a run half-way.
    pub fn line(&self, text: &str) {
        self.bars.suspend(|| drop(std::io::stderr().write_all(format!("{text}\n").as_bytes())));
    }

    /// Takes the spinners off the screen.
    pub fn finish(&self) {
        std::mem::take(&mut lock(&self.shown).spinners).values().for_each(ProgressBar::finish_and_clear);
    }

    pub fn show_timings(&self) {
        self.timings.iter().for_each(|timings| self.line(&lock(timings).render(Instant::now())));
    }

    fn time(&self, member: &str, step: Option<String>) {
        self.timings.as_ref().inspect(|timings| lock(timings).mark(Instant::now(), member, step));
    }

    fn spin(&self, member: &str, text: &str) {
        let mut shown = lock(&self.shown);
        let spinner = shown.spinners.entry(member.to_owned()).or_insert_with(|| {
            let observe = ProgressStyle::with_template("{spinner:.cyan} {wide_msg}")
                .unwrap_or_else(|_| ProgressStyle::default_spinner());
            let spinner = self.bars.add(ProgressBar::new_spinner().with_style(observe));
            spinner.enable_steady_tick(Duration::from_millis(100));
            spinner
        });
        spinner.set_message(about(member, text));
    }

    /// A bar on a terminal, and else one line at the start.
    fn show_transfer(&self, what: &str, done: u64, total: u64) {
        self.stop_spinning("");
        let known = lock(&self.shown).spinners.get(what).cloned();
        let bar = known.unwrap_or_else(|| {
            let bar = if self.progress == Progress::Live {
                let amount = if total == 0 { "{bytes}" } else { "{bar:24.cyan} {bytes}/{total_bytes}" };
                let observe = ProgressStyle::with_template(&format!("{amount} {{wide_msg}}"));
                self.bars
                    .add(ProgressBar::new(total).with_style(observe.unwrap_or_else(|_| ProgressStyle::default_bar())))
            } else {
                self.line(&printable(what));
                ProgressBar::hidden()
            };
            bar.set_message(printable(what));
            lock(&self.shown).spinners.insert(what.to_owned(), bar.clone());
            bar
        });
        bar.set_length(total);
        bar.set_position(done);
    }

    fn stop_spinning(&self, member: &str) {
        lock(&self.shown).spinners.remove(member).inspect(ProgressBar::finish_and_clear);
    }

    fn announce(&self, task: &Task, is_wait: bool, text: &str) {
        let last = lock(&self.shown).announced.insert((task.member.clone(), is_wait), text.to_owned());
        if last.as_deref() != Some(text) {
            self.line(text);
        }
    }

    fn show_progress(&self, event: Event) {
        let (is_live, is_verbose) = (self.progress == Progress::Live, self.progress == Progress::EveryStep);
        match event {
            Event::Note(text) => self.line(&printable(text)),
            Event::Observing if is_live => self.spin("", "looking at the hosts"),
            Event::TaskBegan(task) => {
                self.stop_spinning("");
                if is_verbose || !matches!(task.action, Action::Tidy | Action::Record | Action::Save | Action::Read) {
                    let doing = format!("{} {}", task.action.progress(), task.member);
                    self.announce(task, false, &about(if task.member.is_empty() { "" } else { &doing }, &task.reason));
                }
            }
            Event::StepBegan(task, step) if is_live => self.spin(&task.member, &step.to_string()),
            Event::StepBegan(task, step) if is_verbose => self.line(&about(&task.member, &format!("begin: {step}"))),
            Event::StepEnded(task, step, failure) if is_verbose => {
                self.line(&about(
                    &task.member,
                    &format!("{}: {step}", if failure.is_none() { "done" } else { "failed" }),
                ));
            }
            Event::Waiting(task, why) if is_live => self.spin(&task.member, &format!("waiting: {why}")),
            Event::Waiting(task, why) => self.announce(task, true, &about(&task.member, &format!("waiting: {why}"))),
            Event::Transfer(what, done, total) => self.show_transfer(what, done, total),
            Event::TransferEnded(what) => self.stop_spinning(what),
            Event::TaskEnded(task, diagnostic) => {
                self.stop_spinning(&task.member);
                diagnostic
                    .inspect(|diagnostic| self.line(&about(&task.member, &format!("failed: {}", diagnostic.message))));
            }
            _ => {}
        }
    }

    fn warn(&self, text: &str) {
        for text in text.lines().filter(|text| lock(&self.shown).warnings.insert((*text).to_owned())) {
            self.line(&format!("{} {}", style("warning:").for_stderr().yellow().bold(), printable(text)));
        }
    }

    fn while_asking<T>(&self, ask: impl FnOnce() -> T) -> T {
        self.finish();
        self.is_asking.store(true, Ordering::Relaxed);
        self.time("?", Some("wait for an answer".to_owned()));
        let answer = ask();
        self.time("?", None);
        self.is_asking.store(false, Ordering::Relaxed);
        answer
    }

    /// Asks on stderr and reads a line of stdin. `None` is the end of the input.
    pub fn ask(&self, prompt: &str) -> Option<String> {
        self.while_asking(|| {
            let _ = write!(std::io::stderr(), "{prompt}");
            let mut line = String::new();
            (std::io::stdin().read_line(&mut line).ok()? > 0).then(|| line.trim().to_owned())
        })
    }

    fn list<'a>(&self, heading: &str, lines: impl Iterator<Item = &'a String>) {
        self.line(heading);
        lines.for_each(|line| self.line(&format!("  {}", printable(line))));
    }
}

fn exit_at_once() -> ! {
    let _ = writeln!(std::io::stderr(), "\nInterrupted. Run the command again to finish.");
    std::process::exit(1);
}

/// Reads a line from the terminal. Ctrl-C ends the line instead of the process, so that echo is always put back.
fn read_unechoed(prompt: &str) -> Option<String> {
    let mut tty =
        std::io::stderr().is_terminal().then(|| File::options().read(true).write(true).open("/dev/tty").ok())??;
    let usual = tcgetattr(&tty).ok()?;
    let mut hidden = usual.clone();
    hidden.local_modes.remove(LocalModes::ECHO | LocalModes::ISIG);
    hidden.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
    tcsetattr(&tty, OptionalActions::Now, &hidden).ok()?;
    let mut line = [0; 4096];
    let length = tty.write_all(prompt.as_bytes()).and_then(|()| tty.read(&mut line));
    let _ = tcsetattr(&tty, OptionalActions::Now, &usual);
    let _ = tty.write_all(b"\n");
    Some(String::from_utf8_lossy(&line[..length.ok()?]).into_owned())
}

fn about(member: &str, text: &str) -> String {
    if member.is_empty() {
        printable(text)
    } else {
        format!("{} {}", style(printable(member) + ":").for_stderr().bold(), printable(text))
    }
}

impl Ui for Terminal {
    fn tell(&self, event: Event) {
        event.warning().inspect(|text| self.warn(text));
        match event {
            Event::StepBegan(task, step) => self.time(&task.member, Some(step.to_string())),
            Event::StepEnded(task, ..) => self.time(&task.member, None),
            Event::Transfer(what, ..) => self.timings.iter().for_each(|it| lock(it).transfer(Instant::now(), what)),
            Event::TransferEnded(what) => self.time(what, None),
            _ => {}
        }
        if self.progress != Progress::Quiet {
            self.show_progress(event);
        }
    }

    fn warnings(&self) -> Vec<String> {
        lock(&self.shown).warnings.iter().cloned().collect()
    }

    fn confirm(&self, question: &Question) -> Result<(), Diagnostic> {
        let can_ask = std::io::stdin().is_terminal();
        let declined = |what: &str| {
            let diagnostic = Diagnostic::new(Code::Unconfirmed, format!("the {what} wasn't confirmed"));
            Err(if can_ask { diagnostic } else { diagnostic.hint("with no terminal to ask on, pass `--yes`") })
        };
        let is_yes = |prompt| can_ask && self.ask(prompt).is_some_and(|it| ["y", "yes"].contains(&&*it.to_lowercase()));
        match question {
            Question::Drop(_) | Question::DropClients(_) if self.says_yes => Ok(()),
            Question::Drop(members) => {
                self.list(
                    "These members will leave the cluster, and their data will be deleted:",
                    members.iter().map(|(_, line)| line),
                );
                if is_yes("Remove them? [y/N] ") { Ok(()) } else { declined("removal") }
            }
            Question::DropClients(names) => {
                self.list(
                    "These clients will lose their access, and their certificates will be revoked:",
                    names.iter(),
                );
                if is_yes("Drop them? [y/N] ") { Ok(()) } else { declined("removal") }
            }
            Question::Rewind(lines) | Question::Proceed(lines) => {
                if let Some((heading, rest)) =
                    lines.split_first().filter(|_| !self.says_yes || self.progress != Progress::Quiet)
                {
                    self.list(&printable(heading), rest.iter());
                }
                if self.says_yes || is_yes("Go on? [y/N] ") { Ok(()) } else { declined("change") }
            }
            Question::Destroy(hosts) => {
                let name = lock(&self.shown).cluster_name.clone();
                let is_agreed = self.says_yes || name.is_empty();
                if !is_agreed || self.progress != Progress::Quiet {
                    self.list("This destroys the cluster and all of its data:", hosts.iter());
                }
                if is_agreed
                    || (can_ask && self.ask(&format!("Type the cluster's name, {name}, to go on: ")) == Some(name))
                {
                    return Ok(());
                }
                declined("removal")
            }
        }
    }

    fn passphrase(&self, prompt: &str) -> Option<Secret> {
        let typed = self.while_asking(|| read_unechoed(prompt))?;
        if typed.ends_with(CTRL_C as char) {
            exit_at_once();
        }
        Some(Secret::new(typed.trim_end_matches(['\r', '\n'])))
    }

    fn interruption(&self) -> watch::Receiver<bool> {
        self.interrupted.subscribe()
    }
}
