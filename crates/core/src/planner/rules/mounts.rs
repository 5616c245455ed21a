//! Tells a data disk that isn't mounted from data that is lost, by where each data folder's disk was mounted.
//!
//! Both the host's record and the state folder remember that. The record may be on the missing disk itself, and the
//! state folder may be an old copy.

use std::collections::BTreeMap;

use crate::model::{Code, Data, Diagnostic, HostStatus, MemberInstance, MountPoints, Record, State, parent};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Operation, Stage, Step, refuse_if_any};

impl NodeView<'_> {
    /// The folders of its member that are out of sight, each with where its disk was mounted.
    fn folders_away(&self, state: &State) -> BTreeMap<String, String> {
        let Some(host) = self.host.ok().filter(|host| host.data != Data::Present) else { return BTreeMap::new() };
        let known = state.mount_points.get(&self.id.to_string()).into_iter();
        let all = known.chain(host.record.as_ref().map(|record| &record.mount_points));
        let away = all.flat_map(|mount_points| mount_points.away(&host.disks));
        away.filter(|(folder, _)| self.instance.is_none_or(|instance| instance.data_folders().contains(folder)))
            .collect()
    }

    /// Why its member's data is missing, if the folder is no longer on the file system that it was on.
    pub fn unmounted(&self, state: &State) -> Option<Diagnostic> {
        let (folder, was) = self.folders_away(state).pop_first()?;
        let root = parent(&folder);
        let now = self.host.ok()?.disks.of(root).map(|disk| &disk.mount_point);
        let now = now.map_or("can't be measured now".to_owned(), |now| format!("is on the one at {now} now"));
        let diagnostic = Diagnostic::new(Code::Unmounted, format!("{root} was on the file system at {was}, and {now}"));
        Some(diagnostic.hint(format!("mount the disk of {root} as it was, and run the command again")))
    }
}

/// The folders of a host's earlier instances that can't be emptied, since their disks aren't mounted.
pub fn former_away(host: &HostStatus) -> BTreeMap<String, String> {
    let Some(record) = &host.record else { return BTreeMap::new() };
    let mut away = record.mount_points.away(&host.disks);
    away.retain(|folder, _| record.former.contains(folder));
    away
}

/// A warning that names the data which clearing this host leaves behind.
pub fn left_behind(view: &View, node: &NodeView, host: &HostStatus) -> Option<String> {
    let mut away = former_away(host);
    away.extend(view.state().into_iter().flat_map(|state| node.folders_away(state)));
    let lines = away.iter().map(|(folder, was)| {
        format!(
            "{} keeps data in {folder} of the file system at {was}, which is out of sight: delete it by hand",
            node.title()
        )
    });
    lines.reduce(|all, line| format!("{all}\n{line}"))
}

/// Breaks with a refusal if a new member would be made in the place of a disk that isn't mounted.
pub fn check(view: &View, state: &State) -> Flow {
    let (storage, file) = (&view.settings.storage, &view.goal.file);
    let is_wanted = |root: &str| root == storage.data_root || Some(root) == storage.wal_root.as_deref();
    let nodes = view.nodes.in_file().filter(|node| {
        let is_given_up =
            view.goal.replace.contains(node.name()) || (view.goal.new_cluster && !view.observed.has_quorum());
        !is_given_up && node.folders_away(state).keys().any(|it| is_wanted(parent(it)))
    });
    let causes = nodes.filter_map(|node| {
        let way_on = if view.goal.operation == Operation::Converge && view.observed.has_quorum() {
            format!("run `quorate up --replace {}`", node.name())
        } else {
            format!("mount another disk in its place, or give {file} another host or data folder")
        };
        Some(node.unmounted(state)?.at(node.title()).hint(format!("to give that data up, {way_on}")))
    });
    refuse_if_any(Code::Unmounted, "a member's data is missing, and so is the disk that it was on", causes)
}

/// What the state folder should remember of the members on these nodes.
pub fn for_state(state: &State, nodes: &[&NodeView]) -> BTreeMap<String, MountPoints> {
    let of_node = |node: &&NodeView| {
        let mut mount_points = state.mount_points.get(&node.id.to_string()).cloned().unwrap_or_default();
        if let Some((host, instance)) = node.host.ok().filter(|host| host.data == Data::Present).zip(node.instance) {
            mount_points.0.retain(|folder, _| instance.data_folders().contains(folder));
            mount_points.note(instance.data_folders(), &host.disks);
        }
        (!mount_points.0.is_empty()).then(|| (node.id.to_string(), mount_points))
    };
    nodes.iter().filter_map(of_node).collect()
}

/// Gives each record that a stage writes the mount points of the folders that it names.
pub fn add_to_records(view: &View, stage: &mut Stage) {
    for step in stage.tasks.iter_mut().flat_map(|task| &mut task.steps) {
        let Step::Host(id, HostStep::WriteRecord(record)) = step else { continue };
        let Some((node, host)) = view.nodes.reached().find(|(node, _)| node.id == *id) else { continue };
        // With its record gone too, only the state folder knew of them.
        let unrecorded = view.state().filter(|_| node.instance.is_none()).map(|state| node.folders_away(state));
        record.former.extend(unrecorded.unwrap_or_default().into_keys());
        record.mount_points = for_record(view, node, host, record);
    }
}

fn for_record(view: &View, node: &NodeView, host: &HostStatus, record: &Record) -> MountPoints {
    let mut mount_points = host.record.as_ref().map(|old| old.mount_points.clone()).unwrap_or_default();
    mount_points.0.extend(view.state().into_iter().flat_map(|state| node.folders_away(state)));
    let present =
        node.instance.filter(|_| host.data == Data::Present).into_iter().flat_map(MemberInstance::data_folders);
    let new = record.instance.data_folders().into_iter().filter(|_| node.instance != Some(&record.instance));
    mount_points.note(present.chain(new), &host.disks);
    let named: Vec<_> = record.other_folders().chain(record.instance.data_folders()).collect();
    mount_points.0.retain(|folder, _| named.contains(folder));
    mount_points
}
