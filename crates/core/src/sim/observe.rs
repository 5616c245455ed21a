//! What one run can see of the model, which is less than the truth.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::file::{File, machine_of};
use super::machine::{Condition, Machine};
use super::world::World;
use crate::model::{
    Address, Answer, Code, Container, Data, Diagnostic, EtcdClusterId, HostId, HostStatus, Image, Maker, Member,
    MemberId, Observed, Position, Run, Scheduler, VersionInfo,
};

/// One run's connections.
#[derive(Default)]
pub struct Links {
    /// Machines that couldn't be reached once, and so stay unreachable.
    pub dropped: BTreeSet<usize>,
    /// Hosts that an observation has reached.
    seen: BTreeSet<HostId>,
    pub fetched: BTreeSet<(usize, Image)>,
    /// Where each machine's log ended when the run last read it.
    pub log_ends: BTreeMap<(usize, MemberId), Position>,
}

impl Links {
    pub fn reach(&mut self, world: &World, host: &HostId) -> Result<usize, Diagnostic> {
        let index = machine_of(host);
        let machine = &world.machines[index];
        if machine.is(Condition::Off) || machine.is(Condition::NoSsh) {
            self.dropped.insert(index);
        }
        let is_old_address = machine.is(Condition::LostSshAddress) && !host.to_string().contains("-new");
        if is_old_address || self.dropped.contains(&index) {
            Err(Diagnostic::new(Code::Unreachable, "connection timed out"))
        } else if machine.is(Condition::NewHostKey) {
            Err(Diagnostic::new(Code::HostKey, "its key has changed"))
        } else {
            Ok(index)
        }
    }

    pub fn observe(&mut self, world: &World, file: &File, rng: &mut Rng) -> Observed {
        let mut observed = Observed {
            state: world.state.clone(),
            trust: world.trust.clone(),
            pki: world.pki(),
            ..Observed::default()
        };
        let known = world.state.iter().flat_map(|state| &state.hosts).map(|known| &known.node);
        let mut reached = BTreeSet::new();
        let named = file.spec.nodes.iter().chain(known).map(|node| node.access.id()).collect();
        self.visit(world, named, &mut reached, &mut observed, rng);
        let mut more_hosts = observed.traced_hosts(&file.spec);
        let given_up = world.state.iter().flat_map(|state| &state.given_up).filter(|known| {
            let (id, machine) = (known.node.access.id(), &world.machines[machine_of(&known.node.access.id())]);
            let listens = machine.process.is_some() && !machine.is(Condition::Partitioned) && !reached.is_empty();
            !observed.hosts.contains_key(&id) && (listens || self.seen.contains(&id))
        });
        more_hosts.extend(given_up.cloned());
        if !more_hosts.is_empty() {
            self.visit(
                world,
                more_hosts.iter().map(|it| it.node.access.id()).collect(),
                &mut reached,
                &mut observed,
                rng,
            );
            observed.more_hosts = more_hosts;
        }
        world.show_team(&mut observed);
        if observed.needs_users(&file.spec) {
            let serving = observed.answers.iter().find(|(_, answer)| answer.serves);
            let process = serving.and_then(|(id, _)| world.machines[world.runner(*id)?].process.as_ref());
            observed.users = process.map(|process| Ok(world.rafts[process.raft].auth.show(file.spec.listed_clients())));
        }
        observed
    }

    fn visit(
        &mut self,
        world: &World,
        hosts: BTreeSet<HostId>,
        reached: &mut BTreeSet<usize>,
        observed: &mut Observed,
        rng: &mut Rng,
    ) {
        for host in hosts {
            let index = self.reach(world, &host);
            reached.extend(index.as_ref().ok().copied());
            let host_status = index.map(|index| self.host_status(world, index, rng));
            if host_status.is_ok() {
                self.seen.insert(host.clone());
            } else if self.seen.contains(&host) {
                observed.lost.insert(host.clone());
            }
            observed.hosts.insert(host, host_status);
        }
        observed.ignore_other_epochs();
        ask_members(world, reached, observed);
    }

