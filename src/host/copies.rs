//! Makes a member's data from a snapshot, and a database from a copy of a member's data.

use std::fs::File;
use std::time::Duration;

use super::{Host, split};
use crate::docker::{Entry, Item, Job, Kind, Outcome, Overwrite, Pace};
use crate::etcd::log;
use crate::model::{Code, Filling, Founder, Life, Owner, Position, Release, Trouble};
use crate::snapshot::wal;
use crate::util::lock;

const SNAPSHOT: &str = "/quorate-snapshot.db";
const COPY: &str = "quorate-copy";
/// etcd keeps two log segments of 64 MiB ready, and a member that runs on this disk needs room too.
const HEADROOM: u64 = 256 << 20;
/// etcd's tools say nothing while they work, so they get a second for each of these bytes.
const SLOWEST_RATE: u64 = 2 << 20;

/// Where large files wait on the operator's machine.
pub type Scratch<'a> = &'a (dyn Fn() -> Result<File, Trouble> + Sync);

pub fn time_for(size: u64, stall: Duration) -> Duration {
    stall.max(Duration::from_secs(60)) + Duration::from_secs(size / SLOWEST_RATE)
}

fn failed(code: Code, message: &str, lines: &[String]) -> Trouble {
    if log::has_full_disk(lines) {
        return Trouble::new(Code::Snapshot, "the host's disk is full").hint("free some space on the host");
    }
    let reason = log::tool_error(lines).or_else(|| log::reason(lines));
    reason.or(lines.last().cloned()).into_iter().fold(Trouble::new(code, message), Trouble::cause)
}

impl Host {
    /// Runs etcd's restore tool into a life's folders, which must not have been used.
    pub async fn fill(&self, filling: &Filling, snapshot: &File, pace: Pace<'_>) -> Result<(), Trouble> {
        let Filling { life, release, source, .. } = filling;
        for dir in life.data_folders() {
            let (root, name) = split(&dir);
            self.has_written(root);
            let entries = [Entry { path: name.to_owned(), kind: Kind::Folder }];
            self.docker.make_folder(root).await?.write(&entries, life.owner, Overwrite::SameKind).await?;
        }
        let log = life.wal_dir.iter().map(|dir| (Some(split(dir).0), 0));
        let needs: Vec<_> =
            [(Some(split(&life.data_dir).0), source.size), (None, source.size)].into_iter().chain(log).collect();
        self.check_room(Code::Snapshot, &needs).await?;

        let command = restore_command(filling);
        let job =
            Job { image: &release.image, command, owner: life.owner, folders: life.data_folders(), has_network: true };
        let work = self.docker.work(job).await?;
        let length = snapshot.metadata().map_err(|error| Trouble::new(Code::Snapshot, error.to_string()))?.len();
        let item = Item::File { path: SNAPSHOT.to_owned(), from: snapshot, range: 0..length, extra: Vec::new() };
        work.files().upload(&[item], life.owner, pace).await?;
        if let Outcome::Failed(lines) = work.run(None, time_for(length, pace.stall)).await? {
            return Err(failed(Code::Snapshot, "etcd's restore tool failed", &lines));
        }
        self.docker.end_work().await
    }

    pub async fn read_log(&self, life: &Life, scratch: Scratch<'_>, pace: Pace<'_>) -> Result<(), Trouble> {
        lock(&self.memory).log = None;
        let archive = self.download(&life.wal_path(), scratch, pace).await?;
        let log = wal::read(&archive)?;
        let mut memory = lock(&self.memory);
        (memory.log_end, memory.log) = (Some(log.end), Some((log, archive)));
        Ok(())
    }

    /// Whether the log in a life's folders is that member's. It downloads the log, so it is a last resort.
    pub(super) async fn has_log_of(&self, life: &Life) -> Result<bool, Trouble> {
        let unwritable = |error| Trouble::new(Code::State, format!("can't make a temporary file: {error}"));
        let pace = Pace { stall: Duration::from_secs(20), progress: &|_, _| {} };
        match self.download(&life.wal_path(), &|| tempfile::tempfile().map_err(unwritable), pace).await {
            Err(trouble) if trouble.code == Code::BadSnapshot => Ok(false),
            archive => Ok(wal::owner(&archive?) == Some(life.member_id)),
        }
    }

