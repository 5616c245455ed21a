//! The connections of one run. A host that fails once is not tried again, so it costs one timeout at most.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{OptionFuture, join_all};
use quorate_adapters::pki::Credentials;
use quorate_adapters::util::{lock, random};
use quorate_core::engine::Event;
use quorate_core::model::{Access, Code, Diagnostic, HostId};

use super::{Target, Ui};
use crate::docker::Tenant;
use crate::host::Host;
use crate::link::Link;
use crate::ssh::{self, Dialer};

pub struct Connections<'a> {
    target: &'a Target,
    timeout: Duration,
    ui: Arc<dyn Ui>,
    pub(super) dialer: Dialer,
    run_id: String,
    memory: Mutex<Memory>,
}

#[derive(Default)]
struct Memory {
    /// Every host that was connected, so that all are cleaned up.
    opened: BTreeMap<HostId, Arc<Host>>,
    failed: BTreeMap<HostId, Diagnostic>,
}

impl<'a> Connections<'a> {
    pub(super) fn new(target: &'a Target, timeout: Duration, ui: Arc<dyn Ui>) -> Result<Self, Diagnostic> {
        let asker = Arc::clone(&ui);
        let ask = Arc::new(move |prompt: &str| asker.passphrase(prompt));
        let teller = Arc::clone(&ui);
        let tell = Box::new(move |notice: &str| teller.tell(Event::Note(notice)));
        let dialer = Dialer::new(target.spec.ssh.clone(), &target.folder.pins()?, ask, tell);
        Ok(Self { target, timeout, ui, dialer, run_id: format!("{:032x}", random()), memory: Mutex::default() })
    }

    /// Connects to a host, or returns what the first try gave.
    pub async fn connect(&self, access: &Access) -> Result<Arc<Host>, Diagnostic> {
        self.connect_expecting(access, None).await
    }

    /// The same, for a host on which a member is expected at this client port.
    pub async fn connect_expecting(
        &self,
        access: &Access,
        member: Option<(u16, &Credentials)>,
    ) -> Result<Arc<Host>, Diagnostic> {
        let id = access.id();
        if let Some(known) = self.known(&id) {
            return known;
        }
        self.open(access, member).await.map_err(|diagnostic| self.give_up(&id, diagnostic))
    }

    /// Tries a host that was [disconnected](Self::disconnect). A failure isn't held against it.
    pub async fn reconnect(&self, access: &Access) -> Result<Arc<Host>, Diagnostic> {
        self.open(access, None).await
    }

    /// Lets a host's lock and helpers go, before something that would end them.
    pub async fn disconnect(&self, id: &HostId) {
        let host = lock(&self.memory).opened.remove(id);
        OptionFuture::from(host.as_ref().map(|host| host.close(false))).await;
    }

    /// An SSH connection that is apart from the run's own, and doesn't depend on Docker.
    pub async fn dial(&self, access: &Access) -> Result<ssh::Session, Diagnostic> {
        Ok(self.dialer.connect(access).await?)
    }

    async fn open(&self, access: &Access, member: Option<(u16, &Credentials)>) -> Result<Arc<Host>, Diagnostic> {
        let (id, spec) = (access.id(), &self.target.spec);
        let link = match &self.target.local_docker {
            Some(socket) => Link::Local(socket.clone()),
            None => Link::Ssh(self.dial(access).await?),
        };
        let host = Host::connect(link, &self.run_id, self.timeout, member).await?;
        // Whoever needs the state reports what is wrong with it.
        let cluster = self.target.folder.state().ok().flatten().map(|state| state.cluster);
        let (cluster_name, settings) = (spec.name.clone(), spec.settings.clone());
        host.docker.work_for(Tenant { host: id.clone(), cluster, cluster_name, settings });
        if let Some(skew) = host.clock_skew() {
            self.ui.tell(Event::Warning(&format!("{id}: {skew}")));
        }
        Ok(Arc::clone(lock(&self.memory).opened.entry(id).or_insert(Arc::new(host))))
    }

    fn known(&self, id: &HostId) -> Option<Result<Arc<Host>, Diagnostic>> {
        let memory = lock(&self.memory);
        match (memory.failed.get(id), memory.opened.get(id)) {
            (Some(diagnostic), _) => Some(Err(diagnostic.clone())),
            (None, Some(host)) if host.link.is_closed() => {
                Some(Err(Diagnostic::new(Code::Unreachable, "the SSH connection was lost")))
            }
            (None, host) => host.cloned().map(Ok),
        }
    }

    pub fn has_opened(&self, id: &HostId) -> bool {
        lock(&self.memory).opened.contains_key(id)
    }

    /// A host that the last observation reached.
    pub fn get(&self, id: &HostId) -> Result<Arc<Host>, Diagnostic> {
        self.known(id).unwrap_or_else(|| Err(Diagnostic::new(Code::Internal, format!("{id} was never connected"))))
    }

    /// The hosts that still work, in the one order in which all runs lock them.
    pub fn working(&self) -> Vec<(HostId, Arc<Host>)> {
        let ids: Vec<_> = lock(&self.memory).opened.keys().cloned().collect();
        ids.into_iter().filter_map(|id| self.get(&id).ok().map(|host| (id, host))).collect()
    }

    /// Every host that this run has locked, with those that it has lost since.
    pub(super) fn locked(&self) -> Vec<(HostId, Arc<Host>)> {
        let opened = lock(&self.memory).opened.clone();
        opened.into_iter().filter(|(_, host)| host.docker.has_locked()).collect()
    }

    /// Makes a host count as unreachable for the rest of the run.
    pub(super) fn give_up(&self, id: &HostId, diagnostic: Diagnostic) -> Diagnostic {
        lock(&self.memory).failed.entry(id.clone()).or_insert(diagnostic).clone()
    }

    /// Makes the next observation read every host's files again.
    pub fn forget_files(&self) {
        self.working().iter().for_each(|(_, host)| host.forget_all());
    }

    /// Deletes this run's helpers and locks, and disconnects. With `sweep`, also the helpers of runs that died.
    pub(super) async fn close(&self, sweep: bool) {
        let hosts: Vec<_> = std::mem::take(&mut lock(&self.memory).opened).into_values().collect();
        join_all(hosts.iter().filter(|host| !host.link.is_closed()).map(|host| host.close(sweep))).await;
    }
}
