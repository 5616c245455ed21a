//! A member's container: what it should be, and what a host shows of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::adoption::bind_target;
use super::disk::parent;
use super::flags::{environment, flags};
use super::{
    Address, ClusterId, Definition, EtcdVersion, Image, MemberInstance, Node, Options, Secret, Settings, WayBack,
    digest,
};

/// The names that a member's containers have while one takes over from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Current,
    /// Made, but never started under this name.
    Next,
    /// Stopped, and kept until the current one is healthy.
    Previous,
}

impl Slot {
    pub const ALL: [Self; 3] = [Self::Current, Self::Next, Self::Previous];
    /// What the container is called, unless another cluster on its host has that name.
    pub const USUAL_NAME: &str = "etcd";

    /// The name in this slot, given the current container's.
    pub fn name(self, current: &str) -> String {
        match self {
            Self::Current => current.to_owned(),
            Self::Next => format!("{current}-next"),
            Self::Previous => format!("{current}-previous"),
        }
    }
}

/// An image, and the version that its binary reports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub image: Image,
    pub version: EtcdVersion,
    /// Whether it runs on data that the line above has written. Its log may say so for ever after.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub follows_newer: bool,
    /// Whether it takes a Raft snapshot as often as it can, so that the line above needn't replay its log.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub is_snapshotting: bool,
}

impl Release {
    pub fn new(image: Image, version: EtcdVersion) -> Self {
        Self { image, version, follows_newer: false, is_snapshotting: false }
    }

    /// What its binary needs to be told, to open the data at all.
    pub fn flag(&self) -> Option<String> {
        self.follows_newer.then(|| format!("--{}=true", WayBack::FLAG))
    }
}

/// What a container's label says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: ClusterId,
    pub definition: u32,
    /// See [`Definition`].
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub has_peer_name: bool,
    pub member: String,
    #[serde(rename = "life")]
    pub instance: MemberInstance,
    pub release: Release,
    pub peer_url: String,
    pub client_port: u16,
    /// The digest of the CA bundle that etcd loaded when it started.
    pub trust: String,
    /// A digest of all that needs a restart to change.
    pub settings: String,
    /// Set only for a container that was adopted: where its own host reaches its client port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_at: Option<Address>,
}

impl Identity {
    pub fn definition(&self) -> Definition {
        Definition { number: self.definition, has_peer_name: self.has_peer_name }
    }

    pub fn is_foreign(&self) -> bool {
        self.found_at.is_some()
    }

    /// Whether it has the key folder and the client port that these settings give.
    pub fn is_placed_as(&self, settings: &Settings) -> bool {
        let keys_dir = MemberInstance::new(self.cluster, self.instance.member_id, settings).keys_dir;
        self.instance.keys_dir == keys_dir && self.client_port == settings.client_port
    }

    /// Whether it has no port or folder in common with a member that has these settings.
    pub fn can_share_a_host_with(&self, settings: &Settings) -> bool {
        let (instance, storage) = (&self.instance, &settings.storage);
        let ports = Address::of_url(&self.peer_url).map(|(_, port)| port).into_iter().chain([self.client_port]);
        let folders = instance.mounted_folders().into_iter().chain([instance.keys_dir.clone()]);
        let roots = || [&storage.keys_root, &storage.data_root].into_iter().chain(&storage.wal_root);
        let is_shared = |folder: String| roots().any(|root| *root == folder || root == parent(&folder));
        !ports.into_iter().any(|port| [settings.client_port, settings.peer_port].contains(&port))
            && !folders.into_iter().any(is_shared)
    }

    /// Where its own host reaches its client port.
    pub fn address(&self) -> &Address {
        self.found_at.as_ref().unwrap_or(&Address::LOOPBACK)
    }
}

/// A container of ours on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    pub identity: Identity,
    pub run: Run,
    /// Whether its restart policy is `always`.
    pub restarts_itself: bool,
    /// Whether it is stopped under the restart policy `unless-stopped`, which only a drain gives it.
    pub is_drained: bool,
}

/// Whether a container runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Running,
    /// Docker is about to start it again after an exit.
    Crashing,
    /// Created, exited or paused.
    Stopped,
}

