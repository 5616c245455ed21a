//! Runs of steps that several rules need.

use super::mounts;
use crate::model::{
    Address, Bootstrap, Code, Diagnostic, Epochs, EtcdVersion, Founder, HostStatus, Intent, KnownHost, Member,
    MemberId, MemberInstance, MountPoints, Record, Run, Slot, State, Trace,
};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, MemberStep, Patience, Purpose, Ready, Step, Task, Wait, run, stop};

impl Task {
    pub fn on(node: &NodeView, purpose: Purpose, reason: impl Into<String>) -> Self {
        Self { member: node.name().to_owned(), host: Some(node.id.clone()), ..Self::local(purpose, reason) }
    }
}

pub fn save(state: State) -> Task {
    Task::local(Purpose::Save, "update the state folder").then(Step::SaveState(Box::new(state)))
}

pub fn known_hosts<'s>(nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Vec<KnownHost> {
    let peer_url = |node: &NodeView| node.member?.peer_urls.first().cloned();
    nodes
        .map(|node| KnownHost { node: node.spec.clone(), instance: node.instance.cloned(), peer_url: peer_url(node) })
        .collect()
}

pub fn wait(member: MemberId, ready: Ready, patience: Patience) -> HostStep {
    HostStep::Await(Wait { member, ready, patience, known_alarms: None })
}

/// Whether the host's founding was given up. It must never start again, since the state folder says that it never served.
pub fn is_abandoned(state: &State, host: &HostStatus) -> bool {
    founding_token(host).is_some_and(|token| state.abandoned.contains(token))
}

pub fn founding_token(host: &HostStatus) -> Option<&String> {
    match host.record.as_ref()?.intent.as_ref()? {
        Intent::Found { token, .. } => Some(token),
        Intent::Remove | Intent::Restore { .. } => None,
    }
}

/// Deletes the host's containers, the one that may be running first.
pub fn delete_containers(host: &HostStatus) -> impl Iterator<Item = HostStep> {
    host.containers.keys().map(|slot| HostStep::Delete(*slot))
}

/// Takes all that is ours off a host. The record goes last, so that a second try still finds the rest.
pub fn clear(view: &View, node: &NodeView, host: &HostStatus, purpose: Purpose, reason: &str) -> Task {
    let former = host.record.iter().flat_map(Record::other_folders);
    let folders =
        former.chain(host.instance.iter().flat_map(MemberInstance::data_folders)).chain(host.keys_dir.clone());
    Task { warning: mounts::left_behind(view, node, host), ..Task::on(node, purpose, reason) }
        .doing(host.scheduler.as_ref().map(|_| HostStep::DeleteScheduler))
        .doing(host.has_rke_scheduler.then_some(HostStep::DeleteRkeScheduler))
        .doing(delete_containers(host))
        .doing(folders.map(HostStep::EmptyFolder))
}

/// Stops each of these nodes' members that runs, or would after a reboot.
pub fn stop_for_good<'s>(nodes: impl Iterator<Item = &'s NodeView<'s>>, purpose: Purpose, reason: &str) -> Flow {
    let live = nodes.filter(|node| node.current().is_some_and(|it| it.run != Run::Stopped || it.restarts_itself));
    run(live.map(|node| Task::on(node, purpose, reason).doing([HostStep::Stop])))
}

/// The folders that stay on a host until its next instance is healthy.
pub fn former_folders(host: &HostStatus, instance: &MemberInstance) -> Vec<String> {
    let recorded = host.record.iter().flat_map(Record::other_folders);
    let all = recorded.chain(host.instance.iter().flat_map(MemberInstance::data_folders)).chain(host.keys_dir.clone());
    all.filter(|dir| *dir != instance.keys_dir && !instance.data_folders().contains(dir)).collect()
}

