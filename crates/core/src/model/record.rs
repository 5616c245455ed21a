//! What a host remembers of its member, so that any run can pick up where another stopped.

use serde::{Deserialize, Serialize};

use super::{ClusterId, MemberId, MountPoints, Owner, Settings, Trace};

/// One instance of a member: an id, and the folders that only this id ever uses.
///
/// Data is never moved or handed to another id, so a member that must change any of this is rebuilt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberInstance {
    pub member_id: MemberId,
    /// See [`Epochs`](super::Eras).
    #[serde(rename = "era", default, skip_serializing_if = "super::is_default")]
    pub epoch: u32,
    pub owner: Owner,
    pub keys_dir: String,
    pub data_dir: String,
    /// Holds `wal/`, when the log is kept apart from the data.
    pub wal_dir: Option<String>,
    /// Whether somebody else chose its folders. Then `wal_dir` is the log's own, and later instances may be inside both.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub is_adopted: bool,
}

impl MemberInstance {
    pub fn new(cluster: ClusterId, member_id: MemberId, settings: &Settings) -> Self {
        let generation = |root: &String| format!("{root}/{:016x}", member_id.0);
        Self {
            member_id,
            epoch: 0,
            owner: settings.owner,
            keys_dir: format!("{}/{cluster}", settings.storage.keys_root),
            data_dir: generation(&settings.storage.data_root),
            wal_dir: settings.storage.wal_root.as_ref().map(generation),
            is_adopted: false,
        }
    }

    /// Whether a path has the form of a folder that Quorate or etcd makes for one instance. No other is ever emptied.
    pub fn is_our_folder(path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or_default();
        name == "member" || (name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
    }

    pub fn snap_path(&self) -> String {
        format!("{}/member/snap", self.data_dir)
    }

    pub fn wal_path(&self) -> String {
        match &self.wal_dir {
            None => format!("{}/member/wal", self.data_dir),
            Some(dir) if self.is_adopted => dir.clone(),
            Some(dir) => format!("{dir}/wal"),
        }
    }

    /// The folders that hold this instance's data and nothing else, and are emptied after it.
    /// Whether keys that are written for one of the two suit the other.
    pub fn shares_keys_with(&self, other: &Self) -> bool {
        (self.owner, &self.keys_dir) == (other.owner, &other.keys_dir)
    }

    pub fn data_folders(&self) -> Vec<String> {
        if self.is_adopted { vec![format!("{}/member", self.data_dir)] } else { self.mounted_folders() }
    }

    /// The folders that its container needs.
    pub fn mounted_folders(&self) -> Vec<String> {
        let apart = self.wal_dir.iter().filter(|dir| **dir != self.data_dir);
        std::iter::once(&self.data_dir).chain(apart).cloned().collect()
    }
}

/// The record in a host's key folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub cluster: ClusterId,
    pub cluster_name: String,
    /// The digest of the CA that the member trusts.
    pub trust: String,
    #[serde(rename = "life")]
    pub instance: MemberInstance,
    /// Folders of earlier instances, kept until this one is healthy and their disks are mounted.
    pub former: Vec<String>,
    /// Folders that a restore is filling for the next instance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub staged: Vec<String>,
    pub intent: Option<Intent>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub trace: Trace,
    /// Of this instance's data folders and the others.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub mount_points: MountPoints,
}

impl Record {
    /// The folders of every instance but this one.
    pub fn other_folders(&self) -> impl Iterator<Item = String> {
        self.former.iter().chain(&self.staged).cloned()
    }
}

/// Work that spans the cluster and can't be read from containers alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "goal", rename_all = "snake_case")]
pub enum Intent {
    Found {
        token: String,
        founders: Vec<Founder>,
    },
    Remove,
    /// This instance was filled from the snapshot `source`. If the restore is undone, `before` is the host's record again.
    Restore {
        source: String,
        before: Option<Box<Record>>,
    },
}

/// A member of a cluster that is being founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Founder {
    pub name: String,
    pub peer_url: String,
    pub member_id: MemberId,
}

impl Founder {
    /// Its part of `--initial-cluster`.
    pub fn entry(&self) -> String {
        format!("{}={}", self.name, self.peer_url)
    }
}
