//! SSH connections to hosts, made in-process with russh.
//!
//! A [`Dialer`] turns an `Access` into a chain of hops (`route`, with `config`), connects each (`link`, over `wire`),
//! checks its key (`verify`, against what `host_keys` gathers) and logs in (`login`, with `offers` and `keyring`).
//! The [`Session`] that results carries Docker's socket (`docker_socket`), TCP connections and commands.

mod channel;
mod config;
mod deadline;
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
    error::{Error, ErrorKind},
    route::host_name,
    session::Session,
};

/// Shows the prompt it is given and reads a passphrase, blocking. It returns `None` when there is no terminal.
pub type AskPassphrase = Arc<dyn Fn(&str) -> Option<Secret> + Send + Sync>;

/// Things to tell the operator, each once in a run.
#[derive(Default)]
struct Notices(Mutex<(Vec<String>, usize)>);

impl Notices {
    fn add(&self, notice: impl AsRef<str>) {
        let notice = quorate_adapters::text::escape(notice.as_ref());
        let (all, _) = &mut *lock(&self.0);
        if !all.contains(&notice) {
            all.push(notice);
        }
    }

    fn take(&self) -> Vec<String> {
        let (all, taken) = &mut *lock(&self.0);
        all.iter().skip(std::mem::replace(taken, all.len())).cloned().collect()
    }
}

/// Seconds since 1970, as certificates count time.
fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs())
}
