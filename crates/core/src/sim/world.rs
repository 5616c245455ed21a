//! The truth of the model: machines, etcd clusters and the state folder, and what happens as time passes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::auth::Store;
use super::file::{MACHINES, peer_addresses};
use super::machine::{Condition, Log, Machine, Made, Process};
use super::raft::{Raft, majority};
use super::tls::Authority;
use crate::model::{
    Address, Bootstrap, ContainerSpec, EtcdClusterId, EtcdVersion, Filling, Member, MemberId, Position, Source, State,
};
use crate::planner::MemberStep;

/// How many writes a lagging member is behind.
pub const LAG: u64 = 3;

pub struct World {
    pub machines: Vec<Machine>,
    pub rafts: Vec<Raft>,
    pub state: Option<State>,
    pub trust: Option<String>,
    pub authority: Authority,
    /// None until a certificate ages or is rotated, which spares the other histories every check on them.
    pub expired_cas: Option<BTreeSet<String>>,
    /// Whether leaves get serial numbers. Most histories are spared the time that those take.
    pub has_serials: bool,
    pub alarms: Vec<String>,
    /// Of every member and every snapshot.
    pub db_size: u64,
    /// Every snapshot that has been saved, the newest last.
    pub snapshots: Vec<Source>,
    /// The users in each of those, by its SHA-256.
    pub saved_users: BTreeMap<String, Store>,
    /// A call whose caller gave up on it, and that may still commit.
    pub in_flight: Option<(usize, MemberStep)>,
    /// Members that began a second log under one id.
    pub reborn: Vec<MemberId>,
    /// Members that were added after the planner's last observation.
    pub unseen: Vec<MemberId>,
    pub team: super::team::Team,
    serial: u64,
}

impl World {
    pub fn new() -> Self {
        Self {
            machines: (0..MACHINES).map(|_| Machine::default()).collect(),
            rafts: Vec::new(),
            state: None,
            trust: None,
            authority: Authority::default(),
            expired_cas: None,
            has_serials: false,
            alarms: Vec::new(),
            db_size: 0,
            snapshots: Vec::new(),
            saved_users: BTreeMap::new(),
            in_flight: None,
            reborn: Vec::new(),
            unseen: Vec::new(),
            team: super::team::Team::default(),
            serial: 0,
        }
    }

    /// A number that was never used before.
    pub fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// The cluster whose writes clients rely on.
    pub fn raft(&self) -> Option<&Raft> {
        self.rafts.iter().rfind(|raft| raft.matters())
    }

    /// The machine on which a member runs.
    pub fn runner(&self, member: MemberId) -> Option<usize> {
        self.machines.iter().position(|machine| machine.process.as_ref().is_some_and(|it| it.member == member))
    }

    /// The machine that a member's peer URL points to, or once did.
    pub fn home(member: &Member) -> Option<usize> {
        let (address, _) = Address::of_url(&member.peer_urls[0])?;
        (0..MACHINES).find(|machine| peer_addresses(*machine).contains(&address))
    }

    pub fn owns(&self, machine: usize, address: &Address) -> bool {
        let [first, second] = peer_addresses(machine);
        *address == second || (*address == first && !self.machines[machine].is(Condition::LostPeerAddress))
    }

