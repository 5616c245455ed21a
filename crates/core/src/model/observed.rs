//! What the state folder, the hosts and etcd showed at one moment, failures included.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Address, Container, Diagnosis, Diagnostic, Disks, EtcdClusterId, EtcdVersion, HostId, Image, KnownHost, Leaves,
    Limits, Maker, MemberId, MemberInstance, Minor, Options, Pki, Record, Run, Scheduler, Slot, Spec, State, Trace,
};

/// One look at a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub state: Option<State>,
    /// The digest of the CAs that the state folder wants members to trust.
    pub trust: Option<String>,
    pub pki: Pki,
    /// An error means that nothing is known of the host, not that it is empty.
    pub hosts: BTreeMap<HostId, Result<HostStatus, Diagnostic>>,
    /// The hosts among those errors that this run had reached before.
    pub lost: BTreeSet<HostId>,
    /// Those among the hosts that neither the file nor the state's list of hosts names: ones that only the trace knows,
    /// and ones that were given up and have returned.
    pub more_hosts: Vec<KnownHost>,
    /// What members of other epochs say. If one serves, there is a second cluster.
    pub replaced: BTreeMap<MemberId, Answer>,
    /// The member list. It is current only if some member [`serves`](Answer::serves).
    pub members: Vec<Member>,
    pub answers: BTreeMap<MemberId, Answer>,
    /// Read only with a quorum, and only if the cluster [needs that](Self::needs_users).
    pub users: Option<Result<super::Users, Diagnostic>>,
    /// The hosts' copies, merged. An observation that reads no files has none.
    pub history: super::History,
    /// How the run's checkout stands to the one in the [`trace`](Self::trace).
    pub ancestry: super::Ancestry,
}

impl Observed {
    pub const QUOTA_ALARM: &str = "NOSPACE";

    /// What a joiner calls another member. etcd merges those that share a name, so such a one goes by its id.
    pub fn name_for_joiner(&self, member: &Member, joiner: &str) -> String {
        let name = &member.name;
        let is_unique = name != joiner && self.members.iter().filter(|other| other.name == *name).count() == 1;
        if is_unique && !name.is_empty() && !name.contains([',', '=']) { name.clone() } else { member.id.to_string() }
    }

    /// A linearizable read is the only proof of quorum: etcd answers other calls without one.
    pub fn has_quorum(&self) -> bool {
        self.answers.values().any(|answer| answer.serves)
    }

    /// The cluster's epoch. A host's record is later than the state folder's if that is an old copy.
    pub fn epoch(&self) -> u32 {
        let records = self.hosts.values().flatten().filter_map(|host| host.record.as_ref());
        let last = self.state.as_ref().map_or(0, |state| state.epochs.last);
        // An observation that reads no files has only the labels.
        let has_records = records.clone().next().is_some();
        let running = self.hosts.values().flatten().filter(|host| !has_records && host.is_running());
        let labelled =
            running.filter_map(|host| Some(host.current()?.identity.instance.epoch)).filter(|epoch| *epoch > last);
        let settled =
            records.filter(|record| record.intent.is_none()).map(|record| record.instance.epoch).chain(labelled);
        settled.chain(self.state.as_ref().map(|state| state.epochs.current)).max().unwrap_or_default()
    }

    /// Forgets what the members of other epochs have replied, and returns their ids.
    pub fn ignore_other_epochs(&mut self) -> Vec<MemberId> {
        let epoch = self.epoch();
        let hosts = self.hosts.values_mut().flatten();
        let others =
            hosts.filter(|host| host.current().is_some_and(|container| container.identity.instance.epoch != epoch));
        others.filter_map(|host| host.reply.take()?.ok()).collect()
    }

    /// The hosts that may hold something of the cluster, whether or not the file names them.
    pub fn known_hosts(&self) -> impl Iterator<Item = &KnownHost> + Clone {
        self.state.iter().flat_map(|state| &state.hosts).chain(&self.more_hosts)
    }

    /// The latest trace that any host has.
    pub fn trace(&self) -> Option<&Trace> {
        let traces = self.hosts.values().flatten().filter_map(|host| Some(&host.record.as_ref()?.trace));
        traces.filter(|trace| trace.number > 0).max_by_key(|trace| trace.number)
    }

