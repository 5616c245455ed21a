//! A host's key folder: its record, its CA bundle and its leaves.
//!
//! An upload can be cut short, so the record and the leaves each have two slots. The one in use is never
//! written: the newer sound record wins, and a symlink picks the leaves.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Host, split};
use crate::docker::{Entry, Folder, Kind, Overwrite};
use crate::model::{Address, Code, KeyPaths, Life, Record, Run, Secret, Trouble};
use crate::pki::{self, Pair};
use crate::util::{Unreadable, from_versioned, to_versioned};

const FORMAT: u32 = 1;
const RECORDS: [&str; 2] = ["record-a.json", "record-b.json"];
const LEAF_SETS: [&str; 2] = ["keys-a", "keys-b"];
/// Far more than the key folders of all the clusters that a host has ever had.
pub const SIZE_LIMIT: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    serial: u64,
    changed_by: String,
    #[serde(flatten)]
    record: Record,
}

/// The contents of one cluster's key folder.
#[derive(Default)]
pub struct KeyFolder(pub Vec<Entry>);

impl KeyFolder {
    async fn read(root: &Folder<'_>, name: &str) -> Result<Self, Trouble> {
        Ok(Self(root.read(name, SIZE_LIMIT).await?.unwrap_or_default()))
    }

    fn kind(&self, path: &str) -> Option<&Kind> {
        self.0.iter().find(|entry| entry.path == path).map(|entry| &entry.kind)
    }

