//! The running cluster, once it is known to be the one that is meant, and its lock.

use quorate_adapters::etcd::Etcd;
use quorate_core::model::{Code, Diagnostic, EtcdClusterId, HostId, MemberId, Observed, Phase};
use quorate_core::planner::{self, Stage};

use crate::backup::Backups;
use crate::backup::source::serving;
use crate::host::Depth;
use crate::session::check_file;

pub(super) struct Running {
    pub observed: Observed,
    /// The members that serve, of which there is at least one.
    pub members: Vec<(MemberId, Etcd)>,
    pub id: EtcdClusterId,
}

impl Running {
    pub fn etcd(&self) -> &Etcd {
        &self.members[0].1
    }

    /// Other runs' locks, by host and holder.
    fn locks(&self) -> Vec<(HostId, String)> {
        let hosts = self.observed.hosts.iter();
        hosts.filter_map(|(id, host)| Some((id.clone(), host.as_ref().ok()?.locked_by.clone()?))).collect()
    }
}

impl Backups<'_> {
    /// Fails unless the file, the state folder and the members mean one cluster, and that has a quorum.
    pub(super) async fn running(&self, depth: Depth) -> Result<Running, Diagnostic> {
        check_file(self.session).await?;
        let observed = Box::pin(self.observe_past_election(depth)).await?;
        let other = |cause: String| {
            Diagnostic::new(Code::OtherCluster, "the file and the state folder aren't of one cluster")
                .cause(cause)
                .hint("check `--config` and `--state-dir`, and use the current copy of the state folder")
        };
        for node in &self.target.spec.nodes {
            let host = observed.hosts.get(&node.access.id()).and_then(|host| host.as_ref().ok());
            if let Some(name) = host.and_then(|host| host.other_cluster.as_ref()) {
                return Err(other(format!("{} belongs to cluster {name}", node.name)));
            }
        }
        let observer = self.session.observer();
        let members = serving(&observed).into_iter().filter_map(|id| Some((id, observer.client(id)?)));
        let members: Vec<_> = members.collect();
        let Some(id) = members.first().and_then(|(id, _)| Some(observed.answers.get(id)?.cluster_id)) else {
            let unreached = observed.hosts.iter().filter_map(|(id, host)| Some(host.as_ref().err()?.clone().at(id)));
            return Err(Diagnostic::new(
                Code::NoQuorum,
                "no member of the state folder's cluster answers with a quorum",
            )
            .because(unreached)
            .hint("`quorate status` shows each member"));
        };
        match observed.state.as_ref().and_then(|state| state.etcd_cluster_id) {
            Some(known) if known != id => Err(other(format!("the members are in etcd cluster {id}, not {known}"))),
            _ => Ok(Running { observed, members, id }),
        }
    }

    /// Fails while the cluster's data is about to be replaced or deleted, or may be.
    pub(super) fn check_idle(&self, running: &Running) -> Result<(), Diagnostic> {
        if let Some((_, holder)) = running.locks().first().filter(|_| !self.session.run_options.break_lock) {
            return Err(Diagnostic::locked(holder));
        }
        match &running.observed.state {
            Some(state) if state.phase == Phase::Removing => {
                Err(Diagnostic::new(Code::Removing, "the cluster's removal is unfinished"))
            }
            Some(state) if state.epochs.cutover.is_some() => {
                Err(Diagnostic::new(Code::Restoring, "a restore is unfinished").hint("run `quorate up` to finish it"))
            }
            _ => Ok(()),
        }
    }

    /// Takes the cluster's lock, and observes again. A restore keeps the keys' revisions, so no write would notice one.
    pub(super) async fn lock(&self, before: &Running) -> Result<Running, Diagnostic> {
        let (locks, others) = (self.session.locks(), before.locks());
        if !others.is_empty() {
            Box::pin(locks.break_locks(&others)).await?;
        }
        Box::pin(locks.lock_hosts(&Stage { tasks: Vec::new() }, &before.observed)).await?;
        if locks.states(|_| false).await.is_empty() {
            return Err(Diagnostic::new(Code::Unreachable, "no host can be locked").hint("see `quorate doctor`"));
        }
        let running = self.running(Depth::Containers).await?;
        self.check_idle(&running)?;
        if running.id != before.id {
            return Err(Diagnostic::new(Code::Restoring, "a restore has replaced the cluster's data meanwhile")
                .hint("run the command again"));
        }
        Ok(running)
    }

    pub(super) async fn check_lock(&self) -> Result<(), Diagnostic> {
        planner::check_locks(&self.session.locks().states(|_| false).await)
    }
}
