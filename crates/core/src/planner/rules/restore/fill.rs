//! Fills new data folders beside the old ones, and commits the restore.

use std::collections::BTreeSet;

use super::{Kind, absent, owner};
use crate::model::{
    Code, Cutover, Diagnostic, Epochs, EtcdVersion, Filling, HostStatus, Intent, KnownHost, MemberId, MemberInstance,
    Phase, Record, Slot, Source, State, digest,
};
use crate::planner::rules::{admit, other_epochs};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Purpose, Step, Task, refuse_if_any, run, run_one, stop};

/// More than clients can have written since any snapshot, so that no revision is used twice.
const BUMP: u64 = 1_000_000_000;

pub fn founders<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = (&'v NodeView<'a>, &'a HostStatus)> + Clone {
    view.nodes.reached().filter(|(node, _)| node.in_file)
}

/// Breaks with the filling of each founder's new folders, and the making of a container that is ready to start.
pub fn fill<T>(view: &View, state: &State, (kind, epoch): (Kind, u32), source: &Source) -> Flow<T> {
    // In a downgrade, the snapshot has every write that clients have seen.
    let goes_back = kind != Kind::Downgrade;
    // With an old token, the old members' ids would come back, and one that survived would pass for a peer.
    let token = digest(format!("{}/era {epoch}", view.goal.seed).as_bytes());
    let founder = |node: &NodeView| view.founder(node, &token);
    let all: Vec<_> = founders(view).map(|(node, _)| founder(node)).collect();
    let versions = founders(view).filter_map(|(_, host)| host.images.get(&view.image).copied());
    let version = versions.min().unwrap_or(EtcdVersion::DEFAULT);
    let highest = view.observed.answers.values().map(|answer| answer.revision).fold(state.epochs.revision, u64::max);
    let bump = if goes_back { highest.max(source.highest_revision).saturating_sub(source.revision) + BUMP } else { 0 };
    let tasks = founders(view).map(|(node, host)| {
        let instance = MemberInstance { epoch, ..view.instance(state, founder(node).member_id) };
        let container = view.container(state, node, &instance);
        let (source, release) = (source.clone(), container.identity.release.clone());
        let filling = Filling { source, release, instance, token: token.clone(), founders: all.clone(), bump };
        let on = if goes_back { String::new() } else { format!(", for etcd {version}") };
        let task = Task::on(node, Purpose::Fill, format!("a new data folder, from {}{on}", filling.source.name));
        Task { warning: caveats(view, &filling), ..task }
            .doing(make_room(view, state, node, host, &filling))
            .doing([HostStep::Fill(Box::new(filling)), HostStep::Create(Slot::Next, Box::new(container))])
    });
    run(tasks)?;
    stop(Diagnostic::new(Code::Internal, "there is no host to fill"))
}

/// Breaks with a refusal unless every founder still has the container that was made for it.
pub fn check_filled(view: &View, epoch: u32) -> Flow {
    let is_ready =
        |host: &HostStatus| host.containers.get(&Slot::Next).is_some_and(|it| it.identity.instance.epoch == epoch);
    let unready = founders(view).filter(|(_, host)| !is_ready(host));
    let causes = unready.map(|(node, _)| Diagnostic::new(Code::Docker, "its new container is gone").at(node.title()));
    refuse_if_any(Code::Docker, "something else is changing the hosts", causes)
}

/// Records the new folders before they are made, and leaves the host's present member working.
fn make_room(view: &View, state: &State, node: &NodeView, host: &HostStatus, filling: &Filling) -> Vec<HostStep> {
    let instance = &filling.instance;
    let mut steps: Vec<_> =
        host.containers.get(&Slot::Next).map(|_| HostStep::Delete(Slot::Next)).into_iter().collect();
    let record = match node.instance {
        Some(old) => {
            let record = host.record.clone().unwrap_or_else(|| view.record(state, old));
            let keys_dir = (instance.keys_dir != old.keys_dir).then(|| instance.keys_dir.clone());
            let staged = record.staged.iter().cloned().chain(instance.data_folders()).chain(keys_dir).collect();
            Record { staged, ..record }
        }
        None => Record {
            intent: Some(Intent::Restore { source: filling.source.name.clone(), before: None }),
            ..view.record(state, instance)
        },
    };
    steps.push(HostStep::WriteRecord(Box::new(record)));
    steps.extend(
        node.instance.is_none_or(|old| old.shares_keys_with(instance)).then(|| view.write_keys(node, instance)),
    );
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
pub fn commit<T>(view: &View, state: &State, filling: &Filling, unsaved: BTreeSet<MemberId>) -> Flow<T> {
    let epoch = filling.instance.epoch;
    let hosts = state.hosts.iter().map(|known| {
        let next = view.nodes.reached().find(|(node, _)| node.id == known.node.access.id());
        let next = next.and_then(|(_, host)| host.containers.get(&Slot::Next)).map(|container| &container.identity);
        match next.filter(|next| next.instance.epoch == epoch) {
            Some(next) => KnownHost {
                instance: Some(next.instance.clone()),
                peer_url: Some(next.peer_url.clone()),
                ..known.clone()
            },
            None => known.clone(),
        }
    });
    let cutover = Cutover {
        source: filling.source.name.clone(),
        founders: filling.founders.clone(),
        before: state.clone(),
        unsaved,
    };
    let epochs = Epochs {
        current: epoch,
        last: epoch,
        revision: state.epochs.revision.max(filling.source.revision.saturating_add(filling.bump)),
        source: Some(filling.source.sha256.clone()),
        undone: BTreeSet::new(),
        saved: other_epochs::reached_members(view).collect(),
        former_members: owner::known_members(view),
        cutover: Some(Box::new(cutover)),
    };
    let release = Some(filling.release.clone());
    let committed = State {
        phase: Phase::Running,
        etcd_cluster_id: None,
        release,
        hosts: hosts.collect(),
        epochs,
        ..state.clone()
    };
    let warning = absent::lines(view).into_iter().reduce(|all, line| format!("{all}\n{line}"));
    run_one(Task {
        warning,
        ..Task::local(Purpose::CommitRestore, "commit the restore").then(Step::SaveState(Box::new(committed)))
    })
}
