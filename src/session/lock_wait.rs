//! Waits for another run's end, for `--lock-timeout`.

use std::time::Duration;

use futures_util::future::join_all;
use quorate_adapters::util::random;
use quorate_core::model::Diagnostic;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Session, unless_interrupted};

impl Session<'_> {
    /// Returns whether no host is locked by the deadline. A run that has begun to write never waits.
    pub async fn await_locks(&self, deadline: Instant) -> Result<bool, Diagnostic> {
        if self.store.fenced.get().is_some() {
            return Ok(false);
        }
        // Two runs that each kept some of the hosts would wait for one another.
        let hosts = self.hosts.working();
        join_all(hosts.iter().map(|(_, host)| host.docker.release_lock())).await;
        let waiting = async {
            loop {
                sleep(Duration::from_millis(250 + (random() % 500) as u64)).await;
                let listings = join_all(hosts.iter().map(|(_, host)| host.docker.list())).await;
                if listings.iter().flatten().all(|listing| listing.locked_by.is_none()) {
                    break;
                }
            }
        };
        let is_free = unless_interrupted(&*self.ui, timeout_at(deadline, waiting)).await?.is_ok();
        self.hosts.forget_files();
        Ok(is_free)
    }
}
