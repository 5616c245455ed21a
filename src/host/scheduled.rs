//! What a host's scheduled snapshots amount to, going by the files that are there.

use std::cmp::Reverse;

use quorate_adapters::snapshot::{Description, INDEX, Kind};
use quorate_adapters::util::lock;
use quorate_core::model::{ClusterId, Diagnostic, Run};

use super::Host;
use crate::docker;

/// Enough for ten thousand descriptions.
const INDEX_LIMIT: usize = 32 << 20;

impl Host {
    /// The newest that is whole, in the folder of the scheduler that the last observation found. It makes no container.
    pub async fn newest_scheduled(&self, cluster: ClusterId) -> Result<Option<Description>, Diagnostic> {
        let schedulers = lock(&self.memory).listing.schedulers.clone();
        let ours = schedulers.iter().filter(|container| container.labels.cluster == cluster);
        let Some(scheduler) = ours.max_by_key(|container| container.run == Run::Running) else { return Ok(None) };
        let files = self.docker.files_of(&scheduler.id);
        let path = |name: &str| format!("{}/{name}", quorate_agent::paths::SNAPSHOTS);
        let entries = files.read(&path(INDEX), INDEX_LIMIT).await?.unwrap_or_default();
        let all = entries.iter().filter_map(|entry| match &entry.kind {
            docker::Kind::File(bytes) => Description::parse(bytes),
            _ => None,
        });
        let mut all: Vec<_> = all.filter(|it| it.cluster == cluster && it.kind == Kind::Scheduled).collect();
        all.sort_by_key(|description| Reverse(description.taken));
        for description in all {
            if files.stat(&path(&description.file())).await?.is_some_and(|stat| stat.size == description.file_size) {
                return Ok(Some(description));
            }
        }
        Ok(None)
    }
}
