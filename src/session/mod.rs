//! What one command has while it works on a cluster: connections, the state folder, and the operator.

mod cleanup;
mod connections;
mod external_pki;
mod locks;
pub mod observer;
mod own_file;
mod preflight;
mod store;
mod ui;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use cleanup::Cleanup;
use connections::Connections;
pub use external_pki::admit_certificates;
use locks::Locks;
pub use locks::signature;
use observer::Observer;
pub use own_file::{check_file, check_file_or_name};
pub use preflight::PortChecks;
use preflight::Preflight;
use quorate_core::engine::Event;
use quorate_core::model::{Bucket, Spec, Trouble};
use store::Store;
pub use ui::{Operator, Unattended, transfer, unless_interrupted};

use crate::state::StateFolder;

pub struct Session<'a> {
    pub target: &'a Target,
    pub manner: Manner,
    pub operator: Arc<dyn Operator>,
    pub hosts: Connections<'a>,
    pub store: Store<'a>,
    observed: Mutex<observer::Memory>,
    checked: Mutex<preflight::Memory>,
}

impl<'a> Session<'a> {
    /// It connects to each host when that is first needed. [`close`](Self::close) must end it.
    pub fn open(target: &'a Target, manner: Manner, operator: Arc<dyn Operator>) -> Result<Self, Trouble> {
        let hosts = Connections::new(target, manner.timeout, Arc::clone(&operator))?;
        let store = Store::new(&target.folder);
        Ok(Self { target, manner, operator, hosts, store, observed: Mutex::default(), checked: Mutex::default() })
    }

    pub fn observer(&self) -> Observer<'_> {
        let Self { target, manner, hosts, store, .. } = self;
        Observer { target, manner: *manner, hosts, store, memory: &self.observed }
    }

    pub fn preflight(&self) -> Preflight<'_> {
        let Self { target, manner, hosts, store, .. } = self;
        Preflight { target, manner: *manner, hosts, store, memory: &self.checked }
    }

    pub fn locks(&self) -> Locks<'_> {
        let Self { target, hosts, store, .. } = self;
        Locks { target, operator: &*self.operator, hosts, store, preflight: self.preflight() }
    }

    /// Pins the host keys that this run has learnt.
    pub fn save_pins(&self) -> Result<(), Trouble> {
        match self.hosts.dialer.pins() {
            Some(pins) if pins != self.target.folder.pins()? => self.store.folder().save_pins(&pins),
            _ => Ok(()),
        }
    }

    /// Pins a key in place of the one that is known for a host, once the host has shown it.
    pub async fn trust(&self, host: &str, fingerprint: &str) -> Result<(), Trouble> {
        let state = self.target.folder.state()?;
        let known = state.iter().flat_map(|state| &state.hosts).map(|known| &known.node);
        let through: Vec<_> = self.target.spec.nodes.iter().chain(known).map(|node| node.access.clone()).collect();
        self.hosts.dialer.trust(&through, host, fingerprint).await?;
        self.save_pins()
    }

    /// Pins the host keys that were learnt, deletes this run's helpers and locks, and disconnects.
    pub async fn close(&self) {
        // A copy of the state folder that can't be written still serves for reading.
        if let Err(trouble) = self.save_pins() {
            self.operator.tell(Event::Warning(&format!("the host keys that were learnt aren't pinned: {trouble}")));
        }
        self.hosts.close(false).await;
    }
}

/// The cluster that a command is about.
#[derive(Clone, Debug)]
pub struct Target {
    pub spec: Spec,
    /// The cluster file's name, for messages.
    pub file: String,
    pub folder: StateFolder,
    /// The socket of this machine's Docker, when that is the one host.
    pub local_docker: Option<PathBuf>,
    /// The local folder for snapshots, when that isn't in the state folder.
    pub snapshot_dir: Option<PathBuf>,
    /// A bucket that this one command uses in place of the file's. The schedule keeps the file's.
    pub other_bucket: Option<Bucket>,
}

/// How a run goes about its goal.
#[derive(Clone, Copy, Debug)]
pub struct Manner {
    /// How long any one wait may go without progress.
    pub timeout: Duration,
    pub break_lock: bool,
    pub port_checks: PortChecks,
}

impl Manner {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(timeout: Option<Duration>, break_lock: bool) -> Self {
        Self { timeout: timeout.unwrap_or(Self::DEFAULT_TIMEOUT), break_lock, port_checks: PortChecks::Run }
    }
}

impl Default for Manner {
    fn default() -> Self {
        Self::new(None, false)
    }
}
