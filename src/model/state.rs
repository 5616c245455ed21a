//! What the state folder remembers of a cluster.

use serde::{Deserialize, Serialize};

use super::{ClusterId, EtcdClusterId, HostId, Life, Node, Release};

/// The operator's memory of a cluster. etcd and the hosts' records win over it wherever they can be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub cluster: ClusterId,
    /// Fixes the defaults that the cluster's containers are made with.
    pub definition: u32,
    pub phase: Phase,
    pub etcd_cluster_id: Option<EtcdClusterId>,
    /// What the cluster runs, for when no container is left to say so.
    pub release: Option<Release>,
    pub endpoints: Vec<String>,
    /// Every host that may hold something of ours, so that it can be cleared once the file drops it.
    pub hosts: Vec<KnownHost>,
}

impl State {
    pub fn knows(&self, host: &HostId) -> bool {
        self.hosts.iter().any(|known| known.node.access.id() == *host)
    }
}

/// How far a cluster has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// No quorum has ever run, so there is no data to lose.
    Preparing,
    /// The founders may have been started, and may have taken writes.
    Starting,
    Running,
    Removing,
}

/// A host as it was last seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KnownHost {
    pub node: Node,
    pub life: Option<Life>,
    /// Its member's URL in etcd's list, for when its container must be made again and no member can be asked.
    #[serde(default)]
    pub peer_url: Option<String>,
}
