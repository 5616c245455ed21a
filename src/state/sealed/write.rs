//! Writes what the state folder has learnt into the sealed file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quorate_adapters::{files, pki, sealing};
use quorate_core::model::{BackupPolicy, Code, Diagnostic, ImageChoice, Inventory, Operator, Phase, Spec, State};

use super::open::by_host;
use super::{Contents, FormerOperator, SealedFile};
use crate::state::copy::shared;
use crate::state::keys::{Ledger, Rotation};
use crate::state::{Keys, SEALED, StateFolder};

/// How much of the file is brought up to date. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// The CAs and their keys. A run that was refused writes no more, since a changed file would hold up a `git pull`.
    Keys,
    /// The issued certificates and the hosts' keys.
    Lists,
    State,
    /// The keys are sealed for everybody whom the cluster file lists, and a file that is missing is made.
    Operators,
}

/// The part of a state that seldom changes, with no secret. `last` is what the file has now.
fn lasting(own: &State, last: Option<&State>, spec: &Spec) -> State {
    let mut state = shared(own.epochs.cutover.as_ref().map_or(own, |cutover| &cutover.before).clone());
    (state.mount_points, state.backups, state.epochs.source) = (BTreeMap::new(), BackupPolicy::default(), None);
    state.release = state.release.filter(|_| matches!(spec.image, ImageChoice::Default(_)));
    // Whoever has the file has seen the founding. It may be committed without a later edit of the cluster file.
    state.seen_changes.clone_from(&last.filter(|last| last.phase == Phase::Running).unwrap_or(own).seen_changes);
    state.adoption.clone_from(&own.adoption);
    state.adoption.iter_mut().for_each(|adoption| adoption.inherited.hide());
    state
}

fn digests(bundle: &str) -> BTreeSet<String> {
    pki::blocks(bundle).filter_map(pki::fingerprint).collect()
}

impl SealedFile {
    fn new(state: State) -> Self {
        Self {
            operators: Vec::new(),
            former_operators: Vec::new(),
            serial: 0,
            ca: String::new(),
            has_ca_key: true,
            pki: Ledger::default(),
            inventory: Inventory::default(),
            known_hosts: Vec::new(),
            state,
            sealed: Vec::new(),
            contents: String::new(),
            checksum: String::new(),
        }
    }

    /// Whoever could open the file so far, and can't from now on, knows the CAs that it has had so far.
    fn seal(&mut self, operators: Vec<Operator>, contents: &Contents) -> std::io::Result<()> {
        if contents.digest() != self.contents {
            let sealed = sealing::seal(contents.operators.iter().map(String::as_str), &contents.text())?;
            (self.sealed, self.contents) = (sealed.lines().map(str::to_owned).collect(), contents.digest());
        }
        for Operator { name, key } in std::mem::replace(&mut self.operators, operators) {
            self.former_operators.push(FormerOperator { name, key, cas: digests(&self.ca) });
        }
        self.former_operators.retain(|former| !contents.operators.contains(&former.key));
        Ok(())
    }

    fn take_cas(&mut self, keys: &Keys) {
        let Keys { credentials, ledger, .. } = keys;
        if self.trust().as_ref() != Some(&credentials.trust) || self.pki.rotation != ledger.rotation {
            (self.serial, self.ca) = (self.serial.saturating_add(1), pki::bundle([credentials.ca_cert.as_str()]));
        }
        (self.pki, self.has_ca_key) = (ledger.clone(), keys.finished().is_none());
        // Members trust a CA until the rotation that drops it has ended.
        let trusted = digests(&ledger.rotation.as_ref().map_or_else(|| self.ca.clone(), Rotation::both));
        self.former_operators.retain(|former| !former.cas.is_disjoint(&trusted));
    }
}

impl StateFolder {
    /// Returns whether the file has changed. It is never sealed for somebody new, short of [`Scope::Operators`].
    pub fn write_sealed(&self, path: &Path, spec: &Spec, scope: Scope) -> Result<bool, Diagnostic> {
        let failed = |why: &dyn std::fmt::Display| {
            Diagnostic::new(Code::State, format!("can't write {}: {why}", path.display()))
        };
        let held = self.hold()?;
        let Some(state) = self.state()? else { return Ok(false) };
        let (last, on_disk) = (self.last_sealed(), SealedFile::read(path)?);
        if on_disk.is_some() && on_disk != last {
            return Err(failed(&"it has changed since this command read it").hint("run the command again"));
        } else if on_disk.is_none() && scope < Scope::Operators && state.phase != Phase::Preparing {
            return Ok(false);
        }
        let scope = if last.is_none() { Scope::Operators } else { scope };
        let (keys, lasting) = (self.keys_in(&held)?, lasting(&state, last.as_ref().map(|last| &last.state), spec));
        let mut file = last.unwrap_or_else(|| SealedFile::new(lasting.clone()));
        if self.why_no_keys().is_none() {
            let mut operators = if scope == Scope::Operators { spec.operators.clone() } else { file.operators.clone() };
            if Contents::of(&held, &state, &operators)?.digest() != file.contents {
                operators.retain(|operator| spec.operators.iter().any(|listed| listed.key == operator.key));
                file.state.adoption.clone_from(&lasting.adoption);
            }
            if operators.is_empty() {
                return Err(failed(&"none of those who can open it is an operator any more").hint("run `quorate seal`"));
            }
            let contents = Contents::of(&held, &state, &operators)?;
            file.seal(operators, &contents).map_err(|error| failed(&error))?;
            file.take_cas(&keys);
        }
        if scope >= Scope::Lists {
            file.inventory.merge(keys.inventory());
            file.known_hosts = by_host(self.pins()?.lines()).into_values().flatten().collect();
        }
        if scope >= Scope::State && state.phase != Phase::Removing {
            file.state = lasting;
        }
        file.checksum = file.own_checksum();
        if on_disk.as_ref() == Some(&file) {
            return Ok(false);
        }
        // After a kill between these two, the next command finds the file to hold the folder's own keys.
        let (text, path_to_write) = (file.text(), std::path::absolute(path).map_err(|error| failed(&error))?);
        files::replace(&path_to_write, text.as_bytes(), files::PUBLIC)
            .map_err(|error| failed(&error).hint("fix the cause, and run the command again or `quorate seal`"))?;
        self.write(SEALED, &text).map(|()| true)
    }

    /// Deletes the sealed file of a cluster that is about to be forgotten. Returns whether there was one.
    pub fn delete_sealed(&self, path: &Path) -> Result<bool, Diagnostic> {
        let cluster = self.state()?.map(|state| state.cluster);
        if SealedFile::read(path)?.is_none_or(|file| Some(file.state.cluster) != cluster) {
            return Ok(false);
        }
        files::delete(&std::path::absolute(path).map_err(files::cant("delete", path))?).map(|()| true)
    }
}
