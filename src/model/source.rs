//! A snapshot that a cluster can be restored from, and how far a copy of the data has come.

use serde::{Deserialize, Serialize};

use super::EtcdClusterId;

/// A place in one cluster's Raft log. Of two copies of the data, the later one is the more advanced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

/// A snapshot that has been checked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// etcd's SHA-256 of the database, in hex.
    pub sha256: String,
    /// The database's size in bytes.
    pub size: u64,
    pub revision: u64,
    /// Where it came from, if Quorate took it.
    pub origin: Option<(EtcdClusterId, Position)>,
    /// When it was taken, for people.
    pub taken: Option<String>,
}
