//! The keys of a cluster file. Reading, suggestions and the JSON Schema all come from these types.
//!
//! A field's doc comment is its description in the schema.

#![expect(clippy::ref_option, reason = "the helpers take a key as it sits in its struct")]

use std::collections::BTreeMap;
use std::ops::Deref;

use schemars::JsonSchema;
use serde::Deserialize;

use super::backup::BackupConfig;
use super::certificates::CertificatesEntry;
use super::clients::ClientEntry;
use super::kubernetes::{self, Ignored};
use super::operators::OperatorEntry;
use super::schema::{SecretText, SecretValue};

/// A value and the line of its key.
#[derive(Clone, Deserialize, PartialEq)]
pub struct At<T> {
    pub line: usize,
    pub value: T,
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A key that is `None` when absent, null, blank or 0.
pub type Key<T> = Option<At<T>>;
pub type List<T> = Key<Vec<At<T>>>;
pub type Map<T> = Key<BTreeMap<String, At<T>>>;

pub fn items<T>(list: &List<T>) -> &[At<T>] {
    list.as_ref().map_or(&[], |list| &list.value)
}

pub fn line<T>(key: &Key<T>) -> Option<usize> {
    key.as_ref().map(|key| key.line)
}

/// The line of a key that is set to true.
pub fn line_if_true(key: &Key<bool>) -> Option<usize> {
    key.as_ref().filter(|key| key.value).map(|key| key.line)
}

/// An etcd cluster for Quorate to run. RKE1's keys keep their names and meaning.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "Quorate cluster file", transform = Ignored(kubernetes::TOP_LEVEL))]
pub struct ClusterFile {
    /// The hosts. Each one with the etcd role runs a member.
    pub nodes: List<NodeEntry>,
    /// What to call the cluster. Default: the file's name without its extension.
    pub cluster_name: Key<String>,
    /// Settings of etcd.
    pub services: Key<Services>,
    /// The cluster's certificates.
    pub certificates: Key<CertificatesEntry>,
    /// The applications that may use the cluster. This key turns etcd's authentication on.
    pub clients: List<ClientEntry>,
    /// The people and pipelines who run the cluster from git. Its keys are sealed for them, in a file beside this one.
    pub operators: List<OperatorEntry>,
    /// RKE's place for naming images.
    pub system_images: Key<SystemImages>,
    /// Picks the image of a new cluster as RKE would, when no other key does.
    pub kubernetes_version: Key<String>,
    /// Logins for image registries.
    pub private_registries: List<RegistryEntry>,
    /// A host folder to put in front of /var/lib/etcd, /var/lib/quorate and /etc/quorate.
    pub prefix_path: Key<String>,
    /// The private key for each node and bastion that names none.
    pub ssh_key_path: Key<String>,
    /// The OpenSSH user certificate for each node and bastion that names none.
    pub ssh_cert_path: Key<String>,
    /// Log in with the SSH agent's keys alone.
    pub ssh_agent_auth: Key<bool>,
    /// What to do with an unknown host key: accept-new (the default) pins it, strict refuses it.
    pub ssh_host_key_checking: Key<String>,
    /// A jump host through which every node is reached.
    pub bastion_host: Key<Bastion>,
    /// No effect: Quorate keeps no list of Docker releases.
    pub ignore_docker_version: Key<bool>,
    /// Not supported.
    pub restore: Key<Restore>,
    /// Not supported.
    pub rotate_certificates: Key<RotateCertificates>,
}

/// A host.
#[derive(Deserialize, JsonSchema)]
#[schemars(transform = Ignored(kubernetes::NODE))]
pub struct NodeEntry {
    #[serde(flatten)]
    pub login: Login,
    /// Any of etcd, controlplane and worker. Default: etcd. Nodes without etcd are left alone.
    pub role: List<String>,
    /// The address for peers and clients. Default: address.
    pub internal_address: Key<String>,
    /// The member is named etcd- followed by this. Default: address.
    pub hostname_override: Key<String>,
    /// The socket of Docker or Podman on the host. Default: /var/run/docker.sock, else /run/podman/podman.sock.
    pub docker_socket: Key<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Bastion {
    #[serde(flatten)]
    pub login: Login,
    /// No effect: SSH connections never use an HTTP proxy.
    pub ignore_proxy_env_vars: Key<bool>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Login {
    /// The SSH target: an IP address, a DNS name or an alias from ~/.ssh/config.
    pub address: Key<String>,
    /// The SSH port. Default: from ~/.ssh/config, else 22.
    pub port: Key<u16>,
    /// The SSH user. Default: from ~/.ssh/config, else the local user.
    pub user: Key<String>,
    /// A private key's text, or where to find it. It wins over the key's path.
    pub ssh_key: Key<SecretValue>,
    /// A private key file.
    pub ssh_key_path: Key<String>,
    /// An OpenSSH user certificate's text. It wins over the certificate's path.
    pub ssh_cert: Key<String>,
    /// An OpenSSH user certificate file.
    pub ssh_cert_path: Key<String>,
    /// No effect here: set it at the top level.
    pub ssh_agent_auth: Key<bool>,
    /// The public key, or its SHA256: fingerprint, that the host must present.
    pub host_key: Key<String>,
}

#[derive(Deserialize, JsonSchema)]
#[schemars(transform = Ignored(kubernetes::SERVICES))]
pub struct Services {
    /// Settings that every member shares.
    pub etcd: Key<Etcd>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(transform = Ignored(kubernetes::ETCD))]
pub struct Etcd {
    /// The etcd release, such as 3.5.33. The image's tag is v followed by this.
    pub version: Key<String>,
    /// Where the image comes from, without a tag. Default: gcr.io/etcd-development/etcd.
    pub image_repository: Key<String>,
    /// The whole image reference. It wins over the version and the repository.
    pub image: Key<String>,
    /// The images, or just versions, to pass through on the way to a later minor version.
    pub upgrade_images: List<String>,
    /// A local file from `docker save`, sent to hosts that lack the image.
    pub image_archive: Key<String>,
    /// The port for clients. Default: 2379.
    pub client_port: Key<u16>,
    /// The port for other members. Default: 2380.
    pub peer_port: Key<u16>,
    /// URLs on which each member serves /metrics and /health.
    pub metrics_urls: List<String>,
    /// More DNS names and IP addresses for the members' certificates.
    pub extra_names: List<String>,
    /// An address that always leads to the members, such as a load balancer's, with an optional port.
    pub stable_address: Key<String>,
    /// The container's CPU limit in cores, such as 1.5.
    pub cpus: Key<String>,
    /// The container's memory limit, such as 512m or 4g.
    pub memory: Key<String>,
    /// More flags for etcd, by name.
    pub extra_args: Map<String>,
    /// Flags for etcd that are given once for each value.
    pub extra_args_array: Map<Vec<At<String>>>,
    /// More mounts, each host:container or host:container:options.
    pub extra_binds: List<String>,
    /// More environment variables, each NAME=value.
    pub extra_env: List<SecretText>,
    /// The user that runs etcd. It needs a gid too.
    pub uid: Key<u32>,
    /// The group that runs etcd. It needs a uid too.
    pub gid: Key<u32>,
    /// Take snapshots on a schedule. False turns off any schedule.
    pub snapshot: Key<bool>,
    /// The time between scheduled snapshots, such as 30m. Default: 12h.
    pub creation: Key<String>,
    /// How long scheduled snapshots are kept, such as 168h. Default: 72h.
    pub retention: Key<String>,
    /// A snapshot schedule, and where snapshots go. It wins over creation and retention.
    pub backup_config: Key<BackupConfig>,
    /// An etcd that something else manages. Refused.
    pub external_urls: List<String>,
    /// For an external etcd; no effect.
    pub ca_cert: Key<SecretText>,
    /// For an external etcd; no effect.
    pub cert: Key<SecretText>,
    /// For an external etcd; no effect.
    pub key: Key<SecretText>,
    /// For an external etcd; no effect.
    pub path: Key<String>,
}

/// Any other key here is the image of a Kubernetes component or of an RKE helper.
#[derive(Deserialize, JsonSchema)]
#[schemars(extend("additionalProperties" = true))]
pub struct SystemImages {
    /// The whole image reference. It wins over every other key.
    pub etcd: Key<String>,
}

/// A registry.
#[derive(Deserialize, JsonSchema)]
pub struct RegistryEntry {
    /// Host, optional port and optional path. Default: docker.io.
    pub url: Key<String>,
    /// The login name.
    pub user: Key<String>,
    /// The password or token, or where to find it.
    pub password: Key<SecretValue>,
    /// Pull the image that the Kubernetes version implies from this registry.
    pub is_default: Key<bool>,
    /// Not supported.
    pub ecr_credential_plugin: Map<SecretText>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Restore {
    /// Must be false.
    pub restore: Key<bool>,
    /// No effect.
    pub snapshot_name: Key<String>,
}

#[derive(Deserialize, JsonSchema)]
#[expect(dead_code, reason = "the block's presence is the request, so its keys are only checked")]
pub struct RotateCertificates {
    /// Replace the CA as well.
    pub cacertificates: Key<bool>,
    /// The components whose certificates to replace.
    pub services: List<String>,
}
