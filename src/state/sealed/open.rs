//! Brings the state folder, which is only a cache, up to date with the sealed file.

use std::collections::BTreeMap;
use std::path::Path;

use quorate_adapters::pki::{self, Finished, Pair};
use quorate_adapters::sealing::Keyring;
use quorate_adapters::util::{from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic, Installed, Phase, Spec, State, digest};

use super::{Contents, FORMAT, KEY_FILES, SealedFile, damaged, keys_of, trust};
use crate::state::copy::localised;
use crate::state::keys::Ledger;
use crate::state::{ADMIN, ADMIN_KEY, CA, FINISHED, Keys, LEDGER, SEALED, StateFolder, VERSION, keys};

/// Lays what has changed between two versions of the sealed file over the folder's own entries.
fn merge<T: Clone + PartialEq>(
    last: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
    mut own: BTreeMap<String, T>,
) -> BTreeMap<String, T> {
    own.retain(|key, _| new.contains_key(key) || !last.contains_key(key));
    own.extend(
        new.iter().filter(|(key, value)| last.get(*key) != Some(value)).map(|(key, it)| (key.clone(), it.clone())),
    );
    own
}

/// The lines of a `known_hosts` by their first word, which puts its heading first.
pub(super) fn by_host<'a>(lines: impl IntoIterator<Item = &'a str>) -> BTreeMap<String, Vec<String>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for (first, line) in lines.into_iter().filter_map(|line| Some((line.split_whitespace().next()?, line))) {
        hosts.entry(first.to_owned()).or_default().push(line.trim().to_owned());
    }
    hosts
}

impl SealedFile {
    /// `None` if no key at hand opens it.
    fn unseal(&self, keyring: &Keyring, path: &Path) -> Result<Option<Contents>, Diagnostic> {
        let opened =
            keyring.open(&(self.sealed.join("\n") + "\n")).map_err(|_| damaged(path, "its keys don't decrypt"))?;
        let Some(text) = opened.as_ref().map(|text| text.expose().as_bytes()) else { return Ok(None) };
        let contents = from_versioned::<Contents>(FORMAT, text).ok();
        let contents = contents.filter(|it| digest(text) == self.contents && it.operators == keys_of(&self.operators));
        contents.map(Some).ok_or_else(|| damaged(path, "it lists other operators or keys than were sealed"))
    }

    fn no_identity(&self, path: &Path) -> Diagnostic {
        let names: Vec<_> = self.operators.iter().map(|operator| operator.name.as_str()).collect();
        Diagnostic::new(Code::NoIdentity, format!("no key at hand opens {}", path.display()))
            .cause(format!("it is sealed for {}", names.join(", ")))
            .hint("name your private key's file with `--identity FILE` or QUORATE_AGE_IDENTITY; an SSH agent can't open it")
            .hint("if you are new under `operators`, one of them must run `quorate seal` and push the file")
    }
}

impl StateFolder {
    /// Reads the sealed file, if there is one. Whatever is new in it stays [unsaved](Self::save_unsaved).
    pub fn open_sealed(&self, path: &Path, spec: &Spec, keyring: &Keyring) -> Result<(), Diagnostic> {
        self.discard_unsaved();
        let held = self.hold_for_reading()?;
        let Some(file) = SealedFile::read(path)? else { return Ok(()) };
        let own = self.state()?;
        if let Some(own) = own.as_ref().filter(|own| own.cluster != file.state.cluster) {
            let (name, folder) = (path.display(), self.path().display());
            let message =
                format!("{name} is of cluster {}, and {folder} of cluster {}", file.state.cluster, own.cluster);
            return Err(Diagnostic::new(Code::OtherCluster, message)
                .hint(format!("if {name} is another cluster's, put the right one back from git"))
                .hint(format!("if the cluster was founded anew, move {folder} away")));
        }
        let keys = own.as_ref().and_then(|_| self.keys_in(&held).ok());
        let last = keys.as_ref().and_then(|_| self.last_sealed());
        if last.as_ref() == Some(&file) {
            return Ok(());
        }
        let own_contents = own.as_ref().map(|own| Contents::of(&held, own, &file.operators)).transpose()?;
        drop(held);

        self.keep_in_memory();
        let age = |state: &State| (state.epochs.last, state.phase != Phase::Preparing);
        let mut state = match own {
            Some(own) if age(&own) >= age(&file.state) => own,
            own => {
                self.delete(VERSION)?;
                localised(file.state.clone(), spec, own.as_ref().unwrap_or(&file.state))
            }
        };
        state.seen_changes.extend(file.state.seen_changes.iter().cloned());
        let last_clients = last.as_ref().map(|last| last.pki.clients.clone()).unwrap_or_default();
        let own_clients = keys.as_ref().map(|keys| keys.ledger.clients.clone()).unwrap_or_default();
        let clients = merge(&last_clients, &file.pki.clients, own_clients);
        match &keys {
            // The folder's keys may be ahead, if a run was killed before it wrote the file.
            Some(keys) if last.as_ref().is_some_and(|last| last.checksum == file.checksum) => {
                self.write(LEDGER, &Ledger { clients, ..keys.ledger.clone() }.text())?;
            }
            keys => {
                if let Some((keys, own)) = keys.as_ref().zip(own_contents.as_ref()) {
                    self.give_way(keys, own, last.as_ref(), &file, path)?;
                }
                let known = own_contents.filter(|own| own.digest() == file.contents);
                let contents = known.map_or_else(|| file.unseal(keyring, path), |known| Ok(Some(known)))?;
                self.write(LEDGER, &Ledger { clients, ..file.pki.clone() }.text())?;
                self.take_keys(&file, contents.as_ref(), spec, path)?;
                state.adoption = contents.map_or_else(|| file.state.adoption.clone(), |contents| contents.adoption);
            }
        }
        self.save_state(&state)?;
        self.add_to_inventory(&file.inventory)?;
        let pins = |file: &SealedFile| by_host(file.known_hosts.iter().map(String::as_str));
        let pins = merge(&last.as_ref().map(pins).unwrap_or_default(), &pins(&file), by_host(self.pins()?.lines()));
        self.save_pins(&pins.into_values().flatten().map(|line| line + "\n").collect::<String>())?;
        self.write(SEALED, &file.text())
    }

