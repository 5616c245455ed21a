//! The connections of one run. A host that fails once is not tried again, so it costs one timeout at most.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::join_all;

use super::{Event, Manner, Operator, Target};
use crate::etcd::Etcd;
use crate::host::Host;
use crate::link::Link;
use crate::model::{Access, Code, HostId, MemberId, State, Trouble};
use crate::pki::Authority;
use crate::ssh::Dialer;
use crate::state::{Keys, StateFolder};
use crate::util::{lock, random};

pub struct Fleet<'a> {
    pub target: &'a Target,
    pub manner: Manner,
    pub(super) operator: Arc<dyn Operator>,
    dialer: Dialer,
    run_id: String,
    pub(super) memory: Mutex<Memory>,
    pub(super) opened: tokio::sync::Mutex<super::copies::Opened>,
    /// Held while snapshots are moved off a dropped host.
    pub(super) moving_snapshots: tokio::sync::Mutex<()>,
    /// The CA or certificates that this run was given, until a step has put them in the state folder.
    pub(super) supplied: OnceLock<Authority>,
    /// What the hosts say that a lost state folder held.
    pub(super) borrowed: OnceLock<(State, Keys)>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// Every host that was connected, so that all are cleaned up.
    opened: BTreeMap<HostId, Arc<Host>>,
    failed: BTreeMap<HostId, Trouble>,
    /// The state folder, once this run has shut out those that had the locks before.
    pub folder: Option<StateFolder>,
    /// Every host that some look has reached.
    pub seen: BTreeSet<HostId>,
    /// The way to each member that answered at the last look.
    pub clients: BTreeMap<MemberId, Etcd>,
    /// Members that didn't answer through another member's host.
    pub silent: BTreeSet<MemberId>,
    /// Whether the operator has chosen to recover although the bucket can't be read.
    pub is_without_bucket: bool,
    /// What the checks on a host's ports and paths found.
    pub network_checks: BTreeMap<HostId, Vec<Trouble>>,
    /// What its peers found when they dialled a listener there.
    pub firewall_checks: BTreeMap<HostId, Vec<Trouble>>,
}

impl<'a> Fleet<'a> {
    pub fn new(target: &'a Target, manner: Manner, operator: Arc<dyn Operator>) -> Result<Self, Trouble> {
        let asker = Arc::clone(&operator);
        let dialer = Dialer::new(
            target.spec.ssh.clone(),
            &target.folder.pins()?,
            Arc::new(move |prompt| asker.passphrase(prompt)),
        );
        Ok(Self {
            target,
            manner,
            operator,
            dialer,
            run_id: format!("{:032x}", random()),
            memory: Mutex::default(),
            opened: tokio::sync::Mutex::default(),
            moving_snapshots: tokio::sync::Mutex::default(),
            supplied: OnceLock::new(),
            borrowed: OnceLock::new(),
        })
    }

    pub(super) fn state(&self) -> Result<Option<State>, Trouble> {
        self.borrowed.get().map_or_else(|| self.target.folder.state(), |(state, _)| Ok(Some(state.clone())))
    }

    pub fn keys(&self) -> Result<Keys, Trouble> {
        match self.borrowed.get() {
            Some((_, keys)) => Ok(keys.clone()),
            None => Ok(self.target.folder.keys()?.with(self.supplied.get())),
        }
    }

    pub(super) fn supply(&self, authority: Option<Authority>) {
        if let Some(authority) = authority {
            self.supplied.get_or_init(|| authority);
        }
    }

    /// Connects to a host, or returns what the first try gave.
    pub async fn connect(&self, access: &Access) -> Result<Arc<Host>, Trouble> {
        let id = access.id();
        if let Some(known) = self.known(&id) {
            return known;
        }
        let link = match &self.target.local_docker {
            Some(socket) => Ok(Link::Local(socket.clone())),
            None => self.dialer.connect(access).await.map(Link::Ssh).map_err(Trouble::from),
        };
        self.dialer.take_notices().iter().for_each(|notice| self.operator.tell(Event::Note(notice)));
        let host = async { Host::connect(link?, &self.run_id, self.manner.timeout).await }
            .await
            .map_err(|trouble| self.give_up(&id, trouble))?;
        if let Some(skew) = host.clock_skew() {
            self.operator.tell(Event::Warning(&format!("{id}: {skew}")));
        }
        Ok(Arc::clone(lock(&self.memory).opened.entry(id).or_insert(Arc::new(host))))
    }

