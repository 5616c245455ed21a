//! Takes the hosts' locks, and makes sure before each step that they are still ours.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, HostId, Observed};
use quorate_core::planner::{self, LockState, NodeViews, Stage, Step};

use super::{Connections, Preflight, Store, Target, Ui};
use crate::docker::Holder;
use crate::host::Host;

/// Who is running Quorate, for locks and records.
pub fn signature() -> String {
    let machine = whoami::fallible::hostname().unwrap_or_else(|_| "an unknown machine".to_owned());
    let now = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{}@{machine} (process {}, {now})", whoami::username(), std::process::id())
}

pub struct Locks<'a> {
    pub(super) target: &'a Target,
    pub(super) ui: &'a dyn Ui,
    pub(super) hosts: &'a Connections<'a>,
    pub(super) store: &'a Store<'a>,
    pub(super) preflight: Preflight<'a>,
}

impl Locks<'_> {
    /// Locks the hosts that the planner knows and that aren't locked yet. Returns whether there were any, so that the
    /// caller observes again. A host with no etcd image is left out until a stage changes it.
    pub async fn lock_hosts(&self, stage: &Stage, observed: &Observed) -> Result<bool, Diagnostic> {
        let nodes = NodeViews::new(&self.target.spec, observed);
        let is_changed =
            |id: &HostId| stage.steps().any(|it| it.writes() && matches!(it, Step::Host(on, _) if on == id));
        let mut unlocked = self.hosts.working();
        unlocked.retain(|(id, host)| nodes.iter().any(|node| node.id == *id) && !host.docker.has_locked());
        unlocked.retain(|(id, host)| host.etcd_image().is_some() || is_changed(id));
        if unlocked.is_empty() {
            return Ok(false);
        }
        let images = join_all(unlocked.iter().map(|(id, host)| async move {
            let image = Box::pin(self.image_for_lock(host, observed)).await;
            Some((image.map_err(|diagnostic| self.hosts.give_up(id, diagnostic.at("can't lock it"))).ok()?, id, host))
        }));
        let unlocked: Vec<_> = images.await.into_iter().flatten().collect();
        let Some((image, _, first)) = unlocked.first() else { return Ok(true) };
        let holder = &signature();
        // Of two runs that start together, the one that loses the first host asks for no other.
        let mut reserved = match first.docker.reserve_lock(image, holder).await {
            Err(diagnostic) if diagnostic.code == Code::Locked => return Err(diagnostic),
            result => Some(result),
        };
        let locking = unlocked.iter().map(|(image, id, host)| (image, id, host, reserved.take())).collect::<Vec<_>>();
        let results = join_all(locking.into_iter().map(|(image, id, host, reserved)| async move {
            let locking = async {
                let reserved = match reserved {
                    Some(reserved) => reserved,
                    None => host.docker.reserve_lock(image, holder).await,
                };
                host.docker.hold_lock(reserved?).await
            };
            match locking.await {
                Ok(()) => {}
                Err(diagnostic) if diagnostic.code == Code::Locked => return Err(diagnostic),
                Err(diagnostic) if diagnostic.code == Code::HostsNotReady => return Err(diagnostic.at(id)),
                Err(diagnostic) => drop(self.hosts.give_up(id, diagnostic.at("can't lock it"))),
            }
            host.forget_files();
            Ok(())
        }));
        results.await.into_iter().collect::<Result<(), _>>().map(|()| true)
    }

    /// The lock runs etcdctl. The cluster's own image comes first, since the host most likely has it.
    async fn image_for_lock(&self, host: &Host, observed: &Observed) -> Result<String, Diagnostic> {
        if let Some(image) = host.etcd_image() {
            return Ok(image);
        }
        let own = observed.state.as_ref().and_then(|state| Some(&state.release.as_ref()?.image));
        let wanted = self.target.spec.image.resolve(own);
        match own.filter(|own| **own != wanted) {
            Some(own) if self.preflight.fetch_image(host, own).await.is_ok() => Ok(own.to_string()),
            _ => self.preflight.fetch_image(host, &wanted).await.map(|_| wanted.to_string()),
        }
    }

    /// Once this run has locks, keeps those that had them before from writing the state folder.
    pub async fn take_state_folder(&self) -> Result<(), Diagnostic> {
        if self.store.fenced.get().is_some() || self.hosts.locked().is_empty() {
            return Ok(());
        }
        let (folder, others) = self.target.folder.for_run();
        // With no host to ask, nothing is known of who came last, and the step's own check says so.
        match planner::check_locks(&self.states(|_| true).await) {
            Err(diagnostic) if diagnostic.code == Code::LockLost => return Err(diagnostic),
            Err(_) => return Ok(()),
            Ok(()) => folder.shut_out(others)?,
        }
        self.store.fenced.get_or_init(|| folder);
        Ok(())
    }

    /// Ends other runs' locks, given by host and holder.
    pub async fn break_locks(&self, locked: &[(HostId, String)]) -> Result<(), Diagnostic> {
        // This run may have nothing to change, and so never take the state folder itself.
        let (folder, others) = self.target.folder.for_run();
        let breaking = join_all(locked.iter().map(|(id, holder)| async move {
            let warning = match self.hosts.get(id)?.docker.break_lock().await? {
                Holder::CutOff => format!("broke the lock of {holder}"),
                Holder::MayBeConnected => format!(
                    "broke the lock of {holder}, but {id} didn't cut that run off. If it still exists, kill it: \
                     a call that it was just making could arrive late"
                ),
            };
            self.ui.tell(Event::Warning(&warning));
            Ok(())
        }));
        breaking.await.into_iter().collect::<Result<(), Diagnostic>>()?;
        folder.shut_out(others)
    }

    /// How this run's locks stand. Besides these hosts, it asks those whose lock may have ended.
    pub async fn states(&self, asks: impl Fn(&HostId) -> bool) -> BTreeMap<HostId, LockState> {
        let hosts: Vec<_> = self.hosts.locked().into_iter().map(|(id, host)| (asks(&id), id, host)).collect();
        let states = join_all(hosts.into_iter().map(|(is_asked, id, host)| async move {
            let state = match self.hosts.get(&id) {
                // A host that was given up would only keep the run waiting.
                Err(diagnostic) if !host.docker.has_news_of_lock() => Some(LockState::Unknown(diagnostic)),
                _ if is_asked || host.docker.has_news_of_lock() => host.docker.lock_state().await,
                _ => None,
            };
            (id, state.unwrap_or(LockState::Held))
        }));
        states.await.into_iter().collect()
    }
}
