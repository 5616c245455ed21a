//! The file systems under a host's folders, and how much of each must stay free.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Code, Diagnostic};

/// A file system, as `df` showed it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    pub device: String,
    pub mount_point: String,
    pub size: u64,
    /// The bytes that a user other than root can write.
    pub free: u64,
}

impl Disk {
    /// What no write in bulk may use up. etcd exits unless it can keep two log segments of 64 MiB ready.
    pub const RESERVE: u64 = 256 << 20;

    /// What a member needs free in the long run: it writes a second database to defragment, or when it falls behind.
    pub fn needed_by_member(database: u64) -> u64 {
        database.saturating_add(Self::RESERVE)
    }

    /// One file system can be mounted in several places.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.device, self.size) == (&other.device, other.size)
    }
}

/// The disk of each folder that could be measured. One that doesn't exist yet has the disk that it would be made on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disks(pub BTreeMap<String, Disk>);

impl Disks {
    pub fn of(&self, folder: &str) -> Option<&Disk> {
        self.0.get(folder)
    }

    /// Fails unless each disk can take the bytes for all of its folders and keep [`Disk::RESERVE`]. An unmeasured one passes.
    pub fn check_room(&self, writes: &[(&str, u64)]) -> Result<(), Diagnostic> {
        let measured = || writes.iter().filter_map(|(folder, bytes)| Some((folder, self.of(folder)?, *bytes)));
        for (folder, disk, _) in measured() {
            let shares = measured().filter(|(_, other, _)| other.is_same(disk));
            let needed = shares.fold(Disk::RESERVE, |sum, (.., bytes)| sum.saturating_add(bytes));
            if disk.free < needed {
                let (free, needed, mount_point) = (disk.free >> 20, needed.div_ceil(1 << 20), &disk.mount_point);
                let message = format!("the disk of {folder} is too full: it has {free} MiB free, and needs {needed}");
                let hint = format!("free some space on the host's {mount_point}, or make that disk larger");
                return Err(Diagnostic::new(Code::NoRoom, message).hint(hint));
            }
        }
        Ok(())
    }
}

/// The folder that holds a path.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map(|(parent, _)| parent).filter(|parent| !parent.is_empty()).unwrap_or("/")
}

/// Data folders, each with where the disk of its parent was mounted. A device's name can change at any boot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MountPoints(pub BTreeMap<String, String>);

impl MountPoints {
    /// Notes where these folders are now.
    ///
    /// A member that runs keeps a disk that the host has unmounted, so a move towards the root is never believed.
    pub fn note(&mut self, folders: impl IntoIterator<Item = String>, disks: &Disks) {
        for folder in folders {
            let Some(now) = disks.of(parent(&folder)).map(|disk| &disk.mount_point) else { continue };
            if !self.0.get(&folder).is_some_and(|was| Path::new(was).starts_with(now)) {
                self.0.insert(folder, now.clone());
            }
        }
    }

    /// Those whose disk isn't known to be in its place. The root's always is.
    pub fn away(&self, disks: &Disks) -> BTreeMap<String, String> {
        let mut away = self.0.clone();
        away.retain(|folder, was| disks.of(parent(folder)).map_or("/", |disk| &disk.mount_point) != was.as_str());
        away
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_is_away_once_its_folder_has_another_mount_point() {
        let at = |mount_point: &str| {
            let disk = Disk { device: "any".into(), mount_point: mount_point.into(), size: 0, free: 0 };
            Disks([("/data/etcd".into(), disk)].into())
        };
        let mut noted = MountPoints::default();
        for mount_point in ["/", "/data", "/"] {
            noted.note(["/data/etcd/1".to_owned()], &at(mount_point));
        }
        assert_eq!(noted.0["/data/etcd/1"], "/data");
        let away = [at("/data"), at("/"), at("/data/etcd"), Disks::default()].map(|disks| noted.away(&disks).len());
        assert_eq!(away, [0, 1, 1, 1]);
    }

    #[test]
    fn folders_on_one_disk_share_its_room_and_its_reserve() {
        let disk =
            |device: &str| Disk { device: device.into(), mount_point: "/".into(), size: 1 << 30, free: 300 << 20 };
        let disks = Disks([("/a", "vda"), ("/b", "vda"), ("/c", "vdb")].map(|(at, it)| (at.into(), disk(it))).into());
        assert_eq!(disks.check_room(&[("/a", 22 << 20), ("/b", 22 << 20), ("/c", 44 << 20)]), Ok(()));
        assert_eq!(disks.check_room(&[("/unmeasured", u64::MAX)]), Ok(()));
        let refusal = disks.check_room(&[("/a", 22 << 20), ("/b", (22 << 20) + 1)]).unwrap_err();
        assert_eq!(refusal.message, "the disk of /a is too full: it has 300 MiB free, and needs 301");
        assert!(disks.check_room(&[("/c", u64::MAX)]).is_err());
    }
}
