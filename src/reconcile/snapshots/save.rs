//! Takes a snapshot into the local folder, and copies it to the other places.

use std::cmp::Reverse;
use std::fs::File;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::{Place, at};
use crate::docker::Pace;
use crate::host::Depth;
use crate::model::{ClusterId, Code, EtcdClusterId, MemberId, Observed, Position, Source, Trouble};
use crate::reconcile::{Event, Fleet, transfer, unless_interrupted};
use crate::snapshot::{Description, Kind, Name, Request, Saved, taken};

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
        let code = if is_interrupted { Code::Interrupted } else { Code::Snapshot };
        let message = format!("{} is saved in the local folder, but not in every place", self.description.name);
        (!troubles.is_empty()).then(|| Trouble::new(code, message).because(troubles))
    }
}

impl Fleet<'_> {
    /// `prefix` and the time, as a name that the local folder doesn't have yet.
    pub fn fresh_snapshot_name(&self, prefix: &str) -> Name {
        let (store, mut time) = (self.target.snapshots(), Timestamp::now());
        while store.check_free(&Name::timed(prefix, time)).is_err() {
            time += SignedDuration::from_secs(1);
        }
        Name::timed(prefix, time)
    }

    /// Saves the data of a member that answered at the last look, with quorum or without.
    pub async fn save_snapshot(&self, member: MemberId, name: &Name, kind: Kind, to: &[To]) -> Result<Source, Trouble> {
        let places = self.destinations(name, to).await?;
        let outcome = self.spread(self.take(member, name, kind).await?, places).await;
        outcome.trouble().map_or_else(|| Ok(outcome.description.source()), Err)
    }

    /// Saves a copy of a member's `snap/db` in the local folder. `origin` is its cluster and where its log ended.
    pub async fn save_database(
        &self,
        database: &File,
        member: &str,
        origin: Option<(EtcdClusterId, Position)>,
        name: &Name,
        kind: Kind,
    ) -> Result<Source, Trouble> {
        let (store, request) = (self.target.snapshots(), self.request(name, kind, self.cluster_id()?, member));
        let progress = transfer(&*self.operator, format!("saving {name} from {member}"));
        let saved = self.or_interrupted(store.put_database(database, request, origin, &progress)).await?;
        Ok(saved.description.source())
    }

    /// Saves from the healthy member that can best spare the time, or from the next if that one fails.
    pub async fn save_from_any(&self, name: &Name, to: &[To]) -> Result<Outcome, Trouble> {
        let observed = self.or_interrupted(self.observe_past_election()).await?;
        let mut members = senders(&observed).into_iter();
        let mut member = members.next().ok_or_else(|| no_sender(&observed))?;
        if observed.alarms().contains("CORRUPT") {
            self.operator.tell(Event::Warning("etcd has a CORRUPT alarm, so the snapshot may hold wrong data"));
        }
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
        let mut observed = self.observe(Depth::Containers).await?;
        let began = Instant::now();
        while !observed.has_quorum() && !observed.answers.is_empty() && began.elapsed() < ELECTION_TIME {
            tokio::time::sleep(Duration::from_millis(250)).await;
            observed = self.observe(Depth::Containers).await?;
        }
        Ok(observed)
    }

    /// Fails if one of them has the name, since two snapshots would then share it. Other faults show at the upload.
    async fn destinations(&self, name: &Name, to: &[To]) -> Result<Vec<Place>, Trouble> {
        if to.contains(&To::S3) && self.target.bucket().is_none() {
            return Err(self.no_bucket());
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

    async fn take(&self, member: MemberId, name: &Name, kind: Kind) -> Result<Saved, Trouble> {
        let known = self.target.folder.state()?.into_iter().flat_map(|state| state.hosts);
        let mut known = known.filter(|known| known.life.as_ref().is_some_and(|life| life.member_id == member));
        let sender = known.next().map_or_else(|| member.to_string(), |known| known.node.name);
        let etcd = self.client(member).ok_or_else(|| Trouble::new(Code::Etcd, "it doesn't answer").at(&sender))?;
        let (store, request) = (self.target.snapshots(), self.request(name, kind, self.cluster_id()?, &sender));
        let progress = transfer(&*self.operator, format!("saving {name} from {sender}"));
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

    async fn copy_to(&self, place: &Place, Saved { description, file }: &Saved) -> Result<(), Trouble> {
        let progress = transfer(&*self.operator, format!("copying {} to {place}", description.name));
        if let Place::Host(node, folder) = place {
            let host = self.or_interrupted(self.connect(&node.access)).await.map_err(|it| at(place, it))?;
            let limits = Pace { stall: self.stall(), progress: &progress };
            let result = self.or_interrupted(host.put_snapshot(folder, description, file, limits)).await;
            host.clear_incoming(folder).await;
            result.map_err(|trouble| at(place, trouble))
        } else {
            let bucket = self.or_interrupted(self.bucket()).await?;
            let result = self.or_interrupted(bucket.put(description, file, &progress)).await;
            bucket.clean_up().await;
            result
        }
    }

    fn cluster_id(&self) -> Result<ClusterId, Trouble> {
        let state = self.target.folder.state()?;
        state.map(|state| state.cluster).ok_or_else(|| Trouble::new(Code::NoCluster, "there is no cluster to save"))
    }

    fn request<'a>(&'a self, name: &'a Name, kind: Kind, cluster: ClusterId, member: &'a str) -> Request<'a> {
        let spec = &self.target.spec;
        Request { name, kind, cluster, cluster_name: &spec.name, member, backup: &spec.backup }
    }

    fn or_interrupted<T>(
        &self,
        work: impl Future<Output = Result<T, Trouble>>,
    ) -> impl Future<Output = Result<T, Trouble>> {
        let work = Box::pin(work);
        async { unless_interrupted(&*self.operator, work).await? }
    }
}

/// The members that have every acknowledged write, followers first.
fn senders(observed: &Observed) -> Vec<MemberId> {
    // Members from before a recovery may have come back, and have a quorum of their own.
    let ours = observed.state.as_ref().and_then(|state| state.etcd_cluster_id);
    let is_any_ours = observed.answers.values().any(|answer| Some(answer.cluster_id) == ours);
    let serving = observed.answers.iter().filter(|(_, answer)| answer.serves && !answer.is_learner);
    let mut senders: Vec<_> = serving.filter(|(_, answer)| !is_any_ours || Some(answer.cluster_id) == ours).collect();
    senders.sort_by_key(|(id, answer)| (answer.leader == Some(**id), Reverse(answer.applied_index)));
    senders.into_iter().map(|(id, _)| *id).collect()
}

fn no_sender(observed: &Observed) -> Trouble {
    let trouble = if observed.answers.is_empty() {
        Trouble::new(Code::Unhealthy, "no member answers, so there is none to take a snapshot from")
    } else {
        Trouble::new(Code::NoQuorum, "no member has quorum, so a snapshot might lack acknowledged writes")
    };
    let unreached = observed.hosts.iter().filter_map(|(id, host)| Some(host.as_ref().err()?.clone().at(id)));
    trouble
        .because(unreached)
        .hint("`quorate status` shows each member; if quorum is lost for good, run `quorate recover`")
}
