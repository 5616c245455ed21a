//! A host's scheduler: trying it, putting it in place, asking it how it does, and taking it away.
//!
//! A new one is started beside the old, under a name of its own, and gets the proper name last. So one that works is
//! there at every moment, and the names say how far a change got.

use std::time::Duration;

use quorate_adapters::util::{Unreadable, lock};
use quorate_agent::{Progress, Settings, key_mark, read_verdict};
use quorate_core::model::{Backup, ClusterId, Code, Diagnostic, Run, Scheduler, SchedulerSpec};
use tokio::time::{Instant, sleep, timeout};

use super::{Host, split};
use crate::docker::{ImageSources, Listing, SchedulerContainer, SchedulerLabels, agent};

/// A busy host can take this long to run any container, and a bucket that is silent is given up well within it.
const RUN_TIME: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(50);

impl Host {
    /// This cluster's scheduler among a host's containers.
    pub fn scheduler(listing: &Listing, cluster: Option<ClusterId>, backup: &Backup) -> Option<Scheduler> {
        let container = foremost(listing, cluster?)?;
        let SchedulerLabels { cluster, settings, key_mark: given, policy, version } = &container.labels;
        Some(Scheduler {
            settings: settings.clone(),
            is_running: container.run == Run::Running,
            has_old_keys: key_mark(*cluster, backup).is_ok_and(|mark| mark != *given),
            is_unsettled: listing.schedulers.len() > 1 || !container.is_named,
            is_outdated: *version < agent::version(),
            policy: *policy,
        })
    }

    /// The same, with the policy of one that is too old to have it in a label.
    pub(super) async fn observe_scheduler(
        &self,
        listing: &Listing,
        cluster: Option<ClusterId>,
        backup: &Backup,
    ) -> Result<Option<Scheduler>, Diagnostic> {
        let Some(mut scheduler) = Self::scheduler(listing, cluster, backup) else { return Ok(None) };
        if let Some(old) = cluster.and_then(|it| foremost(listing, it)).filter(|_| scheduler.policy.is_none()) {
            let settings = self.docker.scheduler_settings(&old.id).await?;
            scheduler.policy = settings.and_then(|bytes| Some(Settings::read(&bytes).ok()?.policy()));
        }
        Ok(Some(scheduler))
    }

    /// Why no scheduler's image can be made for this host, if the file's schedule needs one.
    pub(super) async fn lacks_agent(&self, backup: &Backup) -> Result<Option<String>, Diagnostic> {
        if backup.schedule.is_none() || backup.image.is_some() {
            return Ok(None);
        }
        Ok(agent::why_none(&self.docker.cpu().await?))
    }

    /// Whether the scheduler that the last observation found is running, and what it says of itself. It makes no container.
    pub async fn scheduler_progress(&self, cluster: ClusterId) -> Option<(Scheduler, Result<Progress, String>)> {
        let listing = lock(&self.memory).listing.clone();
        let id = &foremost(&listing, cluster)?.id;
        let progress = match timeout(Duration::from_secs(10), self.docker.scheduler_status(id)).await {
            Ok(Ok(Some(bytes))) => Progress::read(&bytes).map_err(|why| match why {
                Unreadable::Newer(_) => "it is of a newer Quorate".to_owned(),
                Unreadable::Damaged(_) => "it is damaged".to_owned(),
            }),
            Ok(Ok(None)) => Err("it has written none".to_owned()),
            Ok(Err(diagnostic)) => Err(diagnostic.message),
            Err(_) => Err("Docker doesn't answer".to_owned()),
        };
        Some((Self::scheduler(&listing, Some(cluster), &Backup::default())?, progress))
    }

    /// Proves that this scheduler could run here and write to its bucket. Only images and helpers are made.
    pub async fn try_scheduler(
        &self,
        spec: &SchedulerSpec,
        sources: ImageSources<'_>,
        patience: Duration,
    ) -> Result<(), Diagnostic> {
        let trying = async {
            let (settings, listing) = self.settings_and_listing(spec).await?;
            if listing.has_foreign_scheduler {
                let name = self.docker.scheduler_name();
                return Err(Diagnostic::new(
                    Code::Schedule,
                    format!("it has a container {name} that Quorate didn't make"),
                )
                .hint(format!("if nothing needs it, run `docker rm -f {name}` on the host")));
            }
            // One that only has to be started has its image, even if this machine could make none.
            let image = match self.reusable(&listing, spec, &settings).await? {
                Some(container) => container.image.clone(),
                None => self.scheduler_image(spec, &listing, sources, patience).await?.0,
            };
            self.docker.suggest_image(listing.image_id.as_deref().unwrap_or(&image));
            self.check(&image, &settings, &spec.backup).await
        };
        Box::pin(trying).await.map_err(|diagnostic| failed("the snapshot schedule can't be installed", diagnostic))
    }

