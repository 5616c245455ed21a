//! The keys that a snapshot holds.

use std::collections::{BTreeMap, HashSet};
use std::io;

use prost::Message;
use quorate_core::model::Diagnostic;

use super::bolt::{Database, RevisionKey};
use super::{Checked, bad};
use crate::etcd::watch::KeyValue;

/// The newest version of each key that exists and that `pick` makes something of.
pub async fn live_keys<T: Send + 'static>(
    checked: &Checked,
    pick: impl Fn(RevisionKey, &KeyValue) -> Option<T> + Send + 'static,
) -> Result<BTreeMap<Vec<u8>, T>, Diagnostic> {
    let mut keys = BTreeMap::new();
    read(checked, move |database| {
        database.versions(&mut |at, value| {
            let kv = KeyValue::decode(value)?;
            match pick(at, &kv).filter(|_| !at.is_tombstone) {
                Some(picked) => keys.insert(kv.key, picked),
                None => keys.remove(&kv.key),
            };
            Ok(())
        })?;
        Ok(keys)
    })
    .await
}

/// What `etcdctl endpoint hashkv` gives for the snapshot's revision, on a member that has compacted to `compacted`.
///
/// Releases disagree on whether a deletion at that very revision counts while no key exists, so there are two.
pub async fn key_hash(checked: &Checked, compacted: u64) -> Result<[u32; 2], Diagnostic> {
    let live: HashSet<_> = live_keys(checked, |at, _| Some((at.main, at.sub))).await?.into_values().collect();
    let mut hashes = [crc32c::crc32c(b"key"); 2];
    read(checked, move |database| {
        database.versions(&mut |at, value| {
            if at.main > compacted || live.is_empty() || live.contains(&(at.main, at.sub)) {
                let is_disputed = at.is_tombstone && at.main == compacted;
                for hash in &mut hashes[usize::from(is_disputed)..] {
                    *hash = crc32c::crc32c_append(crc32c::crc32c_append(*hash, &at.to_bytes()), value);
                }
            }
            Ok(())
        })?;
        Ok(hashes)
    })
    .await
}

async fn read<T: Send + 'static>(
    Checked { source, file }: &Checked,
    work: impl FnOnce(&Database) -> io::Result<T> + Send + 'static,
) -> Result<T, Diagnostic> {
    let reading = async {
        let database = Database::open(file.try_clone()?, source.size)?;
        tokio::task::spawn_blocking(move || work(&database)).await?
    };
    reading.await.map_err(|error: io::Error| bad(format!("can't read the keys of {}: {error}", source.name)))
}
