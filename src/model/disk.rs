//! The file systems under a host's folders, and how much of each must stay free.

use std::collections::BTreeMap;

use super::{Code, Trouble};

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
    pub fn check_room(&self, writes: &[(&str, u64)]) -> Result<(), Trouble> {
        let measured = || writes.iter().filter_map(|(folder, bytes)| Some((folder, self.of(folder)?, *bytes)));
        for (folder, disk, _) in measured() {
            let shares = measured().filter(|(_, other, _)| other.is_same(disk));
            let needed = shares.fold(Disk::RESERVE, |sum, (.., bytes)| sum.saturating_add(bytes));
            if disk.free < needed {
                let (free, needed, mount_point) = (disk.free >> 20, needed.div_ceil(1 << 20), &disk.mount_point);
                let message = format!("the disk of {folder} is too full: it has {free} MiB free, and needs {needed}");
                let hint = format!("free some space on the host's {mount_point}, or make that disk larger");
                return Err(Trouble::new(Code::NoRoom, message).hint(hint));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
