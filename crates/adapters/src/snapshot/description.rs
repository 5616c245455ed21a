//! What is kept beside a snapshot, so that a place can be listed without reading any database.

use jiff::Timestamp;
use quorate_core::model::{ClusterId, EtcdClusterId, EtcdVersion, Position, Source};
use serde::{Deserialize, Serialize};

use super::Name;
use crate::util::{from_versioned, to_versioned};

const FORMAT: u32 = 1;
/// The subfolder that holds the descriptions.
pub const INDEX: &str = "index";

/// Why a snapshot was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Manual,
    Scheduled,
    /// Before a restore, a recovery, a removal or an upgrade.
    Automatic,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub name: Name,
    #[serde(with = "as_text")]
    pub taken: Timestamp,
    pub kind: Kind,
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub member: String,
    pub etcd_version: Option<EtcdVersion>,
    pub etcd_cluster_id: Option<EtcdClusterId>,
    /// Unknown if the member had no quorum.
    pub position: Option<Position>,
    pub revision: u64,
    /// Of the database, without its trailer.
    pub size: u64,
    /// The trailer, in hex.
    pub sha256: String,
    pub encrypted: bool,
    /// With zstd, before any encryption. Only the bucket's copies are.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compressed: bool,
    /// Of the file as it is stored.
    pub file_size: u64,
}

impl Description {
    /// Far more than any description has.
    pub const LARGEST: u64 = 64 << 10;

    /// `None` if it is damaged or of a newer format. The snapshot then counts as one that was copied in by hand.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let is_sum = |text: &str| text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        from_versioned::<Self>(FORMAT, bytes).ok().filter(|description| is_sum(&description.sha256))
    }

    pub fn to_json(&self) -> String {
        to_versioned(FORMAT, self)
    }

    /// Where a snapshot's description is, from its place's top.
    pub fn path(name: &Name) -> String {
        format!("{INDEX}/{name}.json")
    }

    /// The name of the snapshot's file.
    pub fn file(&self) -> String {
        let ending = |is_wanted, ending| if is_wanted { ending } else { "" };
        format!("{}.db{}{}", self.name, ending(self.compressed, ".zst"), ending(self.encrypted, ".age"))
    }

    pub fn source(&self) -> Source {
        Source {
            name: self.name.to_string(),
            sha256: self.sha256.clone(),
            size: self.size,
            revision: self.revision,
            origin: self.etcd_cluster_id.zip(self.position),
            taken: Some(format!("{:.0}", self.taken)),
            cluster: Some(self.cluster),
            cluster_name: Some(self.cluster_name.clone()),
            ..Source::default()
        }
    }
}

/// A snapshot's file in some place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub name: Name,
    /// The file's name in its place.
    pub file: String,
    pub file_size: u64,
    pub modified: Option<Timestamp>,
    /// Only a snapshot that Quorate stored has one.
    pub description: Option<Description>,
}

impl Stored {
    /// Takes on a description, if that is of this file.
    pub fn described(self, description: Option<Description>) -> Self {
        Self { description: description.filter(|description| description.file() == self.file), ..self }
    }

    /// When it was taken, or else when its file was written.
    pub fn time(&self) -> Option<Timestamp> {
        self.description.as_ref().map(|description| description.taken).or(self.modified)
    }

    /// Its description, if the file still has the size that it was stored with.
    pub fn whole(&self) -> Option<&Description> {
        self.description.as_ref().filter(|description| description.file_size == self.file_size)
    }
}

mod as_text {
    use jiff::Timestamp;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(time)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
