//! The containers that take scheduled snapshots.

use std::collections::HashMap;

use bollard::container::LogOutput;
use bollard::models::{
    ContainerCreateBody, ContainerSummary, ContainerSummaryStateEnum, HostConfig, Mount, MountType,
    RestartPolicyNameEnum,
};
use bollard::query_parameters::{AttachContainerOptions, LogsOptions, RenameContainerOptions, StopContainerOptions};
use futures_util::{StreamExt, TryStreamExt};
use quorate_adapters::util::{from_versioned, random, to_versioned};
use quorate_agent::paths;
use quorate_core::model::{BackupPolicy, ClusterId, Code, Diagnostic, Owner, PROGRAM, Run, Secret};

use super::containers::restarts_itself;
use super::helpers::strict_mount;
use super::{Docker, Entry, Folder, Kind, Overwrite, diagnostic, found};

const CLUSTER: &str = "quorate.cluster";
const SETTINGS: &str = "quorate.scheduler";
const KEY_MARK: &str = "quorate.scheduler.mark";
const POLICY: &str = "quorate.scheduler.policy";
const VERSION: &str = "quorate.scheduler.version";
const POLICY_FORMAT: u32 = 1;
/// Many times what a transfer needs. It is there to protect etcd.
const MEMORY: i64 = 512 << 20;
const STOP_SECONDS: i32 = 5;

/// A scheduler's container, of any cluster.
#[derive(Clone, Debug)]
pub struct SchedulerContainer {
    pub id: String,
    pub image: String,
    pub labels: SchedulerLabels,
    pub run: Run,
    /// A container is started only once it has its settings.
    pub has_started: bool,
    /// Whether it has this cluster's [name for it](Docker::scheduler_name), which it gets last.
    pub is_named: bool,
}

/// What a scheduler was made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerLabels {
    pub cluster: ClusterId,
    pub settings: String,
    pub key_mark: String,
    /// Quorate 0.1.0 wrote none.
    pub policy: Option<BackupPolicy>,
    /// Of the Quorate that made its image. An image that the file names has none, and neither has one of Quorate 0.1.0.
    pub version: Option<semver::Version>,
}

impl SchedulerContainer {
    pub const NAME: &str = "quorate-snapshots";

    pub(super) fn of(summary: &ContainerSummary, proper_name: &str) -> Option<Self> {
        use ContainerSummaryStateEnum::{CREATED, DEAD, REMOVING, RESTARTING, RUNNING};
        let label = |name: &str| summary.labels.as_ref()?.get(name).cloned();
        let name = summary
            .names
            .iter()
            .flatten()
            .map(|name| name.trim_start_matches('/'))
            .find(|it| it.starts_with(Self::NAME));
        Some(Self {
            is_named: name? == proper_name,
            id: summary.id.clone()?,
            image: summary.image_id.clone().unwrap_or_default(),
            labels: SchedulerLabels {
                cluster: label(CLUSTER)?.parse().ok()?,
                settings: label(SETTINGS)?,
                key_mark: label(KEY_MARK).unwrap_or_default(),
                policy: label(POLICY).and_then(|text| from_versioned(POLICY_FORMAT, text.as_bytes()).ok()),
                version: label(VERSION).and_then(|text| text.parse().ok()),
            },
            run: match summary.state {
                Some(RUNNING) => Run::Running,
                Some(RESTARTING) => Run::Crashing,
                _ => Run::Stopped,
            },
            has_started: !matches!(summary.state, Some(CREATED | DEAD | REMOVING)),
        })
    }
}

/// It runs as root only to read the keys of any owner.
fn confined() -> HostConfig {
    HostConfig {
        network_mode: Some("host".to_owned()),
        // SELinux would otherwise want the parent of the key folder relabelled, and etcd uses what is in it.
        security_opt: Some(vec!["label=disable".to_owned()]),
        cap_drop: Some(vec!["ALL".to_owned()]),
        cap_add: Some(vec!["DAC_OVERRIDE".to_owned()]),
        memory: Some(MEMORY),
        ..Default::default()
    }
}

