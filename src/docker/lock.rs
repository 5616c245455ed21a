//! A lock on a host that dies with its holder.
//!
//! The lock is a container, since only one can have a given name. It runs `etcdctl put` with no value, which
//! reads its input to the end and exits if there was none. Docker closes that input when our connection goes,
//! and then deletes the container. If the lock is killed, the host's watchdog ends our connection.

use std::time::Duration;

use bollard::container::AttachContainerResults;
use bollard::models::{ContainerStateStatusEnum, ContainerSummary, HostConfig};
use bollard::query_parameters::{AttachContainerOptions, RemoveContainerOptions, WaitContainerOptions};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic, EtcdVersion, Image};
use tokio::time::{Instant, sleep, timeout};

use super::daemon::ulimits;
use super::{Docker, diagnostic, found, helpers, status};

pub const NAME: &str = "quorate-lock";
pub const HOLDER: &str = "quorate.holder";
/// Within this time a holder has started the container it made, and a dead holder's has gone.
const SETTLING: Duration = Duration::from_secs(3);
/// Within this time a watchdog has acted, on a host that is very busy.
const CUT_OFF_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);

/// What a lock runs. It must have etcdctl.
pub enum LockImage<'a> {
    /// The name or id of one that has run on this host.
    Proven(String),
    /// One that has yet to. The lock then gets a member's limit on open files.
    OnTrial(&'a Image),
}

/// What became of a run whose lock was broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    CutOff,
    MayBeConnected,
}

/// The container that the breaker of a lock makes, and its holder's watchdog deletes once the connection has ended.
pub(super) fn receipt(lock_id: &str) -> String {
    format!("{}{lock_id:.16}", helpers::PREFIX)
}

impl Docker {
    /// Claims the lock's name. Of two runs, only one gets past this.
    pub async fn reserve_lock(&self, image: &LockImage<'_>, holder: &str) -> Result<String, Diagnostic> {
        let (image, open_files) = match image {
            LockImage::Proven(name) => (name.clone(), None),
            LockImage::OnTrial(image) => (image.to_string(), self.likely_open_files().await),
        };
        let config = HostConfig { auto_remove: Some(true), ulimits: ulimits(open_files), ..Default::default() };
        let mut body = self.offline_body(&image, &["/usr/local/bin/etcdctl", "put", NAME], config);
        body.env = Some(vec!["ETCDCTL_API=3".to_owned()]);
        (body.open_stdin, body.stdin_once, body.attach_stdin) = (Some(true), Some(true), Some(true));
        body.labels.get_or_insert_default().insert(HOLDER.to_owned(), holder.to_owned());

        let began = Instant::now();
        loop {
            match self.create_named(NAME, body.clone()).await {
                Ok(id) => return Ok(id),
                Err(error) if is_name_taken(&error) && began.elapsed() < 2 * SETTLING => {}
                Err(error) => return Err(diagnostic(error)),
            }
            if let Some(other) = found(self.api.container(NAME).await)? {
                let labels = other.config.and_then(|config| config.labels).unwrap_or_default();
                let state = other.state.and_then(|state| state.status);
                if labels.get(helpers::RUN) == Some(&self.run_id) {
                    return Err(Diagnostic::new(Code::HostsNotReady, "it is the same machine as another node")
                        .hint("list each machine once"));
                }
                if state == Some(ContainerStateStatusEnum::RUNNING) {
                    return Err(Diagnostic::locked(labels.get(HOLDER).map_or("another run", String::as_str)));
                }
                // Without `force` this fails if the holder has started it meanwhile.
                if let Some(id) =
                    other.id.filter(|_| state != Some(ContainerStateStatusEnum::CREATED) || began.elapsed() > SETTLING)
                {
                    let _ = self.api.remove_container(&id, None::<RemoveContainerOptions>).await;
                }
            }
            sleep(POLL).await;
        }
    }

    /// Starts a reserved lock, tied to this connection.
    pub async fn hold_lock(&self, id: String) -> Result<(), Diagnostic> {
        self.start_lock(&id).await.map(|attached| self.guard.hold(id, attached))
    }

    /// The same for an image on trial, whose etcd is run in the lock. If that fails, there is no lock: one that ended by
    /// itself would make the watchdog cut this run off.
    pub async fn hold_lock_on_trial(&self, id: String) -> Result<Option<EtcdVersion>, Diagnostic> {
        let attached = self.start_lock(&id).await?;
        let Some(version) = self.try_image_in(&id).await else { return self.delete(&id).await.map(|()| None) };
        let _ = self.open_files.set(self.likely_open_files().await);
        self.guard.hold(id, attached);
        Ok(Some(version))
    }

    async fn start_lock(&self, id: &str) -> Result<AttachContainerResults, Diagnostic> {
        let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
        let starting = async {
            let attached = self.api.attach_container(id, Some(options)).await?;
            self.api.start_container(id, None).await.map(|()| attached)
        };
        match starting.await {
            Ok(attached) => Ok(attached),
            Err(error) => {
                let _ = self.delete(id).await;
                Err(if status(&error) == Some(404) { Diagnostic::locked("another run") } else { diagnostic(error) })
            }
        }
    }

    /// Ends the input of this run's lock, which the watchdog lets pass, and returns once the lock is gone.
    pub async fn release_lock(&self) {
        let Some(id) = self.guard.let_go() else { return };
        let options = WaitContainerOptions { condition: "removed".to_owned() };
        let mut removal = std::pin::pin!(self.api.wait_container(&id, Some(options)));
        if timeout(SETTLING, removal.next()).await.is_err() {
            let _ = self.delete(&id).await;
        }
    }

    /// Ends the other run's lock that the last listing showed, and takes away the helpers that it writes through.
    pub async fn break_lock(&self) -> Result<Holder, Diagnostic> {
        let seen = lock(&self.seen).other_lock.take();
        let Some(ContainerSummary { id: Some(id), image_id, labels, .. }) = seen else { return Ok(Holder::CutOff) };
        // Its holder may have ended while the operator answered a question.
        if !self.is_usable(&id).await? {
            return Ok(Holder::CutOff);
        }
        let body = self.helper_body(&image_id.unwrap_or_default(), &["/none"], HostConfig::default());
        let receipt = self.helper_named(receipt(&id), body).await;
        self.delete(&id).await?;

        let (began, mut holder) = (Instant::now(), Holder::MayBeConnected);
        while let Ok(receipt) = &receipt
            && began.elapsed() < CUT_OFF_TIME
        {
            if !self.is_usable(receipt).await? {
                holder = Holder::CutOff;
                break;
            }
            sleep(POLL).await;
        }

        let run = labels.unwrap_or_default().remove(helpers::RUN).unwrap_or_default();
        let its_own = self.api.containers("label", &[&format!("{}={run}", helpers::RUN)]).await.map_err(diagnostic)?;
        try_join_all(its_own.iter().filter_map(|it| it.id.as_ref()).map(|id| self.delete(id))).await?;
        Ok(holder)
    }

    /// Lists the host, after giving the lock of a run that has just died time to go.
    pub async fn list_settled(&self) -> Result<super::Listing, Diagnostic> {
        let began = Instant::now();
        loop {
            let listing = self.list().await?;
            if listing.locked_by.is_none() || began.elapsed() > SETTLING {
                return Ok(listing);
            }
            sleep(POLL).await;
        }
    }
}

/// Podman says so with another status than Docker.
fn is_name_taken(error: &bollard::errors::Error) -> bool {
    status(error) == Some(409) || error.to_string().contains("already in use")
}