    fn known(&self, id: &HostId) -> Option<Result<Arc<Host>, Trouble>> {
        let memory = lock(&self.memory);
        match (memory.failed.get(id), memory.opened.get(id)) {
            (Some(trouble), _) => Some(Err(trouble.clone())),
            (None, Some(host)) if host.link.is_closed() => {
                Some(Err(Trouble::new(Code::Unreachable, "the SSH connection was lost")))
            }
            (None, host) => host.cloned().map(Ok),
        }
    }

    pub(super) fn has_opened(&self, id: &HostId) -> bool {
        lock(&self.memory).opened.contains_key(id)
    }

    /// A host that the last look reached.
    pub fn host(&self, id: &HostId) -> Result<Arc<Host>, Trouble> {
        self.known(id).unwrap_or_else(|| Err(Trouble::new(Code::Internal, format!("{id} was never connected"))))
    }

    /// The hosts that still work, in the one order in which all runs lock them.
    pub(super) fn working(&self) -> Vec<(HostId, Arc<Host>)> {
        let ids: Vec<_> = lock(&self.memory).opened.keys().cloned().collect();
        ids.into_iter().filter_map(|id| self.host(&id).ok().map(|host| (id, host))).collect()
    }

    /// Every host that this run has locked, with those that it has lost since.
    pub(super) fn locked(&self) -> Vec<(HostId, Arc<Host>)> {
        let opened = lock(&self.memory).opened.clone();
        opened.into_iter().filter(|(_, host)| host.docker.has_locked()).collect()
    }

    /// Makes a host count as unreachable for the rest of the run.
    pub(super) fn give_up(&self, id: &HostId, trouble: Trouble) -> Trouble {
        lock(&self.memory).failed.entry(id.clone()).or_insert(trouble).clone()
    }

    /// Makes the next look read every host's files again.
    pub(super) fn forget_files(&self) {
        self.working().iter().for_each(|(_, host)| host.forget_files());
    }

    /// The way to a member that answered at the last look.
    pub fn client(&self, member: MemberId) -> Option<Etcd> {
        lock(&self.memory).clients.get(&member).cloned()
    }

    /// Pins the host keys that this run has learnt.
    pub fn save_pins(&self) -> Result<(), Trouble> {
        match self.dialer.pins() {
            Some(pins) if pins != self.target.folder.pins()? => self.folder().save_pins(&pins),
            _ => Ok(()),
        }
    }

    /// Pins a key in place of the one that is known for a host, once the host has shown it.
    pub async fn trust(&self, host: &str, fingerprint: &str) -> Result<(), Trouble> {
        let state = self.target.folder.state()?;
        let known = state.iter().flat_map(|state| &state.hosts).map(|known| &known.node);
        let through: Vec<_> = self.target.spec.nodes.iter().chain(known).map(|node| node.access.clone()).collect();
        self.dialer.trust(&through, host, fingerprint).await?;
        self.save_pins()
    }

    /// Pins the host keys that were learnt, deletes this run's helpers and locks, and disconnects.
    pub async fn close(&self) {
        self.close_with(false).await;
    }

    /// Also deletes the helpers of runs that died.
    pub(super) async fn sweep_and_close(&self) {
        self.close_with(true).await;
    }

    async fn close_with(&self, sweep: bool) {
        // A copy of the state folder that can't be written still serves for reading.
        if let Err(trouble) = self.save_pins() {
            self.operator.tell(Event::Warning(&format!("the host keys that were learnt aren't pinned: {trouble}")));
        }
        let hosts: Vec<_> = std::mem::take(&mut lock(&self.memory).opened).into_values().collect();
        join_all(hosts.iter().filter(|host| !host.link.is_closed()).map(|host| host.close(sweep))).await;
    }
}