impl Docker {
    /// Creates a scheduler under a name of its own, with its settings, and returns its id. It isn't started.
    pub async fn create_scheduler(
        &self,
        image: &str,
        labels: &SchedulerLabels,
        (keys_root, snapshots, metrics): (&str, &str, Option<&str>),
        settings: &Secret,
    ) -> Result<String, Diagnostic> {
        let pairs = |pairs: &[(&str, &str)]| -> HashMap<_, _> {
            pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
        };
        let mut binds = vec![format!("{keys_root}:{}:ro", paths::KEYS), format!("{snapshots}:{}", paths::SNAPSHOTS)];
        binds.extend(metrics.map(|folder| format!("{folder}:{}", paths::METRICS)));
        let cluster = labels.cluster.to_string();
        let policy = labels.policy.map(|policy| to_versioned(POLICY_FORMAT, &policy)).unwrap_or_default();
        let body = ContainerCreateBody {
            labels: Some(pairs(&[
                (CLUSTER, &cluster),
                (SETTINGS, &labels.settings),
                (KEY_MARK, &labels.key_mark),
                (POLICY, &policy),
                (VERSION, &labels.version.as_ref().map(ToString::to_string).unwrap_or_default()),
            ])),
            stop_timeout: Some(STOP_SECONDS.into()),
            host_config: Some(HostConfig {
                restart_policy: Some(self.policy_before_a_start()),
                binds: Some(binds),
                log_config: self.log_config("2m", 3).await?,
                ..confined()
            }),
            user: Some("0:0".to_owned()),
            ..self.helper_body(image, &[PROGRAM, "scheduler"], HostConfig::default())
        };
        let name = format!("{}-{:08x}", SchedulerContainer::NAME, random() >> 96);
        let id = self.create_named(&name, body).await.map_err(diagnostic)?;
        match self.configure(&id, settings).await {
            Ok(()) => Ok(id),
            Err(diagnostic) => self.delete(&id).await.and(Err(diagnostic)),
        }
    }

    async fn configure(&self, id: &str, settings: &Secret) -> Result<(), Diagnostic> {
        let (folder, name) = paths::SETTINGS_FILE;
        let (folder, bytes) = (folder.trim_start_matches('/'), settings.expose().as_bytes());
        let entries = [
            Entry { path: folder.to_owned(), kind: Kind::Folder },
            Entry { path: format!("{folder}/{name}"), kind: Kind::File(bytes.to_vec()) },
        ];
        Folder::new(self, id.to_owned(), "/").write(&entries, Owner::default(), Overwrite::AnyKind).await?;
        if self.own_file(id, paths::SETTINGS_FILE).await?.as_deref() == Some(bytes) {
            return Ok(());
        }
        Err(Diagnostic::new(Code::Docker, "its settings didn't arrive whole").hint("check the host's free space"))
    }

    async fn own_file(&self, id: &str, (folder, name): (&str, &str)) -> Result<Option<Vec<u8>>, Diagnostic> {
        let entries = Folder::new(self, id.to_owned(), "").read(folder, 16 << 20).await?.unwrap_or_default();
        Ok(entries.into_iter().find_map(|entry| match entry.kind {
            Kind::File(bytes) if entry.path == name => Some(bytes),
            _ => None,
        }))
    }

    /// What a scheduler was told, with the bucket's keys.
    pub async fn scheduler_settings(&self, id: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
        self.own_file(id, paths::SETTINGS_FILE).await
    }

    /// The status that a scheduler keeps, once it has written one. No container is made.
    pub async fn scheduler_status(&self, id: &str) -> Result<Option<Vec<u8>>, Diagnostic> {
        self.own_file(id, paths::STATUS_FILE).await
    }

    /// Runs a scheduler's check in a helper, and returns its stdout and stderr. `snapshots` must exist if it is given.
    pub async fn check_scheduler(
        &self,
        image: &str,
        snapshots: Option<&str>,
        settings: &Secret,
    ) -> Result<(String, String), Diagnostic> {
        let mounts = snapshots.map(|folder| strict_mount(folder, paths::SNAPSHOTS, false));
        let id = self.agent_helper(image, "--check", mounts.into_iter().collect()).await?;
        let said = self.run_agent(&id, settings).await;
        // It holds the bucket's keys, and would keep its image from being deleted.
        let _ = self.delete(&id).await;
        said
    }

