//! The sealed file: what a team keeps in git beside the cluster file, since the hosts can't give it back.
//!
//! age doesn't say who sealed a text, so all but private keys is in plain text, where a review sees it.

mod open;
#[cfg(test)]
mod tests;
mod trust;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_adapters::{files, pki};
use quorate_core::model::{Adoption, Code, Diagnostic, Inventory, Operator, Secret, State, digest};
use serde::{Deserialize, Serialize};
pub use write::Scope;

use super::journal::Held;
use super::keys::Ledger;
use super::{CA_KEY, FINISHED, NEXT_CA_KEY, NEXT_FINISHED, OLD_CA_KEY, SEALED, StateFolder};
use crate::ssh::Pins;

const FORMAT: u32 = 1;
/// The state folder's files that are sealed. Each clone issues an admin's certificate of its own.
const KEY_FILES: [&str; 5] = [CA_KEY, NEXT_CA_KEY, OLD_CA_KEY, FINISHED, NEXT_FINISHED];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SealedFile {
    /// Those who can open it.
    operators: Vec<Operator>,
    former_operators: Vec<FormerOperator>,
    /// Goes up with each step of a CA's rotation.
    serial: u64,
    /// The CAs that members are to trust.
    ca: String,
    /// Without it, the members' own certificates are sealed in its place.
    has_ca_key: bool,
    pki: Ledger,
    #[serde(rename = "issued")]
    inventory: Inventory,
    known_hosts: Vec<String>,
    /// For when no host has a copy.
    state: State,
    /// The lines of an armored age file, which holds the [`Contents`].
    sealed: Vec<String>,
    /// The digest of those. Only somebody who has the keys can work it out.
    contents: String,
    /// Of the keys' part alone, so that git can merge other changes.
    checksum: String,
}

/// Somebody who could open an earlier version of the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FormerOperator {
    name: String,
    key: String,
    /// The digests of the CAs that they know, and that members still trust.
    cas: BTreeSet<String>,
}

/// What is sealed.
#[derive(Serialize, Deserialize)]
struct Contents {
    /// The operators' keys again. An edit of the plain list must not have the next run seal for somebody new.
    operators: Vec<String>,
    files: BTreeMap<String, Secret>,
    adoption: Option<Box<Adoption>>,
}

impl Contents {
    fn of(held: &Held, state: &State, operators: &[Operator]) -> Result<Self, Diagnostic> {
        let mut files = BTreeMap::new();
        for name in KEY_FILES {
            files.extend(held.read(name)?.map(|text| (name.to_owned(), Secret::new(text))));
        }
        Ok(Self { operators: keys_of(operators), files, adoption: state.adoption.clone() })
    }

    fn text(&self) -> Secret {
        Secret::new(to_versioned(FORMAT, self))
    }

    fn digest(&self) -> String {
        digest(self.text().expose().as_bytes())
    }
}

fn keys_of(operators: &[Operator]) -> Vec<String> {
    operators.iter().map(|operator| operator.key.clone()).collect::<BTreeSet<_>>().into_iter().collect()
}

fn damaged(path: &Path, why: &str) -> Diagnostic {
    Diagnostic::new(Code::SealedFile, format!("{} is damaged: {why}", path.display()))
        .hint("put it back from git; only Quorate writes it")
}

impl SealedFile {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Diagnostic> {
        let unreadable = |error| Diagnostic::new(Code::SealedFile, format!("can't read {}: {error}", path.display()));
        files::text(path).map_err(unreadable)?.map(|text| Self::parse(&text, path)).transpose()
    }

    pub fn parse(text: &str, path: &Path) -> Result<Self, Diagnostic> {
        let name = path.display();
        if let Some(index) = text.lines().position(|line| line.starts_with("<<<<<<<") || line.starts_with(">>>>>>>")) {
            return Err(Diagnostic::new(
                Code::SealedFile,
                format!("{name}:{}: the file is in a merge conflict", index + 1),
            )
            .hint("keep the side whose CA the cluster has, with `git checkout --ours` or `--theirs`")
            .hint("then run `quorate seal`, which adds what this state folder knows"));
        }
        let file: Self = from_versioned(FORMAT, text.as_bytes()).map_err(|why| match why {
            Unreadable::Newer(format) => {
                Diagnostic::new(Code::NewerFormat, format!("{name} has format {format}, from a newer Quorate"))
                    .hint("upgrade Quorate")
            }
            Unreadable::Damaged(line) => damaged(path, &format!("line {line} can't be read")),
        })?;
        if file.checksum != file.own_checksum() || file.trust().is_none() {
            return Err(damaged(path, "its CAs, operators and sealed keys don't match their checksum"));
        }
        Pins::parse(&file.known_hosts.join("\n")).map_err(|_| damaged(path, "a host's key can't be read"))?;
        Ok(file)
    }

    fn text(&self) -> String {
        to_versioned(FORMAT, self)
    }

    fn own_checksum(&self) -> String {
        let Self { serial, ca, has_ca_key, pki, sealed, contents, .. } = self;
        let cas = (serial, ca, has_ca_key, &pki.rotation, &pki.retired, &pki.chain, &pki.former, &pki.endorsement);
        digest(
            &serde_json::to_vec(&(self.state.cluster, keys_of(&self.operators), cas, sealed, contents))
                .unwrap_or_default(),
        )
    }

    /// The digest of its CAs.
    pub fn trust(&self) -> Option<String> {
        pki::fingerprint(&self.ca)
    }

    pub fn operators(&self) -> &[Operator] {
        &self.operators
    }

    /// What the team must still do, for a cluster file that lists these operators.
    pub fn complaints(&self, listed: &[Operator], path: &Path) -> Vec<Diagnostic> {
        let (name, rotate) = (path.display(), "rotate the CA with `quorate cert rotate --rotate-ca`");
        let lacks = |all: &[Operator], one: &Operator| all.iter().all(|it| it.key != one.key);
        let outdated = |message: String| Diagnostic::new(Code::Outdated, message);
        let new = listed.iter().filter(|it| lacks(&self.operators, it)).map(|Operator { name: new, .. }| {
            outdated(format!("{new} can't open {name} yet")).hint("an operator who can must run `quorate seal`")
        });
        let dropped = self.operators.iter().filter(|it| lacks(listed, it)).map(|Operator { name: dropped, .. }| {
            outdated(format!("{dropped} is no longer an operator, but can still open {name}"))
                .hint(format!("run `quorate seal`, and then {rotate}"))
        });
        let former = self.former_operators.iter().map(|FormerOperator { name, .. }| {
            let hint = if self.pki.rotation.is_some() { "finish the CA's rotation" } else { rotate };
            outdated(format!("{name} is no longer an operator, but may still have the CA's key")).hint(hint)
        });
        new.chain(dropped).chain(former).collect()
    }
}

impl StateFolder {
    /// The sealed file as this folder last read or wrote it.
    pub fn last_sealed(&self) -> Option<SealedFile> {
        SealedFile::parse(&self.read(SEALED).ok()??, self.path()).ok()
    }
}
