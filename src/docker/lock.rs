//! A lock on a host that dies with its holder.
//!
//! The lock is a container, since only one can have a given name. It runs `etcdctl put` with no value, which
//! reads its input to the end and exits if there was none. Docker closes that input when our connection goes,
//! and then deletes the container.

use std::pin::Pin;
use std::time::Duration;

use bollard::container::AttachContainerResults;
use bollard::models::{ContainerStateStatusEnum, HostConfig};
use bollard::query_parameters::{AttachContainerOptions, RemoveContainerOptions};
use futures_util::stream::{BoxStream, Fuse};
use futures_util::{FutureExt, StreamExt};
use tokio::io::AsyncWrite;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep};

use super::{Docker, found, helpers, status, trouble};
use crate::model::{Code, Trouble};
use crate::util::lock;

pub const NAME: &str = "quorate-lock";
pub const HOLDER: &str = "quorate.holder";
/// Within this time a holder has started the container it made, and a dead holder's has gone.
const SETTLING: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);
/// For this long after a call that Docker has answered, the connection is known to carry the news of a lock's end.
const IN_TOUCH: Duration = Duration::from_millis(500);

/// A lock of this run.
pub struct Lock {
    pub id: String,
    _input: std::sync::Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
    /// It is silent until the lock ends, and then stays ended.
    output: std::sync::Mutex<Fuse<BoxStream<'static, ()>>>,
}

impl Docker {
    /// Claims the lock's name. Of two runs, only one gets past this. `image` must have etcdctl.
    pub async fn reserve_lock(&self, image: &str, holder: &str) -> Result<String, Trouble> {
        let config = HostConfig { auto_remove: Some(true), ..Default::default() };
        let mut body = self.offline_body(image, &["/usr/local/bin/etcdctl", "put", NAME], config);
        body.env = Some(vec!["ETCDCTL_API=3".to_owned()]);
        (body.open_stdin, body.stdin_once, body.attach_stdin) = (Some(true), Some(true), Some(true));
        body.labels.get_or_insert_default().insert(HOLDER.to_owned(), holder.to_owned());

        let began = Instant::now();
        loop {
            match self.create_named(NAME, body.clone()).await {
                Ok(id) => return Ok(id),
                Err(error) if is_name_taken(&error) && began.elapsed() < 2 * SETTLING => {}
                Err(error) => return Err(trouble(error)),
            }
            if let Some(other) = found(self.api.inspect_container(NAME, None).await)? {
                let labels = other.config.and_then(|config| config.labels).unwrap_or_default();
                let state = other.state.and_then(|state| state.status);
                if labels.get(helpers::RUN) == Some(&self.run_id) {
                    return Err(Trouble::new(Code::HostsNotReady, "it is the same machine as another node")
                        .hint("list each machine once"));
                }
                if state == Some(ContainerStateStatusEnum::RUNNING) {
                    return Err(Trouble::locked(labels.get(HOLDER).map_or("another run", String::as_str)));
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
    pub async fn hold_lock(&self, id: String) -> Result<Lock, Trouble> {
        let options = AttachContainerOptions { stream: true, stdin: true, stdout: true, ..Default::default() };
        let holding = async {
            let attached = self.api.attach_container(&id, Some(options)).await?;
            self.start_attached(&id).await.map(|()| attached)
        };
        match holding.await {
            Ok(AttachContainerResults { input, output }) => {
                Ok(Lock { id, _input: input.into(), output: output.take(1).map(drop).boxed().fuse().into() })
            }
            Err(error) => {
                let _ = self.delete(&id).await;
                Err(if status(&error) == Some(404) { Trouble::locked("another run") } else { trouble(error) })
            }
        }
    }

    /// Docker ends the attachment when the lock goes, so it is asked only if that has happened or may not have been heard.
    pub async fn still_holds(&self, held: &Lock) -> Result<bool, Trouble> {
        let has_news = unconstrained(lock(&held.output).next()).now_or_never().is_some();
        if !has_news && lock(&self.contact).elapsed().is_ok_and(|since| since < IN_TOUCH) {
            return Ok(true);
        }
        let container = found(self.api.inspect_container(&held.id, None).await)?;
        Ok(container.and_then(|container| container.state?.running) == Some(true))
    }

    /// Ends whichever run's lock is there.
    pub async fn break_lock(&self) -> Result<(), Trouble> {
        self.delete(NAME).await
    }

    /// Lists the host, after giving the lock of a run that has just died time to go.
    pub async fn list_settled(&self) -> Result<super::Listing, Trouble> {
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