    fn host_status(&self, world: &World, index: usize, rng: &mut Rng) -> HostStatus {
        let machine = &world.machines[index];
        let mut host = HostStatus::default();
        let fetched = self.fetched.iter().filter(|(machine, _)| *machine == index);
        host.images.extend(fetched.filter_map(|(_, image)| Some((image.clone(), image.version()?))));
        host.keeps_restarting = machine.is(Condition::KeepsRestarting);
        host.locked_by = machine.is(Condition::Locked).then(|| "kim@laptop".to_owned());
        let has_unmanaged = machine.containers.values().any(|made| !world.recognises(made));
        host.has_foreign_etcd = machine.is(Condition::ForeignEtcd) || has_unmanaged;
        if host.has_foreign_etcd && (machine.process.is_none() || has_unmanaged) {
            let diagnostic = Diagnostic::new(Code::HostsNotReady, "it has etcd data that Quorate didn't make");
            host.obstacles.push(diagnostic.hint("move that data away"));
        }
        if machine.cluster().is_some_and(|cluster| Some(cluster) != world.state.as_ref().map(|state| state.cluster)) {
            host.other_cluster = Some("staging".to_owned());
            return host;
        }
        if has_unmanaged {
            return HostStatus { unmanaged: Some(Maker::Rke), ..host };
        }
        host.has_rke_scheduler =
            machine.has_rke_scheduler && world.state.as_ref().is_some_and(|it| it.adoption.is_some());
        for (slot, made) in &machine.containers {
            let run = match (made.is_started, &machine.process) {
                (false, _) => Run::Stopped,
                (true, None) if rng.bool() => Run::Crashing,
                (true, _) => Run::Running,
            };
            let identity = made.spec.identity.clone();
            host.containers.insert(
                *slot,
                Container {
                    identity,
                    run,
                    restarts_itself: made.restarts_itself,
                    is_drained: made.is_drained && run == Run::Stopped,
                },
            );
        }
        (host.record, host.keys) = (machine.record.clone(), machine.keys.clone());
        world.show_certs(machine, &mut host);
        world.show_disks(machine, &mut host);
        host.options = machine.current().map(|made| made.spec.options()).unwrap_or_default();
        host.limits.memory = machine.current().and_then(|made| made.memory);
        host.keys_dir.clone_from(&machine.keys_dir);
        host.scheduler = machine.scheduler.as_ref().map(Scheduler::running);
        host.lacks_agent = machine.is(Condition::OtherCpu).then(|| "this build has no agent for arm64".to_owned());
        let mut remembered =
            world.state.iter().flat_map(|state| &state.hosts).filter_map(|known| known.instance.as_ref());
        host.instance = (machine.record.as_ref().map(|record| &record.instance))
            .or(machine.containers.values().next().map(|made| &made.spec.identity.instance))
            .or(remembered.find(|instance| {
                let is_own =
                    |disk: &super::machine::Disk| disk.log.as_ref().is_some_and(|log| log.member == instance.member_id);
                machine.disks.get(&instance.data_dir).is_some_and(|disk| !instance.is_adopted || is_own(disk))
            }))
            .cloned();
        world.show_lists(index, &mut host);
        host.data = match host.instance.as_ref().and_then(|instance| machine.disks.get(&instance.data_dir)) {
            Some(disk) if disk.log.is_some() => Data::Present,
            Some(disk) if disk.has_guards => Data::Blank,
            _ => Data::Missing,
        };
        let partial = host
            .instance
            .iter()
            .filter(|instance| machine.disks.get(&instance.data_dir).is_some_and(|disk| disk.is_partial));
        host.remains = partial.map(|instance| instance.data_dir.clone()).collect();
        host.reply = host.is_running().then(|| match &machine.process {
            Some(process) if !process.sees_keys => Err(Diagnostic::new(Code::KeysUnreadable, "it can't read its keys")),
            Some(_) if !world.admits_admin(machine) => Err(Diagnostic::new(Code::Etcd, "TLS failed")),
            Some(process) if process.is_ready => Ok(process.member),
            Some(_) => Err(Diagnostic::new(Code::Timeout, "it doesn't answer")),
            None => Err(Diagnostic::new(Code::Etcd, "connection refused")),
        });
        host
    }
}