    /// The hosts of members that joined without this state folder's knowledge, and that the file lacks.
    pub fn traced_hosts(&self, spec: &Spec) -> Vec<KnownHost> {
        let (Some(state), Some(trace), Some(own)) = (&self.state, self.trace(), spec.nodes.first()) else {
            return Vec::new();
        };
        let is_held =
            |id| self.hosts.values().flatten().any(|it| it.instance.as_ref().is_some_and(|it| it.member_id == id));
        let named = || spec.nodes.iter().chain(self.known_hosts().map(|known| &known.node));
        let unnamed = trace.nodes.values().filter(|node| {
            !named().any(|it| {
                it.name == node.name || it.access.id() == node.access.id() || it.peer_address == node.peer_address
            })
        });
        let hosts = unnamed.filter_map(|node| {
            let is_at_it = |url: &String| Address::of_url(url).is_some_and(|(address, _)| address == node.peer_address);
            let member = self.members.iter().find(|it| !is_held(it.id) && it.peer_urls.iter().any(is_at_it));
            // With no member list, only the trace says whether it is a member.
            let setting = trace.settings.get(&Trace::member(&node.name))?;
            let is_unseen = setting.change.as_ref().is_some_and(|id| !state.seen_changes.contains(id));
            let may_be_member = member.is_some() || (self.members.is_empty() && setting.value.is_some() && is_unseen);
            may_be_member.then(|| KnownHost {
                node: trace.node_like(node, own),
                instance: member.map(|it| MemberInstance {
                    epoch: self.epoch(),
                    ..MemberInstance::new(state.cluster, it.id, &spec.settings)
                }),
                peer_url: member.and_then(|member| member.peer_urls.first().cloned()),
            })
        });
        let mut hosts: Vec<_> = hosts.collect();
        // A member that was renamed is in the trace under each of its names.
        hosts.sort_by_key(|known| known.node.access.id());
        hosts.dedup_by_key(|known| known.node.access.id());
        hosts
    }

    /// The key for etcd's tokens that most hosts have, if any has one.
    pub fn token_key(&self) -> Option<&super::Secret> {
        let keys = || self.hosts.values().flatten().filter_map(|host| host.key_files.token_key.as_ref());
        keys().max_by_key(|key| (keys().filter(|other| other == key).count(), key.expose()))
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| !member.is_learner)
    }

    pub fn serves(&self, id: MemberId) -> bool {
        self.answers.get(&id).is_some_and(|answer| answer.serves)
    }

    pub fn leader(&self) -> Option<MemberId> {
        let leaders = self.answers.iter().filter(|(id, answer)| answer.serves && answer.leader == Some(**id));
        leaders.max_by_key(|(_, answer)| answer.term).map(|(id, _)| *id)
    }

    /// The version that the members have agreed on. A member's own may be one minor later.
    pub fn cluster_minor(&self) -> Option<Minor> {
        self.answers.values().filter(|answer| answer.serves).filter_map(|answer| answer.version_info.cluster).max()
    }

    pub fn alarms(&self) -> BTreeSet<String> {
        self.answers.values().flat_map(|answer| answer.alarms.iter().cloned()).collect()
    }
}

/// What a reachable host holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostStatus {
    /// This cluster's containers.
    pub containers: BTreeMap<Slot, Container>,
    /// What the current one is called, if another cluster here has the usual name.
    pub container_name: Option<String>,
    /// The current container's flags and variables.
    pub options: Options,
    pub record: Option<Record>,
    /// From the record, else from a container's label, else from the state folder if the data is there.
    pub instance: Option<MemberInstance>,
    /// The state of that instance's data.
    pub data: Data,
    /// Folders of that instance that still hold files, though its data isn't whole.
    pub remains: Vec<String>,
    /// The disks of the file's data roots, and of the folders that hold this host's data folders.
    pub disks: Disks,
    /// Where Docker keeps containers' own files. Only a run that may copy data finds it out, and measures its disk.
    pub docker_root: Option<String>,
    /// The size of the database of a member that doesn't answer, in such a run.
    pub db_size: u64,
    /// The current container's.
    pub limits: Limits,
    /// Folders with etcd's data that no instance accounts for. They are looked for only on a host that has no instance.
    pub foreign_data: Vec<String>,
    /// The names in the server certificate, if the whole set of keys is sound.
    pub keys: Option<BTreeSet<Address>>,
    pub leaves: Leaves,
    pub key_files: super::KeyFiles,
    /// The key folder, if anything is in it.
    pub keys_dir: Option<String>,
    /// The name or id of another Quorate cluster that lives here.
    pub other_cluster: Option<String>,
    /// Whether a container or data of an etcd that Quorate didn't make is here.
    pub has_foreign_etcd: bool,
    /// Who made the container that has the member's name, if it is neither Quorate's nor adopted.
    pub unmanaged: Option<Maker>,
    /// Whether RKE's container for scheduled snapshots is here, beside an adopted cluster.
    pub has_rke_scheduler: bool,
    /// Why no new member can start here: a foreign etcd, a taken port, a closed path, a wrong clock.
    pub obstacles: Vec<Diagnostic>,
    /// Images that are known to be here and to run.
    pub images: BTreeMap<Image, EtcdVersion>,
    /// Who the running container says it is, or why it doesn't say.
    pub reply: Option<Result<MemberId, Diagnostic>>,
    /// Whether the current container has exited several times, and hasn't run for long since. It may answer meanwhile.
    pub keeps_restarting: bool,
    pub diagnosis: Diagnosis,
    /// Another run that holds this host's lock.
    pub locked_by: Option<String>,
    pub scheduler: Option<Scheduler>,
    /// Why no scheduler's image can be made for this host, if the file's schedule needs one.
    pub lacks_agent: Option<String>,
}

