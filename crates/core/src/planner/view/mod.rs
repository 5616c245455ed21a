//! What the rules are given: an observation, matched with the parts of the file that bear on etcd.

pub mod definition;
mod nodes;
pub mod raft_snapshot;
mod upgrade_path;

pub use nodes::{NodeView, NodeViews};

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use upgrade_path::UpgradePath;

use super::{Decision, Flow, Goal, Operation, Question, RunMemory};
use crate::model::{
    Address, Backup, Client, Code, ContainerSpec, Data, Definition, Diagnostic, EtcdVersion, HostId, HostStatus, Image,
    ImageChoice, Intent, Member, MemberId, MemberInstance, Observed, Release, Settings, Spec, State,
};

/// All that the planner knows, with the questions that its rules share.
#[derive(Clone)]
pub struct View<'a> {
    pub goal: &'a Goal,
    /// The cluster's name.
    pub name: &'a str,
    pub settings: Cow<'a, Settings>,
    pub backup: &'a Backup,
    pub clients: Option<&'a [Client]>,
    pub observed: &'a Observed,
    pub memory: &'a RunMemory,
    pub nodes: NodeViews<'a>,
    pub epoch: u32,
    pub upgrade_path: UpgradePath<'a>,
    /// What members must run for now, which during a change of version isn't yet the file's image.
    pub image: Image,
    pub version: Option<EtcdVersion>,
    /// What members must run for now.
    pub definition: Definition,
    /// Many rules ask, and each answer costs a digest.
    up_to_date: RefCell<BTreeMap<HostId, bool>>,
}

impl<'a> View<'a> {
    pub fn new(goal: &'a Goal, spec: &'a Spec, observed: &'a Observed, memory: &'a RunMemory) -> Self {
        let (nodes, epoch) = (NodeViews::new(spec, observed), observed.epoch());
        let upgrade_path = UpgradePath::new(&spec.image, &spec.upgrade_images, observed, &nodes);
        let (image, version) = upgrade_path.present(&nodes, memory);
        Self {
            goal,
            name: &spec.name,
            settings: Cow::Borrowed(&spec.settings),
            backup: &spec.backup,
            clients: spec.clients.as_deref(),
            observed,
            memory,
            definition: definition::wanted(goal, observed, &nodes),
            nodes,
            epoch,
            upgrade_path,
            image,
            version,
            up_to_date: RefCell::default(),
        }
    }

    fn with_image(&self, image: Image, version: Option<EtcdVersion>) -> Self {
        Self { image, version, up_to_date: RefCell::default(), ..self.clone() }
    }

    /// The same view for an operation that leaves the file's change of version to `up`.
    pub fn staying_on(&self, release: &Release) -> Self {
        let upgrade_path =
            UpgradePath::new(&ImageChoice::Named(release.image.clone()), &[], self.observed, &self.nodes);
        let (image, version) = upgrade_path.present(&self.nodes, self.memory);
        let settings = Cow::Owned(self.settings.fitted_to(release.version));
        Self { settings, upgrade_path, ..self.with_image(image, version) }
    }

    /// The same view for an operation that leaves it to `up` to add the hosts that can't be reached.
    pub fn without_absent_newcomers(&self) -> Self {
        Self { nodes: self.nodes.without_absent_newcomers(), ..self.clone() }
    }

    /// The same observation, with members due to run this release.
    pub fn on(&self, release: &Release) -> Self {
        let mut view = self.with_image(release.image.clone(), Some(release.version));
        view.upgrade_path.follows_newer |= release.follows_newer;
        view
    }

    /// The same observation, with members due to run the file's image at once.
    pub fn on_target(&self) -> Self {
        self.with_image(self.upgrade_path.wanted.clone(), self.upgrade_path.target)
    }

