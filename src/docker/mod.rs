//! A host's Docker, through bollard.

mod archive;
mod bulk;
mod containers;
mod credentials;
mod exits;
mod helpers;
mod images;
mod installed;
mod listener;
mod lock;
mod scheduler;
mod scheduler_image;
mod streams;
mod transport;
mod work;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use bollard::errors::Error;

pub use archive::{Entry, Folder, Kind, Overwrite};
pub use bulk::{Item, Pace};
#[cfg(test)]
pub use containers::read_identity;
pub use containers::{Listing, Vitals};
pub use images::ImageSources;
pub use installed::RKE_SCHEDULER;
pub use lock::Lock;
pub use scheduler::{PROGRAM, SchedulerContainer, SchedulerLabels};
pub use scheduler_image::{Content, Rootfs};
pub use streams::{Exec, Output};
pub use work::{Job, Outcome};

use crate::link::Link;
use crate::model::{Code, Identity, Trouble};
use crate::util::chain;

/// A connection to one Docker daemon.
pub struct Docker {
    api: bollard::Docker,
    contact: transport::Contact,
    /// Labels this run's helper containers and locks.
    run_id: String,
    helpers: Mutex<helpers::Helpers>,
    importing: tokio::sync::Mutex<()>,
    /// The adopted containers, by id.
    adopted: Mutex<BTreeMap<String, Identity>>,
    /// What the daemon calls itself, such as `Docker/26.1.5 (linux)`.
    pub server: String,
    /// By how many seconds the host's clock is ahead of ours.
    pub clock_ahead: i64,
}

impl Docker {
    pub async fn connect(link: &Link, run_id: &str) -> Result<Self, Trouble> {
        let contact = Arc::new(Mutex::new(SystemTime::now()));
        let (api, greeting) = transport::connect(link.clone(), Arc::clone(&contact)).await.map_err(trouble)?;
        if let Some(version) = greeting.podman {
            return Err(Trouble::new(
                Code::Docker,
                format!("the socket is of Podman {version}, which is not supported"),
            )
            .cause("it makes missing folders that Docker would report, so lost data could go unnoticed")
            .hint("install Docker on the host, and name its socket in docker_socket"));
        }
        let (server, clock_ahead) = (greeting.server, greeting.clock_ahead);
        Ok(Self {
            api,
            contact,
            run_id: run_id.to_owned(),
            helpers: Mutex::default(),
            importing: tokio::sync::Mutex::default(),
            adopted: Mutex::default(),
            server,
            clock_ahead,
        })
    }
}

fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Turns "no such thing" into `None`.
fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Trouble> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if status(&error) == Some(404) => Ok(None),
        Err(error) => Err(trouble(error)),
    }
}

fn trouble(error: Error) -> Trouble {
    match error {
        Error::DockerResponseServerError { status_code, message } if message.is_empty() => {
            Trouble::new(Code::Docker, format!("Docker answered with status {status_code}"))
        }
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            Trouble::new(Code::Docker, format!("Docker says: {}", message.trim()))
        }
        Error::RequestTimeoutError => Trouble::new(Code::Timeout, "Docker didn't answer in time"),
        // The contents could hold a container's environment.
        Error::JsonDataError { .. } | Error::JsonSerdeError { .. } => {
            Trouble::new(Code::Docker, "Docker's answer has a shape that Quorate doesn't know")
        }
        Error::IOError { err } => lost(err.get_ref().map_or(&err as _, |inner| inner as _)),
        other => lost(&other),
    }
}

/// The link's own account of a failure says more than the HTTP client's.
fn lost(error: &(dyn std::error::Error + 'static)) -> Trouble {
    chain(error).find_map(|cause| cause.downcast_ref::<Trouble>().cloned()).unwrap_or_else(|| {
        Trouble::new(
            Code::Unreachable,
            format!("lost the connection to Docker: {}", chain(error).last().unwrap_or(error)),
        )
    })
}
