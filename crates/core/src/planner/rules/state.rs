//! Keeps the state folder up to date with what a quorum shows.

use std::collections::BTreeSet;

use super::tasks::{known_hosts, save};
use super::{definition, mounts, schedule, users};
use crate::model::{Age, HostStatus, KnownHost, MemberId, MemberInstance, Phase, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, Operation, Purpose, Task, run};

impl View<'_> {
    /// Breaks with a save if the state folder is behind what a quorum shows.
    pub fn sync_state(&self, state: &State) -> Flow {
        if !self.observed.has_quorum() || self.memory.has_failed(None, Purpose::Save) {
            return Flow::Continue(());
        }
        let is_known = |node: &NodeView| state.knows(&node.id);
        let (kept, dropped): (Vec<_>, Vec<_>) = self.nodes.iter().partition(|node| {
            // A host that was lost only in this run isn't given up yet: the next run tries it once more.
            let awaits_clearing = self.observed.lost.contains(&node.id)
                || schedule::unmoved(self, node).is_some()
                || (self.is_stale(node) && !self.memory.has_failed(Some(&node.id), Purpose::Clear));
            node.member.is_some()
                || if node.in_file { is_known(node) || node.instance.is_some() } else { awaits_clearing }
        });
        let serving = self.observed.answers.values().find(|answer| answer.serves);
        let definition = definition::settled(self, state);
        let wanted = State {
            definition: definition.number,
            has_peer_name: definition.has_peer_name,
            phase: Phase::Running,
            etcd_cluster_id: serving.map(|answer| answer.cluster_id),
            release: self.upgrade_path.held.cloned(),
            endpoints: self.nodes.endpoints(self.observed),
            stable_endpoint: self.stable_endpoint(state),
            auth: users::auth(self, state),
            mount_points: mounts::for_state(state, &kept),
            hosts: self.with_wiped_leavers(state, known_hosts(kept.into_iter())),
            epochs: self.epochs(state),
            abandoned: BTreeSet::new(),
            given_up: self.given_up(state, &dropped),
            ..state.clone()
        };
        let left_behind = dropped
            .into_iter()
            .filter(|node| is_known(node) && !node.in_file && (node.host.is_err() || self.is_stale(node)));
        run((wanted != *state).then(|| Task { warning: self.what_is_left(state, left_behind), ..save(wanted) }))
    }

    /// A client that dialled the stable address before the members' certificates name it would refuse them.
    fn stable_endpoint(&self, state: &State) -> Option<String> {
        let (address, port) = self.settings.stable_address.as_ref()?;
        // Finished certificates were checked when they were given, and may name it by a wildcard.
        let names_it = |host: &HostStatus| {
            host.keys.as_ref().is_some_and(|names| names.contains(address))
                || (self.observed.pki.is_finished && !self.observed.pki.has_news && host.leaves.age == Age::Fresh)
        };
        let mut serving = self.nodes.reached().filter(|(node, _)| self.serves(node));
        if serving.all(|(_, host)| names_it(host)) { Some(address.url(*port)) } else { state.stable_endpoint.clone() }
    }

    /// A wiped host that the file has dropped, or given another peer URL, keeps its member's URL until that member is
    /// removed. The member would otherwise look like one that somebody else has added.
    fn with_wiped_leavers(&self, state: &State, mut hosts: Vec<KnownHost>) -> Vec<KnownHost> {
        let homeless = || self.observed.members.iter().filter(|member| self.nodes.of(member.id).is_none());
        for known in state.hosts.iter().filter(|known| homeless().any(|member| known.had(member))) {
            match hosts.iter_mut().find(|it| it.node.access.id() == known.node.access.id()) {
                None => hosts.push(known.clone()),
                Some(host) if host.instance.is_none() && host.peer_url.is_none() => {
                    host.peer_url.clone_from(&known.peer_url);
                }
                Some(_) => {}
            }
        }
        hosts
    }

    /// The hosts to watch for a second cluster, once the state's list of hosts has lost these nodes.
    fn given_up(&self, state: &State, dropped: &[&NodeView]) -> Vec<KnownHost> {
        let is_reached = |known: &KnownHost| self.nodes.reached().any(|(node, _)| node.id == known.node.access.id());
        let is_replaced = |known: &&KnownHost| {
            let is_dropped = dropped.iter().any(|node| node.id == known.node.access.id());
            is_dropped && known.instance.as_ref().is_some_and(|instance| instance.epoch != self.epoch)
        };
        let is_forgotten = |known: &KnownHost| self.goal.gone.iter().any(|name| known.node.is_called(name));
        let all = state.given_up.iter().chain(state.hosts.iter().filter(is_replaced));
        all.filter(|it| !(is_reached(it) || (self.goal.operation == Operation::Converge && is_forgotten(it))))
            .cloned()
            .collect()
    }

    /// A warning that says what stays on hosts that can't be cleared, if there are any.
    pub fn what_is_left<'s>(&self, state: &State, nodes: impl Iterator<Item = &'s NodeView<'s>>) -> Option<String> {
        // A host that can't be reached doesn't say what its containers are called, and may have another cluster's too.
        let snapshots = self.backup.schedule.map(|_| format!(", {}", self.backup.host_folder)).unwrap_or_default();
        let containers = format!("containers with the label quorate.cluster={}{snapshots}", state.cluster);
        let line = |node: &NodeView| {
            let instance = node.instance.cloned().unwrap_or_else(|| MemberInstance {
                data_dir: format!("our folder in {}", self.settings.storage.data_root),
                ..self.instance(state, MemberId(0))
            });
            format!(
                "{} wasn't cleared. It can't rejoin, but if it returns, delete its {containers}, {} and {}",
                node.title(),
                node.instance.map_or_else(|| instance.data_dir.clone(), |instance| instance.data_folders().join(", ")),
                instance.keys_dir
            )
        };
        nodes.map(line).reduce(|all, line| format!("{all}\n{line}"))
    }
}