    async fn settings_and_listing(&self, spec: &SchedulerSpec) -> Result<(Settings, Listing), Diagnostic> {
        let (proxy, listing) = tokio::try_join!(self.docker.proxy(), self.docker.list())?;
        Ok((Settings::of(spec, proxy)?, listing))
    }

    /// The folder, if it exists. Docker would make a missing one, but not where a file is in the way.
    async fn snapshot_folder<'a>(&self, path: &'a str) -> Result<Option<&'a str>, Diagnostic> {
        let unusable = Diagnostic::new(Code::Schedule, format!("{path} can't be the folder for snapshots"))
            .hint("name another in backup_config.directory");
        match self.docker.open_folder(path).await {
            Ok(folder) => Ok(folder.map(|_| path)),
            Err(diagnostic) if diagnostic.code == Code::Docker => Err(unusable.cause(diagnostic.message)),
            Err(diagnostic) => Err(diagnostic),
        }
    }

    async fn check(&self, image: &str, settings: &Settings, backup: &Backup) -> Result<(), Diagnostic> {
        let folder = self.snapshot_folder(&backup.host_folder).await?;
        let said = match timeout(RUN_TIME, self.docker.check_scheduler(image, folder, &settings.to_secret())).await {
            Ok(Ok((stdout, stderr))) => match read_verdict(&stdout) {
                Some(verdict) => return verdict,
                None => stdout + &stderr,
            },
            Ok(Err(diagnostic)) if diagnostic.code == Code::Unreachable => return Err(diagnostic),
            Ok(Err(diagnostic)) => diagnostic.message,
            Err(_) => "it didn't end in time".to_owned(),
        };
        let diagnostic = match &backup.image {
            Some(image) => Diagnostic::new(Code::Image, format!("Quorate in {image} doesn't run")),
            None => Diagnostic::new(Code::Image, "Quorate's agent doesn't run there"),
        };
        Err(settings.redact(&said).lines().take(5).fold(diagnostic, Diagnostic::cause).hint(Backup::GET_AN_AGENT))
    }

    /// An image's name, and the version of its agent where that is known.
    async fn scheduler_image(
        &self,
        spec: &SchedulerSpec,
        listing: &Listing,
        sources: ImageSources<'_>,
        patience: Duration,
    ) -> Result<(String, Option<semver::Version>), Diagnostic> {
        if let Some(image) = &spec.backup.image {
            return self.docker.obtain(image, sources, patience).await.map(|()| (image.to_string(), None));
        }
        let cpu = self.docker.cpu().await?;
        let files = tokio::task::spawn_blocking(move || agent::rootfs(&cpu))
            .await
            .unwrap_or_else(|error| Err(error.to_string()));
        let files = match (files, foremost(listing, spec.cluster)) {
            (Ok(files), _) => files,
            // Another operator's machine could make one.
            (Err(_), Some(present)) => return Ok((present.image.clone(), present.labels.version.clone())),
            (Err(why), None) => return Err(Diagnostic::new(Code::Image, why).hint(Backup::GET_AN_AGENT)),
        };
        if let Some(root) = self.docker.root_folder().await? {
            // Docker keeps the archive while it unpacks it.
            self.check_room(&[(&root, 2 * files.size())]).await?;
        }
        Ok((self.docker.import(files, patience).await?, agent::version()))
    }

    /// One that was made from these settings and keys, and needs at most a start.
    async fn reusable<'a>(
        &self,
        listing: &'a Listing,
        spec: &SchedulerSpec,
        settings: &Settings,
    ) -> Result<Option<&'a SchedulerContainer>, Diagnostic> {
        let can_renew = spec.backup.image.is_none() && self.lacks_agent(&spec.backup).await?.is_none();
        let fitting = listing.schedulers.iter().filter(|SchedulerContainer { labels: own, .. }| {
            let wanted = SchedulerLabels { policy: own.policy, ..labels(spec, settings, own.version.clone()) };
            *own == wanted && !(can_renew && own.version < agent::version())
        });
        let sound = fitting.filter(|it| it.has_started && it.run != Run::Crashing);
        Ok(sound.max_by_key(|container| (container.run == Run::Running, container.is_named)))
    }

    /// Leaves exactly one scheduler on the host, made from this spec and running.
    pub async fn run_scheduler(
        &self,
        spec: &SchedulerSpec,
        sources: ImageSources<'_>,
        patience: Duration,
    ) -> Result<(), Diagnostic> {
        let running = async {
            let (settings, listing) = self.settings_and_listing(spec).await?;
            let mut kept = self.reusable(&listing, spec, &settings).await?;
            if let Some(container) = kept {
                match self.start_scheduler(&container.id, &settings).await {
                    Err(diagnostic) if diagnostic.code == Code::Unreachable => return Err(diagnostic),
                    Err(_) => kept = None,
                    Ok(()) => {}
                }
            }
            let id = if let Some(container) = kept {
                container.id.clone()
            } else {
                let (image, version) = self.scheduler_image(spec, &listing, sources, patience).await?;
                self.add_scheduler(&image, spec, &labels(spec, &settings, version), &settings).await?
            };
            for other in listing.schedulers.iter().filter(|other| other.id != id) {
                self.docker.retire_scheduler(&other.id).await?;
            }
            if !kept.is_some_and(|container| container.is_named) {
                self.docker.name_scheduler(&id).await?;
            }
            self.docker.prune_scheduler_images().await
        };
        Box::pin(running).await.map_err(|diagnostic| failed("the scheduler can't be started", diagnostic))
    }

    async fn add_scheduler(
        &self,
        image: &str,
        spec: &SchedulerSpec,
        labels: &SchedulerLabels,
        settings: &Settings,
    ) -> Result<String, Diagnostic> {
        let folders =
            (split(&spec.keys_dir).0, spec.backup.host_folder.as_str(), spec.backup.metrics_folder.as_deref());
        let id = self.docker.create_scheduler(image, labels, folders, &settings.to_secret()).await?;
        match self.start_scheduler(&id, settings).await {
            Ok(()) => Ok(id),
            Err(diagnostic) => {
                let _ = self.docker.delete(&id).await;
                Err(diagnostic)
            }
        }
    }

    /// It writes its first status once it has read its settings and found that it can write its folder.
    async fn start_scheduler(&self, id: &str, settings: &Settings) -> Result<(), Diagnostic> {
        self.docker.start_scheduler(id).await?;
        let began = Instant::now();
        loop {
            let has_status = self.docker.scheduler_status(id).await?.is_some();
            let why = match self.docker.is_up(id).await? {
                true if has_status => return Ok(()),
                true if began.elapsed() < RUN_TIME => {
                    sleep(POLL).await;
                    continue;
                }
                true => "it didn't get ready in time",
                false => "it ended",
            };
            let said = settings.redact(&self.docker.last_words(id).await);
            return Err(said.lines().fold(Diagnostic::new(Code::Schedule, why), Diagnostic::cause));
        }
    }

    /// Deletes the host's schedulers and the images that were made for them. Every snapshot stays.
    pub async fn delete_scheduler(&self) -> Result<(), Diagnostic> {
        for container in self.docker.list().await?.schedulers {
            self.docker.retire_scheduler(&container.id).await?;
        }
        self.docker.prune_scheduler_images().await
    }
}

fn labels(spec: &SchedulerSpec, settings: &Settings, version: Option<semver::Version>) -> SchedulerLabels {
    SchedulerLabels {
        cluster: spec.cluster,
        settings: spec.digest(),
        key_mark: settings.key_mark(),
        policy: Some(settings.policy()),
        version,
    }
}

/// The one that speaks for a cluster while a change leaves several.
fn foremost(listing: &Listing, cluster: ClusterId) -> Option<&SchedulerContainer> {
    let ours = listing.schedulers.iter().filter(|container| container.labels.cluster == cluster);
    ours.max_by_key(|container| (container.run == Run::Running, container.is_named))
}

/// A lost host keeps its own code, since the run must stop using it.
fn failed(what: &str, diagnostic: Diagnostic) -> Diagnostic {
    if diagnostic.code == Code::Unreachable {
        return diagnostic;
    }
    Diagnostic { code: Code::Schedule, ..diagnostic.at(what) }
}
