//! What a migration is asked to do.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use quorate_core::model::EtcdVersion;

use super::server::Identity;
use super::{ExtraArgs, Stamp};

pub struct Settings {
    pub data_dir: PathBuf,
    pub target: Stamp,
    pub bin_dir: PathBuf,
    /// Empty means all that `bin_dir` has.
    pub bundled: Vec<EtcdVersion>,
    /// Whether the target's programs are copied to their plain names.
    pub installs: bool,
    pub name: String,
    /// `None` is any free port.
    pub port: Option<u16>,
    pub listen_client_urls: Vec<String>,
    pub peer_port: u16,
    pub listen_peer_urls: Option<String>,
    pub advertise_peer_urls: Option<String>,
    pub initial_cluster: Option<String>,
    pub ttl_directory: String,
    pub extra_args: ExtraArgs,
    /// Whether a step may leave keys behind that it can't carry over.
    pub allows_key_loss: bool,
    pub timeout: Duration,
}

impl Settings {
    pub(super) fn local_peer_url(&self) -> String {
        format!("http://localhost:{}", self.peer_port)
    }

    fn listed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.initial_cluster.iter().flat_map(|list| list.split(',')).filter_map(|pair| pair.split_once('='))
    }

    /// How many members the flags say that the cluster has.
    pub(super) fn listed_members(&self) -> usize {
        self.listed().map(|(name, _)| name).collect::<BTreeSet<_>>().len().max(1)
    }

    /// What the flags say. Where they say nothing, the member keeps the peer URLs that it is `known` to have.
    pub(super) fn identity(&self, known: Option<&[String]>) -> Identity {
        let own: Vec<_> = self.listed().filter(|(name, _)| *name == self.name).map(|(_, url)| url).collect();
        let given = self.advertise_peer_urls.clone().or((!own.is_empty()).then(|| own.join(",")));
        let peer_urls = given.or(known.map(|urls| urls.join(","))).unwrap_or_else(|| self.local_peer_url());
        let alone: Vec<_> = peer_urls.split(',').map(|url| format!("{}={url}", self.name)).collect();
        let cluster = self.initial_cluster.clone().unwrap_or_else(|| alone.join(","));
        Identity { name: self.name.clone(), peer_urls, cluster }
    }
}