    pub fn state(&self) -> Option<&'a State> {
        self.observed.state.as_ref()
    }

    /// Breaks with a question, unless the operator has answered this run's.
    pub fn ask_once(&self, lines: impl FnOnce() -> Vec<String>) -> Flow {
        if self.memory.agreed.iter().any(|question| matches!(question, Question::Proceed(_))) {
            return Flow::Continue(());
        }
        Flow::Break(Decision::Ask(Question::Proceed(lines())))
    }

    pub fn trust(&self) -> &'a str {
        self.observed.trust.as_deref().unwrap_or_default()
    }

    pub fn peer_url(&self, node: &NodeView) -> String {
        self.settings.peer_url(node.spec)
    }

    pub fn serves(&self, node: &NodeView) -> bool {
        node.member.is_some_and(|member| self.observed.serves(member.id))
    }

    /// Whether a member serves, and not just between two exits.
    pub fn works(&self, id: MemberId) -> bool {
        let keeps_restarting = |node: &NodeView| node.host.is_ok_and(|host| host.keeps_restarting);
        self.observed.serves(id) && !self.nodes.of(id).is_some_and(keeps_restarting)
    }

    /// Whether the operation is for this node.
    pub fn is_chosen(&self, node: &NodeView) -> bool {
        self.goal.members.is_empty() || self.goal.members.contains(node.name())
    }

    /// Whether the node's member must be left stopped. One that is no longer wanted can be removed as it is.
    pub fn is_drained(&self, node: &NodeView) -> bool {
        let is_resumed = self.goal.operation == Operation::Resume && self.is_chosen(node);
        let is_marked = node.current().is_some_and(|it| it.is_drained && it.identity.instance.epoch == self.epoch);
        is_marked && node.in_file && !is_resumed && !self.is_stale(node)
    }

    pub fn is_leader(&self, member: &Member) -> bool {
        self.observed.leader() == Some(member.id)
    }

    /// Listed members that the file doesn't name.
    pub fn leavers(&self) -> impl Iterator<Item = &'a Member> + Clone {
        self.observed.members.iter().filter(|member| !self.nodes.of(member.id).is_some_and(|node| node.in_file))
    }

    /// Whether the host holds something that a quorum has confirmed to be no member.
    pub fn is_stale(&self, node: &NodeView) -> bool {
        let is_listed = node.instance.is_some_and(|instance| self.observed.member(instance.member_id).is_some());
        self.observed.has_quorum() && !is_listed && node.host.is_ok_and(HostStatus::is_occupied)
    }

    /// Whether the node's instance is of the cluster's epoch, and has its data.
    pub fn has_data(&self, node: &NodeView) -> bool {
        node.host.is_ok_and(|host| host.data == Data::Present)
            && node.instance.is_some_and(|instance| instance.epoch == self.epoch)
    }

    pub fn nodes_with_data(&self) -> impl Iterator<Item = &NodeView<'a>> + Clone {
        self.nodes.iter().filter(|node| self.has_data(node))
    }

    /// Whether the node's instance is of a later epoch, which this state folder has neither left uncommitted nor undone.
    pub fn is_of_unknown_restore(&self, node: &NodeView) -> bool {
        let (Some(instance), Ok(host)) = (node.instance.filter(|instance| instance.epoch > self.epoch), node.host)
        else {
            return false;
        };
        let intent = host.record.as_ref().and_then(|record| record.intent.as_ref());
        let is_cut_over = matches!(intent, Some(Intent::Restore { before: Some(_), .. }))
            || host.current().is_some_and(|container| container.identity.instance == *instance);
        self.state().is_none_or(|state| {
            instance.epoch > state.epochs.last || (is_cut_over && !state.epochs.undone.contains(&instance.member_id))
        })
    }

    /// Whether a voter's host lacks the voter's data. Such a member must never start under its id again.
    pub fn has_lost_data(&self, node: &NodeView) -> bool {
        let Ok(host) = node.host else { return false };
        let is_down = !host.is_running() || self.memory.gave_up(&node.id).is_some();
        let is_unusable = host.data == Data::Missing || (host.data == Data::Blank && is_down && !self.serves(node));
        self.observed.has_quorum() && node.voter().is_some() && (!node.holds_member() || is_unusable)
    }

    /// The instance that the file would give a member.
    pub fn instance(&self, state: &State, member: MemberId) -> MemberInstance {
        MemberInstance { epoch: self.epoch, ..MemberInstance::new(state.cluster, member, &self.settings) }
    }

    /// Whether the node's instance has the folders and the owner that the file asks for. An adopted one keeps its own.
    pub fn has_right_instance(&self, state: &State, node: &NodeView, member: MemberId) -> bool {
        node.instance.is_some_and(|instance| {
            (instance.is_adopted && instance.member_id == member) || *instance == self.instance(state, member)
        })
    }

    /// The container that the file asks for. Flags differ only between minor versions, so the expected
    /// version stands in until the host has the image.
    pub fn container(&self, state: &State, node: &NodeView, instance: &MemberInstance) -> ContainerSpec {
        self.container_with(&self.settings, state, node, instance)
    }

    pub fn release(&self, node: &NodeView) -> Release {
        let on_host = node.host.ok().and_then(|host| host.images.get(&self.image).copied());
        let version = on_host.or(self.version).unwrap_or(EtcdVersion::DEFAULT);
        let follows_newer = self.upgrade_path.follows_newer && version.can_follow_newer();
        Release { follows_newer, ..Release::new(self.image.clone(), version) }
    }

    /// The release and the settings that an instance must run now. The file's settings were written for the file's image.
    fn due<'s>(
        &self,
        settings: &'s Settings,
        node: &NodeView,
        instance: &MemberInstance,
    ) -> (Release, Cow<'s, Settings>) {
        let release = self.release(node);
        let release = raft_snapshot::release(self, node, instance, &release).unwrap_or(release);
        if release.image == self.upgrade_path.wanted {
            return (release, Cow::Borrowed(settings));
        }
        let settings = raft_snapshot::settings(self, settings, &release);
        (release, Cow::Owned(settings))
    }

    pub fn container_with(
        &self,
        settings: &Settings,
        state: &State,
        node: &NodeView,
        instance: &MemberInstance,
    ) -> ContainerSpec {
        let (release, settings) = self.due(settings, node, instance);
        let settings = &*settings;
        ContainerSpec::new(
            (state.cluster, self.definition),
            self.trust(),
            settings,
            node.spec,
            instance.clone(),
            release,
        )
    }

    /// Whether the host's current container is the one that the file asks for.
    pub fn is_up_to_date(&self, state: &State, node: &NodeView) -> bool {
        node.current().zip(node.instance).is_some_and(|(container, instance)| {
            let compare = || {
                let (own, due) = (&container.identity, self.container(state, node, instance).identity);
                // If the file sets `snapshot-count: 1` too, only the label tells that a Raft snapshot is being taken.
                own.settings == due.settings
                    && own.release.is_snapshotting == due.release.is_snapshotting
                    && !self.has_other_limits(node)
            };
            *self.up_to_date.borrow_mut().entry(node.id.clone()).or_insert_with(compare)
        })
    }

    /// Whether the current container's CPU or memory limit isn't the file's.
    pub fn has_other_limits(&self, node: &NodeView) -> bool {
        node.host.is_ok_and(|host| host.limits.differ_from(&self.settings))
    }

    /// The names that a member's certificates need. While it moves, peers may know it by either address.
    pub fn names(&self, node: &NodeView) -> BTreeSet<Address> {
        let listed = node.member.filter(|_| node.holds_member()).into_iter().flat_map(|member| &member.peer_urls);
        let in_use = node.host.into_iter().flat_map(|host| host.containers.values()).map(|it| &it.identity.peer_url);
        // With no member list and no container, only the state folder knows where its peers look for it.
        let known = self.state().into_iter().flat_map(|state| &state.hosts).filter(|known| {
            node.member.is_none()
                && !self.observed.has_quorum()
                && node.instance.is_some()
                && known.instance.as_ref() == node.instance
        });
        (self.settings.names(node.spec))
            .chain(listed.chain(in_use).filter_map(|url| Some(Address::of_url(url)?.0)))
            .chain(known.clone().map(|known| known.node.peer_address.clone()))
            .chain(known.filter_map(|known| Some(Address::of_url(known.peer_url.as_ref()?)?.0)))
            .collect()
    }

    /// Why a node's member isn't serving.
    pub fn fault(&self, node: &NodeView) -> Diagnostic {
        if self.is_drained(node) {
            return Diagnostic::drained(node.name()).at(node.title());
        }
        let failure = self.memory.on(&node.id).rev().find_map(|event| event.failure());
        let host = node.host.ok().filter(|host| host.data != Data::Missing);
        if let Some(mut diagnosed) = host.and_then(|host| host.diagnosis.failure.clone()) {
            // What a step has met may add to it, such as why a peer turns the member away.
            if let Some(Diagnostic { message, causes, hints, .. }) = failure.cloned() {
                let said = failure.is_some_and(|it| !it.is_exit()).then_some(message).into_iter().chain(causes);
                let news: Vec<_> = said.filter(|cause| !diagnosed.causes.contains(cause)).collect();
                diagnosed.causes.extend(news);
                diagnosed = hints.into_iter().fold(diagnosed, Diagnostic::hint);
            }
            return diagnosed.at(node.title());
        }
        let diagnostic = match (node.host, failure) {
            (Err(diagnostic), _) | (_, Some(diagnostic)) => diagnostic.clone(),
            (Ok(host), None) => match &host.reply {
                _ if node.member.is_none() && self.observed.has_quorum() => {
                    Diagnostic::new(Code::Unhealthy, "it isn't a member")
                }
                _ if node.instance.is_some_and(|instance| instance.epoch != self.epoch) => {
                    Diagnostic::new(Code::Unhealthy, "it holds a member that a restore has replaced")
                }
                _ if host.data == Data::Missing => Diagnostic::new(Code::Unhealthy, "its data is gone"),
                _ if host.keeps_restarting => Diagnostic::keeps_exiting(node.name()),
                Some(Err(diagnostic)) => diagnostic.clone(),
                Some(Ok(_)) => Diagnostic::new(Code::Unhealthy, "it runs, but answers no linearizable read"),
                None if host.current().is_none() => Diagnostic::new(Code::Unhealthy, "it has no container"),
                None => Diagnostic::new(Code::Unhealthy, "its container isn't running"),
            },
        };
        diagnostic.at(node.title())
    }

    /// Adds the alarms that are raised. They outlast their cause, and block writes until they are disarmed.
    pub fn with_alarms(&self, diagnostic: Diagnostic) -> Diagnostic {
        self.observed.alarms().iter().fold(diagnostic, |diagnostic, alarm| {
            diagnostic.cause(format!("etcd's alarm {alarm} is raised")).hint(if alarm == Observed::QUOTA_ALARM {
                format!(
                    "run `quorate defrag`, or raise `quota-backend-bytes` in {} and run `quorate up`",
                    self.goal.file
                )
            } else {
                "once its cause is fixed, run `quorate etcdctl alarm disarm`".to_owned()
            })
        })
    }

    /// The fault of each voter that isn't serving.
    pub fn ailing_voters(&self) -> Vec<Diagnostic> {
        let ailing = self.observed.voters().filter(|member| !self.works(member.id));
        ailing
            .map(|member| match self.nodes.of(member.id) {
                Some(node) => self.fault(node),
                None => Diagnostic::new(Code::Unhealthy, "it doesn't answer").at(self.nodes.name_of(member)),
            })
            .collect()
    }
}
