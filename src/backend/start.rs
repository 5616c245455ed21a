//! Starts members in an order that keeps them from waiting for one another.
//!
//! A member listens for its peers before it answers them, and meanwhile asks them something itself. One that has data
//! asks each for a hash and waits 7 s, so members that start together lose 14 s if they are three, and 28 s if five.
//! A founder asks for the member list, in the order of the peers' URLs until one answers, and waits 1 s for each.

use std::time::Duration;

use quorate_adapters::etcd::peer;
use quorate_core::model::{Data, Diagnostic, HostId, HostStatus, Intent, Observed, Run};
use quorate_core::planner::Task;

use super::Hosts;
use crate::host::Host;

/// After this long, waiting for a member has cost more than starting beside it would.
const LONGEST_TURN: Duration = Duration::from_secs(20);
const LONGEST_HEAD_START: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(25);

impl Hosts<'_> {
    pub(super) async fn start_in_turn(&self, task: &Task, host: &Host, observed: &Observed) -> Result<(), Diagnostic> {
        let status = |id: &HostId| observed.hosts.get(id)?.as_ref().ok();
        let Some(id) = task.host.as_ref().filter(|id| status(id).is_some_and(|it| it.data == Data::Present)) else {
            return self.start_after_first_founder(task, host, observed).await;
        };
        let mut last = self.last_started.lock().await;
        if let Some(other) =
            last.take().filter(|other| other != id && !status(other).is_some_and(HostStatus::is_running))
        {
            let _ = tokio::time::timeout(LONGEST_TURN, self.until_peers_are_answered(&other)).await;
        }
        host.docker.start().await.map(|()| *last = Some(id.clone()))
    }

    /// The founder that the others ask first gets a head start. A joiner has no founder to wait for.
    async fn start_after_first_founder(&self, task: &Task, host: &Host, observed: &Observed) -> Result<(), Diagnostic> {
        let founders = observed.hosts.iter().filter_map(|(id, status)| {
            let status = status.as_ref().ok().filter(|it| it.data == Data::Blank)?;
            let is_founder = matches!(status.record.as_ref()?.intent, Some(Intent::Found { .. }));
            Some((&status.current()?.identity.peer_url, id)).filter(|_| is_founder)
        });
        if founders.min().is_some_and(|(_, first)| Some(first) != task.host.as_ref()) {
            let _ = tokio::time::timeout(LONGEST_HEAD_START, self.has_started_one.wait()).await;
        }
        let started = host.docker.start().await;
        let _ = self.has_started_one.set(());
        started
    }

    /// It also ends once the member has exited, or its host has failed.
    async fn until_peers_are_answered(&self, id: &HostId) -> Result<(), Diagnostic> {
        let host = self.session.hosts.get(id)?;
        let identity = host.docker.identity()?;
        let credentials = host.peer_credentials(&identity, &self.session.target.folder.credentials()?).await;
        loop {
            let (members, vitals) =
                tokio::join!(peer::members(&host.link, &identity.peer_url, &credentials), host.docker.vitals());
            if members.is_some() || vitals?.is_none_or(|it| it.run != Run::Running || it.restarts > 0) {
                return Ok(());
            }
            tokio::time::sleep(POLL).await;
        }
    }
}