impl HostStatus {
    pub fn current(&self) -> Option<&Container> {
        self.containers.get(&Slot::Current)
    }

    pub fn is_running(&self) -> bool {
        self.current().is_some_and(|container| container.run == Run::Running)
    }

    /// Whether anything of this cluster is here.
    pub fn is_occupied(&self) -> bool {
        !self.containers.is_empty() || self.instance.is_some() || self.keys_dir.is_some() || self.scheduler.is_some()
    }
}

/// The state of an instance's data folders.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Data {
    /// A guarded folder is gone, or only part of the data is left.
    #[default]
    Missing,
    /// The guarded folders are there, and etcd has written no log.
    Blank,
    Present,
}

/// A row of etcd's member list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: MemberId,
    /// Empty until the member has started once.
    pub name: String,
    pub peer_urls: Vec<String>,
    pub client_urls: Vec<String>,
    pub is_learner: bool,
}

impl Member {
    /// The first of the lists of members that don't serve, each with its owner. A member that a change of its peer URL
    /// cuts off may never hear of it, so the owner's own URLs are taken from another list.
    pub fn without_quorum<'a>(lists: impl IntoIterator<Item = (MemberId, &'a [Self])>) -> Vec<Self> {
        let mut lists = lists.into_iter();
        let Some((owner, list)) = lists.next() else { return Vec::new() };
        let mut list = list.to_vec();
        let known = lists.flat_map(|(_, list)| list).find(|member| member.id == owner);
        if let Some((own, known)) = list.iter_mut().find(|member| member.id == owner).zip(known) {
            own.peer_urls.clone_from(&known.peer_urls);
        }
        list
    }
}

/// What a member says of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    pub cluster_id: EtcdClusterId,
    pub version: Option<EtcdVersion>,
    /// Whether it answered a linearizable read. A learner never does.
    pub serves: bool,
    pub is_learner: bool,
    pub leader: Option<MemberId>,
    pub term: u64,
    pub commit_index: u64,
    pub applied_index: u64,
    pub revision: u64,
    pub db_size: u64,
    /// How much of that is in use, from 3.4.
    pub db_in_use: Option<u64>,
    pub alarms: Vec<String>,
    pub version_info: VersionInfo,
}

impl Answer {
    /// Whether etcd has found that the data of some member differs from the others'.
    pub fn is_corrupt(&self) -> bool {
        self.alarms.iter().any(|alarm| alarm == "CORRUPT")
    }

    /// Whether the cluster's version and the member's storage have both come to this minor.
    pub fn is_on(&self, minor: Minor) -> bool {
        self.version_info.cluster == Some(minor) && self.version_info.storage.is_none_or(|storage| storage == minor)
    }
}

/// What a member says that bears on a change of version.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VersionInfo {
    pub cluster: Option<Minor>,
    /// The format of its database, from 3.6.
    pub storage: Option<Minor>,
    /// Where etcd's Downgrade call holds the cluster's version.
    pub downgrade: Option<Minor>,
    /// These two are asked for only while the member isn't on the file's image.
    pub has_auth: bool,
    pub has_v2_keys: bool,
    /// Whether one of those questions went unanswered.
    pub is_unsure: bool,
}
