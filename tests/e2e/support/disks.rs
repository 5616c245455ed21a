//! Small disks for a lab's hosts. They are in memory, and last until the host's power is cut.

use super::Lab;

/// Where a disk stays mounted, so that it keeps its files while it is away from its folder.
fn shelf(folder: &str) -> String {
    format!("/run/disks/{}", folder.replace('/', "-"))
}

impl Lab {
    /// Mounts a new, empty disk at a folder.
    #[track_caller]
    pub fn add_disk(&self, host: usize, folder: &str, mebibytes: u64) {
        let shelf = shelf(folder);
        self.on(host, &format!("mkdir -p {shelf}; mount -t tmpfs -o size={mebibytes}m,mode=755 {shelf} {shelf}"));
        self.mount_disk(host, folder);
    }

    /// Takes a disk away from its folder, and restarts Docker as a boot without that disk would.
    #[track_caller]
    pub fn unmount_disk(&self, host: usize, folder: &str) {
        self.host("stop-docker", host);
        self.on(host, &format!("umount {folder}"));
        self.host("start-docker", host);
    }

    /// Gives it back, with its files.
    #[track_caller]
    pub fn mount_disk(&self, host: usize, folder: &str) {
        self.on(host, &format!("mkdir -p {folder}; mount --bind {} {folder}", shelf(folder)));
    }

    /// Takes or gives back space, until so much is free on a disk from [`Self::add_disk`].
    #[track_caller]
    pub fn leave_free(&self, host: usize, folder: &str, mebibytes: u64) {
        let shelf = shelf(folder);
        let spare = format!("$(($(df -B1 --output=avail {shelf} | tail -n 1) - ({mebibytes} << 20)))");
        let filler = format!("{shelf}/filler");
        self.on(host, &format!("rm -f {filler}; n={spare}; ((n <= 0)) || fallocate -l $n {filler}"));
    }
}
