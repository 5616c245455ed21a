//! Takes a snapshot into the local folder, and copies it to the other places.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use jiff::{SignedDuration, Timestamp};
use quorate_adapters::snapshot::changes::Point;
use quorate_adapters::snapshot::{Description, Identities, Kind, Name, Request, Saved, is_taken, taken};
use quorate_core::engine::Event;
use quorate_core::model::{ClusterId, Code, Diagnostic, MemberId, Observed};

use super::Backups;
use super::changes::Replayed;
use super::source::{none_serves, serving};
use super::{Place, at};
use crate::host::Depth;
use crate::session::{transfer, unless_interrupted};

/// Twice RKE's election timeout, which is five times etcd's.
const ELECTION_TIME: Duration = Duration::from_secs(10);

/// A kind of place to save to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum To {
    Local,
    Hosts,
    S3,
}

/// A snapshot that was taken, and how each copy of it fared.
pub struct Outcome {
    pub description: Description,
    pub copies: Vec<(Place, Result<(), Diagnostic>)>,
}

impl Outcome {
    /// The name of its file in a place.
    pub fn file_in(&self, place: &Place) -> String {
        Description { compressed: *place == Place::S3, ..self.description.clone() }.file()
    }

    /// Why some copies are missing.
    pub fn diagnostic(&self) -> Option<Diagnostic> {
        let diagnostics: Vec<_> = self.copies.iter().filter_map(|(_, result)| result.clone().err()).collect();
        let is_interrupted = diagnostics.iter().any(|error| error.code == Code::Interrupted);
        let lacks_room = diagnostics.iter().all(|error| error.code == Code::NoRoom);
        let code = match (is_interrupted, lacks_room) {
            (true, _) => Code::Interrupted,
            (_, true) => Code::NoRoom,
            _ => Code::Snapshot,
        };
        let message = format!("{} is saved in the local folder, but not in every place", self.description.name);
        (!diagnostics.is_empty()).then(|| Diagnostic::new(code, message).because(diagnostics))
    }
}

