//! Starts members that have data one after another.
//!
//! Before such a member answers its peers, it asks each of them for a hash, and waits 7 s for one that listens and
//! doesn't answer. Members that start together would all wait for one another: 14 s for three, and 28 s for five.

use std::time::Duration;

use quorate_adapters::etcd::peer;
use quorate_core::model::{Data, Diagnostic, HostId, HostStatus, Observed, Run};
use quorate_core::planner::Task;

use super::Hosts;
use crate::host::Host;

/// After this long, waiting for a member has cost more than starting beside it would.
const LONGEST_TURN: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(25);

impl Hosts<'_> {
    pub(super) async fn start_in_turn(&self, task: &Task, host: &Host, observed: &Observed) -> Result<(), Diagnostic> {
        let status = |id: &HostId| observed.hosts.get(id)?.as_ref().ok();
        let Some(id) = task.host.as_ref().filter(|id| status(id).is_some_and(|it| it.data == Data::Present)) else {
            return host.docker.start().await;
        };
        let mut last = self.last_started.lock().await;
        if let Some(other) =
            last.take().filter(|other| other != id && !status(other).is_some_and(HostStatus::is_running))
        {
            let _ = tokio::time::timeout(LONGEST_TURN, self.until_peers_are_answered(&other)).await;
        }
        host.docker.start().await.map(|()| *last = Some(id.clone()))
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
