//! Keeps the state folder up to date with what a quorum shows.

use std::collections::{BTreeSet};

use crate::model::{KnownHost, Life, MemberId, Phase, State};
use crate::planner::{Flow, Purpose, Task, Work, run};
use crate::planner::view::{Site, View};
use super::tasks::{known_hosts, save};
use super::{definition, mounts, schedule};

impl View<'_> {
    /// Breaks with a save if the state folder is behind what a quorum shows.
    pub fn sync_state(&self, state: &State) -> Flow {
        if !self.observed.has_quorum() || self.memory.has_failed(None, Purpose::Save) {
            return Flow::Continue(());
        }
        let is_known = |site: &Site| state.knows(&site.id);
        let (kept, dropped): (Vec<_>, Vec<_>) = self.sites.iter().partition(|site| {
            // A host that was lost only in this run isn't given up yet: the next run tries it once more.
            let awaits_clearing = self.observed.lost.contains(&site.id)
                || schedule::unmoved(self, site).is_some()
                || (self.is_stale(site) && !self.memory.has_failed(Some(&site.id), Purpose::Clear));
            site.member.is_some() || if site.in_file { is_known(site) || site.life.is_some() } else { awaits_clearing }
        });
        let serving = self.observed.answers.values().find(|answer| answer.serves);
        let definition = definition::settled(self, state);
        let wanted = State {
            definition: definition.number,
            has_peer_name: definition.has_peer_name,
            phase: Phase::Running,
            etcd_cluster_id: serving.map(|answer| answer.cluster_id),
            release: self.course.held.cloned(),
            endpoints: self.sites.endpoints(self.observed),
            mount_points: mounts::for_state(state, &kept),
            hosts: known_hosts(kept.into_iter()),
            eras: self.eras(state),
            abandoned: BTreeSet::new(),
            given_up: self.given_up(state, &dropped),
            ..state.clone()
        };
        let left_behind = dropped
            .into_iter()
            .filter(|site| is_known(site) && !site.in_file && (site.host.is_err() || self.is_stale(site)));
        run((wanted != *state).then(|| Task { warning: self.what_is_left(state, left_behind), ..save(wanted) }))
    }

    /// The hosts to watch for a second cluster, once the state's list of hosts has lost these sites.
    fn given_up(&self, state: &State, dropped: &[&Site]) -> Vec<KnownHost> {
        let is_reached = |known: &KnownHost| self.sites.reached().any(|(site, _)| site.id == known.node.access.id());
        let is_replaced = |known: &&KnownHost| {
            let is_dropped = dropped.iter().any(|site| site.id == known.node.access.id());
            is_dropped && known.life.as_ref().is_some_and(|life| life.era != self.era)
        };
        let is_forgotten = |known: &KnownHost| self.goal.gone.iter().any(|name| known.node.is_called(name));
        let all = state.given_up.iter().chain(state.hosts.iter().filter(is_replaced));
        all.filter(|it| !(is_reached(it) || (self.goal.work == Work::Converge && is_forgotten(it)))).cloned().collect()
    }

    /// A warning that says what stays on hosts that can't be cleared, if there are any.
    pub fn what_is_left<'s>(&self, state: &State, sites: impl Iterator<Item = &'s Site<'s>>) -> Option<String> {
        let containers = match self.backup.schedule {
            Some(_) => format!("containers etcd and quorate-snapshots, {}", self.backup.host_folder),
            None => "container etcd".to_owned(),
        };
        let line = |site: &Site| {
            let life = site.life.cloned().unwrap_or_else(|| Life {
                data_dir: format!("our folder in {}", self.settings.storage.data_root),
                ..self.life(state, MemberId(0))
            });
            format!(
                "{} wasn't cleared. It can't rejoin, but if it returns, delete its {containers}, {} and {}",
                site.title(),
                site.life.map_or_else(|| life.data_dir.clone(), |life| life.data_folders().join(", ")),
                life.keys_dir
            )
        };
        sites.map(line).reduce(|all, line| format!("{all}\n{line}"))
    }
}
