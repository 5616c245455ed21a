//! What a command carries through its steps: whom to tell, when to give up, and whether it has changed anything.

use std::cell::Cell;
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic, MemberId};
use serde::Serialize;
use tokio::sync::watch;

use super::Manifest;

const ASK_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Tell<'a> {
    Note(&'a str),
    Warning(&'a str),
}

pub struct Run<'a> {
    tell: &'a dyn Fn(Tell),
    interruption: watch::Receiver<bool>,
    /// How long a wait may go without progress.
    pub timeout: Duration,
    pub is_dry: bool,
    has_changed: Cell<bool>,
    is_undoing: Cell<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Written,
    Unchanged,
    Joined,
    Removed,
    Absent,
    LastMember,
}

/// How a command on one member ended.
pub struct Done {
    pub outcome: Outcome,
    pub id: Option<MemberId>,
    pub name: Option<String>,
    pub peer_url: String,
    /// What was written, or would be.
    pub manifest: Option<Manifest>,
}

impl Done {
    pub(super) fn of(outcome: Outcome, id: Option<MemberId>, manifest: Manifest) -> Self {
        Self { outcome, id, name: Some(manifest.name()), peer_url: manifest.peer_url(), manifest: Some(manifest) }
    }
}

impl<'a> Run<'a> {
    pub fn new(tell: &'a dyn Fn(Tell), interruption: watch::Receiver<bool>, timeout: Duration, is_dry: bool) -> Self {
        Self { tell, interruption, timeout, is_dry, has_changed: Cell::new(false), is_undoing: Cell::new(false) }
    }

    pub fn note(&self, text: &str) {
        (self.tell)(Tell::Note(text));
    }

    pub fn warn(&self, text: &str) {
        (self.tell)(Tell::Warning(text));
    }

    pub fn has_changed(&self) -> bool {
        self.has_changed.get()
    }

    /// Comes before each change, and is the safe point at which a signal ends the run.
    pub(super) fn will_change(&self) -> Result<(), Diagnostic> {
        self.go_on()?;
        self.has_changed.set(true);
        Ok(())
    }

    /// From here on the run puts things back, which a first signal doesn't stop.
    pub(super) fn begin_undo(&self) {
        self.is_undoing.set(true);
    }

    /// The gap between two observations.
    pub(super) async fn pause(&self) -> Result<(), Diagnostic> {
        tokio::time::sleep(ASK_EVERY).await;
        self.go_on()
    }

    fn go_on(&self) -> Result<(), Diagnostic> {
        if *self.interruption.borrow() && !self.is_undoing.get() {
            return Err(Diagnostic::new(Code::Interrupted, "interrupted"));
        }
        Ok(())
    }
}
