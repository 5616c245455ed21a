//! A host's key folder: its record, its CA bundle and its leaves.
//!
//! An upload can be cut short, so the record and the leaves each have two slots. The one in use is never
//! written: the newer sound record wins, and a symlink picks the leaves.

use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic, MemberInstance, Record};
use serde::{Deserialize, Serialize};

use super::{Host, split};
use crate::docker::{Entry, Folder, Kind, Overwrite};

const FORMAT: u32 = 2;
const RECORDS: [&str; 2] = ["record-a.json", "record-b.json"];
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
    pub(super) async fn read(root: &Folder<'_>, name: &str) -> Result<Self, Diagnostic> {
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
}

pub(super) fn file(path: impl Into<String>, text: &str) -> Entry {
    Entry { path: path.into(), kind: Kind::File(text.into()) }
}

impl Host {
    pub async fn write_record(&self, record: &Record, changed_by: &str) -> Result<(), Diagnostic> {
        let (root, name) = split(&record.instance.keys_dir);
        let folder = self.docker.make_folder(root).await?;
        let newest = KeyFolder::read(&folder, name).await?.newest_record()?;
        let slot = RECORDS[usize::from(newest.as_ref().is_some_and(|(slot, _)| *slot == RECORDS[0]))];
        let serial = newest.map_or(1, |(_, stored)| stored.serial.saturating_add(1));
        let stored = StoredRecord { serial, changed_by: changed_by.to_owned(), record: record.clone() };
        self.put(&folder, &record.instance, vec![file(slot, &to_versioned(FORMAT, &stored))]).await
    }

    /// Uploads into the key folder, over whatever has these names, and reads it all back. `folder` is its parent.
    pub(super) async fn put(
        &self,
        folder: &Folder<'_>,
        instance: &MemberInstance,
        entries: Vec<Entry>,
    ) -> Result<(), Diagnostic> {
        let (root, name) = split(&instance.keys_dir);
        let inside =
            entries.iter().map(|entry| Entry { path: format!("{name}/{}", entry.path), kind: entry.kind.clone() });
        let all: Vec<_> = std::iter::once(Entry { path: name.to_owned(), kind: Kind::Folder }).chain(inside).collect();
        self.has_written(root);
        folder.write(&all, instance.owner, Overwrite::AnyKind).await?;
        let after = KeyFolder::read(folder, name).await?;
        match entries.iter().find(|entry| !after.0.contains(entry)) {
            Some(entry) => {
                Err(Diagnostic::new(Code::Docker, format!("{}/{} didn't arrive whole", instance.keys_dir, entry.path))
                    .hint("check the host's free space"))
            }
            None => Ok(()),
        }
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
