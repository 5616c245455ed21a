//! A snapshot that a cluster can be restored from, and how far a copy of the data has come.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ClusterId, EtcdClusterId, Founder, MemberId, MemberInstance, Release};

/// A place in one cluster's Raft log. Of two copies of the data, the later one is the more advanced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

impl Position {
    /// Whether a log that ends here has heard from a leader. A new log, founded or restored, is all in term 1.
    pub fn has_had_a_leader(self) -> bool {
        self.term > 1
    }
}

/// What is known of a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
    /// Whose it is, if a description says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_name: Option<String>,
    /// Whether all of it has been read and found whole. Otherwise this is what its description says.
    #[serde(skip)]
    pub is_checked: bool,
    /// Whether its database has etcd's authentication on. Only a snapshot that was opened tells.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_auth: bool,
    /// The peer URLs of the members that its database lists. Only a snapshot that was opened tells.
    #[serde(skip)]
    pub members: BTreeMap<MemberId, String>,
    /// The highest revision in the backups that it was made from. A restore ends above it.
    #[serde(skip)]
    pub highest_revision: u64,
    /// Whether it is made from recorded changes. Those have no place in the log, so it may go further than `origin`.
    #[serde(skip)]
    pub is_replayed: bool,
}

impl Source {
    pub fn name_of_replay(revision: u64) -> String {
        format!("revision-{revision}")
    }

    /// What it is, for a sentence.
    pub fn title(&self) -> String {
        let (what, when) = if self.is_replayed {
            ("the recorded changes".to_owned(), "up to")
        } else {
            (format!("the snapshot {}", self.name), "taken")
        };
        let time = self.taken.as_ref().map(|time| format!(", {when} {time}")).unwrap_or_default();
        format!("{what} (revision {}{time})", self.revision)
    }
}

/// All that it takes to fill one founder's data folders from a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Filling {
    pub source: Source,
    pub release: Release,
    pub instance: MemberInstance,
    pub token: String,
    pub founders: Vec<Founder>,
    /// What to add to the snapshot's revision. With 0, nothing is marked as compacted either.
    pub bump: u64,
}
