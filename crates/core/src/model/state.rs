//! What the state folder remembers of a cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Adoption, ClusterId, DEFINITION, Definition, EtcdClusterId, Founder, HostId, MemberId, MemberInstance, MountPoints,
    Node, Release,
};

/// The operator's memory of a cluster. etcd and the hosts' records win over it wherever they can be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub cluster: ClusterId,
    /// What the file called the cluster at its last change.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Fixes the defaults that the cluster's containers are made with.
    pub definition: u32,
    /// See [`Definition`].
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub has_peer_name: bool,
    pub phase: Phase,
    pub etcd_cluster_id: Option<EtcdClusterId>,
    /// What the cluster runs, for when no container is left to say so.
    pub release: Option<Release>,
    pub endpoints: Vec<String>,
    /// The URL of the file's stable address, once the members' certificates name it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_endpoint: Option<String>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub auth: super::Auth,
    /// Every host that may hold something of ours, so that it can be cleared once the file drops it. The file's come first.
    pub hosts: Vec<KnownHost>,
    #[serde(rename = "eras", default, skip_serializing_if = "super::is_default")]
    pub epochs: Epochs,
    /// The tokens of foundings that were proven never to have had a quorum. A host that was away may still hold one.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub abandoned: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Box<Adoption>>,
    /// The ids of the changes in the hosts' [`Trace`](super::Trace) that this copy of the state made or has seen.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub seen_changes: BTreeSet<String>,
    /// Dropped hosts whose members a restore replaced and couldn't stop. If they return, they may form a second cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub given_up: Vec<KnownHost>,
    /// Of the data folders of each host's member.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub mount_points: BTreeMap<String, MountPoints>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub backups: super::BackupPolicy,
}

/// Each restore begins an epoch: a new etcd cluster, under the same name and CA. A member of any epoch but the cluster's
/// own is never asked, started or counted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs {
    /// Saving a new one is what commits a restore. Until then, the old members are the cluster.
    pub current: u32,
    /// The last that was begun. No number is used twice.
    pub last: u32,
    /// The highest revision that an epoch has started from.
    pub revision: u64,
    /// The SHA-256 of the current epoch's snapshot, until a run has seen the restore to its end.
    pub source: Option<String>,
    /// The founders of restores that were undone. Only these are discarded once they have been switched to: another
    /// copy of the state folder may have committed the same epoch's number.
    pub undone: BTreeSet<MemberId>,
    /// Members of other epochs that were stopped, and whose data was then saved, given up with `--no-snapshot`, or left
    /// to [`Cutover::unsaved`].
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub saved: BTreeSet<MemberId>,
    /// The members that restores have replaced. A snapshot that lists one of them is this cluster's own.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub former_members: BTreeSet<MemberId>,
    /// There until the current epoch has formed a quorum, and the data that it replaced is saved.
    #[serde(rename = "switch")]
    pub cutover: Option<Box<Cutover>>,
}

/// A restore that is committed and can still be undone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cutover {
    /// The snapshot's name.
    pub source: String,
    pub founders: Vec<Founder>,
    pub before: State,
    /// The old members whose data no snapshot holds yet. It waits on their hosts, and the restore doesn't end before.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unsaved: BTreeSet<MemberId>,
}

impl State {
    /// A cluster that is yet to be founded, with no hosts.
    pub fn new(cluster: ClusterId) -> Self {
        Self {
            cluster,
            name: None,
            definition: DEFINITION,
            has_peer_name: false,
            phase: Phase::Preparing,
            etcd_cluster_id: None,
            release: None,
            endpoints: Vec::new(),
            stable_endpoint: None,
            auth: super::Auth::Unmanaged,
            hosts: Vec::new(),
            epochs: Epochs::default(),
            abandoned: BTreeSet::new(),
            adoption: None,
            seen_changes: BTreeSet::new(),
            given_up: Vec::new(),
            mount_points: BTreeMap::new(),
            backups: super::BackupPolicy::default(),
        }
    }

    pub fn definition(&self) -> Definition {
        Definition { number: self.definition, has_peer_name: self.has_peer_name }
    }

    /// What applications are told to dial.
    pub fn client_endpoints(&self) -> Vec<String> {
        self.stable_endpoint.clone().map_or_else(|| self.endpoints.clone(), |url| vec![url])
    }

    /// Whether any of these nodes is on a host that it knows, by either address.
    pub fn knows_any(&self, nodes: &[Node]) -> bool {
        let is_known = |node: &Node| self.hosts.iter().any(|known| known.node.peer_address == node.peer_address);
        nodes.iter().any(|node| self.knows(&node.access.id()) || is_known(node))
    }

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
    #[serde(rename = "life")]
    pub instance: Option<MemberInstance>,
    /// Its member's URL in etcd's list, for when its container must be made again and no member can be asked.
    pub peer_url: Option<String>,
}

impl KnownHost {
    /// Whether this member was the host's when the state was saved.
    pub fn had(&self, member: &super::Member) -> bool {
        self.instance.as_ref().is_some_and(|instance| instance.member_id == member.id)
            || self.peer_url.as_ref().is_some_and(|url| member.peer_urls.contains(url))
    }
}