    /// The database of a stopped member with its whole log applied, and where that log ends. Its own folders are only read.
    ///
    /// It uses the log from the last `read_log`, which must have come after the stop, unless that failed.
    pub async fn salvage(
        &self,
        life: &Life,
        release: &Release,
        scratch: Scratch<'_>,
        pace: Pace<'_>,
    ) -> Result<(File, Position), Trouble> {
        if lock(&self.memory).log.is_none() {
            self.read_log(life, scratch, pace).await?;
        }
        let read = lock(&self.memory).log.take();
        let (log, log_archive) = read.ok_or_else(|| Trouble::new(Code::Internal, "its log hasn't been read"))?;
        let snap_archive = self.download(&life.snap_path(), scratch, pace).await?;
        let files = wal::parts(&snap_archive).map_err(|error| Trouble::new(Code::Snapshot, error.to_string()))?;

        let mut items: Vec<_> =
            ["", "/member", "/member/snap", "/member/wal"].map(|dir| Item::Folder(format!("{COPY}{dir}"))).into();
        let mut size = 0;
        for (folder, from, parts) in [("snap", &snap_archive, &files), ("wal", &log_archive, &log.segments)] {
            for part in parts {
                let extra = if Some(part) == log.segments.last() { log.commit_record.clone() } else { Vec::new() };
                size += part.range.end - part.range.start;
                items.push(Item::File {
                    path: format!("{COPY}/member/{folder}/{}", part.name),
                    from,
                    range: part.range.clone(),
                    extra,
                });
            }
        }
        self.check_room(Code::Snapshot, &[(None, size)]).await?;

        let command = [
            "/usr/local/bin/etcd",
            "--force-new-cluster",
            &format!("--data-dir=/{COPY}"),
            // A full quota would turn away writes that were acknowledged under a larger one.
            &format!("--quota-backend-bytes={}", size.saturating_mul(2).max(2 << 30)),
        ];
        let command = command.map(str::to_owned).into_iter().chain(release.flag()).collect();
        let job =
            Job { image: &release.image, command, owner: Owner::default(), folders: Vec::new(), has_network: false };
        let work = self.docker.work(job).await?;
        work.files().upload(&items, Owner::default(), pace).await?;
        drop(items);
        drop((snap_archive, log_archive));
        if let Outcome::Failed(lines) = work.run(Some(log::READY), time_for(size, pace.stall)).await? {
            return Err(failed(Code::BadSnapshot, "etcd can't open a copy of its data", &lines));
        }
        let database = scratch()?;
        let length = work.files().download_file(&format!("{COPY}/member/snap/db"), &database, pace).await?;
        self.docker.end_work().await?;
        length.map(|_| (database, log.end)).ok_or_else(|| Trouble::new(Code::BadSnapshot, "its data has no database"))
    }

    async fn download(&self, path: &str, scratch: Scratch<'_>, pace: Pace<'_>) -> Result<File, Trouble> {
        let gone = || Trouble::new(Code::BadSnapshot, format!("{path} is gone"));
        let (parent, name) = split(path);
        let (folder, archive) = (self.docker.open_folder(parent).await?.ok_or_else(gone)?, scratch()?);
        folder.download_tar(name, &archive, pace).await?.map(|_| archive).ok_or_else(gone)
    }

    /// Fails unless these folders' disks can take so many bytes each. `None` is Docker's own folder.
    ///
    /// A member on a disk that fills up exits. Where the account has no shell, nothing is known and this passes.
    pub async fn check_room(&self, code: Code, needs: &[(Option<&str>, u64)]) -> Result<(), Trouble> {
        let docker = self.docker.root_folder().await?;
        let mut needed = std::collections::BTreeMap::new();
        for (folder, bytes) in needs.iter().filter_map(|(folder, bytes)| Some((folder.or(docker.as_deref())?, bytes))) {
            let command = format!("df -Pk {}", crate::util::shell_word(folder));
            let table = tokio::time::timeout(Duration::from_secs(10), self.link.run(&command)).await.ok().flatten();
            let Some((disk, free)) = table.as_deref().and_then(free_space) else { continue };
            let total = needed.entry(disk).or_insert(HEADROOM);
            *total += bytes;
            if free < *total {
                let message = format!(
                    "the disk of {folder} is too full: it has {} MiB free, and needs {}",
                    free >> 20,
                    *total >> 20
                );
                return Err(Trouble::new(code, message).hint("free some space on the host"));
            }
        }
        Ok(())
    }
}

/// The disk's name and its free bytes, from what `df -Pk` prints.
fn free_space(table: &str) -> Option<(String, u64)> {
    let words: Vec<_> = table.lines().nth(1)?.split_whitespace().collect();
    let share = words.iter().position(|word| word.ends_with('%'))?;
    let free = words.get(share.checked_sub(1)?)?.parse::<u64>().ok()?;
    Some((words.get(..share.checked_sub(2)?)?.join(" "), free.saturating_mul(1024)))
}

fn restore_command(Filling { life, release, token, founders, bump, .. }: &Filling) -> Vec<String> {
    let members: Vec<_> = founders.iter().map(Founder::entry).collect();
    let mut command: Vec<_> = release.version.restore_command().iter().map(|word| (*word).to_owned()).collect();
    command.extend([
        SNAPSHOT.to_owned(),
        // Before 3.5 the tool wants a folder that isn't there, and only root could make ours. This path is not there,
        // and becomes ours once the tool has tidied it.
        format!("--data-dir={}/absent/..", life.data_dir),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={token}"),
    ]);
    for founder in founders.iter().filter(|founder| founder.member_id == life.member_id) {
        command.extend([
            format!("--name={}", founder.name),
            format!("--initial-advertise-peer-urls={}", founder.peer_url),
        ]);
    }
    command.extend(life.wal_dir.is_some().then(|| format!("--wal-dir={}", life.wal_path())));
    if *bump > 0 {
        command.extend([format!("--bump-revision={bump}"), "--mark-compacted".to_owned()]);
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_space_is_read_whatever_the_names() {
        let table = |row: &str| format!("Filesystem 1024-blocks Used Available Capacity Mounted on\n{row}\n");
        assert_eq!(free_space(&table("/dev/vda 100 60 40 60% /")), Some(("/dev/vda 100".to_owned(), 40 << 10)));
        assert_eq!(free_space(&table("my disk 100 100 0 100% /a b")), Some(("my disk 100".to_owned(), 0)));
        for text in ["", "This account is currently not available.", &table("1% /"), &table("a b c d% /")] {
            assert_eq!(free_space(text), None, "{text}");
        }
    }
}