/// How a member finds its cluster at its first start. etcd ignores this once it has a log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bootstrap {
    /// `members` holds a `name=url` for each founder.
    Found { token: String, members: Vec<String> },
    /// `members` holds a `name=url` for each listed member, this one included.
    Join { members: Vec<String> },
    /// The member has its data. Without it, this could neither found nor join anything.
    Resume,
}

/// Everything that Docker needs to make a member's container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ContainerSpec {
    pub identity: Identity,
    pub bootstrap: Bootstrap,
    flags: Vec<String>,
    pub env: BTreeMap<String, Secret>,
    pub binds: Vec<String>,
    /// Host folders, each with a side path to mount it at. Docker won't start the container once one is
    /// gone, which keeps a member that has lost its data from starting afresh under its old id.
    pub guards: [(String, &'static str); 2],
    pub nano_cpus: Option<i64>,
    pub memory: Option<i64>,
}

impl ContainerSpec {
    pub fn new(
        (cluster, definition): (ClusterId, Definition),
        trust: &str,
        settings: &Settings,
        node: &Node,
        instance: MemberInstance,
        release: Release,
    ) -> Self {
        let settings = &*definition.apply(settings, node, &instance, release.version);
        // `z` relabels only these folders on an SELinux host, and does nothing elsewhere.
        let mut binds = vec![format!("{0}:{0}:ro,z", instance.keys_dir)];
        let mounted = instance.mounted_folders();
        binds.extend(mounted.iter().map(|dir| format!("{dir}:{dir}:z")));
        // The file may bind an adopted member's folder too, and Docker takes one bind for a path.
        binds.extend(settings.binds.iter().filter(|bind| !mounted.iter().any(|dir| dir == bind_target(bind))).cloned());
        let mut flags = flags(settings, node, &instance, trust, release.version);
        flags.extend(release.flag().filter(|_| !settings.is_set(WayBack::FLAG)));
        let mut spec = Self {
            bootstrap: Bootstrap::Resume,
            flags,
            env: environment(settings, &instance, trust, definition, release.version),
            binds,
            guards: [(instance.snap_path(), "/quorate-guard/snap"), (instance.wal_path(), "/quorate-guard/wal")],
            nano_cpus: settings.nano_cpus,
            memory: settings.memory,
            identity: Identity {
                cluster,
                definition: definition.number,
                has_peer_name: definition.has_peer_name,
                member: node.name.clone(),
                instance,
                release,
                peer_url: settings.peer_url(node),
                client_port: settings.client_port,
                trust: trust.to_owned(),
                settings: String::new(),
                found_at: None,
            },
        };
        spec.identity.settings = spec.settings_digest();
        spec
    }

    /// Changing what goes in here restarts every cluster, so it may change only with the definition.
    fn settings_digest(&self) -> String {
        let mut binds: Vec<_> = self.binds.iter().collect();
        binds.sort();
        let env: Vec<_> = self.env.iter().map(|(name, value)| (name, value.expose())).collect();
        let Identity { release, instance, .. } = &self.identity;
        let owner = (instance.owner.uid, instance.owner.gid);
        let all = (&release.image, &self.flags, env, binds, owner, self.nano_cpus, self.memory);
        let mut bytes = serde_json::to_vec(&all).unwrap_or_default();
        // An old etcd has the same flags under every definition, and its label must change all the same.
        if self.identity.definition() > Definition::FIRST {
            bytes.extend(format!("{} {}", self.identity.definition, self.identity.has_peer_name).bytes());
        }
        digest(&bytes)
    }

    pub fn options(&self) -> Options {
        Options::new(&self.flags, &self.env)
    }

    pub fn command(&self) -> Vec<String> {
        let (state, members) = match &self.bootstrap {
            Bootstrap::Found { members, .. } => ("new", members.join(",")),
            Bootstrap::Join { members } => ("existing", members.join(",")),
            Bootstrap::Resume => ("existing", format!("{}={}", self.identity.member, self.identity.peer_url)),
        };
        let mut command = vec!["/usr/local/bin/etcd".to_owned()];
        command.extend(self.flags.iter().cloned());
        command.extend([format!("--initial-cluster={members}"), format!("--initial-cluster-state={state}")]);
        if let Bootstrap::Found { token, .. } = &self.bootstrap {
            command.push(format!("--initial-cluster-token={token}"));
        }
        command
    }
}
