//! A cluster's health, from one look at it.

use std::fmt;

use quorate_core::model::{Answer, CaPhase, Code, Diagnostic, HostStatus, Member, MemberId, Observed, Spec};
use quorate_core::planner::{Margin, NodeView, NodeViews};
use serde::Serialize;

use super::problems::{self, Evidence, unhealthy};
use super::{Problem, ScheduleStatus};

/// How a cluster is doing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// What people call the cluster.
    pub name: String,
    /// Whether none of the `problems` is a failure.
    pub healthy: bool,
    /// The same, in more shades.
    pub state: ClusterState,
    /// How many more voters could fail with quorum kept.
    pub can_lose: usize,
    /// etcd's id for the cluster, in hex.
    pub cluster_id: Option<String>,
    /// The voters' client URLs.
    pub endpoints: Vec<String>,
    /// In the file's order.
    pub members: Vec<MemberStatus>,
    /// The scheduled snapshots.
    pub schedule: ScheduleStatus,
    /// The phase of the CA's rotation, such as `trusted`, while there is one. Later releases may add more.
    pub ca_rotation: Option<&'static str>,
    /// The run that holds the cluster's lock.
    pub locked_by: Option<String>,
    /// All that is wrong, each with what to do about it.
    pub problems: Vec<Problem>,
    /// What the operator should know besides, and each problem that is no failure.
    pub warnings: Vec<String>,
}

macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* #[serde(rename = $word)] $variant,)+
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$variant => $word,)+ })
            }
        }
    };
}

words! {
    /// A cluster's health in a word.
    ClusterState {
        /// No problem is a failure.
        Healthy = "healthy",
        /// It has quorum, but some problem is a failure.
        Degraded = "degraded",
        /// No member answers a linearizable read.
        NoQuorum = "no-quorum",
        /// No member could be asked.
        Unknown = "unknown",
    }
}

words! {
    /// A member's part in the cluster.
    Role {
        /// The voter that leads.
        Leader = "leader",
        /// Any other voter that answers.
        Follower = "follower",
        /// A member with no vote.
        Learner = "learner",
        /// A voter that doesn't answer.
        Unknown = "unknown",
    }
}

/// How one member is doing.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its name in the file, else in etcd.
    pub name: String,
    /// etcd's id for it, in hex.
    pub id: String,
    /// Its host's SSH address, else the address in its peer URL.
    pub address: String,
    /// Its part in the cluster.
    pub role: Role,
    /// Whether it answers a linearizable read or, as a learner, follows a leader, and doesn't keep restarting.
    pub healthy: bool,
    /// Whether `quorate drain` has stopped it.
    pub drained: bool,
    /// The version of etcd that it runs.
    pub version: Option<String>,
    /// Its data folder on the host.
    pub data_dir: Option<String>,
    /// The size of its database, in bytes.
    pub db_size: Option<u64>,
    /// The size at which etcd stops taking writes, unless that is turned off.
    pub quota: Option<u64>,
    /// The bytes of its database that a defragmentation would free, from etcd 3.4 on.
    pub reclaimable: Option<u64>,
    /// The bytes that are free on the disk of its data or of its log, whichever has fewer.
    pub disk_free: Option<u64>,
    /// How many entries it has yet to apply of those that the leader has committed.
    pub lag: Option<u64>,
    /// The cluster's alarms, as this member reports them.
    pub alarms: Vec<String>,
    /// What is wrong with it or its host.
    pub problem: Option<String>,
    /// The same, with its causes and hints.
    #[serde(skip)]
    pub(crate) diagnostic: Option<Diagnostic>,
}

impl Status {
    pub(crate) fn of(spec: &Spec, observed: &Observed) -> Self {
        let nodes = NodeViews::new(spec, observed);
        let mut members = Vec::new();
        for node in nodes.iter() {
            let remembered =
                observed.state.iter().flat_map(|state| &state.hosts).find(|known| known.node.access.id() == node.id);
            let instance = node.instance.or(remembered.and_then(|known| known.instance.as_ref()));
            let id = node
                .member
                .map(|member| member.id)
                .or(instance.filter(|_| observed.members.is_empty()).map(|instance| instance.member_id));
            if let Some(id) = id.filter(|id| nodes.of(*id).is_none_or(|owner| owner.id == node.id)) {
                members.push(MemberStatus {
                    data_dir: instance
                        .filter(|instance| instance.member_id == id)
                        .map(|instance| instance.data_dir.clone()),
                    ..MemberStatus::on(node, id, observed)
                });
            }
        }
        let strays = observed.members.iter().filter(|member| nodes.of(member.id).is_none());
        members.extend(strays.map(|member| MemberStatus::stray(member, nodes.name_of(member), observed)));

        let known_id = observed
            .state
            .as_ref()
            .filter(|state| state.epochs.current == observed.epoch())
            .and_then(|state| state.etcd_cluster_id);
        let cluster_id = known_id.or(observed.answers.values().map(|answer| answer.cluster_id).next());
        // A member that hangs or is stopped shows a lack of quorum. One that we can't talk to shows nothing.
        let shows_something = nodes.reached().any(|(node, host)| {
            node.instance.is_some()
                && host
                    .reply
                    .as_ref()
                    .is_none_or(|reply| reply.as_ref().err().is_none_or(|it| it.code == Code::Timeout))
        });
        let state = match observed.has_quorum() {
            true => ClusterState::Healthy,
            false if shows_something || nodes.iter().all(|node| node.host.is_ok_and(|host| !host.is_running())) => {
                ClusterState::NoQuorum
            }
            false => ClusterState::Unknown,
        };
        let remembered = observed.state.iter().flat_map(|state| state.endpoints.clone());
        let healthy = members.iter().filter(|member| member.healthy && member.role != Role::Learner).count();
        let mut status = Self {
            name: spec.name.clone(),
            healthy: state == ClusterState::Healthy,
            state,
            can_lose: Margin { healthy, ..Margin::of(observed) }.can_lose(),
            cluster_id: cluster_id.map(|id| id.to_string()),
            endpoints: if observed.has_quorum() { nodes.endpoints(observed) } else { remembered.collect() },
            members,
            schedule: ScheduleStatus::default(),
            ca_rotation: observed.pki.phase.map(CaPhase::word),
            locked_by: nodes.reached().find_map(|(_, host)| host.locked_by.clone()),
            problems: Vec::new(),
            warnings: Vec::new(),
        };
        status.add(problems::seen_in(&Evidence { observed, nodes: &nodes, status: &status }));
        status
    }