    /// Makes a helper whose agent fetches a snapshot into a volume, which goes when the helper does. Returns its id.
    pub async fn create_fetcher(&self, image: &str, snapshots: Option<&str>) -> Result<String, Diagnostic> {
        let target = Some(paths::FETCHED_FILE.0.to_owned());
        let volume = Mount { typ: Some(MountType::VOLUME), target, ..Default::default() };
        let own = snapshots.map(|folder| strict_mount(folder, paths::SNAPSHOTS, true));
        self.agent_helper(image, "--fetch", own.into_iter().chain([volume]).collect()).await
    }

    async fn agent_helper(&self, image: &str, flag: &str, mounts: Vec<Mount>) -> Result<String, Diagnostic> {
        let body = ContainerCreateBody {
            host_config: Some(HostConfig { mounts: Some(mounts), ..confined() }),
            user: Some("0:0".to_owned()),
            ..self.helper_body(image, &[PROGRAM, "scheduler", flag], HostConfig::default())
        };
        self.helper(body).await.map_err(diagnostic)
    }

    /// Gives such a helper its settings, runs it to its end, and returns its stdout and stderr.
    pub async fn run_agent(&self, id: &str, settings: &Secret) -> Result<(String, String), Diagnostic> {
        self.configure(id, settings).await?;
        let options = AttachContainerOptions { stream: true, stdout: true, stderr: true, ..Default::default() };
        let files = self.files_of(id);
        let attached = files.explain(self.api.attach_container(id, Some(options)).await).await?;
        files.explain(self.api.start_container(id, None).await).await?;
        let chunks = attached.output.take(200).try_collect::<Vec<_>>().await.map_err(diagnostic)?;
        let (errors, said): (Vec<_>, Vec<_>) =
            chunks.into_iter().partition(|it| matches!(it, LogOutput::StdErr { .. }));
        let text = |chunks: Vec<LogOutput>| chunks.iter().map(ToString::to_string).collect();
        Ok((text(said), text(errors)))
    }

    /// Leaves a scheduler running, whatever state it is in.
    pub async fn start_scheduler(&self, id: &str) -> Result<(), Diagnostic> {
        let container = self.api.container(id).await.map_err(diagnostic)?;
        if !restarts_itself(&container) {
            self.set_policy(id, RestartPolicyNameEnum::ALWAYS).await?;
        }
        if container.state.is_some_and(|state| state.paused == Some(true)) {
            self.api.unpause_container(id).await.map_err(diagnostic)?;
        }
        self.api.start_container(id, None).await.map_err(diagnostic)
    }

    pub async fn is_up(&self, id: &str) -> Result<bool, Diagnostic> {
        let state = found(self.api.container(id).await)?.and_then(|it| it.state).unwrap_or_default();
        Ok(state.running == Some(true) && state.restarting != Some(true))
    }

    /// The end of a scheduler's log.
    pub async fn last_words(&self, id: &str) -> String {
        let options = LogsOptions { stdout: true, stderr: true, tail: "3".to_owned(), ..Default::default() };
        let lines = self.api.logs(id, Some(options)).map_ok(|chunk| chunk.to_string());
        lines.try_collect().await.unwrap_or_default()
    }

    pub async fn name_scheduler(&self, id: &str) -> Result<(), Diagnostic> {
        let options = RenameContainerOptions { name: self.scheduler_name() };
        self.api.rename_container(id, options).await.map_err(diagnostic)
    }

    /// Deletes a scheduler, after a chance to take away what it has half written.
    pub async fn retire_scheduler(&self, id: &str) -> Result<(), Diagnostic> {
        let _ = self.api.stop_container(id, Some(StopContainerOptions { t: Some(STOP_SECONDS), signal: None })).await;
        self.delete(id).await
    }
}
