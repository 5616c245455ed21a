//! What one command has while it works on a cluster: connections, the state folder, and the operator.

mod catch_up;
mod cleanup;
mod connections;
mod external_pki;
mod lock_wait;
mod locks;
pub mod observer;
mod own_file;
mod preflight;
mod store;
mod team;
mod ui;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use cleanup::Cleanup;
use connections::Connections;
pub use external_pki::admit_certificates;
use locks::Locks;
pub use locks::{signature, user};
use observer::Observer;
pub use own_file::{check_file, check_file_or_name};
pub use preflight::PortChecks;
use preflight::Preflight;
use quorate_core::engine::Event;
use quorate_core::model::{Bucket, Diagnostic, Spec};
use store::Store;
pub use team::Team;
pub use ui::{Ui, Unattended, transfer, unless_interrupted};

use crate::state::StateFolder;

pub struct Session<'a> {
    pub target: &'a Target,
    pub run_options: RunOptions,
    pub ui: Arc<dyn Ui>,
    pub hosts: Connections<'a>,
    pub store: Store<'a>,
    observed: Mutex<observer::Memory>,
    checked: Mutex<preflight::Memory>,
    git: team::Memory,
}

impl<'a> Session<'a> {
    /// It connects to each host when that is first needed. [`close`](Self::close) must end it.
    pub fn open(target: &'a Target, run_options: RunOptions, ui: Arc<dyn Ui>) -> Result<Self, Diagnostic> {
        let hosts = Connections::new(target, run_options.timeout(), Arc::clone(&ui))?;
        let store = Store::new(&target.folder);
        Ok(Self {
            target,
            run_options,
            ui,
            hosts,
            store,
            observed: Mutex::default(),
            checked: Mutex::default(),
            git: team::Memory::default(),
        })
    }

    pub fn observer(&self) -> Observer<'_> {
        let Self { target, run_options, hosts, store, .. } = self;
        Observer { target, run_options: *run_options, hosts, store, memory: &self.observed }
    }

    pub fn preflight(&self) -> Preflight<'_> {
        let Self { target, run_options, hosts, store, .. } = self;
        Preflight { target, run_options: *run_options, hosts, store, memory: &self.checked }
    }

    pub fn locks(&self) -> Locks<'_> {
        let Self { target, hosts, store, .. } = self;
        Locks { target, ui: &*self.ui, hosts, store, preflight: self.preflight() }
    }

    /// Pins the host keys that this run has learnt.
    pub fn save_pins(&self) -> Result<(), Diagnostic> {
        match self.hosts.dialer.pins() {
            Some(pins) if pins != self.target.folder.pins()? => self.store.folder().save_pins(&pins),
            _ => Ok(()),
        }
    }

    /// Pins a key in place of the one that is known for a host, once the host has shown it.
    pub async fn trust(&self, host: &str, fingerprint: &str) -> Result<(), Diagnostic> {
        let state = self.target.folder.state()?;
        let known = state.iter().flat_map(|state| &state.hosts).map(|known| &known.node);
        let through: Vec<_> = self.target.spec.nodes.iter().chain(known).map(|node| node.access.clone()).collect();
        self.hosts.dialer.trust(&through, host, fingerprint).await?;
        self.save_pins()
    }

    /// Pins the host keys that were learnt, deletes this run's helpers and locks, and disconnects.
    pub async fn close(&self) {
        // A copy of the state folder that can't be written still serves for reading.
        if let Err(diagnostic) = self.save_pins() {
            self.ui.tell(Event::Warning(&format!("the host keys that were learnt aren't pinned: {diagnostic}")));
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
    pub team: Team,
}

/// How a run goes about its goal.
#[derive(Clone, Copy, Debug)]
pub struct RunOptions {
    /// `--timeout`, if the operator gave it.
    pub given_timeout: Option<Duration>,
    pub break_lock: bool,
    /// How long to wait for another run to end.
    pub lock_timeout: Option<Duration>,
    pub port_checks: PortChecks,
}

impl RunOptions {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

    pub fn new(timeout: Option<Duration>, break_lock: bool) -> Self {
        Self { given_timeout: timeout, break_lock, lock_timeout: None, port_checks: PortChecks::Run }
    }

    /// How long any one wait may go without progress.
    pub fn timeout(&self) -> Duration {
        self.given_timeout.unwrap_or(Self::DEFAULT_TIMEOUT)
    }
}

impl Default for RunOptions {
    fn default() -> Self {
        Self::new(None, false)
    }
}
