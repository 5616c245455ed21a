//! The file systems of the model, and the rule that no run fills one or gives up a voter for a join that has no room.

use std::collections::BTreeMap;
use std::path::Path;

use super::file::{File, letter, machine_of};
use super::machine::{self, Machine};
use super::world::World;
use crate::model::{Disk, HostStatus};
use crate::planner::{HostStep, MemberStep, Stage, Step};

const DOCKER_ROOT: &str = "/var/lib/docker";
/// The folders that a file of the model can name.
const ROOTS: [&str; 4] = ["/var/lib/etcd", "/srv/etcd", "/srv/wal", DOCKER_ROOT];
/// etcd exits with less than this free: two log segments.
const LEAST_FREE: u64 = 128 << 20;
const LARGE: u64 = 1 << 40;

type Folders = BTreeMap<String, machine::Disk>;

/// A machine with none is like one whose account has no shell: its one disk is large, and can't be measured.
#[derive(Default)]
pub struct FileSystems {
    /// By mount point.
    sizes: BTreeMap<String, u64>,
    /// The size and the folders of each that isn't mounted.
    unmounted: BTreeMap<String, (u64, Folders)>,
    /// The folders that each mount covers.
    covered: BTreeMap<String, Folders>,
}

impl Machine {
    fn mount_point(&self, path: &str) -> &str {
        let mut mount_points = self.file_systems.sizes.keys();
        mount_points.rfind(|mount_point| Path::new(path).starts_with(mount_point)).map_or("/", String::as_str)
    }

    fn take_folders(&mut self, mount_point: &str) -> Folders {
        self.disks.extract_if(.., |path, _| Path::new(path).starts_with(mount_point)).collect()
    }
}

impl World {
    fn used(&self, machine: &Machine, mount_point: &str) -> u64 {
        let filled =
            machine.disks.iter().filter(|(path, it)| it.log.is_some() && machine.mount_point(path) == mount_point);
        filled.count() as u64 * self.db_size
    }

    fn disk(&self, machine: &Machine, path: &str) -> Disk {
        let mount_point = machine.mount_point(path);
        let size = machine.file_systems.sizes.get(mount_point).copied().unwrap_or(LARGE);
        let free = size.saturating_sub(self.used(machine, mount_point));
        Disk { device: mount_point.to_owned(), mount_point: mount_point.to_owned(), size, free }
    }

    pub fn show_disks(&self, machine: &Machine, host: &mut HostStatus) {
        if !machine.file_systems.sizes.is_empty() {
            host.disks.0 = ROOTS.map(|root| (root.to_owned(), self.disk(machine, root))).into();
            (host.docker_root, host.db_size) = (Some(DOCKER_ROOT.to_owned()), self.db_size);
        }
    }

    /// `what` is `mount`, `unmount`, or how many MiB the file system at this mount point has free from now on.
    pub fn change_disk(&mut self, index: usize, mount_point: &str, what: &str) {
        let (machine, key) = (&mut self.machines[index], mount_point.to_owned());
        machine.file_systems.sizes.entry("/".to_owned()).or_insert(LARGE);
        if let Ok(free) = what.parse::<u64>() {
            machine.file_systems.sizes.insert(key.clone(), 0);
            let size = self.used(&self.machines[index], mount_point) + (free << 20);
            self.machines[index].file_systems.sizes.insert(key, size);
            return;
        }
        machine.halt();
        let hidden = machine.take_folders(mount_point);
        let FileSystems { sizes, unmounted, covered } = &mut machine.file_systems;
        if what == "unmount" {
            unmounted.insert(key.clone(), (sizes.remove(&key).unwrap(), hidden));
            machine.disks.extend(covered.remove(&key).unwrap_or_default());
        } else {
            let (size, folders) = unmounted.remove(&key).unwrap();
            sizes.insert(key.clone(), size);
            covered.insert(key, hidden);
            machine.disks.extend(folders);
        }
        machine.boot();
        self.tick();
    }

    /// Whether etcd could go on after a database is written to each of these paths.
    fn has_room(&self, index: usize, paths: &[&str]) -> bool {
        let machine = &self.machines[index];
        paths.iter().all(|path| {
            let copies = paths.iter().filter(|other| machine.mount_point(other) == machine.mount_point(path)).count();
            self.disk(machine, path).free >= copies as u64 * self.db_size + LEAST_FREE
        })
    }
}

/// Judges a stage by the space that the planner looked at.
pub fn check_stage(world: &World, file: &File, stage: &Stage) -> Result<(), String> {
    for step in stage.steps() {
        match step {
            Step::Host(host, step) => {
                let paths: Vec<&str> = match step {
                    HostStep::MakeFolders(instance)
                        if world.raft().is_some_and(|it| it.member(instance.member_id).is_some()) =>
                    {
                        vec![&instance.data_dir]
                    }
                    HostStep::Defragment { instance, .. } => vec![&instance.data_dir],
                    HostStep::Fill(filling) => vec![&filling.instance.data_dir, DOCKER_ROOT],
                    HostStep::Salvage { .. } => vec![DOCKER_ROOT],
                    _ => continue,
                };
                if !world.has_room(machine_of(host), &paths) {
                    return Err(format!("fills the disk of {host} when it goes to {step}"));
                }
            }
            Step::Member(_, MemberStep::Remove(id)) => {
                let voter = world.raft().and_then(|raft| raft.member(*id)).filter(|member| !member.is_learner);
                let home = voter.and_then(World::home).filter(|home| file.machines.contains(home));
                let is_rebuilt = |home: &usize| stage.tasks[0].host.as_ref().map(machine_of) == Some(*home);
                let data_root = &file.spec.settings.storage.data_root;
                if let Some(home) = home.filter(|home| is_rebuilt(home) && !world.has_room(*home, &[data_root])) {
                    return Err(format!("gives up the voter on {}, which has no room to join again", letter(home)));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
