//! How to reach a host's Docker.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::SecretSource;

/// A host's SSH target. It tells hosts apart within a run; it never identifies a member.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostId(String);

impl fmt::Display for HostId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One SSH login. Unset fields come from the usual SSH places.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    /// An IP address without brackets, a DNS name or an alias from `~/.ssh/config`.
    pub address: String,
    pub port: Option<u16>,
    pub user: Option<String>,
    /// A private key's text. It wins over `key_path`. A node's inline key is only in [`SshSettings::inline_keys`].
    #[serde(skip_serializing_if = "is_inline")]
    pub key: Option<SecretSource>,
    /// As written: a leading `~/` is expanded when the file is opened.
    pub key_path: Option<PathBuf>,
    /// An OpenSSH user certificate's text. It wins over `cert_path`.
    pub cert: Option<String>,
    pub cert_path: Option<PathBuf>,
    /// A public key line or a `SHA256:` fingerprint that the host must present.
    pub host_key: Option<String>,
    pub docker_socket: Option<String>,
}

/// An earlier Quorate stored such keys. They are read, and never written again.
#[expect(clippy::ref_option, reason = "serde passes a reference to the field")]
fn is_inline(key: &Option<SecretSource>) -> bool {
    matches!(key, Some(SecretSource::Inline(_)))
}

impl Access {
    pub fn take_inline_key(&mut self) -> Option<SecretSource> {
        self.key.take_if(|key| matches!(key, SecretSource::Inline(_)))
    }

    pub fn id(&self) -> HostId {
        HostId(match self.port {
            None | Some(22) => self.address.clone(),
            Some(port) => format!("[{}]:{port}", self.address),
        })
    }
}

/// SSH settings that hold for every host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SshSettings {
    pub bastion: Option<Access>,
    /// The keys that the file gives its nodes as text. They are kept apart from the nodes, which the state stores.
    pub inline_keys: BTreeMap<HostId, SecretSource>,
    /// Log in with the agent's keys alone.
    pub agent_only: bool,
    pub host_key_checking: HostKeyChecking,
}

/// What to do with a host whose key is not known yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HostKeyChecking {
    /// Learn the key and pin it.
    #[default]
    AcceptNew,
    /// Refuse the host.
    Strict,
}
