//! One connected host: its Docker, its member, and the files that Quorate keeps there.

mod addresses;
mod certs;
mod changes;
mod checks;
mod copies;
mod data;
mod diagnosis;
mod disks;
mod fetch;
mod found;
mod history;
mod inventory;
mod key_folder;
mod neighbours;
mod observe;
mod restarts;
mod scheduled;
pub mod scheduler;
mod snapshot_upload;
pub mod snapshots;
mod sync;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::Mutex;
use std::time::Duration;

pub use certs::Issuing;
pub use checks::{Check, Finding};
pub use copies::{Supply, time_for};
pub use fetch::Fetching;
pub use found::Found;
pub use history::{Holding, Stored};
pub use observe::{Context, Depth};

use quorate_adapters::etcd::Etcd;
use quorate_adapters::pki::Credentials;
use quorate_adapters::snapshot::wal::Log;
use quorate_adapters::util::lock;
use quorate_core::model::{Address, Diagnostic, EtcdVersion, Identity, Image, MemberId};

use crate::docker::{Docker, Listing};
use crate::link::Link;

pub struct Host {
    pub link: Link,
    pub docker: Docker,
    memory: Mutex<Memory>,
    /// For commands that change nothing.
    stored_keys: tokio::sync::OnceCell<key_folder::KeyFolder>,
}

/// What this run has learnt of a host or done to it.
#[derive(Default)]
struct Memory {
    listing: Listing,
    /// The last reading of its files, with the container's incarnation at the time.
    files: Option<(String, observe::Files)>,
    addresses: BTreeSet<Address>,
    images: BTreeMap<Image, EtcdVersion>,
    clients: BTreeMap<(String, Address, u16), Etcd>,
    /// The id of the container that the last observation saw to keep restarting.
    restarting: Option<String>,
    /// The log that was read last: whose it is, and the archive that it is in.
    log: Option<(MemberId, Log, File)>,
    key_folders: key_folder::Recent,
    /// The SHA-256 of a snapshot that the host has fetched, and the helper that has it.
    fetched: Option<(String, String)>,
    /// Folders with uploads that may not be on the disk yet.
    unsynced: BTreeSet<String>,
    sync_failure: Option<Diagnostic>,
    disks: disks::Measured,
}

impl Host {
    /// `timeout` is how long a wait may go without progress. The way to a member that is expected on a port is opened
    /// while Docker is greeted.
    pub async fn connect(
        link: Link,
        run_id: &str,
        timeout: Duration,
        expected: Option<(u16, &Credentials)>,
    ) -> Result<Self, Diagnostic> {
        let mut memory = Memory::default();
        if let Some((port, credentials)) = expected
            && let Ok(client) = Etcd::new(&link, &Address::LOOPBACK, port, credentials).await
        {
            memory.clients.insert(client_key(&Address::LOOPBACK, port, credentials), client.clone());
            tokio::spawn(async move { client.cluster_minor().await });
        }
        let docker = Docker::connect(&link, run_id, timeout).await?;
        Ok(Self { docker, link, memory: memory.into(), stored_keys: tokio::sync::OnceCell::new() })
    }

    /// A client of the etcd at an address, as this host sees it.
    pub async fn etcd(&self, address: &Address, port: u16, credentials: &Credentials) -> Result<Etcd, Diagnostic> {
        let key = client_key(address, port, credentials);
        if let Some(client) = lock(&self.memory).clients.get(&key) {
            return Ok(client.clone());
        }
        let client = Etcd::new(&self.link, address, port, credentials).await?;
        lock(&self.memory).clients.insert(key, client.clone());
        Ok(client)
    }

    /// A client of the member that a container runs.
    pub async fn member(&self, identity: &Identity, credentials: &Credentials) -> Result<Etcd, Diagnostic> {
        self.etcd(identity.address(), identity.client_port, credentials).await
    }

    /// Empty where the account has no shell.
    async fn addresses(&self) -> BTreeSet<Address> {
        if lock(&self.memory).addresses.is_empty() {
            let tables = tokio::time::timeout(Duration::from_secs(10), self.link.run(addresses::COMMAND)).await;
            lock(&self.memory).addresses = addresses::parse(&tables.ok().flatten().unwrap_or_default());
        }
        lock(&self.memory).addresses.clone()
    }

    /// Makes the next step and the next observation read anew, since somebody else may have changed the host.
    pub fn forget_all(&self) {
        self.forget_files();
        self.docker.doubt_helpers();
        lock(&self.memory).key_folders = key_folder::Recent::default();
    }

    /// Makes the next observation read the files again.
    pub fn forget_files(&self) {
        let mut memory = lock(&self.memory);
        (memory.files, memory.disks.at) = (None, None);
    }

    pub fn has_fetched(&self, image: &Image, version: EtcdVersion) {
        lock(&self.memory).images.insert(image.clone(), version);
    }

    /// The version that an image's etcd has printed in this run.
    pub fn fetched_version(&self, image: &Image) -> Option<EtcdVersion> {
        lock(&self.memory).images.get(image).copied()
    }

    /// An etcd image that is known to be on the host. The lock needs one.
    pub fn etcd_image(&self) -> Option<String> {
        let memory = lock(&self.memory);
        memory.listing.image_id.clone().or_else(|| memory.images.keys().next().map(Image::to_string))
    }

    /// Learns what `close` could sweep, on a host that hasn't been observed.
    pub async fn find_orphans(&self) {
        if let Ok(Ok(listing)) = tokio::time::timeout(Duration::from_secs(15), self.docker.list_settled()).await {
            lock(&self.memory).listing = listing;
        }
    }

    /// Deletes this run's helpers and lock. With `sweep`, also what dead runs left, unless another is at work.
    pub async fn close(&self, sweep: bool) {
        let orphans = {
            let listing = &lock(&self.memory).listing;
            if sweep && listing.locked_by.is_none() { listing.orphans.clone() } else { Vec::new() }
        };
        let _ = tokio::time::timeout(Duration::from_secs(15), self.docker.close(&orphans)).await;
        self.link.close().await;
    }
}

fn client_key(address: &Address, port: u16, credentials: &Credentials) -> (String, Address, u16) {
    ([credentials.trust.as_str(), &credentials.admin.cert].concat(), address.clone(), port)
}

/// A path's parent and last name.
fn split(path: &str) -> (&str, &str) {
    match path.rsplit_once('/') {
        Some(("", name)) => ("/", name),
        parts => parts.unwrap_or(("/", path)),
    }
}
