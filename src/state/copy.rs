//! The copy of the state that each host keeps for a file with operators, so that a fresh clone knows what the last run knew.
//!
//! The planner is safe with a state folder of any age, so a copy that is behind costs a refusal at worst.

use std::collections::BTreeSet;

use quorate_adapters::util::to_versioned;
use quorate_core::model::{Access, Diagnostic, KnownHost, Spec, State};
use serde::{Deserialize, Serialize};

use super::{StateFolder, VERSION};

const VERSION_FORMAT: u32 = 1;

/// Each run takes a higher number before its first change. So its copies win over any that an earlier run has left on
/// a host that is away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Version {
    run: u64,
    save: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateCopy {
    version: Version,
    /// The digests of the sets of CAs that the cluster is done with.
    pub retired: BTreeSet<String>,
    state: State,
}

impl StateCopy {
    /// Of two copies, the later has the higher rank. Numbers of runs start over when all hosts are lost, and epochs don't.
    pub fn rank(&self) -> impl Ord + use<> {
        (self.state.epochs.last, self.version)
    }
}

/// Edits the state, and the one that an unfinished restore would put back.
fn edit_all(state: &mut State, edit: &impl Fn(&mut State)) {
    edit(state);
    state.epochs.cutover.iter_mut().for_each(|cutover| edit_all(&mut cutover.before, edit));
}

fn hosts(state: &mut State) -> impl Iterator<Item = &mut KnownHost> {
    state.hosts.iter_mut().chain(&mut state.given_up)
}

/// The state without what may be secret, or is one operator's alone.
pub(super) fn shared(mut state: State) -> State {
    edit_all(&mut state, &|state| {
        (state.adoption, state.seen_changes) = (None, BTreeSet::new());
        hosts(state).for_each(|known| known.node = known.node.without_keys());
    });
    state
}

/// A state from elsewhere, with this operator's own logins. What goes into containers is never taken from a host.
pub(super) fn localised(state: State, spec: &Spec, own: &State) -> State {
    let mut state = shared(state);
    edit_all(&mut state, &|state| {
        (state.adoption, state.seen_changes) = (own.adoption.clone(), own.seen_changes.clone());
        for access in hosts(state).map(|known| &mut known.node.access) {
            let listed = spec.nodes.iter().find(|node| node.access.id() == access.id());
            let Access { address, port, user, host_key, docker_socket, .. } = std::mem::take(access);
            let login = spec.nodes.first().map(|node| node.access.clone()).unwrap_or_default();
            let unlisted = || Access { address, port, user, host_key, docker_socket, ..login };
            *access = listed.map_or_else(unlisted, |node| node.access.clone());
        }
    });
    state
}

impl StateFolder {
    fn version(&self) -> Result<Version, Diagnostic> {
        Ok(self.read_versioned(VERSION, VERSION_FORMAT)?.unwrap_or_default())
    }

    fn save_version(&self, version: Version) -> Result<(), Diagnostic> {
        self.write(VERSION, &to_versioned(VERSION_FORMAT, &version))
    }

    /// Comes before a run's first change.
    pub fn count_run(&self) -> Result<(), Diagnostic> {
        self.save_version(Version { run: self.version()?.run.saturating_add(1), save: 0 })
    }

    /// Comes before each save of the state, so that no host's copy is ever taken for a later one.
    pub fn count_save(&self) -> Result<(), Diagnostic> {
        let version = self.version()?;
        self.save_version(Version { save: version.save.saturating_add(1), ..version })
    }

    /// What hosts are to keep. CAs count as retired only once the hosts have those that replace them.
    pub fn copy(&self, hosts_trust: impl Fn(&str) -> bool) -> Result<Option<StateCopy>, Diagnostic> {
        let Some(state) = self.state()? else { return Ok(None) };
        let keys = self.keys()?;
        let retired = if hosts_trust(&keys.credentials.trust) { keys.ledger.retired } else { BTreeSet::new() };
        Ok(Some(StateCopy { version: self.version()?, retired, state: shared(state) }))
    }

    /// Takes a host's copy if it is later than the folder's own. [`save_unsaved`](Self::save_unsaved) must follow.
    pub fn take_copy(&self, copy: &StateCopy, spec: &Spec) -> Result<(), Diagnostic> {
        let Some(own) = self.state()?.filter(|own| own.cluster == copy.state.cluster) else { return Ok(()) };
        let version = self.version()?;
        let is_later = (copy.state.epochs.last, copy.version) >= (own.epochs.last, version);
        if is_later && shared(own.clone()) != copy.state {
            self.keep_in_memory();
            self.save_state(&localised(copy.state.clone(), spec, &own))?;
        }
        if copy.version > version {
            self.keep_in_memory();
            self.save_version(copy.version)?;
        }
        Ok(())
    }
}
