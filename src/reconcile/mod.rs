//! The loop: observe, plan, lock, apply one stage, and observe again.

mod apply;
mod copies;
mod diagnose;
mod firewall;
mod fleet;
mod locks;
mod more_hosts;
mod observe;
mod operator;
mod own_file;
mod preflight;
mod run;
pub mod snapshots;
mod standing;
mod supply;
mod takeover;
mod visits;
mod wait;

use std::path::PathBuf;
use std::time::Duration;

pub use fleet::Fleet;
pub use locks::signature;
pub use operator::{Event, Operator, Unattended, transfer, unless_interrupted};
pub use preflight::PortChecks;
pub use run::{Ending, run};
pub use takeover::KeySources;

use crate::model::{Bucket, Spec};
use crate::state::StateFolder;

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
