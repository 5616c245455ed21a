//! A host's key folder: its record, its CA bundle and its leaves.
//!
//! An upload can be cut short, so the record and the leaves each have two slots. The one in use is never
//! written: the newer sound record wins, and a symlink picks the leaves.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use quorate_adapters::util::{Unreadable, from_versioned, lock, to_versioned};
use quorate_core::model::{Code, Diagnostic, MemberInstance, Record};
use serde::{Deserialize, Serialize};

use super::{Host, split};
use crate::docker::{Entry, Folder, Kind, Overwrite};

const FORMAT: u32 = 2;
const RECORDS: [&str; 2] = ["record-a.json", "record-b.json"];
/// Far more than the key folders of all the clusters that a host has ever had.
pub const SIZE_LIMIT: usize = 16 << 20;
/// For how long a reading serves the writes that follow it.
const STILL_TRUE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    serial: u64,
    changed_by: String,
    #[serde(flatten)]
    record: Record,
}

/// The contents of one cluster's key folder.
#[derive(Clone, Default)]
pub struct KeyFolder(pub Vec<Entry>);

/// The key folders that were just read, by path, so that a write needn't begin by reading one again. An entry for the
/// folder that holds them all says that the others aren't there.
#[derive(Default)]
pub(super) struct Recent(BTreeMap<String, (Instant, Option<KeyFolder>)>);

impl Recent {
    pub fn note(&mut self, path: &str, folder: KeyFolder) {
        self.0.insert(path.to_owned(), (Instant::now(), Some(folder)));
    }

    pub fn note_all(&mut self, root: &str, folders: &BTreeMap<String, KeyFolder>) {
        self.0.retain(|path, _| split(path).0 != root);
        self.note(root, KeyFolder::default());
        for (name, folder) in folders {
            self.note(&format!("{root}/{name}"), folder.clone());
        }
    }

    /// For a folder that is about to change.
    pub fn forget(&mut self, path: &str) {
        self.0.insert(path.to_owned(), (Instant::now(), None));
    }

    /// For files that were uploaded and not read back.
    pub fn amend(&mut self, path: &str, entries: Vec<Entry>) {
        if let Some((_, Some(folder))) = self.0.get_mut(path) {
            folder.0.retain(|old| entries.iter().all(|new| new.path != old.path));
            folder.0.extend(entries);
        }
    }

    fn get(&self, path: &str) -> Option<KeyFolder> {
        let (at, folder) = self.0.get(path).or(self.0.get(split(path).0))?;
        folder.clone().filter(|_| at.elapsed() < STILL_TRUE)
    }
}

impl KeyFolder {
    async fn read(root: &Folder<'_>, name: &str) -> Result<Self, Diagnostic> {
        Ok(Self(root.read(name, SIZE_LIMIT).await?.unwrap_or_default()))
    }

    pub(super) fn kind(&self, path: &str) -> Option<&Kind> {
        self.0.iter().find(|entry| entry.path == path).map(|entry| &entry.kind)
    }

