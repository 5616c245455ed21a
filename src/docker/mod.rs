//! A host's Docker, or its Podman behind the same API, through bollard.

pub mod agent;
mod api;
mod archive;
mod bulk;
mod containers;
mod credentials;
mod daemon;
mod exits;
mod guard;
mod helpers;
mod images;
mod installed;
mod listener;
mod lock;
mod names;
mod podman;
mod pull;
mod pulse;
mod sandbox;
mod scheduler;
mod scheduler_image;
mod service;
mod streams;
mod transport;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bollard::errors::Error;

pub use api::Coding;
pub use archive::{Entry, Folder, Kind, Overwrite};
pub use bulk::{Item, Pace};
#[cfg(test)]
pub use containers::read_identity;
pub use containers::{Listing, Vitals};
pub use images::ImageSources;
pub use installed::RKE_SCHEDULER;
pub use lock::{Holder, LockImage};
pub use names::{Neighbour, Tenant};
pub use sandbox::Sandbox;
pub use scheduler::{SchedulerContainer, SchedulerLabels};
pub use scheduler_image::{Content, Rootfs};
pub use service::Service;
pub use streams::{Exec, Output};
pub use work::{Job, Outcome};

use quorate_adapters::util::chain;
use quorate_core::model::{Code, Diagnostic, Identity};

use crate::link::Link;

/// In place of bollard's limit, for a call that something else bounds.
const FOREVER: Duration = Duration::from_secs(365 * 24 * 3600);
const GREETING_TIME: Duration = Duration::from_secs(20);
/// However short the run's timeout, a daemon may be silent for this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
/// However short the run's timeout, a daemon that is busy may take this long over one call.
const LEAST_CALL_TIME: Duration = Duration::from_secs(15);

/// A connection to one Docker daemon.
pub struct Docker {
    api: api::Api,
    link: Link,
    is_podman: bool,
    is_restart_unit_enabled: OnceLock<()>,
    guard: Arc<guard::Guard>,
    pulse: Arc<pulse::Pulse>,
    watching: Mutex<tokio::task::JoinSet<()>>,
    tenant: Mutex<Option<Tenant>>,
    seen: Mutex<containers::Seen>,
    /// The ids of the members' containers that this run has made, and has neither started nor stopped.
    unstarted: Mutex<BTreeSet<String>>,
    /// Labels this run's helper containers and locks.
    run_id: String,
    helpers: Mutex<helpers::Helpers>,
    importing: tokio::sync::Mutex<()>,
    ending_listener: Mutex<Option<tokio::task::JoinHandle<()>>>,
    cpu: tokio::sync::OnceCell<String>,
    info: tokio::sync::OnceCell<bollard::models::SystemInfo>,
    /// The highest limit on open files that a container has started with, if any was granted.
    open_files: OnceLock<Option<i64>>,
    account_limit: tokio::sync::OnceCell<Option<daemon::AccountLimit>>,
    /// The adopted containers, by id.
    adopted: Mutex<BTreeMap<String, Identity>>,
    /// Whether it unpacks uploads that are compressed with zstd.
    takes_zstd: bool,
    /// What the daemon calls itself, such as `Docker/26.1.5 (linux)`.
    pub server: String,
    /// By how many seconds the host's clock is ahead of ours.
    pub clock_ahead: i64,
}

impl Docker {
    /// `timeout` is how long a wait may go without progress.
    pub async fn connect(link: &Link, run_id: &str, timeout: Duration) -> Result<Self, Diagnostic> {
        let patience = timeout.clamp(LEAST_PATIENCE, FOREVER);
        let pulse = Arc::new(pulse::Pulse::new(patience));
        let connecting = transport::connect(link.clone(), Arc::clone(&pulse), patience.max(LEAST_CALL_TIME));
        let silence = async {
            link.has_answered().await;
            tokio::time::sleep(patience.min(GREETING_TIME)).await;
        };
        let (api, guard, greeting) = tokio::select! {
            connected = connecting => connected.map_err(diagnostic)?,
            () = silence => return Err(Diagnostic::new(Code::Docker, "Docker doesn't answer").hint(pulse::HINT)),
        };
        greeting.podman.as_deref().map_or(Ok(()), podman::check_version)?;
        let (server, clock_ahead) = (greeting.server, greeting.clock_ahead);
        Ok(Self {
            api,
            link: link.clone(),
            is_podman: greeting.podman.is_some(),
            is_restart_unit_enabled: OnceLock::new(),
            guard,
            pulse,
            watching: Mutex::default(),
            tenant: Mutex::default(),
            seen: Mutex::default(),
            unstarted: Mutex::default(),
            run_id: run_id.to_owned(),
            helpers: Mutex::default(),
            importing: tokio::sync::Mutex::default(),
            ending_listener: Mutex::default(),
            cpu: tokio::sync::OnceCell::new(),
            info: tokio::sync::OnceCell::new(),
            open_files: OnceLock::new(),
            account_limit: tokio::sync::OnceCell::new(),
            adopted: Mutex::default(),
            takes_zstd: greeting.takes_zstd,
            server,
            clock_ahead,
        })
    }

    /// How long one call may take.
    fn call_time(&self) -> Duration {
        self.api.timeout()
    }

    /// Lets the lock go, and deletes this run's helpers and `orphans` from other runs.
    pub async fn close(&self, orphans: &[String]) {
        self.await_listener_end().await;
        tokio::join!(self.release_lock(), self.clean_up(orphans));
    }
}

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { message, .. } if podman::means_gone(message) => Some(404),
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Turns "no such thing" into `None`.
fn unless_missing<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if status(&error) == Some(404) { Ok(None) } else { Err(error) })
}

fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Diagnostic> {
    unless_missing(result).map_err(diagnostic)
}

fn diagnostic(error: Error) -> Diagnostic {
    match error {
        Error::DockerResponseServerError { status_code, message } if message.is_empty() => {
            Diagnostic::new(Code::Docker, format!("Docker answered with status {status_code}"))
        }
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            Diagnostic::new(Code::Docker, format!("Docker says: {}", message.trim()))
        }
        Error::RequestTimeoutError => Diagnostic::new(Code::Timeout, "Docker didn't answer in time"),
        // The contents could hold a container's environment.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            Diagnostic::new(Code::Docker, "Docker's answer has a shape that Quorate doesn't know")
        }
        Error::IOError { err } => lost(err.get_ref().map_or(&err as _, |inner| inner as _)),
        other => lost(&other),
    }
}

/// The link's own account of a failure says more than the HTTP client's.
fn lost(error: &(dyn std::error::Error + 'static)) -> Diagnostic {
    chain(error).find_map(|cause| cause.downcast_ref::<Diagnostic>().cloned()).unwrap_or_else(|| {
        Diagnostic::new(
            Code::Unreachable,
            format!("lost the connection to Docker: {}", chain(error).last().unwrap_or(error)),
        )
    })
}
