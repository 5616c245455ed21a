//! Measures a host's disks. Docker's API can't, so nothing is known where the account has no shell.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use quorate_adapters::util::{lock, shell_word};
use quorate_core::model::{Diagnostic, Disk, Disks, HostStatus, MemberInstance};

use super::{Host, split};

/// `df` never returns from a dead network mount.
const DF_TIME: Duration = Duration::from_secs(10);
/// Printed before each folder's table.
const MARK: &str = "quorate-df";

/// For how long a measurement serves further observations, unless this run changes the host.
const STILL_TRUE: Duration = Duration::from_secs(3);

/// The last measurement for an observation.
#[derive(Default)]
pub(super) struct Measured {
    pub at: Option<Instant>,
    folders: BTreeSet<String>,
    disks: Disks,
    docker_root: Option<String>,
    tries: u32,
    has_worked: bool,
}

impl Host {
    /// The disks of these folders, and of all that were asked for before.
    pub(super) async fn recent_disks(&self, folders: &BTreeSet<String>) -> Disks {
        let folders = {
            let last = &lock(&self.memory).disks;
            let is_recent = last.at.is_some_and(|at| at.elapsed() < STILL_TRUE) && folders.is_subset(&last.folders);
            // An account with no shell isn't asked again and again.
            if is_recent || (!last.has_worked && last.tries >= 2) {
                return last.disks.clone();
            }
            folders | &last.folders
        };
        let disks = self.disks(&folders.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let last = &mut lock(&self.memory).disks;
        (last.tries, last.has_worked) = (last.tries + 1, last.has_worked || !disks.0.is_empty());
        (last.at, last.folders, last.disks) = (Some(Instant::now()), folders, disks.clone());
        disks
    }

    /// Adds what a copy of data needs to know. Whatever can't be found out here is checked when the copy is made.
    pub async fn measure_for_copies(&self, host_status: &mut HostStatus) {
        let known = lock(&self.memory).disks.docker_root.clone();
        let root = if known.is_some() { known } else { self.docker.root_folder().await.ok().flatten() };
        lock(&self.memory).disks.docker_root.clone_from(&root);
        host_status.disks = self.recent_disks(&root.iter().cloned().collect()).await;
        host_status.docker_root = root;
        if let Some(instance) = host_status.instance.as_ref().filter(|_| !matches!(host_status.reply, Some(Ok(_)))) {
            host_status.db_size = self.database_size(instance).await.unwrap_or_default();
        }
    }

    async fn database_size(&self, instance: &MemberInstance) -> Option<u64> {
        let folders = instance.data_folders();
        let (root, path) = (split(folders.first()?).0, format!("{}/db", instance.snap_path()));
        let folder = self.docker.open_folder(root).await.ok()??;
        Some(folder.stat(path.strip_prefix(root)?.trim_start_matches('/')).await.ok()??.size)
    }

    /// The disks of these folders now, in one command.
    pub async fn disks(&self, folders: &[&str]) -> Disks {
        let output = tokio::time::timeout(DF_TIME, self.link.run(&command(folders))).await;
        parse(folders, &output.ok().flatten().unwrap_or_default())
    }

    /// [`Disks::check_room`], on a new measurement.
    pub async fn check_room(&self, writes: &[(&str, u64)]) -> Result<(), Diagnostic> {
        let folders: Vec<_> = writes.iter().map(|(folder, _)| *folder).collect();
        self.disks(&folders).await.check_room(writes)
    }
}

/// `df` skips a path that isn't there, so a table's first row is for the nearest folder that is.
fn command(folders: &[&str]) -> String {
    let table = |folder: &&str| {
        let paths: Vec<_> = Path::new(folder).ancestors().map(|path| shell_word(&path.to_string_lossy())).collect();
        format!("echo {MARK}; df -Pk {}", paths.join(" "))
    };
    folders.iter().map(table).collect::<Vec<_>>().join("; ")
}

fn parse(folders: &[&str], output: &str) -> Disks {
    let mark = format!("{MARK}\n");
    let tables = folders.iter().zip(output.split(&mark).skip(1));
    Disks(tables.filter_map(|(folder, table)| Some(((*folder).to_owned(), row(table.lines().nth(1)?)?))).collect())
}

/// Both the device's name and the mount point may have spaces.
fn row(line: &str) -> Option<Disk> {
    let words: Vec<_> = line.split_whitespace().collect();
    let (before, after) = words.split_at(words.iter().position(|word| word.ends_with('%'))?);
    let [device @ .., size, _, free] = before else { return None };
    let bytes = |blocks: &str| Some(blocks.parse::<u64>().ok()?.saturating_mul(1024));
    Some(Disk { device: device.join(" "), mount_point: after[1..].join(" "), size: bytes(size)?, free: bytes(free)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_read_whatever_the_names() {
        let disk = Disk { device: "my disk".into(), mount_point: "/a b".into(), size: 100 << 10, free: 40 << 10 };
        assert_eq!(row("my disk 100 60 40 60% /a b"), Some(disk));
        for text in ["", "This account is currently not available.", "1% /", "a b c d% /"] {
            assert_eq!(row(text), None, "{text}");
        }
    }

    #[test]
    fn a_folder_that_is_yet_to_be_made_has_its_parents_disk() {
        let folders = ["/dev/it's not/there", "/dev", "/"];
        let output = std::process::Command::new("sh").args(["-c", &command(&folders)]).output().unwrap();
        let disks = parse(&folders, &format!("a greeting\n{}", String::from_utf8_lossy(&output.stdout)));
        assert_eq!(folders.map(|folder| disks.of(folder).unwrap().mount_point.as_str()), ["/dev", "/dev", "/"]);
        assert_eq!(parse(&folders, "This account is currently not available.\n"), Disks::default());
    }
}
