//! Reads a stopped member's v2 store from its newest Raft snapshot.
//!
//! The v2 API would do, but that it lists no key or directory whose name begins with `_`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use prost::Message;
use serde::Deserialize;

use super::keys::Entry;

/// What clients have put into the store.
#[derive(Debug, Default)]
pub struct V2Store {
    /// Parents come first.
    pub entries: Vec<Entry>,
    /// The users and roles of the v2 API, such as `users/root`.
    pub accounts: Vec<String>,
}

#[derive(Message)]
struct SnapshotFile {
    #[prost(uint32, tag = "1")]
    crc: u32,
    #[prost(bytes = "vec", tag = "2")]
    snapshot: Vec<u8>,
}

#[derive(Message)]
struct Snapshot {
    #[prost(bytes = "vec", tag = "1")]
    store: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Store {
    root: Node,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Node {
    path: String,
    value: String,
    /// In the year 1 if it never expires.
    expire_time: String,
    /// Only a directory has this.
    children: Option<BTreeMap<String, Node>>,
}

impl V2Store {
    /// Takes the bytes of a `.snap` file. `None` if they are damaged.
    pub fn read(file: &[u8], now: Timestamp) -> Option<Self> {
        let file = SnapshotFile::decode(file).ok().filter(|file| crc32c::crc32c(&file.snapshot) == file.crc)?;
        Self::of_json(&Snapshot::decode(&*file.snapshot).ok()?.store, now)
    }

    pub fn of_json(json: &[u8], now: Timestamp) -> Option<Self> {
        let (mut store, mut pending) = (Self::default(), vec![serde_json::from_slice::<Store>(json).ok()?.root]);
        while let Some(Node { path, value, expire_time, children }) = pending.pop() {
            let end = Some(expire_time.parse::<Timestamp>().ok()?).filter(|end| *end > Timestamp::UNIX_EPOCH);
            if end.is_some_and(|end| end <= now) {
                continue;
            }
            // etcd keeps its members under /0, the keys under /1, and accounts under /2.
            if let Some(key) = path.strip_prefix("/1/") {
                let ttl = end.map(|end| end.duration_since(now).as_secs().unsigned_abs() + 1);
                store.entries.push(Entry { key: format!("/{key}"), value: children.is_none().then_some(value), ttl });
            } else if let Some(name) = path.strip_prefix("/2/").filter(|name| name.contains('/')) {
                store.accounts.push(name.to_owned());
            }
            pending.extend(children.into_iter().flat_map(BTreeMap::into_values));
        }
        Some(store)
    }

    /// The entries that aren't directories, each with its value.
    pub fn keys(&self) -> impl Iterator<Item = (&Entry, &str)> {
        self.entries.iter().filter_map(|entry| Some((entry, entry.value.as_deref()?)))
    }
}