    /// Commits a call, unless etcd refuses it. An earlier call is ahead of it in the log.
    pub fn call(&mut self, raft: usize, step: &MemberStep) -> Result<(), &'static str> {
        self.land();
        let leader = self.rafts[raft].leader.and_then(|leader| self.machines[self.runner(leader)?].current());
        let version = leader.map_or(EtcdVersion::DEFAULT, |made| made.spec.identity.release.version);
        if let Some(refusal) = self.rafts[raft].refusal(step, version) {
            return Err(refusal);
        }
        if *step == MemberStep::DisarmAlarms {
            self.alarms.clear();
        }
        let fresh = MemberId(0x1000 + self.serial());
        self.unseen.push(fresh);
        self.rafts[raft].commit(step, fresh);
        // Those that committed it know of it, even if it ends the quorum.
        self.share(raft);
        self.tick();
        Ok(())
    }

    /// Saves a snapshot of data that ends here.
    pub fn save_snapshot(&mut self, name: &str, origin: Option<(EtcdClusterId, Position)>) -> Source {
        let revision = origin.map_or(1, |(_, position)| position.index);
        let source = Source {
            name: name.to_owned(),
            sha256: self.serial().to_string(),
            size: self.db_size.max(1),
            revision,
            origin,
            cluster: origin.and(self.state.as_ref()).map(|state| state.cluster),
            cluster_name: origin.map(|_| "prod".to_owned()),
            ..Source::default()
        };
        let raft = origin.and_then(|(id, _)| self.rafts.get(usize::try_from(id.0 - 0xc0).ok()?));
        self.saved_users.extend(raft.map(|raft| (source.sha256.clone(), raft.auth.clone())));
        self.snapshots.push(source.clone());
        source
    }

    /// Saves a snapshot from a member that runs.
    pub fn snapshot_of(&mut self, member: MemberId, name: &str) -> Option<Source> {
        let machine = &self.machines[self.runner(member)?];
        let end = machine.log(&machine.current()?.spec.identity.instance).ok().map(Log::end);
        let raft = &mut self.rafts[machine.process.as_ref()?.raft];
        raft.saved_at = raft.minor;
        Some(self.save_snapshot(name, end))
    }

    /// Gives a folder the log that etcd's restore tool writes.
    pub fn fill(&mut self, machine: usize, filling: &Filling) {
        let Filling { instance, token, .. } = filling;
        let known = self.rafts.iter().position(|raft| raft.token == *token);
        if let (None, Some(state)) = (known, &self.state) {
            let founded = Raft::new(state.cluster, token, filling.founders.iter().map(|it| it.peer_url.clone()));
            let auth = self.saved_users.get(&filling.source.sha256).cloned().unwrap_or_default();
            self.rafts.push(Raft { epoch: instance.epoch, source: Some(filling.source.clone()), auth, ..founded });
        }
        let raft = known.unwrap_or(self.rafts.len() - 1);
        self.rafts[raft].have_logged.insert(instance.member_id);
        let log = Log {
            raft,
            member: instance.member_id,
            writes: 0,
            minor: (0, 0),
            members: Rc::clone(&self.rafts[raft].members),
        };
        self.machines[machine].disks.get_mut(&instance.data_dir).unwrap().log = Some(log);
    }

    /// Lets the call in flight commit or fail.
    pub fn land(&mut self) {
        if let Some((raft, step)) = self.in_flight.take() {
            self.call(raft, &step).ok();
        }
    }

    /// Lets time pass: Docker starts what it keeps running, members elect and replicate, and a client writes.
    pub fn tick(&mut self) {
        for machine in 0..MACHINES {
            self.supervise(machine);
        }
        for raft in 0..self.rafts.len() {
            self.replicate(raft);
        }
    }

    fn supervise(&mut self, index: usize) {
        let machine = &self.machines[index];
        if let Some(process) = &machine.process {
            if self.is_banned(index, process.raft, process.member) {
                self.machines[index].process = None;
            }
            return;
        }
        let Some(made) = machine.current().filter(|made| made.is_started) else { return };
        if !machine.has_guards(made) {
            return self.machines[index].halt();
        }
        if !made.has_bad_flag() && (machine.keys.is_some() || made.is_foreign()) && !machine.is_outgrown() {
            let spec = Rc::clone(&made.spec);
            self.machines[index].process = self.launch(index, &spec);
        }
    }

    /// A removed member exits as soon as a peer tells it.
    fn is_banned(&self, machine: usize, raft: usize, member: MemberId) -> bool {
        self.rafts[raft].member(member).is_none() && !self.machines[machine].is(Condition::Partitioned)
    }

    fn launch(&mut self, index: usize, spec: &ContainerSpec) -> Option<Process> {
        let path = &spec.identity.instance.data_dir;
        if self.machines[index].disks[path].log.is_none() {
            let (raft, member) = self.bootstrap(index, spec)?;
            if !self.rafts[raft].have_logged.insert(member) {
                self.reborn.push(member);
            }
            let members = Rc::clone(&self.rafts[raft].members);
            self.machines[index].disks.get_mut(path)?.log =
                Some(Log { raft, member, writes: 0, minor: (0, 0), members });
        }
        let Log { raft, member, members, .. } = self.machines[index].disks[path].log.as_ref()?;
        let process =
            Process { raft: *raft, member: *member, is_ready: false, sees_keys: true, members: Rc::clone(members) };
        (!self.is_banned(index, *raft, *member)).then_some(process)
    }

    /// Which member of which cluster an etcd with no log becomes, if it doesn't exit.
    fn bootstrap(&mut self, index: usize, spec: &ContainerSpec) -> Option<(usize, MemberId)> {
        let url = |entry: &String| entry.split_once('=').map(|(_, url)| url.to_owned());
        let own_url = &spec.identity.peer_url;
        match &spec.bootstrap {
            Bootstrap::Found { token, members } => {
                let known = self.rafts.iter().position(|raft| raft.token == *token);
                if known.is_none() {
                    self.rafts.push(Raft::new(spec.identity.cluster, token, members.iter().filter_map(url)));
                }
                Some((known.unwrap_or(self.rafts.len() - 1), MemberId::of_founder(own_url, token)))
            }
            Bootstrap::Join { members } if !self.machines[index].is(Condition::Partitioned) => {
                let given: BTreeSet<_> = members.iter().filter_map(url).collect();
                let raft = self.rafts.iter().rposition(|raft| {
                    let listed: BTreeSet<_> = raft.members.iter().map(|member| member.peer_urls[0].clone()).collect();
                    let suits = self.machines[index].current().is_some_and(|made| made.suits(raft.minor));
                    raft.cluster == spec.identity.cluster && !raft.connected.is_empty() && listed == given && suits
                })?;
                Some((raft, self.rafts[raft].members.iter().find(|member| member.peer_urls[0] == *own_url)?.id))
            }
            Bootstrap::Join { .. } | Bootstrap::Resume => None,
        }
    }

    /// Whether peers that dial a member's listed URL get through to this machine, and accept its certificate.
    fn is_dialable(&self, index: usize, member: &Member) -> bool {
        let machine = &self.machines[index];
        let (Some((address, port)), Some(made)) = (Address::of_url(&member.peer_urls[0]), machine.current()) else {
            return false;
        };
        let listens = Address::of_url(&made.spec.identity.peer_url).is_some_and(|(_, own)| own == port);
        let is_certified =
            machine.keys.as_ref().is_none_or(|names| names.contains(&address)) && self.shakes_hands(machine);
        listens && is_certified && self.owns(index, &address) && !machine.is(Condition::Partitioned)
    }

    fn replicate(&mut self, index: usize) {
        let raft = &self.rafts[index];
        let is_alone = raft.voters().count() == 1;
        let mut connected = Vec::new();
        let mut is_leader_dialable = true;
        for member in raft.members.iter() {
            let Some(machine) = self.runner(member.id) else { continue };
            let is_dialable = self.is_dialable(machine, member);
            if is_alone && !member.is_learner {
                is_leader_dialable = is_dialable;
                connected.push((member.id, machine, false));
            } else if is_dialable {
                connected.push((member.id, machine, member.is_learner));
            }
        }
        connected.retain(|(_, _, is_learner)| is_leader_dialable || !is_learner);
        let raft = &mut self.rafts[index];
        raft.connected = connected.iter().map(|(id, ..)| *id).collect();
        raft.elect();
        if raft.leader.is_none() {
            return;
        }
        raft.acknowledged += 1;
        let lines = connected.iter().filter_map(|(_, machine, _)| self.machines[*machine].current().map(Made::minor));
        raft.agree_on_version(&lines.collect::<Vec<_>>());
        for (id, machine, _) in &connected {
            let machine = &mut self.machines[*machine];
            let Some(spec) = machine.current().map(|made| Rc::clone(&made.spec)) else { continue };
            if machine.process.as_mut().is_some_and(|process| !std::mem::replace(&mut process.is_ready, true)) {
                let address = Address::of_url(&spec.identity.peer_url).unwrap().0;
                raft.edit(*id, |member| {
                    member.name.clone_from(&spec.identity.member);
                    member.client_urls = vec![address.url(spec.identity.client_port)];
                });
            }
        }
        self.share(index);
        if self.rafts[index].acknowledged == 1 && self.rafts[index].source.is_some() {
            let replaced: Vec<_> = (0..index).filter(|raft| !self.rafts[*raft].is_written_off).collect();
            for raft in &replaced {
                self.rafts[*raft].is_written_off = true;
            }
            self.rafts[index].replaced = replaced;
        }
    }

    /// Gives each connected member all that is committed.
    fn share(&mut self, raft: usize) {
        let raft = &self.rafts[raft];
        let lags = |id: &MemberId| {
            raft.leader != Some(*id) && self.runner(*id).is_some_and(|it| self.machines[it].is(Condition::Lagging))
        };
        let can_spare = raft.voting().filter(|id| !lags(id)).count() >= majority(raft.voters().count());
        let lagging: Vec<_> = raft.connected.iter().copied().filter(|id| can_spare && lags(id)).collect();
        for machine in &mut self.machines {
            let Some(process) = machine.process.as_mut().filter(|it| raft.connected.contains(&it.member)) else {
                continue;
            };
            process.members = Rc::clone(&raft.members);
            let id = process.member;
            for log in machine.disks.values_mut().filter_map(|disk| disk.log.as_mut()).filter(|log| log.member == id) {
                let trailing = log.writes.max(raft.acknowledged.saturating_sub(LAG)).max(1);
                let writes = if lagging.contains(&id) { trailing.min(raft.acknowledged) } else { raft.acknowledged };
                (log.writes, log.members) = (writes, Rc::clone(&raft.members));
                // 3.4 replays the entry that made the cluster 3.5, whatever came after it.
                log.minor = if raft.minor == (3, 4) { log.minor.max(raft.minor) } else { raft.minor };
            }
        }
    }
}
