//! Short-lived, labelled containers that give access to a host's folders or run one command.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType};
use bollard::query_parameters::{CreateImageOptions, RemoveContainerOptions, RemoveImageOptions};
use futures_util::TryStreamExt;
use futures_util::future::{OptionFuture, join_all};
use quorate_adapters::util::{lock, random};
use quorate_core::model::Diagnostic;

use super::{Docker, Folder, diagnostic, found, status};

/// The label that names the run which made a helper or a lock.
pub const RUN: &str = "quorate.run";
pub const PREFIX: &str = "quorate-helper-";
/// An image with no files, made on a host that has no etcd image. A helper that never starts needs no more.
const EMPTY_IMAGE: &str = "quorate-empty:0";
pub const MOUNT_POINT: &str = "/quorate-folder";
/// For this long after a helper was seen, or while the lock keeps other runs from sweeping it, it is used without
/// asking. Its loss would fail the call, and mislead nobody.
const STILL_THERE: Duration = Duration::from_secs(2);
/// How often work is begun when each try loses a helper.
const MOST_TRIES: usize = 3;

#[derive(Default)]
pub struct Helpers {
    /// An image that the host probably has.
    image: Option<String>,
    /// Each folder's helper, and when it was last seen.
    by_folder: HashMap<String, (String, Option<Instant>)>,
    made: Vec<String>,
    uses_empty_image: bool,
    /// How many calls have failed because their container was gone.
    losses: u64,
}

