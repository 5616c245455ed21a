//! The time that one hop has to connect and log in.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

pub const LIMIT: Duration = Duration::from_secs(10);

/// The time ran out.
#[derive(Debug, thiserror::Error)]
#[error("timed out after {}s", LIMIT.as_secs())]
pub struct Late;

/// A deadline that can stand still while the operator types.
pub struct Deadline(Instant);

impl Deadline {
    pub fn start() -> Self {
        Self(Instant::now() + LIMIT)
    }

    pub async fn within<T>(&self, work: impl Future<Output = T>) -> Result<T, Late> {
        timeout_at(self.0, work).await.map_err(|_| Late)
    }

    pub async fn not_counting<T>(&mut self, work: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let result = work.await;
        self.0 += started.elapsed();
        result
    }
}
