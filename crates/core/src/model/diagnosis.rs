//! What a closer look at a member's container, log and disks has shown.

use super::{Code, Diagnostic, Disk, Disks};

/// It costs more calls than an observation, so it is made only for a verdict. Until then it is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnosis {
    /// Why the member is down or has been exiting, with the next command.
    pub failure: Option<Diagnostic>,
    /// The disks of its data and its log.
    pub disks: Disks,
}

impl Diagnosis {
    /// The folder whose disk has the least room.
    pub fn fullest(&self) -> Option<(&String, &Disk)> {
        self.disks.0.iter().min_by_key(|(_, disk)| disk.free)
    }

    /// A disk so full that etcd may exit at its next write.
    pub fn full_disk(&self) -> Option<Diagnostic> {
        let (folder, disk) = self.fullest().filter(|(_, disk)| disk.free < Disk::RESERVE)?;
        Some(Self::lack_of_room(folder, disk, Disk::RESERVE))
    }

    /// A disk with no room for the second database that a member writes when it has fallen behind, or to defragment.
    pub fn tight_disk(&self, data_dir: &str, database: u64) -> Option<Diagnostic> {
        let needed = Disk::needed_by_member(database);
        let disk = self.disks.of(data_dir).filter(|disk| disk.free < needed)?;
        Some(Self::lack_of_room(data_dir, disk, needed))
    }

    fn lack_of_room(folder: &str, Disk { mount_point, free, .. }: &Disk, needed: u64) -> Diagnostic {
        let (free, needed) = (free >> 20, needed.div_ceil(1 << 20));
        let state = if free == 0 { "full" } else { "nearly full" };
        let message = format!("the disk of {folder} is {state}: it has {free} MiB free, and etcd needs {needed}");
        let hint = format!("free some space on the host's {mount_point} or make it larger, and run `quorate up`");
        Diagnostic::new(Code::NoRoom, message).hint(hint)
    }
}