    fn text(&self, path: &str) -> Option<&str> {
        match self.kind(path)? {
            Kind::File(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    fn newest_record(&self) -> Result<Option<(&'static str, StoredRecord)>, Trouble> {
        let mut sound = Vec::new();
        for slot in RECORDS {
            match from_versioned::<StoredRecord>(FORMAT, self.text(slot).unwrap_or_default().as_bytes()) {
                Ok(stored) => sound.push((slot, stored)),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Newer(format)) => {
                    return Err(Trouble::new(Code::NewerFormat, format!("its record has format {format}"))
                        .hint("upgrade Quorate"));
                }
            }
        }
        Ok(sound.into_iter().max_by_key(|(_, stored)| stored.serial))
    }

    pub fn record(&self) -> Result<Option<Record>, Trouble> {
        Ok(self.newest_record()?.map(|(_, stored)| stored.record))
    }

    /// The folder that etcd's flags lead to.
    fn leaf_set(&self) -> &str {
        match self.kind(KeyPaths::LINK) {
            Some(Kind::Link(target)) => target,
            _ => KeyPaths::LINK,
        }
    }

    fn bundle(&self, trust: &str) -> Option<&str> {
        self.text(&KeyPaths::trust_name(trust)).filter(|bundle| pki::fingerprint(bundle).as_deref() == Some(trust))
    }

    /// The server certificate's names, if etcd would find all that it needs here.
    pub fn names_if_sound(&self, trust: &str) -> Option<BTreeSet<Address>> {
        let names = |leaf: &str| {
            let file = |ending: &str| self.text(&format!("{}/{leaf}{ending}.pem", self.leaf_set()));
            pki::names_if_sound(
                &Pair { cert: file("")?.to_owned(), key: Secret::new(file("-key")?) },
                self.bundle(trust)?,
            )
        };
        names("peer").and(names("server"))
    }
}

fn file(path: impl Into<String>, text: &str) -> Entry {
    Entry { path: path.into(), kind: Kind::File(text.into()) }
}

impl Host {
    pub async fn write_record(&self, record: &Record, changed_by: &str) -> Result<(), Trouble> {
        let (root, name) = split(&record.life.keys_dir);
        let folder = self.docker.make_folder(root).await?;
        let newest = KeyFolder::read(&folder, name).await?.newest_record()?;
        let slot = RECORDS[usize::from(newest.as_ref().is_some_and(|(slot, _)| *slot == RECORDS[0]))];
        let serial = newest.map_or(1, |(_, stored)| stored.serial.saturating_add(1));
        let stored = StoredRecord { serial, changed_by: changed_by.to_owned(), record: record.clone() };
        self.put(&record.life, vec![file(slot, &to_versioned(FORMAT, &stored))]).await
    }

    /// Issues new leaves and switches the member to them. A running etcd uses them from its next handshake.
    pub async fn write_keys(
        &self,
        ca: &Pair,
        member: &str,
        life: &Life,
        names: &BTreeSet<Address>,
    ) -> Result<(), Trouble> {
        let (root, name) = split(&life.keys_dir);
        let folder = self.docker.make_folder(root).await?;
        let (before, addresses) = tokio::join!(KeyFolder::read(&folder, name), self.addresses());
        let (before, trust) = (before?, pki::fingerprint(&ca.cert).unwrap_or_default());
        let set = LEAF_SETS[usize::from(before.leaf_set() == LEAF_SETS[0])];

        let mut entries = vec![Entry { path: set.to_owned(), kind: Kind::Folder }];
        for (leaf, names) in [("server", names), ("peer", &(names | &addresses))] {
            let Pair { cert, key } = pki::issue(ca, member, names)?;
            entries.extend([
                file(format!("{set}/{leaf}.pem"), &cert),
                file(format!("{set}/{leaf}-key.pem"), key.expose()),
            ]);
        }
        // A sound bundle may be in use. With no member running, a new owner may need it written again.
        let is_in_use = before.names_if_sound(&trust).is_some();
        let has_member = crate::util::lock(&self.memory).listing.members.values().any(|it| it.run != Run::Stopped);
        let has_container = !crate::util::lock(&self.memory).listing.members.is_empty();
        if before.bundle(&trust).is_none() || (!has_member && !self.is_owned_by(life)) {
            entries.push(file(KeyPaths::trust_name(&trust), &ca.cert));
        }
        let link = Entry { path: KeyPaths::LINK.to_owned(), kind: Kind::Link(set.to_owned()) };
        if is_in_use && has_container {
            self.put(life, entries).await?;
            self.sync().await;
            entries = Vec::new();
        }
        entries.push(link);
        self.put(life, entries).await
    }

    /// Whether the host has a container, and each runs as this life's owner.
    fn is_owned_by(&self, life: &Life) -> bool {
        let members = &crate::util::lock(&self.memory).listing.members;
        !members.is_empty() && members.values().all(|container| container.identity.life.owner == life.owner)
    }

    /// Uploads into the key folder, over whatever has these names, and reads it all back.
    async fn put(&self, life: &Life, entries: Vec<Entry>) -> Result<(), Trouble> {
        let (root, name) = split(&life.keys_dir);
        let folder = self.docker.make_folder(root).await?;
        let inside =
            entries.iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), kind: entry.kind.clone() });
        let all: Vec<_> = std::iter::once(Entry { path: name.to_owned(), kind: Kind::Folder }).chain(inside).collect();
        self.has_written(root);
        folder.write(&all, life.owner, Overwrite::AnyKind).await?;
        let after = KeyFolder::read(&folder, name).await?;
        match entries.iter().find(|entry| !after.0.contains(entry)) {
            Some(entry) => {
                Err(Trouble::new(Code::Docker, format!("{}/{} didn't arrive whole", life.keys_dir, entry.path))
                    .hint("check the host's free space"))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ClusterId, MemberId, Settings};

    fn stored(serial: u64) -> String {
        let life = Life::new(ClusterId(1), MemberId(serial), &Settings::default());
        let record = Record {
            cluster: ClusterId(1),
            cluster_name: "a".into(),
            trust: "t".into(),
            life,
            former: vec![],
            staged: vec![],
            intent: None,
        };
        to_versioned(FORMAT, &StoredRecord { serial, changed_by: "someone".into(), record })
    }

    fn member_in(a: &str, b: &str) -> Result<Option<u64>, Code> {
        let folder = KeyFolder(vec![file(RECORDS[0], a), file(RECORDS[1], b)]);
        folder.record().map(|record| record.map(|record| record.life.member_id.0)).map_err(|trouble| trouble.code)
    }

    #[test]
    fn a_record_that_was_cut_short_leaves_the_one_before() {
        let (old, new) = (stored(1), stored(2));
        assert_eq!(member_in(&old, &new), Ok(Some(2)));
        assert_eq!(member_in(&new, &old), Ok(Some(2)));
        for length in 0..new.trim_end().len() {
            assert_eq!(member_in(&old, &new[..length]), Ok(Some(1)));
        }
        assert_eq!(member_in("", ""), Ok(None));
    }

    #[test]
    fn a_newer_record_is_never_passed_over() {
        assert_eq!(member_in(&stored(1), r#"{"format": 2}"#), Err(Code::NewerFormat));
    }
}