impl View<'_> {
    pub fn record(&self, state: &State, instance: &MemberInstance) -> Record {
        Record {
            cluster: state.cluster,
            cluster_name: self.name.to_owned(),
            trust: self.trust().to_owned(),
            instance: instance.clone(),
            former: Vec::new(),
            staged: Vec::new(),
            intent: None,
            trace: Trace::default(),
            mount_points: MountPoints::default(),
        }
    }

    /// The node's member in a cluster that is founded under this token.
    pub fn founder(&self, node: &NodeView, token: &str) -> Founder {
        let peer_url = self.peer_url(node);
        Founder { name: node.name().to_owned(), member_id: MemberId::of_founder(&peer_url, token), peer_url }
    }

    pub fn write_keys(&self, node: &NodeView, instance: &MemberInstance) -> HostStep {
        let (member, address) = (node.name().to_owned(), node.spec.peer_address.clone());
        HostStep::WriteKeys { member, address, instance: instance.clone(), names: self.names(node), record: None }
    }

    /// Gives a host a new instance, up to a container that is ready to start. Earlier data stays where it is.
    pub fn prepare(
        &self,
        state: &State,
        node: &NodeView,
        id: MemberId,
        bootstrap: Bootstrap,
        intent: Option<Intent>,
    ) -> Vec<HostStep> {
        let instance = self.instance(state, id);
        let former = node.host.map(|host| former_folders(host, &instance)).unwrap_or_default();
        let mut container = self.container(state, node, &instance);
        container.bootstrap = bootstrap;
        vec![
            HostStep::WriteRecord(Box::new(Record { former, intent, ..self.record(state, &instance) })),
            self.write_keys(node, &instance),
            HostStep::MakeFolders(instance),
            HostStep::Create(Slot::Current, Box::new(container)),
        ]
    }

    /// A membership call about `subject`, through the leader or else another voter that serves.
    pub fn call(&self, subject: Option<MemberId>, step: MemberStep) -> Option<Step> {
        let serving = self.observed.voters().map(|member| member.id).filter(|id| self.observed.serves(*id));
        let via = serving.min_by_key(|id| (Some(*id) == subject, Some(*id) != self.observed.leader()))?;
        Some(Step::Member(via, step))
    }

    /// Takes a member out of etcd's list. Its host is cleared only once a later observation shows it gone.
    pub fn remove_member(&self, member: &Member, purpose: Purpose, reason: &str) -> Option<Task> {
        let task = match self.nodes.of(member.id) {
            Some(node) => Task::on(node, purpose, reason),
            None => Task {
                member: self.nodes.name_of(member),
                warning: self.unknown_host(member),
                ..Task::local(purpose, reason)
            },
        };
        Some(task.then(self.call(Some(member.id), MemberStep::Remove(member.id))?))
    }

    /// The warning for a voter that leaves a host which nothing will clear.
    fn unknown_host(&self, member: &Member) -> Option<String> {
        let (address, _) = Address::of_url(member.peer_urls.first().filter(|_| !member.is_learner)?)?;
        let name = self.nodes.name_of(member);
        (!self.nodes.iter().any(|node| node.spec.peer_address == address))
            .then(|| format!("the host of {name} ({address}) isn't known here, so its container, keys and data stay"))
    }

    /// Breaks with a hand-over if this member leads. Of the voters that serve, the lowest rank takes over.
    pub fn hand_over<R: Ord>(&self, member: &Member, rank: impl Fn(&NodeView) -> R) -> Flow {
        let heirs = self.nodes.iter().filter(|node| self.serves(node) && node.voter().is_some_and(|it| it != member));
        let heir = heirs.min_by_key(|node| (!node.in_file, rank(node)));
        heir.map_or(Flow::Continue(()), |heir| self.hand_over_to(member, heir))
    }

    /// The same, to this node's voter.
    pub fn hand_over_to(&self, member: &Member, heir: &NodeView) -> Flow {
        // A leader that can't be asked to hand over does so by itself when it is stopped.
        let version = self.observed.answers.get(&member.id).and_then(|answer| answer.version);
        if !self.is_leader(member) || !version.is_none_or(EtcdVersion::can_move_leader) {
            return Flow::Continue(());
        }
        run(heir.voter().map(|voter| {
            Task::on(heir, Purpose::MoveLeader, format!("takes over from {}", self.nodes.name_of(member)))
                .then(Step::Member(member.id, MemberStep::MoveLeader(voter.id)))
        }))
    }

    /// Breaks until each of these hosts has the image, and with a refusal if it isn't of the expected minor version.
    pub fn fetch_image<'s>(&self, nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Flow {
        let (mut versions, mut fetches) = (Vec::new(), Vec::new());
        for node in nodes {
            match node.host.map(|host| host.images.get(&self.image)) {
                Ok(Some(version)) => versions.push(*version),
                Ok(None) => {
                    let task = Task::on(node, Purpose::Pull, self.image.to_string());
                    fetches.push(task.doing([HostStep::FetchImage(self.image.clone())]));
                }
                Err(_) => {}
            }
        }
        run(fetches)?;
        let Some((found, expected)) = self.version.and_then(|expected| {
            Some((versions.into_iter().find(|found| found.minor() != expected.minor())?, expected))
        }) else {
            return Flow::Continue(());
        };
        let message = format!("{} is etcd {found} on some host, where {expected} was expected", self.image);
        let hint = format!("name an image in {} whose tag stays with one release", self.goal.file);
        stop(Diagnostic::new(Code::Version, message).hint(hint))
    }

    /// The state's epochs, brought up to date if it is a copy from before a restore.
    pub fn epochs(&self, state: &State) -> Epochs {
        if state.epochs.current == self.epoch {
            return state.epochs.clone();
        }
        Epochs {
            current: self.epoch,
            last: state.epochs.last.max(self.epoch),
            revision: state.epochs.revision,
            ..Epochs::default()
        }
    }
}