    /// The health of the members that exist, for a plan that is about to add the rest.
    pub(crate) fn without_newcomers(mut self) -> Self {
        let is_member = |name: &str| self.members.iter().any(|member| member.name == name);
        let mut failures = self.problems.iter().filter(|problem| problem.fails);
        if self.state == ClusterState::Degraded
            && failures.all(|it| it.member.as_deref().is_some_and(|it| !is_member(it)))
        {
            (self.healthy, self.state) = (true, ClusterState::Healthy);
        }
        self
    }

    /// The one way in which a cluster that has quorum comes to be unhealthy.
    pub(crate) fn add(&mut self, problems: impl IntoIterator<Item = Problem>) {
        for problem in problems {
            if !problem.fails {
                self.warnings.push(problem.line());
            } else if self.healthy {
                (self.healthy, self.state) = (false, ClusterState::Degraded);
            }
            self.problems.push(problem);
        }
    }
}

impl MemberStatus {
    fn new(name: String, address: String, id: MemberId, observed: &Observed) -> Self {
        let answer = observed.answers.get(&id);
        let is_learner = observed.member(id).is_some_and(|member| member.is_learner);
        let committed =
            observed.leader().and_then(|leader| observed.answers.get(&leader)).map(|leader| leader.commit_index);
        let healthy = answer.is_some_and(|answer| answer.serves || (is_learner && answer.leader.is_some()));
        let why_not = |answer: &Answer| {
            if answer.leader.is_some() { "it answers no linearizable read" } else { "it knows no leader" }
        };
        let hint = format!("see `quorate logs {name}`");
        let diagnostic = (!healthy).then(|| unhealthy(answer.map_or("it doesn't answer", why_not), hint));
        Self {
            name,
            id: id.to_string(),
            address,
            role: match answer {
                _ if is_learner => Role::Learner,
                Some(_) if observed.leader() == Some(id) => Role::Leader,
                Some(_) => Role::Follower,
                None => Role::Unknown,
            },
            healthy,
            version: answer.and_then(|answer| answer.version).map(|version| version.to_string()),
            drained: false,
            quota: None,
            reclaimable: answer.and_then(|answer| Some(answer.db_size.saturating_sub(answer.db_in_use?))),
            data_dir: None,
            disk_free: None,
            db_size: answer.map(|answer| answer.db_size),
            lag: answer.zip(committed).map(|(answer, committed)| committed.saturating_sub(answer.applied_index)),
            alarms: answer.map(|answer| answer.alarms.clone()).unwrap_or_default(),
            problem: diagnostic.as_ref().map(|diagnostic| diagnostic.message.clone()),
            diagnostic,
        }
    }

    fn on(node: &NodeView, id: MemberId, observed: &Observed) -> Self {
        let status = Self::new(node.name().to_owned(), node.spec.access.address.clone(), id, observed);
        let on_host = match node.host {
            Err(diagnostic) => {
                Some(diagnostic.clone().hint("bring the host back, or drop it from the file and run `quorate up`"))
            }
            Ok(host) => match (&host.reply, &host.other_cluster) {
                (Some(reply), _) => {
                    reply.clone().err().map(|it| it.hint(format!("see `quorate logs {}`", node.name())))
                }
                (None, Some(other)) => {
                    Some(unhealthy(format!("its host belongs to cluster {other}"), "check its address in the file"))
                }
                (None, None) if host.current().is_some() => {
                    Some(unhealthy("its container isn't running", "run `quorate up`"))
                }
                (None, None) => Some(unhealthy("it has no container", "run `quorate up`")),
            },
        };
        let host = node.host.ok().filter(|_| node.instance.is_some_and(|instance| instance.member_id == id));
        let keeps_restarting = host.is_some_and(|host| host.keeps_restarting);
        let drained = host.and_then(HostStatus::current).is_some_and(|container| container.is_drained);
        let diagnostic = (drained.then(|| Diagnostic::drained(node.name())))
            .or_else(|| host?.diagnosis.failure.clone())
            .or_else(|| keeps_restarting.then(|| Diagnostic::keeps_exiting(node.name())))
            .or(on_host)
            .or(status.diagnostic.clone());
        Self {
            healthy: status.healthy && !keeps_restarting,
            drained,
            quota: host.filter(|host| host.current().is_some()).and_then(|host| host.options.quota()),
            disk_free: host.and_then(|host| Some(host.diagnosis.fullest()?.1.free)),
            problem: diagnostic.as_ref().map(|diagnostic| diagnostic.message.clone()),
            diagnostic,
            ..status
        }
    }

    fn stray(member: &Member, name: String, observed: &Observed) -> Self {
        let address = member.peer_urls.first().and_then(|url| quorate_core::model::Address::of_url(url));
        Self::new(name, address.map(|(address, _)| address.to_string()).unwrap_or_default(), member.id, observed)
    }
}
