//! The state folder as one run sees it: with what the run was given, and behind the run's locks.

use std::sync::OnceLock;

use quorate_adapters::pki::Authority;
use quorate_core::model::{Diagnostic, State};

use crate::state::{Keys, StateFolder};

pub struct Store<'a> {
    folder: &'a StateFolder,
    /// The state folder, once this run has shut out those that had the locks before.
    pub(super) fenced: OnceLock<StateFolder>,
    /// The CA or certificates that this run was given, until a step has put them in the state folder.
    pub supplied: OnceLock<Authority>,
    /// What the hosts say that a lost state folder held.
    pub borrowed: OnceLock<(State, Keys)>,
}

impl<'a> Store<'a> {
    pub(super) fn new(folder: &'a StateFolder) -> Self {
        Self { folder, fenced: OnceLock::new(), supplied: OnceLock::new(), borrowed: OnceLock::new() }
    }

    /// The state folder, for writing.
    pub fn folder(&self) -> &StateFolder {
        self.fenced.get().unwrap_or(self.folder)
    }

    pub fn state(&self) -> Result<Option<State>, Diagnostic> {
        self.borrowed.get().map_or_else(|| self.folder.state(), |(state, _)| Ok(Some(state.clone())))
    }

    pub fn keys(&self) -> Result<Keys, Diagnostic> {
        match self.borrowed.get() {
            Some((_, keys)) => Ok(keys.clone()),
            None => Ok(self.folder.keys()?.with(self.supplied.get())),
        }
    }

    pub fn supply(&self, authority: Option<Authority>) {
        if let Some(authority) = authority {
            self.supplied.get_or_init(|| authority);
        }
    }
}
