//! Says whether a run may still change anything, from how its locks stand.

use std::collections::BTreeMap;

use super::{HostStep, Step};
use crate::model::{Code, Diagnostic, HostId};

/// How a lock that this run took stands now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LockState {
    Held,
    /// It ended while the connection was open.
    Broken,
    /// The host closed the connection. The lock went with it, and another run may have it now.
    Closed,
    /// The host doesn't say.
    Unknown(Diagnostic),
}

impl Step {
    /// Whether a host must be asked for its lock before this step.
    ///
    /// Whoever broke the lock may not have reached the step's host, so a step that takes something away asks them all.
    /// The others don't wait for a host that has gone silent: a member may be down until they have run.
    pub fn asks_for_lock(&self, host: &HostId) -> bool {
        use HostStep::{Delete, Drain, EmptyFolder, Restart, RunCommand, Stop};
        match self {
            _ if !self.writes() => false,
            Self::Host(_, Stop | Drain | Restart | RunCommand | Delete(_) | EmptyFolder(_)) => true,
            Self::Host(own, _) => own == host,
            _ => true,
        }
    }
}

/// Fails if another run may have taken the cluster over. A host that can't be asked has no say, unless none can be.
pub fn check_locks(locks: &BTreeMap<HostId, LockState>) -> Result<(), Diagnostic> {
    let hosts = |wanted: LockState| {
        locks.iter().filter(|(_, state)| **state == wanted).map(|(host, _)| host.to_string()).collect::<Vec<_>>()
    };
    let (broken, closed) = (hosts(LockState::Broken), hosts(LockState::Closed));
    if !broken.is_empty() {
        return Err(Diagnostic::lock_lost(format!("this run's lock on {} was broken", broken.join(", "))));
    }
    if 2 * closed.len() > locks.len() {
        return Err(Diagnostic::lock_lost(format!(
            "this run's lock on {} went with its connection",
            closed.join(", ")
        )));
    }
    if locks.is_empty() || !hosts(LockState::Held).is_empty() {
        return Ok(());
    }
    let causes = locks.iter().filter_map(|(host, state)| match state {
        LockState::Unknown(diagnostic) => Some(diagnostic.clone().at(host)),
        _ => None,
    });
    Err(Diagnostic::new(Code::Unreachable, "none of the hosts that this run has locked answers").because(causes))
}

impl Diagnostic {
    pub fn lock_lost(what: impl std::fmt::Display) -> Self {
        Self::new(Code::LockLost, format!("{what}, so it starts no further step"))
            .hint("once any other run has ended, run the command again")
    }
}

#[cfg(test)]
mod tests {
    use super::LockState::{Broken, Closed, Held, Unknown};
    use super::*;
    use crate::model::Access;

    fn verdict(states: &[LockState]) -> Result<(), Code> {
        let id = |index: usize| Access { address: format!("h{index}"), ..Access::default() }.id();
        let locks = states.iter().enumerate().map(|(index, state)| (id(index), state.clone())).collect();
        check_locks(&locks).map_err(|error| error.code)
    }

    #[test]
    fn a_run_outlives_silent_hosts_and_a_few_closed_connections_but_no_broken_lock() {
        let silent = || Unknown(Diagnostic::new(Code::Unreachable, "the host stopped answering"));
        assert_eq!(verdict(&[Held, silent(), silent()]), Ok(()));
        assert_eq!(verdict(&[Held, Held, Closed]), Ok(()));
        assert_eq!(verdict(&[Held, Closed, Closed]), Err(Code::LockLost));
        assert_eq!(verdict(&[Held, Held, Broken]), Err(Code::LockLost));
        assert_eq!(verdict(&[silent(), silent(), Closed]), Err(Code::Unreachable));
    }
}