/// Asks the members on the hosts that were reached, then those that they list, through any host.
fn ask_members(world: &World, reached: &BTreeSet<usize>, observed: &mut Observed) {
    let cluster = world.state.as_ref().map(|state| state.cluster);
    let epoch = observed.epoch();
    let is_ours = |machine: &Machine| {
        machine.cluster().is_none_or(|it| Some(it) == cluster)
            && machine
                .current()
                .is_some_and(|made| made.spec.identity.instance.epoch == epoch && world.recognises(made))
            && world.admits_admin(machine)
    };
    let is_linked = |machine: &Machine| !machine.is(Condition::Partitioned);
    let has_relay = reached.iter().any(|index| is_linked(&world.machines[*index]));
    let mut lists = Vec::new();
    let mut has_serving_list = false;
    // One that isn't ready still gives its list on its peer port.
    let ours = reached.iter().map(|index| &world.machines[*index]).filter(|machine| is_ours(machine));
    let running = ours.filter_map(|machine| machine.process.as_ref()).filter(|process| process.sees_keys);
    observed.members = Member::without_quorum(running.map(|process| (process.member, &process.members[..])));
    for is_direct in [true, false] {
        for (index, machine) in world.machines.iter().enumerate() {
            let Some(process) = machine.process.as_ref().filter(|it| it.is_ready && it.sees_keys) else { continue };
            let url = observed.member(process.member).and_then(|member| member.client_urls.first());
            let is_relayed = || {
                let address = url.and_then(|url| Address::of_url(url));
                has_relay && is_linked(machine) && address.is_some_and(|(address, _)| world.owns(index, &address))
            };
            let is_asked = if is_direct { reached.contains(&index) } else { !reached.contains(&index) && is_relayed() };
            if !is_asked || !is_ours(machine) {
                continue;
            }
            let raft = &world.rafts[process.raft];
            let serves = raft.serves(process.member);
            let is_learner = process.members.iter().any(|member| member.id == process.member && member.is_learner);
            if !is_learner && !has_serving_list {
                has_serving_list = serves;
                lists.push((process.member, &process.members[..]));
                observed.members =
                    if serves { process.members.to_vec() } else { Member::without_quorum(lists.clone()) };
            }
            let log = machine.current().and_then(|made| machine.log(&made.spec.identity.instance).ok());
            let applied = log.filter(|_| machine.is(Condition::Lagging)).map_or(raft.acknowledged, |log| log.writes);
            let answer = Answer {
                cluster_id: EtcdClusterId(0xc0 + process.raft as u64),
                version: machine.current().map(|made| made.spec.identity.release.version),
                serves,
                is_learner,
                leader: raft.leader.filter(|_| raft.connected.contains(&process.member)),
                term: 1,
                commit_index: raft.acknowledged,
                applied_index: applied,
                revision: applied,
                db_size: world.db_size,
                db_in_use: None,
                alarms: world.alarms.clone(),
                version_info: VersionInfo {
                    cluster: Some(raft.minor),
                    storage: machine.current().filter(|made| made.minor() >= (3, 6)).map(|_| raft.minor),
                    downgrade: raft.is_lowered.then_some(raft.minor),
                    has_auth: raft.auth.is_enabled,
                    has_v2_keys: raft.has_v2_keys,
                    is_unsure: false,
                },
            };
            observed.answers.insert(process.member, answer);
        }
    }
}