    /// Fails if the folder's CAs are later than the file's. Keys that the file has never heard of are set aside.
    fn give_way(
        &self,
        keys: &Keys,
        own: &Contents,
        last: Option<&SealedFile>,
        file: &SealedFile,
        path: &Path,
    ) -> Result<(), Diagnostic> {
        let trust = &keys.credentials.trust;
        let theirs = file.trust().filter(|theirs| theirs != trust);
        let is_retired = theirs.as_ref().is_some_and(|theirs| keys.ledger.retired.contains(theirs));
        // Several steps of a rotation have the same CAs.
        if last.map_or(is_retired, |last| last.serial > file.serial) {
            return Err(trust::older(path.display()));
        }
        if theirs.is_none() {
            return Ok(());
        }
        let is_known = pki::is_within(&keys.credentials.ca_cert, &file.ca) || file.pki.retired.contains(trust);
        if is_known { Ok(()) } else { self.write(&format!("replaced-{trust}.json"), own.text().expose()) }
    }

    fn take_keys(
        &self,
        file: &SealedFile,
        contents: Option<&Contents>,
        spec: &Spec,
        path: &Path,
    ) -> Result<(), Diagnostic> {
        self.write(CA, &file.ca)?;
        for name in KEY_FILES {
            let text = contents.and_then(|contents| contents.files.get(name));
            text.map_or_else(|| self.delete(name), |text| self.write(name, text.expose()))?;
        }
        // No member takes this one. It stands in until one is issued or borrowed.
        self.save_admin(&pki::new_ca("nobody")?)?;
        let mismatch = || damaged(path, "its CAs and its sealed keys don't belong together");
        let keys = self.keys().map_err(|_| mismatch())?;
        if contents.is_none() {
            self.go_without_keys(file.no_identity(path));
            return Ok(());
        }
        let admin = keys.authority().and_then(|authority| authority.admin(spec.certificates.leaf_lifetime)).ok();
        self.save_admin(&admin.filter(|admin| pki::names_if_sound(admin, &file.ca).is_some()).ok_or_else(mismatch)?)
    }

    fn save_admin(&self, Pair { cert, key }: &Pair) -> Result<(), Diagnostic> {
        self.write(ADMIN, cert).and_then(|()| self.write(ADMIN_KEY, key.expose()))
    }

    /// Lets a clone that can't open its sealed file look at the cluster, with the certificates that the hosts hold and
    /// the values that a member's container has. It stays in memory.
    pub fn borrow(&self, certificates: &Finished, container: Option<&Installed>) -> Result<(), Diagnostic> {
        let (Some(_), Some(file), Some(mut state)) = (self.why_no_keys(), self.last_sealed(), self.state()?) else {
            return Ok(());
        };
        self.save_admin(&certificates.admin)?;
        if !file.has_ca_key {
            self.write(FINISHED, &to_versioned(keys::FORMAT, certificates))?;
        }
        if let Some((adoption, container)) = state.adoption.as_mut().zip(container) {
            adoption.inherited.reveal(container);
        }
        self.save_state(&state)
    }
}
