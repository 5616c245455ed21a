//! Tells a member that keeps restarting from one that works. Between two exits, it may well answer.

use std::time::Duration;

use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic, Run, Slot};
use tokio::time::sleep;

use super::Host;
use crate::docker::{Listing, Vitals};

/// A joiner may exit once or twice while its peers learn of it.
pub const MANY_EXITS: i64 = 3;
/// For this long a member that kept exiting must run, to count as healthy again.
const STEADY: Duration = Duration::from_secs(20);
const WATCH_EVERY: Duration = Duration::from_millis(250);

impl Host {
    /// A start by hand resets Docker's count of exits, so the run remembers the container that it saw exiting.
    pub(super) fn keeps_restarting(&self, listing: &Listing) -> bool {
        let Some((vitals, container)) = listing.vitals.zip(listing.installed.get(&Slot::Current)) else { return false };
        let seen = &mut lock(&self.memory).restarting;
        let has_exited = vitals.restarts >= MANY_EXITS || seen.as_ref() == Some(&container.id);
        let keeps_restarting = has_exited && vitals.run != Run::Stopped && !self.is_steady(&vitals);
        *seen = keeps_restarting.then(|| container.id.clone());
        keeps_restarting
    }

    pub(super) fn is_steady(&self, vitals: &Vitals) -> bool {
        vitals.run == Run::Running && self.docker.uptime(vitals).is_none_or(|uptime| uptime >= STEADY)
    }

    /// Fails if the member exits before it has run for long enough.
    pub async fn await_steady(&self) -> Result<(), Diagnostic> {
        let mut first_start = None;
        loop {
            let running = self.docker.vitals().await?.filter(|vitals| vitals.run == Run::Running);
            match running.filter(|vitals| *first_start.get_or_insert(vitals.started) == vitals.started) {
                Some(vitals) if self.is_steady(&vitals) => return Ok(()),
                Some(_) => sleep(WATCH_EVERY).await,
                None => return Err(Diagnostic::new(Code::Exited, "etcd keeps exiting")),
            }
        }
    }
}
