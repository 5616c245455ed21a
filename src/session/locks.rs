//! Takes the hosts' locks, and makes sure before each step that they are still ours.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, HostId, Image, Observed};
use quorate_core::planner::{self, HostStep, LockState, NodeViews, Stage, Step};

use super::{Connections, Preflight, Store, Target, Ui};
use crate::docker::{Holder, LockImage};
use crate::host::Host;

/// `user@machine`.
pub fn user() -> String {
    let machine = whoami::fallible::hostname().unwrap_or_else(|_| "an unknown machine".to_owned());
    format!("{}@{machine}", whoami::username())
}

/// Who is running Quorate, for locks and records.
pub fn signature() -> String {
    let now = jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC");
    format!("{} (process {}, {now})", user(), std::process::id())
}

pub struct Locks<'a> {
    pub(super) target: &'a Target,
    pub(super) ui: &'a dyn Ui,
    pub(super) hosts: &'a Connections<'a>,
    pub(super) store: &'a Store<'a>,
    pub(super) preflight: Preflight<'a>,
}

/// A host that is about to be locked, and the image that its lock runs.
struct Claim<'a> {
    id: &'a HostId,
    host: &'a Host,
    image: LockImage<'a>,
}

/// The image that a stage would fetch, if the host has it already.
async fn untried_image<'s>(stage: &'s Stage, id: &HostId, host: &Host) -> Option<&'s Image> {
    let image = stage.steps().find_map(|step| match step {
        Step::Host(on, HostStep::FetchImage(image)) if on == id => Some(image),
        _ => None,
    })?;
    host.docker.has_image(&image.to_string()).await.ok()?.then_some(image)
}

impl Locks<'_> {
    /// Locks the hosts that the planner knows and that aren't locked yet. Returns whether there were any, so that the
    /// caller observes again. A host with no etcd image is left out until a stage changes it.
    ///
    /// Where the stage would only try an image that the host has, the lock is that trial.
    pub async fn lock_hosts(&self, stage: &Stage, observed: &Observed) -> Result<bool, Diagnostic> {
        let nodes = NodeViews::new(&self.target.spec, observed);
        let is_changed =
            |id: &HostId| stage.steps().any(|it| it.writes() && matches!(it, Step::Host(on, _) if on == id));
        let mut unlocked = self.hosts.working();
        unlocked.retain(|(id, host)| nodes.iter().any(|node| node.id == *id) && !host.docker.has_locked());
        let untried = join_all(unlocked.iter().map(|(id, host)| untried_image(stage, id, host))).await;
        let mut unlocked: Vec<_> = unlocked.iter().zip(untried).collect();
        unlocked.retain(|((id, host), untried)| host.etcd_image().is_some() || untried.is_some() || is_changed(id));
        if unlocked.is_empty() {
            return Ok(false);
        }
        let claims = join_all(unlocked.iter().map(|((id, host), untried)| async move {
            let image = match untried {
                Some(image) => Ok(LockImage::OnTrial(image)),
                None => Box::pin(self.image_for_lock(host, observed)).await.map(LockImage::Proven),
            };
            let image = image.map_err(|diagnostic| self.hosts.give_up(id, diagnostic.at("can't lock it"))).ok()?;
            Some(Claim { id, host, image })
        }));
        let claims: Vec<_> = claims.await.into_iter().flatten().collect();
        let reserved = Self::reserve(&claims).await;
        let results = join_all(claims.iter().zip(reserved?).map(|(claim, reserved)| self.hold(claim, reserved))).await;
        results.into_iter().collect::<Result<(), _>>().map(|()| true)
    }

    /// Of two runs that start together, the one that loses the first host asks for no other.
    async fn reserve(claims: &[Claim<'_>]) -> Result<Vec<Result<String, Diagnostic>>, Diagnostic> {
        let Some((first, rest)) = claims.split_first() else { return Ok(Vec::new()) };
        let holder = &signature();
        let first = match first.host.docker.reserve_lock(&first.image, holder).await {
            Err(diagnostic) if diagnostic.code == Code::Locked => return Err(diagnostic),
            result => result,
        };
        let rest = join_all(rest.iter().map(|claim| claim.host.docker.reserve_lock(&claim.image, holder))).await;
        Ok([first].into_iter().chain(rest).collect())
    }

    async fn hold(&self, claim: &Claim<'_>, reserved: Result<String, Diagnostic>) -> Result<(), Diagnostic> {
        let Claim { id, host, image } = claim;
        let locked = match (reserved, image) {
            (Ok(lock), LockImage::OnTrial(image)) => {
                let version = host.docker.hold_lock_on_trial(lock).await;
                version.map(|version| version.into_iter().for_each(|version| host.has_fetched(image, version)))
            }
            (Ok(lock), LockImage::Proven(_)) => host.docker.hold_lock(lock).await,
            (Err(diagnostic), _) => Err(diagnostic),
        };
        match locked {
            Err(diagnostic) if diagnostic.code == Code::Locked => return Err(diagnostic),
            Err(diagnostic) if diagnostic.code == Code::HostsNotReady => return Err(diagnostic.at(id)),
            Err(diagnostic) if matches!(image, LockImage::Proven(_)) => {
                drop(self.hosts.give_up(id, diagnostic.at("can't lock it")));
            }
            // After a trial that has failed, the stage says what is wrong with the image.
            _ => {}
        }
        host.forget_all();
        Ok(())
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
