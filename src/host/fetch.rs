//! Has a host's agent get a snapshot for a restore, from the host's own folder or from the bucket.

use quorate_adapters::util::lock;
use quorate_agent::{Fetch, Origin};
use quorate_core::model::{Backup, Code, Diagnostic, Source};
use std::time::Duration;

use super::{Host, time_for};
use crate::docker::{ImageSources, agent};

/// What a host needs to fetch a snapshot.
#[derive(Clone, Copy)]
pub struct Fetching<'a> {
    /// As its description has it.
    pub source: &'a Source,
    pub backup: &'a Backup,
    pub data_root: &'a str,
    pub images: ImageSources<'a>,
    pub stall: Duration,
}

impl Host {
    /// The image of an agent that could fetch the snapshot. `None` if there is no agent for this host, or if sending it
    /// would take longer than sending the snapshot.
    pub async fn agent_for(&self, fetching: Fetching<'_>) -> Result<Option<String>, Diagnostic> {
        if let Some(image) = &fetching.backup.image {
            return self.docker.obtain(image, fetching.images, fetching.stall).await.map(|()| Some(image.to_string()));
        }
        let cpu = self.docker.cpu().await?;
        let Ok(Ok(files)) = tokio::task::spawn_blocking(move || agent::rootfs(&cpu)).await else { return Ok(None) };
        let is_worth_it = files.size() < fetching.source.size || self.docker.has_image(&files.image()).await?;
        if !is_worth_it {
            return Ok(None);
        }
        self.check_room_for_work(2 * files.size(), &[]).await?;
        self.docker.import(files, fetching.stall).await.map(Some)
    }

    /// Fetches and checks the snapshot, which then waits for [`Self::fill`]. Returns what reading it has shown.
    pub async fn fetch(&self, image: &str, from: Origin, fetching: Fetching<'_>) -> Result<Source, Diagnostic> {
        let Fetching { source, backup, data_root, stall, .. } = fetching;
        // The agent keeps a download until it has written the checked copy.
        self.check_room_for_work(2 * source.size, &[(data_root, source.size)]).await?;
        let own = matches!(from, Origin::File(_)).then_some(backup.host_folder.as_str());
        let id = self.docker.create_fetcher(image, own).await?;
        let settings = Fetch { from, timeout_seconds: stall.as_secs() }.to_secret();
        let said = tokio::time::timeout(time_for(source.size, stall), self.docker.run_agent(&id, &settings)).await;
        let why = match said.map(|said| said.map(|(stdout, _)| Fetch::read_report(&stdout))) {
            Ok(Ok(Some(Ok(read)))) if read.sha256 == source.sha256 => {
                lock(&self.memory).fetched = Some((read.sha256.clone(), id));
                return Ok(read);
            }
            Ok(Ok(Some(Ok(_)))) => "it is whole, but not the snapshot that was stored under this name".to_owned(),
            Ok(Ok(Some(Err(why)))) => why,
            Ok(Ok(None)) => "the agent there can't fetch snapshots".to_owned(),
            Ok(Err(diagnostic)) => diagnostic.message,
            Err(_) => "it didn't end in time".to_owned(),
        };
        let _ = self.docker.delete(&id).await;
        Err(Diagnostic::new(Code::Snapshot, why))
    }

    /// The id of the helper that has this snapshot, if the host has fetched it and another run hasn't swept it away.
    pub async fn take_fetched(&self, source: &Source) -> Result<Option<String>, Diagnostic> {
        let fetched = lock(&self.memory).fetched.take_if(|(sha256, _)| *sha256 == source.sha256);
        let Some((_, id)) = fetched else { return Ok(None) };
        Ok(self.docker.is_usable(&id).await?.then_some(id))
    }
}
