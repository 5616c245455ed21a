//! The cluster that the file asks for, with all of the file's leniency resolved.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Access, Address, Backup, Certificates, Image, ImageChoice, Listeners, Registry, Secret, SshSettings};

/// A checked cluster file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// What people call the cluster: `cluster_name`, else the file's stem.
    pub name: String,
    /// The nodes with the etcd role, in the file's order. Never empty.
    pub nodes: Vec<Node>,
    pub image: ImageChoice,
    /// What to pass through on the way to a later minor version. Each tag names a version.
    pub upgrade_images: Vec<Image>,
    /// A `docker save` file on the operator's machine, for hosts that lack the image.
    pub image_archive: Option<PathBuf>,
    pub registries: Vec<Registry>,
    pub ssh: SshSettings,
    pub settings: Settings,
    pub backup: Backup,
    pub certificates: Certificates,
    /// `None` leaves etcd's authentication to the operator. An empty list turns it on too.
    pub clients: Option<Vec<super::Client>>,
    /// With any, the cluster is run from git, and its keys are sealed for them.
    pub operators: Vec<super::Operator>,
    /// Keys that ask for something Quorate can't do, each as a sentence. `up` refuses them.
    pub unsupported: Vec<String>,
}

impl Spec {
    /// The file's nodes, then those that it has dropped and that may still hold a member.
    pub fn all_nodes(&self, state: Option<super::State>) -> Vec<Node> {
        let mut nodes = self.nodes.clone();
        for known in state.into_iter().flat_map(|state| state.hosts) {
            if !nodes.iter().any(|node| node.name == known.node.name || node.access.id() == known.node.access.id()) {
                nodes.push(known.node);
            }
        }
        nodes
    }

    /// These nodes, with every default.
    pub fn new(name: &str, nodes: Vec<Node>) -> Self {
        Self {
            name: name.to_owned(),
            nodes,
            image: ImageChoice::Default(Image::official()),
            upgrade_images: Vec::new(),
            image_archive: None,
            registries: Vec::new(),
            ssh: SshSettings::default(),
            settings: Settings::default(),
            backup: Backup::default(),
            certificates: Certificates::default(),
            clients: None,
            operators: Vec::new(),
            unsupported: Vec::new(),
        }
    }
}

/// A host that should run a member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    /// The member's name, `etcd-<hostname_override>`.
    pub name: String,
    pub access: Access,
    /// What goes into the member's URLs: `internal_address`, else `address`.
    pub peer_address: Address,
    pub listen: Listen,
}

impl Node {
    /// Whether an operator who types `text` means this node: its name, with or without `etcd-`, or its address.
    pub fn is_called(&self, text: &str) -> bool {
        [Some(self.name.as_str()), self.name.strip_prefix("etcd-"), Some(&self.access.address)]
            .into_iter()
            .flatten()
            .any(|name| name.eq_ignore_ascii_case(text))
    }
}

/// Where a member accepts connections, besides loopback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listen {
    /// The node has one address, which may be a name or sit behind NAT.
    Everywhere,
    /// The node has an `internal_address` of its own. A name can't be bound, so it means everywhere.
    PeerAddress,
}

/// What every member has in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The user's flags, without dashes. They win over ours. Never `data-dir` or `wal-dir`.
    pub args: BTreeMap<String, Vec<String>>,
    /// Flags that the file names with no value. An adopted cluster lets go of these.
    pub blank_args: BTreeSet<String>,
    pub env: BTreeMap<String, Secret>,
    /// What an adopted cluster has kept and the file's version lacks. It lasts while members run a release that has it.
    pub lapsing_args: BTreeMap<String, Vec<String>>,
    pub lapsing_env: BTreeMap<String, Secret>,
    /// What an adopted cluster has kept of narrow listeners, by the member's peer address.
    pub listeners: BTreeMap<Address, Listeners>,
    /// Docker binds, `host:container[:options]`.
    pub binds: Vec<String>,
    pub owner: Owner,
    pub storage: Storage,
    pub client_port: u16,
    pub peer_port: u16,
    /// Listen URLs for metrics and health, separated by commas.
    pub metrics_urls: Option<String>,
    /// More names for the members' certificates.
    pub extra_names: BTreeSet<Address>,
    /// Where clients find the cluster whatever its members, and the port. The address is one of `extra_names`.
    pub stable_address: Option<(Address, u16)>,
    /// Whether some client logs in with a password, and so depends on how long a token lasts.
    pub has_passwords: bool,
    /// The container's CPU limit, in billionths of a core.
    pub nano_cpus: Option<i64>,
    /// The container's memory limit, in bytes.
    pub memory: Option<i64>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            args: BTreeMap::new(),
            blank_args: BTreeSet::new(),
            env: BTreeMap::new(),
            lapsing_args: BTreeMap::new(),
            lapsing_env: BTreeMap::new(),
            listeners: BTreeMap::new(),
            binds: Vec::new(),
            owner: Owner::default(),
            storage: Storage::default(),
            client_port: 2379,
            peer_port: 2380,
            metrics_urls: None,
            extra_names: BTreeSet::new(),
            stable_address: None,
            has_passwords: false,
            nano_cpus: None,
            memory: None,
        }
    }
}

impl Settings {
    /// The names that a node's certificates have while it stays where it is.
    pub fn names(&self, node: &Node) -> impl Iterator<Item = Address> {
        let texts = ["localhost", "127.0.0.1", "::1", &node.access.address, node.name.trim_start_matches("etcd-")];
        let own = texts.into_iter().filter_map(|text| text.parse().ok());
        own.chain([node.peer_address.clone()]).chain(self.extra_names.iter().cloned())
    }

    pub fn peer_url(&self, node: &Node) -> String {
        node.peer_address.url(self.peer_port)
    }

    pub fn client_url(&self, node: &Node) -> String {
        node.peer_address.url(self.client_port)
    }
}

/// Who runs etcd and owns its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

/// The folders on each host beneath which ours go: absolute, normalised and free of `:` and `,`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    pub keys_root: String,
    pub data_root: String,
    pub wal_root: Option<String>,
}

impl Default for Storage {
    fn default() -> Self {
        Self { keys_root: "/etc/quorate".to_owned(), data_root: "/var/lib/etcd".to_owned(), wal_root: None }
    }
}
