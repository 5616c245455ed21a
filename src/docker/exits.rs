//! What Docker knows of a member's exits.

use std::collections::HashMap;
use std::time::Duration;

use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use jiff::Timestamp;
use quorate_core::model::{Run, Slot};

use super::{Docker, Vitals};

/// Docker pauses for a minute at most between an exit and the next start.
const LONGEST_PAUSE: i64 = 70;
/// The skew between the clocks is known only to a second or so.
const SKEW_ERROR: i64 = 5;

impl Docker {
    /// For how long the container has run since its last start. Unknown if the host's clock was set back since.
    pub fn uptime(&self, vitals: &Vitals) -> Option<Duration> {
        let seconds = Timestamp::now().as_second() + self.clock_ahead - vitals.started?.as_second();
        (seconds > -SKEW_ERROR).then(|| Duration::from_secs(seconds.max(0).unsigned_abs()))
    }

    /// Why Docker couldn't start the current container, when it last tried.
    pub async fn start_error(&self) -> Option<String> {
        let container = self.api.container(&self.name(Slot::Current)).await.ok()?;
        container.state?.error.filter(|error| !error.is_empty())
    }

    /// Whether the kernel last killed the member for lack of memory. A new start clears that from the container's
    /// state, and then only Docker's events tell.
    pub async fn was_out_of_memory(&self, vitals: &Vitals) -> bool {
        let Some(started) = vitals.started.filter(|_| vitals.restarts > 0 && !vitals.is_out_of_memory) else {
            return vitals.is_out_of_memory;
        };
        let name = self.name(Slot::Current);
        let filters = [("container", name.as_str()), ("event", "oom")];
        let options = EventsOptions {
            since: Some((started.as_second() - LONGEST_PAUSE).to_string()),
            until: Some(format!("{}.{:09}", started.as_second(), started.subsec_nanosecond())),
            filters: Some(HashMap::from(filters.map(|(name, value)| (name.to_owned(), vec![value.to_owned()])))),
        };
        vitals.run == Run::Running
            && std::pin::pin!(self.api.events(Some(options))).next().await.is_some_and(|event| event.is_ok())
    }
}