/// A bind mount that Docker refuses, rather than makes, when its source is missing.
pub fn strict_mount(source: &str, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.to_owned()),
        target: Some(target.to_owned()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

impl Docker {
    /// Names an image for helpers to try first.
    pub fn suggest_image(&self, image: &str) {
        lock(&self.helpers).image = Some(image.to_owned());
    }

    /// Has each helper checked before it is next used.
    pub fn doubt_helpers(&self) {
        lock(&self.helpers).by_folder.values_mut().for_each(|(_, seen)| *seen = None);
    }

    pub(super) fn has_lost_a_helper(&self) {
        self.doubt_helpers();
        lock(&self.helpers).losses += 1;
    }

    /// Does `work`, which must be safe to repeat, and again with new helpers if it fails because one was deleted.
    ///
    /// A run that lost its helpers with its lock gets no new one, since making it is a change.
    pub async fn with_helpers<T, F>(&self, work: impl Fn() -> F) -> Result<T, Diagnostic>
    where
        F: Future<Output = Result<T, Diagnostic>>,
    {
        for _ in 1..MOST_TRIES {
            let before = lock(&self.helpers).losses;
            let result = work().await;
            if result.is_ok() || lock(&self.helpers).losses == before {
                return result;
            }
        }
        work().await
    }

    /// Opens a folder of the host, if it exists. Nothing is made on the host's disk.
    pub async fn open_folder(&self, path: &str) -> Result<Option<Folder<'_>>, Diagnostic> {
        let config = HostConfig { mounts: Some(vec![strict_mount(path, MOUNT_POINT, false)]), ..Default::default() };
        match self.folder(path, config).await {
            Ok(folder) => Ok(Some(folder)),
            Err(Error::DockerResponseServerError { message, .. })
                if message.contains("source path does not exist") || message.contains("no such file or directory") =>
            {
                Ok(None)
            }
            Err(error) => Err(diagnostic(error)),
        }
    }

    /// Opens a folder of the host, and makes it if it is missing.
    pub async fn make_folder(&self, path: &str) -> Result<Folder<'_>, Diagnostic> {
        let config = HostConfig { binds: Some(vec![format!("{path}:{MOUNT_POINT}")]), ..Default::default() };
        self.folder(path, config).await.map_err(diagnostic)
    }

    pub(super) async fn folder(&self, path: &str, config: HostConfig) -> Result<Folder<'_>, Error> {
        let (known, image) = {
            let helpers = lock(&self.helpers);
            (helpers.by_folder.get(path).cloned(), helpers.image.clone())
        };
        lock(&self.helpers).uses_empty_image |= image.is_none();
        let create = |image: &str| self.helper(self.helper_body(image, &["/none"], config.clone()));
        let id = match known {
            Some((id, Some(seen))) if seen.elapsed() < STILL_THERE || self.has_locked() => {
                return Ok(Folder::new(self, id, MOUNT_POINT));
            }
            // Another run's sweep, or `docker container prune`, may have taken it.
            Some((id, _)) if self.is_usable(&id).await != Ok(false) => id,
            _ => {
                let mut created = create(image.as_deref().unwrap_or(EMPTY_IMAGE)).await;
                // Each run that ends meanwhile deletes the empty image again.
                for _ in 0..MOST_TRIES {
                    if created.as_ref().is_err_and(|error| status(error) == Some(404)) {
                        self.import_empty_image().await?;
                        created = create(EMPTY_IMAGE).await;
                    }
                }
                created?
            }
        };
        lock(&self.helpers).by_folder.insert(path.to_owned(), (id.clone(), Some(Instant::now())));
        Ok(Folder::new(self, id, MOUNT_POINT))
    }

    pub(super) fn helper_body(&self, image: &str, command: &[&str], config: HostConfig) -> ContainerCreateBody {
        ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec![String::new()]),
            cmd: Some(command.iter().map(|word| (*word).to_owned()).collect()),
            labels: Some([(RUN.to_owned(), self.run_id.clone())].into()),
            host_config: Some(HostConfig {
                network_mode: Some("none".to_owned()),
                // SELinux would otherwise want the parent folders relabelled, and they aren't ours.
                security_opt: Some(vec!["label=disable".to_owned()]),
                ..config
            }),
            ..Default::default()
        }
    }

    /// For a command that needs no network at all. Docker then sets none up, which is much of a start's time.
    pub(super) fn offline_body(&self, image: &str, command: &[&str], config: HostConfig) -> ContainerCreateBody {
        ContainerCreateBody { network_disabled: Some(true), ..self.helper_body(image, command, config) }
    }

    /// Creates a container that [`Self::clean_up`] deletes, even if this call is cancelled half-way.
    pub(super) async fn helper(&self, body: ContainerCreateBody) -> Result<String, Error> {
        self.helper_named(format!("{PREFIX}{:016x}", random() >> 64), body).await
    }

    pub(super) async fn helper_named(&self, name: String, body: ContainerCreateBody) -> Result<String, Error> {
        lock(&self.helpers).made.push(name.clone());
        let result = Box::pin(self.create_named(&name, body)).await;
        if result.as_ref().is_err_and(|error| status(error).is_some()) {
            self.forget_helper(&name);
        }
        result
    }

    async fn import_empty_image(&self) -> Result<(), Error> {
        // A second import would take the tag, and leave the first image behind with none.
        let _turn = self.importing.lock().await;
        lock(&self.helpers).uses_empty_image = true;
        if self.api.inspect_image(EMPTY_IMAGE).await.is_ok() {
            return Ok(());
        }
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(EMPTY_IMAGE.to_owned()),
            ..Default::default()
        };
        let empty_tar = bollard::body_full(vec![0; 1024].into());
        self.api.create_image(Some(options), Some(empty_tar), None).try_collect::<Vec<_>>().await.map(drop)
    }

    /// Another run may have a work container under the same name by now.
    async fn delete_own(&self, name: &str) -> Result<(), Diagnostic> {
        if name.starts_with(PREFIX) {
            return self.delete(name).await;
        }
        let Some(container) = found(self.api.container(name).await)? else { return Ok(()) };
        let run = container.config.and_then(|config| config.labels?.remove(RUN));
        match container.id.filter(|_| run.as_ref() == Some(&self.run_id)) {
            Some(id) => self.delete(&id).await,
            None => Ok(()),
        }
    }

    /// A lock that was unheld when it was listed may have been started since, and without `force` it then stays.
    async fn sweep(&self, id: &str) {
        let name = self.api.container(id).await.ok().and_then(|container| container.name);
        if name.is_some_and(|name| name.trim_start_matches('/') != super::lock::NAME) {
            let _ = self.delete(id).await;
        } else {
            let _ = self.api.remove_container(id, None::<RemoveContainerOptions>).await;
        }
    }

    /// Deletes this run's helpers, and `orphans` from other runs. A failure leaves them to the next run.
    pub(super) async fn clean_up(&self, orphans: &[String]) {
        let helpers = std::mem::take(&mut *lock(&self.helpers));
        let remove_image = || self.api.remove_image(EMPTY_IMAGE, None::<RemoveImageOptions>, None);
        // A dead run may have left the image, and only containers that were made from it keep it.
        let is_in_use = helpers.uses_empty_image || !orphans.is_empty();
        tokio::join!(
            join_all(helpers.made.iter().map(|name| self.delete_own(name))),
            join_all(orphans.iter().map(|id| self.sweep(id))),
            OptionFuture::from((!is_in_use && !helpers.made.is_empty()).then(remove_image))
        );
        if is_in_use {
            let _ = remove_image().await;
        }
    }

    /// Takes a container off the list of those that [`Self::clean_up`] deletes.
    pub(super) fn forget_helper(&self, name: &str) {
        lock(&self.helpers).made.retain(|made| made != name);
    }
}
