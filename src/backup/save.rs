//! Takes a snapshot into the local folder, and copies it to the other places.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};
use quorate_core::model::{Bucket, ClusterId, Code, MemberId, Observed, Trouble};
use quorate_adapters::snapshot::{Description, Kind, Name, Request, S3Store, Saved, is_taken, taken};
use quorate_core::engine::Event;

use super::Backups;
use super::source::none_serves;
use super::{Place, at};
use crate::docker::Pace;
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
    pub copies: Vec<(Place, Result<(), Trouble>)>,
}

impl Outcome {
    /// Why some copies are missing.
    pub fn trouble(&self) -> Option<Trouble> {
        let troubles: Vec<_> = self.copies.iter().filter_map(|(_, result)| result.clone().err()).collect();
        let is_interrupted = troubles.iter().any(|trouble| trouble.code == Code::Interrupted);
        let lacks_room = troubles.iter().all(|trouble| trouble.code == Code::NoRoom);
        let code = match (is_interrupted, lacks_room) {
            (true, _) => Code::Interrupted,
            (_, true) => Code::NoRoom,
            _ => Code::Snapshot,
        };
        let message = format!("{} is saved in the local folder, but not in every place", self.description.name);
        (!troubles.is_empty()).then(|| Trouble::new(code, message).because(troubles))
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
    pub async fn save_from_any(&self, name: Option<&Name>, to: &[To]) -> Result<Outcome, Trouble> {
        let observed = self.or_interrupted(self.observe_past_election()).await?;
        self.check_encryption(&observed)?;
        if !observed.has_quorum() {
            return Err(none_serves(&observed));
        }
        let members = self.or_interrupted(self.sound_members(&observed)).await?;
        let (prefix, mut time) = (&self.target.spec.name, Timestamp::now());
        loop {
            time = self.free_time(prefix, time);
            let timed = Name::timed(prefix, time);
            match Box::pin(self.save_from_first(&members, name.unwrap_or(&timed), to, &observed)).await {
                // Another save began in the same second.
                Err(trouble) if name.is_none() && is_taken(&trouble) => time += SignedDuration::from_secs(1),
                result => return result,
            }
        }
    }

    /// Fails if the cluster's snapshots were encrypted so far, and the file no longer says whether they should be.
    pub(super) fn check_encryption(&self, observed: &Observed) -> Result<(), Trouble> {
        let (cluster, local) = (self.cluster_id().ok(), self.target.snapshots().list().unwrap_or_default());
        let newest = local.iter().filter_map(|it| it.description.as_ref()).rfind(|it| Some(it.cluster) == cluster);
        let was_encrypted =
            newest.is_some_and(|it| it.encrypted) || observed.backup_policies().iter().any(|it| it.is_encrypted);
        self.target.spec.backup.check_encryption(was_encrypted, &self.target.file)
    }

    /// A member that fails gives way to the next.
    async fn save_from_first(
        &self,
        members: &[MemberId],
        name: &Name,
        to: &[To],
        observed: &Observed,
    ) -> Result<Outcome, Trouble> {
        let mut members = members.iter().copied();
        let mut member = members.next().ok_or_else(|| none_serves(observed))?;
        let places = self.destinations(name, to).await?;
        loop {
            match (self.take(member, name, Kind::Manual).await, members.next()) {
                (Err(trouble), Some(next))
                    if matches!(trouble.code, Code::Etcd | Code::Timeout | Code::Unreachable) =>
                {
                    self.operator.tell(Event::Warning(&format!("{}; trying another member", trouble.message)));
                    member = next;
                }
                (saved, _) => return Ok(self.spread(saved?, places).await),
            }
        }
    }

    /// One look can't tell an election from a lost quorum.
    async fn observe_past_election(&self) -> Result<Observed, Trouble> {
        let mut observed = self.session.observer().observe(Depth::Containers).await?;
        let began = Instant::now();
        while !observed.has_quorum() && !observed.answers.is_empty() && began.elapsed() < ELECTION_TIME {
            tokio::time::sleep(Duration::from_millis(250)).await;
            observed = self.session.observer().observe(Depth::Containers).await?;
        }
        Ok(observed)
    }

    /// Fails if one of them has the name, since two snapshots would then share it. Other faults show at the upload.
    async fn destinations(&self, name: &Name, to: &[To]) -> Result<Vec<Place>, Trouble> {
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

    pub(super) async fn take(&self, member: MemberId, name: &Name, kind: Kind) -> Result<Saved, Trouble> {
        let known = self.target.folder.state()?.into_iter().flat_map(|state| state.hosts);
        let mut known = known.filter(|known| known.life.as_ref().is_some_and(|life| life.member_id == member));
        let sender = known.next().map_or_else(|| member.to_string(), |known| known.node.name);
        let etcd = self.session.observer().client(member).ok_or_else(|| Trouble::new(Code::Etcd, "it doesn't answer").at(&sender))?;
        let (store, request) = (self.target.snapshots(), self.request(name, kind, self.cluster_id()?, &sender));
        let progress = transfer(self.operator, format!("saving {name} from {sender}"));
        self.or_interrupted(store.take(&etcd, request, &progress)).await.map_err(|trouble| match trouble.code {
            Code::Etcd | Code::Timeout | Code::Unreachable => trouble.at(&sender),
            _ => trouble,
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

    /// To a host or the bucket.
    pub(super) async fn copy_to(&self, place: &Place, saved: &Saved) -> Result<(), Trouble> {
        let Place::Host(node, folder) = place else {
            return self.upload(self.target.bucket().ok_or_else(|| self.target.no_bucket())?, saved).await;
        };
        let Saved { description, file } = saved;
        let host = self.or_interrupted(self.session.hosts.connect(&node.access)).await.map_err(|it| at(place, it))?;
        let (upload, data_root) = (host.snapshot_upload(folder), &self.target.spec.settings.storage.data_root);
        let putting = async {
            if !host.check_room_for_snapshot((folder.as_str(), data_root.as_str()), description).await? {
                let text = format!("{place}: its free space can't be measured, as where the SSH account has no shell");
                self.operator.tell(Event::Warning(&text));
            }
            let progress = transfer(self.operator, format!("copying {} to {place}", description.name));
            upload.put(description, file, Pace { stall: self.stall(), progress: &progress }).await
        };
        let result = self.or_interrupted(putting).await;
        upload.clean_up().await;
        result.map_err(|trouble| at(place, trouble))
    }

    pub(super) async fn upload(&self, bucket: &Bucket, Saved { description, file }: &Saved) -> Result<(), Trouble> {
        let progress = transfer(self.operator, format!("copying {} to {}", description.name, Place::S3));
        let bucket = self.or_interrupted(S3Store::connect(bucket, self.stall())).await?;
        let result = self.or_interrupted(bucket.put(description, file, &progress)).await;
        bucket.clean_up().await;
        result
    }

    pub(super) fn cluster_id(&self) -> Result<ClusterId, Trouble> {
        let state = self.target.folder.state()?;
        state.map(|state| state.cluster).ok_or_else(|| Trouble::new(Code::NoCluster, "there is no cluster to save"))
    }

    pub(super) fn request<'a>(
        &'a self,
        name: &'a Name,
        kind: Kind,
        cluster: ClusterId,
        member: &'a str,
    ) -> Request<'a> {
        let spec = &self.target.spec;
        Request { name, kind, cluster, cluster_name: &spec.name, member, backup: &spec.backup }
    }

    pub(super) fn or_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> impl Future<Output = Result<T, Trouble>> {
        let work = Box::pin(work);
        async { unless_interrupted(self.operator, work).await? }
    }
}
