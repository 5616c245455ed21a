//! One run's locks in the model, and what the run hears of them.

use std::collections::{BTreeMap, BTreeSet};

use super::file::{machine_of, ssh_addresses};
use crate::model::{Access, Code, Diagnostic, HostId, Observed};
use crate::planner::{LockState, Step};

/// The machines on which a run has taken the lock, and those on which another run has broken it.
#[derive(Default)]
pub struct Locks {
    pub taken: BTreeSet<usize>,
    pub broken: BTreeSet<usize>,
}

impl Locks {
    /// Returns whether any is new.
    pub fn take(&mut self, observed: &Observed) -> bool {
        let before = self.taken.len();
        self.taken.extend(observed.hosts.iter().filter(|(_, host)| host.is_ok()).map(|(id, _)| machine_of(id)));
        self.taken.len() > before
    }

    pub fn states(&self, unreachable: &BTreeSet<usize>) -> BTreeMap<HostId, LockState> {
        let states = self.taken.iter().map(|machine| {
            let state = match (self.broken.contains(machine), unreachable.contains(machine)) {
                (true, _) => LockState::Broken,
                (_, true) => LockState::Unknown(Diagnostic::new(Code::Unreachable, "connection timed out")),
                _ => LockState::Held,
            };
            (Access { address: ssh_addresses(*machine)[0].clone(), ..Access::default() }.id(), state)
        });
        states.collect()
    }

    /// The checker's rule, for a step that the run goes on to take.
    pub fn judge(&self, step: &Step) -> Result<(), String> {
        if self.broken.is_empty() || !step.writes() {
            return Ok(());
        }
        Err(format!("goes on after its lock was broken, to {step}"))
    }
}
