//! SSH connections to hosts, made in-process with russh.
//!
//! A [`Dialer`] turns an `Access` into a chain of hops (`route`, with `config`), connects each (`link`, over `wire` and `proxy`),
//! checks its key (`verify`, against what `host_keys` gathers) and logs in (`login`, with `offers` and `keyring`).
//! The [`Session`] that results carries Docker's socket (`docker_socket`), TCP connections and commands.

mod channel;
mod config;
mod dialer;
mod docker_socket;
mod error;
mod host_keys;
mod keyring;
mod known_hosts;
mod link;
mod local;
mod login;
mod offers;
mod pattern;
mod pins;
mod proxy;
mod revocation;
mod route;
mod session;
#[cfg(test)]
mod tests;
mod text;
mod verify;
mod watchdog;
mod wire;

use std::sync::{Arc, Mutex};

use quorate_adapters::net::{Stream, TcpError};
use quorate_adapters::util::lock;
use quorate_core::model::Secret;
pub use {
    dialer::Dialer,
    docker_socket::{DOCKER_SOCKET, PODMAN_SOCKET},
    error::{Error, ErrorKind},
    pins::Pins,
    route::{host_name, parse_jump},
    session::Session,
};

/// Shows the prompt it is given and reads a passphrase, blocking. It returns `None` when there is no terminal.
pub type AskPassphrase = Arc<dyn Fn(&str) -> Option<Secret> + Send + Sync>;

/// Shows the operator a line.
pub type Tell = Box<dyn Fn(&str) + Send + Sync>;

/// Tells the operator each thing once in a run.
#[derive(Default)]
struct Notices {
    told: Mutex<Vec<String>>,
    tell: Option<Tell>,
}

impl Notices {
    fn add(&self, notice: impl AsRef<str>) {
        let (notice, told) = (quorate_adapters::text::escape(notice.as_ref()), &mut *lock(&self.told));
        if !told.contains(&notice) {
            self.tell.iter().for_each(|tell| tell(&notice));
            told.push(notice);
        }
    }
}

/// Seconds since 1970, as certificates count time.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