impl Backups<'_> {
    /// `prefix` and the time, as a name that the local folder doesn't have yet.
    pub(super) fn fresh_snapshot_name(&self, prefix: &str) -> Name {
        Name::timed(prefix, self.free_time(prefix, Timestamp::now()))
    }

    fn free_time(&self, prefix: &str, mut time: Timestamp) -> Timestamp {
        while self.target.snapshots().check_free(&Name::timed(prefix, time)).is_err() {
            time += SignedDuration::from_secs(1);
        }
        time
    }

    /// Saves under this name, or else under the cluster's name and the time.
    pub async fn save_from_any(&self, name: Option<&Name>, to: &[To]) -> Result<Outcome, Diagnostic> {
        let observed = self.or_interrupted(self.observe_past_election(Depth::Containers)).await?;
        self.check_encryption(&observed)?;
        if !observed.has_quorum() {
            return Err(none_serves(&observed));
        }
        // Asking the members again could be slow, behind a snapshot that fills the link.
        let sound = self.sound_members(&observed, Some(&observed.answers)).boxed().shared();
        let (prefix, mut time) = (&self.target.spec.name, Timestamp::now());
        loop {
            time = self.free_time(prefix, time);
            let timed = Name::timed(prefix, time);
            match Box::pin(self.save_from_first(&sound, name.unwrap_or(&timed), to, &observed)).await {
                // Another save began in the same second.
                Err(diagnostic) if name.is_none() && is_taken(&diagnostic) => time += SignedDuration::from_secs(1),
                result => return result,
            }
        }
    }

    /// Saves the data of an earlier point, from backups alone. It asks no member.
    pub async fn save_point(
        &self,
        (point, identities): (Point, &Identities),
        name: Option<&Name>,
        to: &[To],
    ) -> Result<Outcome, Diagnostic> {
        let (backup, store) = (&self.target.spec.backup, self.target.snapshots());
        let Replayed { checked, history, was_encrypted } = self.or_interrupted(self.replay(point, identities)).await?;
        backup.check_encryption(was_encrypted, &self.target.file)?;
        let timed = self.fresh_snapshot_name(&format!("{}-{}", self.target.spec.name, checked.source.name));
        let name = name.unwrap_or(&timed);
        let places = self.destinations(name, to).await?;
        let request = self.request(name, Kind::Manual, history.cluster, "recorded changes");
        let progress = transfer(self.ui, format!("saving {name}"));
        let saved = self.or_interrupted(store.put_replayed(&checked, history, request, &progress)).await?;
        drop(progress);
        Ok(self.spread(saved, places).await)
    }

    /// Fails if the cluster's snapshots were encrypted so far, and the file no longer says whether they should be.
    pub(super) fn check_encryption(&self, observed: &Observed) -> Result<(), Diagnostic> {
        let (cluster, local) = (self.cluster_id().ok(), self.target.snapshots().list().unwrap_or_default());
        let newest = local.iter().filter_map(|it| it.description.as_ref()).rfind(|it| Some(it.cluster) == cluster);
        let was_encrypted =
            newest.is_some_and(|it| it.encrypted) || observed.backup_policies().iter().any(|it| it.is_encrypted);
        self.target.spec.backup.check_encryption(was_encrypted, &self.target.file)
    }

    /// A member that fails gives way to the next. The members' data is compared while the first one sends, since each
    /// reads its whole database for that.
    async fn save_from_first(
        &self,
        sound: &Shared<BoxFuture<'_, Result<Vec<MemberId>, Diagnostic>>>,
        name: &Name,
        to: &[To],
        observed: &Observed,
    ) -> Result<Outcome, Diagnostic> {
        let mut members = serving(observed).into_iter();
        let mut member = members.next().ok_or_else(|| none_serves(observed))?;
        let places = self.destinations(name, to).await?;
        loop {
            let approval = sound.clone().map(move |sound| {
                let doubt = || Diagnostic::new(Code::Etcd, "its data isn't known to be the majority's");
                sound?.contains(&member).then_some(()).ok_or_else(doubt)
            });
            match (self.take(member, name, Kind::Manual, approval).await, members.next()) {
                (Err(diagnostic), Some(next))
                    if matches!(diagnostic.code, Code::Etcd | Code::Timeout | Code::Unreachable) =>
                {
                    self.ui.tell(Event::Warning(&format!("{}; trying another member", diagnostic.message)));
                    member = next;
                }
                (saved, _) => return Ok(self.spread(saved?, places).await),
            }
        }
    }

    /// One observation can't tell an election from a lost quorum.
    pub(super) async fn observe_past_election(&self, depth: Depth) -> Result<Observed, Diagnostic> {
        let mut observed = self.session.observer().observe(depth).await?;
        let began = Instant::now();
        while !observed.has_quorum() && !observed.answers.is_empty() && began.elapsed() < ELECTION_TIME {
            tokio::time::sleep(Duration::from_millis(250)).await;
            observed = self.session.observer().observe(depth).await?;
        }
        Ok(observed)
    }

    /// Fails if one of them has the name, since two snapshots would then share it. Other faults show at the upload.
    async fn destinations(&self, name: &Name, to: &[To]) -> Result<Vec<Place>, Diagnostic> {
        if to.contains(&To::S3) && self.target.bucket().is_none() {
            return Err(self.target.no_bucket());
        }
        let mut places = self.places(&[&self.target.spec.backup.host_folder]);
        places.retain(|place| match place {
            Place::Local => to.contains(&To::Local),
            Place::S3 => to.contains(&To::S3),
            Place::Host(node, _) => to.contains(&To::Hosts) && self.target.spec.nodes.contains(node),
        });
        let (copies, _) = self.or_interrupted(async { Ok(self.search(places.clone(), Some(name)).await) }).await?;
        match copies.iter().find(|copy| copy.stored.name == *name) {
            Some(copy) => Err(taken(name, self.target.location(&copy.place, "").trim_end_matches('/'))),
            None => Ok(places),
        }
    }

    pub(super) async fn take(
        &self,
        member: MemberId,
        name: &Name,
        kind: Kind,
        approval: impl Future<Output = Result<(), Diagnostic>>,
    ) -> Result<Saved, Diagnostic> {
        let known = self.target.folder.state()?.into_iter().flat_map(|state| state.hosts);
        let mut known =
            known.filter(|known| known.instance.as_ref().is_some_and(|instance| instance.member_id == member));
        let sender = known.next().map_or_else(|| member.to_string(), |known| known.node.name);
        let etcd = self
            .session
            .observer()
            .client(member)
            .ok_or_else(|| Diagnostic::new(Code::Etcd, "it doesn't answer").at(&sender))?;
        let (store, request) = (self.target.snapshots(), self.request(name, kind, self.cluster_id()?, &sender));
        let progress = transfer(self.ui, format!("saving {name} from {sender}"));
        let saved = self.or_interrupted(store.take(&etcd, request, approval, &progress)).await;
        saved.map_err(|diagnostic| match diagnostic.code {
            Code::Etcd | Code::Timeout | Code::Unreachable => diagnostic.at(&sender),
            _ => diagnostic,
        })
    }

    /// The local copy stays if it was asked for, or if any other is missing.
    async fn spread(&self, saved: Saved, mut places: Vec<Place>) -> Outcome {
        let is_wanted_here = places.is_empty() || places.contains(&Place::Local);
        places.retain(|place| *place != Place::Local);
        let results = join_all(places.iter().map(|place| Box::pin(self.copy_to(place, &saved)))).await;
        let mut copies: Vec<_> = places.into_iter().zip(results).collect();
        let store = self.target.snapshots();
        let delete = || {
            let all = store.find(&saved.description.name);
            all.iter()
                .filter(|it| it.description.as_ref() == Some(&saved.description))
                .try_for_each(|it| store.delete(it))
        };
        if is_wanted_here || copies.iter().any(|(_, result)| result.is_err()) || delete().is_err() {
            copies.insert(0, (Place::Local, Ok(())));
        }
        Outcome { description: saved.description, copies }
    }

    pub(super) async fn copy_to(&self, place: &Place, saved: &Saved) -> Result<(), Diagnostic> {
        let progress = transfer(self.ui, format!("copying {} to {place}", saved.description.name));
        let copying = async { self.or_interrupted(self.store(place)).await?.put(saved, self, &progress).await };
        copying.await.map_err(|diagnostic| at(place, diagnostic))
    }

    pub(super) fn cluster_id(&self) -> Result<ClusterId, Diagnostic> {
        let state = self.target.folder.state()?;
        state.map(|state| state.cluster).ok_or_else(|| Diagnostic::new(Code::NoCluster, "there is no cluster to save"))
    }

    pub(super) fn request<'a>(
        &'a self,
        name: &'a Name,
        kind: Kind,
        cluster: ClusterId,
        member: &'a str,
    ) -> Request<'a> {
        let spec = &self.target.spec;
        Request {
            name,
            kind,
            cluster,
            cluster_name: &spec.name,
            member,
            recipients: &spec.backup.recipients,
            has_bucket: self.target.bucket().is_some(),
            stall: self.stall(),
        }
    }

    pub(super) fn or_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, Diagnostic>>,
    ) -> impl Future<Output = Result<T, Diagnostic>> {
        let work = Box::pin(work);
        async { unless_interrupted(self.ui, work).await? }
    }
}
