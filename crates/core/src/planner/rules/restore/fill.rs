//! Fills new data folders beside the old ones, and commits the restore.

use std::collections::{BTreeSet};

use crate::model::{Code, Eras, EtcdVersion, Filling, Holdings, Intent, KnownHost, Life, Phase, Record, Slot, Source, State, Switch, Trouble, digest};
use crate::planner::{Flow, HostStep, Purpose, Step, Task, refuse_if_any, run, run_one, stop};
use crate::planner::view::{Site, View};
use super::{Kind, absent, owner};
use crate::planner::rules::{admit, other_epochs};

/// More than clients can have written since any snapshot, so that no revision is used twice.
const BUMP: u64 = 1_000_000_000;

pub fn founders<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = (&'v Site<'a>, &'a Holdings)> + Clone {
    view.sites.reached().filter(|(site, _)| site.in_file)
}

/// Breaks with the filling of each founder's new folders, and the making of a container that is ready to start.
pub fn fill<T>(view: &View, state: &State, (kind, era): (Kind, u32), source: &Source) -> Flow<T> {
    // In a downgrade, the snapshot has every write that clients have seen.
    let goes_back = kind != Kind::Downgrade;
    // With an old token, the old members' ids would come back, and one that survived would pass for a peer.
    let token = digest(format!("{}/era {era}", view.goal.seed).as_bytes());
    let founder = |site: &Site| view.founder(site, &token);
    let all: Vec<_> = founders(view).map(|(site, _)| founder(site)).collect();
    let versions = founders(view).filter_map(|(_, host)| host.images.get(&view.image).copied());
    let version = versions.min().unwrap_or(EtcdVersion::DEFAULT);
    let highest = view.observed.answers.values().map(|answer| answer.revision).fold(state.eras.revision, u64::max);
    let bump = if goes_back { highest.saturating_sub(source.revision) + BUMP } else { 0 };
    let tasks = founders(view).map(|(site, host)| {
        let life = Life { era, ..view.life(state, founder(site).member_id) };
        let container = view.container(state, site, &life);
        let (source, release) = (source.clone(), container.identity.release.clone());
        let filling = Filling { source, release, life, token: token.clone(), founders: all.clone(), bump };
        let on = if goes_back { String::new() } else { format!(", for etcd {version}") };
        let task = Task::on(site, Purpose::Fill, format!("a new data folder, from {}{on}", filling.source.name));
        Task { warning: caveats(view, &filling), ..task }
            .doing(make_room(view, state, site, host, &filling))
            .doing([HostStep::Fill(Box::new(filling)), HostStep::Create(Slot::Next, Box::new(container))])
    });
    run(tasks)?;
    stop(Trouble::new(Code::Internal, "there is no host to fill"))
}

/// Breaks with a refusal unless every founder still has the container that was made for it.
pub fn check_filled(view: &View, era: u32) -> Flow {
    let is_ready = |host: &Holdings| host.containers.get(&Slot::Next).is_some_and(|it| it.identity.life.era == era);
    let unready = founders(view).filter(|(_, host)| !is_ready(host));
    let causes = unready.map(|(site, _)| Trouble::new(Code::Docker, "its new container is gone").at(site.title()));
    refuse_if_any(Code::Docker, "something else is changing the hosts", causes)
}

/// Records the new folders before they are made, and leaves the host's present member working.
fn make_room(view: &View, state: &State, site: &Site, host: &Holdings, filling: &Filling) -> Vec<HostStep> {
    let life = &filling.life;
    let mut steps: Vec<_> =
        host.containers.get(&Slot::Next).map(|_| HostStep::Delete(Slot::Next)).into_iter().collect();
    let record = match site.life {
        Some(old) => {
            let record = host.record.clone().unwrap_or_else(|| view.record(state, old));
            let keys_dir = (life.keys_dir != old.keys_dir).then(|| life.keys_dir.clone());
            let staged = record.staged.iter().cloned().chain(life.data_folders()).chain(keys_dir).collect();
            Record { staged, ..record }
        }
        None => Record {
            intent: Some(Intent::Restore { source: filling.source.name.clone(), before: None }),
            ..view.record(state, life)
        },
    };
    steps.push(HostStep::WriteRecord(Box::new(record)));
    steps.extend(site.life.is_none_or(|old| old.shares_keys_with(life)).then(|| view.write_keys(site, life)));
    steps
}

fn caveats(view: &View, Filling { source, .. }: &Filling) -> Option<String> {
    (source.size >= admit::quota_in_force(view)).then(|| {
        format!(
            "the snapshot has {} bytes, so etcd will take no writes until quota-backend-bytes is raised",
            source.size
        )
    })
}

/// Breaks with the save of the state that makes the restored members the cluster.
pub fn commit<T>(view: &View, state: &State, filling: &Filling) -> Flow<T> {
    let era = filling.life.era;
    let hosts = state.hosts.iter().map(|known| {
        let next = view.sites.reached().find(|(site, _)| site.id == known.node.access.id());
        let next = next.and_then(|(_, host)| host.containers.get(&Slot::Next)).map(|container| &container.identity);
        match next.filter(|next| next.life.era == era) {
            Some(next) => {
                KnownHost { life: Some(next.life.clone()), peer_url: Some(next.peer_url.clone()), ..known.clone() }
            }
            None => known.clone(),
        }
    });
    let switch =
        Switch { source: filling.source.name.clone(), founders: filling.founders.clone(), before: state.clone() };
    let eras = Eras {
        current: era,
        last: era,
        revision: state.eras.revision.max(filling.source.revision.saturating_add(filling.bump)),
        source: Some(filling.source.sha256.clone()),
        undone: BTreeSet::new(),
        saved: other_epochs::reached_members(view).collect(),
        former_members: owner::known_members(view),
        switch: Some(Box::new(switch)),
    };
    let release = Some(filling.release.clone());
    let committed =
        State { phase: Phase::Running, etcd_cluster_id: None, release, hosts: hosts.collect(), eras, ..state.clone() };
    let warning = absent::lines(view).into_iter().reduce(|all, line| format!("{all}\n{line}"));
    run_one(Task {
        warning,
        ..Task::local(Purpose::CommitRestore, "commit the restore").then(Step::SaveState(Box::new(committed)))
    })
}
