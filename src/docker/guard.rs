//! Keeps this run's lock on a host, and says how it stands. No call that changes anything is sent once it has gone.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bollard::container::AttachContainerResults;
use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, StreamExt};
use quorate_adapters::util::lock;
use quorate_core::model::Diagnostic;
use quorate_core::planner::LockState;
use tokio::io::AsyncWrite;
use tokio::task::coop::unconstrained;

use super::api::Api;
use super::transport::Contact;
use super::{Docker, found};
use crate::link::Link;

/// For this long after a call that Docker has answered, the connection is known to carry the news of a lock's end.
const IN_TOUCH: Duration = Duration::from_millis(500);
/// For the watchdog to start. An account's forced command may never end.
const WATCHDOG_TIME: Duration = Duration::from_secs(10);

pub struct Guard {
    /// Its calls don't pass this guard.
    api: Api,
    link: Link,
    contact: Contact,
    held: Mutex<Option<Arc<Lock>>>,
}

struct Lock {
    id: String,
    _input: Mutex<Pin<Box<dyn AsyncWrite + Send>>>,
    /// Completes when the attachment ends, with true if Docker ended it and false if the connection broke.
    end: Shared<BoxFuture<'static, bool>>,
    /// Completes once the watchdog has been started, or can't be.
    watchdog: Shared<BoxFuture<'static, ()>>,
}

impl Lock {
    fn news(&self) -> Option<bool> {
        unconstrained(self.end.clone()).now_or_never()
    }
}

impl Guard {
    pub fn new(api: Api, link: Link, contact: Contact) -> Self {
        Self { api, link, contact, held: Mutex::default() }
    }

    /// Takes over a lock that has just been started.
    pub fn hold(&self, id: String, AttachContainerResults { input, mut output }: AttachContainerResults) {
        let end = async move { !matches!(output.next().await, Some(Err(_))) }.boxed().shared();
        let (link, watched, receipt) = (self.link.clone(), id.clone(), super::lock::receipt(&id));
        let starting = tokio::time::timeout(WATCHDOG_TIME, async move { link.end_with(&watched, &receipt).await });
        let watchdog = tokio::spawn(starting).map(drop).boxed().shared();
        *lock(&self.held) = Some(Arc::new(Lock { id, _input: input.into(), end, watchdog }));
    }

    /// Closes the attachment, and returns the lock's id.
    pub fn let_go(&self) -> Option<String> {
        lock(&self.held).take().map(|held| held.id.clone())
    }

    /// Fails if this run had the lock and may have lost it.
    pub async fn check(&self) -> Result<(), Diagnostic> {
        match self.state().await {
            // Over a closed connection the call fails by itself, and says how that ended.
            None | Some(LockState::Held | LockState::Closed) => Ok(()),
            Some(LockState::Unknown(diagnostic)) => Err(diagnostic),
            Some(LockState::Broken) => Err(Diagnostic::lock_lost("this run's lock was broken")),
        }
    }

    /// Docker ends the attachment when the lock goes, so it is asked only if that has happened or may not have been heard.
    async fn state(&self) -> Option<LockState> {
        let held = lock(&self.held).clone()?;
        held.watchdog.clone().await;
        if held.news().is_none() && lock(&self.contact).elapsed().is_ok_and(|since| since < IN_TOUCH) {
            return Some(LockState::Held);
        }
        Some(match found(self.api.container(&held.id).await) {
            Ok(Some(container)) if container.state.as_ref().is_some_and(|it| it.running == Some(true)) => {
                LockState::Held
            }
            Ok(_) => LockState::Broken,
            Err(diagnostic) if !self.link.was_closed_by_host() => LockState::Unknown(diagnostic),
            Err(_) if held.news() == Some(true) => LockState::Broken,
            Err(_) => LockState::Closed,
        })
    }
}

impl Docker {
    /// Whether this run has taken the lock here, even if it has lost it since.
    pub fn has_locked(&self) -> bool {
        lock(&self.guard.held).is_some()
    }

    /// Whether the lock's attachment has ended. It asks nothing.
    pub fn has_news_of_lock(&self) -> bool {
        lock(&self.guard.held).as_ref().is_some_and(|held| held.news().is_some())
    }

    /// `None` unless this run has taken the lock here.
    pub async fn lock_state(&self) -> Option<LockState> {
        self.guard.state().await
    }
}