    pub(super) fn text(&self, path: &str) -> Option<&str> {
        match self.kind(path)? {
            Kind::File(bytes) => std::str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    fn newest_record(&self) -> Result<Option<(&'static str, StoredRecord)>, Diagnostic> {
        let mut sound = Vec::new();
        for slot in RECORDS {
            match from_versioned::<StoredRecord>(FORMAT, self.text(slot).unwrap_or_default().as_bytes()) {
                Ok(stored) => sound.push((slot, stored)),
                Err(Unreadable::Damaged(_)) => {}
                Err(Unreadable::Newer(format)) => {
                    return Err(Diagnostic::new(Code::NewerFormat, format!("its record has format {format}"))
                        .hint("upgrade Quorate"));
                }
            }
        }
        Ok(sound.into_iter().max_by_key(|(_, stored)| stored.serial))
    }

    pub fn record(&self) -> Result<Option<Record>, Diagnostic> {
        Ok(self.newest_record()?.map(|(_, stored)| stored.record))
    }

    /// Takes a new record, and returns the file that must be uploaded for it.
    pub(super) fn add_record(&mut self, record: &Record, changed_by: &str) -> Result<Entry, Diagnostic> {
        let newest = self.newest_record()?;
        let slot = RECORDS[usize::from(newest.as_ref().is_some_and(|(slot, _)| *slot == RECORDS[0]))];
        let serial = newest.map_or(1, |(_, stored)| stored.serial.saturating_add(1));
        let stored = StoredRecord { serial, changed_by: changed_by.to_owned(), record: record.clone() };
        let entry = file(slot, &to_versioned(FORMAT, &stored));
        self.0.retain(|old| old.path != slot);
        self.0.push(entry.clone());
        Ok(entry)
    }
}

pub(super) fn file(path: impl Into<String>, text: &str) -> Entry {
    Entry { path: path.into(), kind: Kind::File(text.into()) }
}

impl Host {
    pub async fn write_record(&self, record: &Record, changed_by: &str) -> Result<(), Diagnostic> {
        let entry = self.key_folder(&record.instance).await?.add_record(record, changed_by)?;
        self.put(&record.instance, vec![entry]).await
    }

    /// What an instance's key folder holds, for a write that builds on it.
    pub(super) async fn key_folder(&self, instance: &MemberInstance) -> Result<KeyFolder, Diagnostic> {
        if let Some(folder) = lock(&self.memory).key_folders.get(&instance.keys_dir) {
            return Ok(folder);
        }
        let (root, name) = split(&instance.keys_dir);
        KeyFolder::read(&self.docker.make_folder(root).await?, name).await
    }

    /// Uploads into the key folder, over whatever has these names, and reads it all back.
    pub(super) async fn put(&self, instance: &MemberInstance, entries: Vec<Entry>) -> Result<(), Diagnostic> {
        let (root, name) = split(&instance.keys_dir);
        let inside =
            entries.iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), kind: entry.kind.clone() });
        let all: Vec<_> = std::iter::once(Entry { path: name.to_owned(), kind: Kind::Folder }).chain(inside).collect();
        let folder = self.docker.make_folder(root).await?;
        self.has_written(root);
        lock(&self.memory).key_folders.forget(&instance.keys_dir);
        folder.write(&all, instance.owner, Overwrite::AnyKind).await?;
        let after = KeyFolder::read(&folder, name).await?;
        if let Some(entry) = entries.iter().find(|entry| !after.0.contains(entry)) {
            let message = format!("{}/{} didn't arrive whole", instance.keys_dir, entry.path);
            return Err(Diagnostic::new(Code::Docker, message).hint("check the host's free space"));
        }
        lock(&self.memory).key_folders.note(&instance.keys_dir, after);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{ClusterId, MemberId, Settings};

    use super::*;

    fn stored(serial: u64) -> String {
        let instance = MemberInstance::new(ClusterId(1), MemberId(serial), &Settings::default());
        let record = Record {
            cluster: ClusterId(1),
            cluster_name: "a".into(),
            trust: "t".into(),
            instance,
            former: vec![],
            staged: vec![],
            intent: None,
            trace: quorate_core::model::Trace::default(),
            mount_points: quorate_core::model::MountPoints::default(),
        };
        to_versioned(FORMAT, &StoredRecord { serial, changed_by: "someone".into(), record })
    }

    fn member_in(a: &str, b: &str) -> Result<Option<u64>, Code> {
        let folder = KeyFolder(vec![file(RECORDS[0], a), file(RECORDS[1], b)]);
        folder.record().map(|record| record.map(|record| record.instance.member_id.0)).map_err(|error| error.code)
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
        assert_eq!(member_in(&stored(1), r#"{"format": 3}"#), Err(Code::NewerFormat));
    }
}
