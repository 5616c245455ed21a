//! Makes a member's data from a snapshot, and a database from a copy of a member's data.

use std::fs::File;
use std::time::Duration;

use futures_util::future::OptionFuture;
use quorate_adapters::etcd::log;
use quorate_adapters::snapshot::wal;
use quorate_adapters::util::lock;
use quorate_agent::paths::FETCHED_FILE;
use quorate_core::model::{Code, Diagnostic, Filling, Founder, MemberInstance, Owner, Position, Release};

use super::{Host, split};
use crate::docker::{Coding, Entry, Item, Job, Kind, Outcome, Overwrite, Pace};

const SNAPSHOT: &str = "/quorate-snapshot.db";
const COPY: &str = "quorate-copy";
/// etcd's tools say nothing while they work, so they get a second for each of these bytes.
const SLOWEST_RATE: u64 = 2 << 20;

/// Where large files wait on the operator's machine.
pub type Scratch<'a> = &'a (dyn Fn() -> Result<File, Diagnostic> + Sync);

/// Where the restore tool gets its snapshot.
#[derive(Clone, Copy)]
pub enum Supply<'a> {
    Upload(&'a File),
    /// The id of a helper on the host that has fetched it.
    Fetched(&'a str),
}

pub fn time_for(size: u64, stall: Duration) -> Duration {
    stall.max(Duration::from_secs(60)) + Duration::from_secs(size / SLOWEST_RATE)
}

fn failed(code: Code, message: &str, lines: &[String]) -> Diagnostic {
    if log::has_full_disk(lines) {
        return Diagnostic::new(Code::Snapshot, "the host's disk is full").hint("free some space on the host");
    }
    let reason = log::tool_error(lines).or_else(|| log::reason(lines));
    reason.or(lines.last().cloned()).into_iter().fold(Diagnostic::new(code, message), Diagnostic::cause)
}

impl Host {
    /// Runs etcd's restore tool into an instance's folders, which must not have been used.
    pub async fn fill(&self, filling: &Filling, supply: Supply<'_>, pace: Pace<'_>) -> Result<(), Diagnostic> {
        let Filling { instance, release, source, .. } = filling;
        for dir in instance.data_folders() {
            let (root, name) = split(&dir);
            self.has_written(root);
            let entries = [Entry { path: name.to_owned(), kind: Kind::Folder }];
            self.docker.make_folder(root).await?.write(&entries, instance.owner, Overwrite::SameKind).await?;
        }
        let log = instance.wal_dir.iter().map(|dir| (dir.as_str(), 0));
        let writes: Vec<_> = [(instance.data_dir.as_str(), source.size)].into_iter().chain(log).collect();
        let (path, own_size, fetcher) = match supply {
            Supply::Upload(_) => (SNAPSHOT.to_owned(), source.size, None),
            Supply::Fetched(id) => (format!("{}/{}", FETCHED_FILE.0, FETCHED_FILE.1), 0, Some(id)),
        };
        self.check_room_for_work(own_size, &writes).await?;

        let command = restore_command(filling, path);
        let job = Job {
            image: &release.image,
            command,
            owner: instance.owner,
            folders: instance.data_folders(),
            volumes_from: fetcher.map(str::to_owned),
            has_network: true,
        };
        let work = self.docker.work(job).await?;
        let tool = release.version.restore_tool();
        if !work.files().has(tool.trim_start_matches('/')).await? {
            let message = format!("{} has no {tool}, which restores snapshots in this version", release.image);
            return Err(Diagnostic::new(Code::Image, message).hint("name an image that has it, such as etcd's own"));
        }
        if let Supply::Upload(from) = supply {
            let length = from.metadata().map_err(|error| Diagnostic::new(Code::Snapshot, error.to_string()))?.len();
            let item = Item::File { path: SNAPSHOT.to_owned(), from, range: 0..length, extra: Vec::new() };
            work.files().upload(&[item], instance.owner, Overwrite::SameKind, pace).await?;
        }
        if let Outcome::Failed(lines) = work.run(None, time_for(source.size, pace.stall)).await? {
            return Err(failed(Code::Snapshot, "etcd's restore tool failed", &lines));
        }
        self.docker.end_work().await?;
        OptionFuture::from(fetcher.map(|id| self.docker.delete(id))).await.transpose().map(drop)
    }

    pub async fn read_log(
        &self,
        instance: &MemberInstance,
        scratch: Scratch<'_>,
        pace: Pace<'_>,
    ) -> Result<Position, Diagnostic> {
        lock(&self.memory).log = None;
        let archive = self.download_log(instance, scratch, pace).await?;
        let log = wal::read(&archive)?;
        let end = log.end;
        lock(&self.memory).log = Some((instance.member_id, log, archive));
        Ok(end)
    }

    /// Whether the log in an instance's folders is that member's. It downloads the log, so it is a last resort.
    pub(super) async fn has_log_of(&self, instance: &MemberInstance) -> Result<bool, Diagnostic> {
        let unwritable = |error| Diagnostic::new(Code::State, format!("can't make a temporary file: {error}"));
        let pace = Pace { stall: Duration::from_secs(20), progress: &|_, _| {} };
        match self.download_log(instance, &|| tempfile::tempfile().map_err(unwritable), pace).await {
            Err(diagnostic) if diagnostic.code == Code::DataLost => Ok(false),
            archive => Ok(wal::owner(&archive?) == Some(instance.member_id)),
        }
    }

    /// The database of a stopped member with its whole log applied, and where that log ends. Its own folders are only read.
    ///
    /// It uses the log from the last `read_log`, which must have come after the stop, if that was of this member.
    pub async fn salvage(
        &self,
        instance: &MemberInstance,
        release: &Release,
        scratch: Scratch<'_>,
        pace: Pace<'_>,
    ) -> Result<(File, Position), Diagnostic> {
        if lock(&self.memory).log.as_ref().is_none_or(|(owner, ..)| *owner != instance.member_id) {
            self.read_log(instance, scratch, pace).await?;
        }
        let read = lock(&self.memory).log.take();
        let (_, log, log_archive) = read.ok_or_else(|| Diagnostic::new(Code::Internal, "its log hasn't been read"))?;
        let snap_archive = self.download(&instance.snap_path(), Coding::Plain, scratch, pace).await?;
        let files = wal::parts(&snap_archive).map_err(|error| Diagnostic::new(Code::Snapshot, error.to_string()))?;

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
        self.check_room_for_work(size, &[]).await?;

        let command = [
            "/usr/local/bin/etcd",
            "--force-new-cluster",
            &format!("--data-dir=/{COPY}"),
            // A full quota would turn away writes that were acknowledged under a larger one.
            &format!("--quota-backend-bytes={}", size.saturating_mul(2).max(2 << 30)),
        ];
        let command = command.map(str::to_owned).into_iter().chain(release.flag()).collect();
        let job = Job {
            image: &release.image,
            command,
            owner: Owner::default(),
            folders: Vec::new(),
            volumes_from: None,
            has_network: false,
        };
        let work = self.docker.work(job).await?;
        work.files().upload(&items, Owner::default(), Overwrite::SameKind, pace).await?;
        drop(items);
        drop((snap_archive, log_archive));
        if let Outcome::Failed(lines) = work.run(Some(log::READY), time_for(size, pace.stall)).await? {
            return Err(failed(Code::BadSnapshot, "etcd can't open a copy of its data", &lines));
        }
        let database = scratch()?;
        let length = work.files().download_file(&format!("{COPY}/member/snap/db"), &database, pace).await?;
        self.docker.end_work().await?;
        length
            .map(|_| (database, log.end))
            .ok_or_else(|| Diagnostic::new(Code::BadSnapshot, "its data has no database"))
    }

    /// etcd makes each file of a log at its full size, so up to 128 MB of it are zeros.
    async fn download_log(
        &self,
        instance: &MemberInstance,
        scratch: Scratch<'_>,
        pace: Pace<'_>,
    ) -> Result<File, Diagnostic> {
        self.download(&instance.wal_path(), Coding::Gzip, scratch, pace).await
    }

    async fn download(
        &self,
        path: &str,
        coding: Coding,
        scratch: Scratch<'_>,
        pace: Pace<'_>,
    ) -> Result<File, Diagnostic> {
        let gone = || Diagnostic::new(Code::DataLost, format!("{path} is gone"));
        let (parent, name) = split(path);
        let (folder, archive) = (self.docker.open_folder(parent).await?.ok_or_else(gone)?, scratch()?);
        folder.download_tar(name, coding, &archive, pace).await?.map(|_| archive).ok_or_else(gone)
    }

    /// Checks the room for a work container's own files, and for what it writes to the host's folders.
    pub(super) async fn check_room_for_work(&self, own: u64, writes: &[(&str, u64)]) -> Result<(), Diagnostic> {
        let docker = self.docker.root_folder().await?;
        let writes: Vec<_> = writes.iter().copied().chain(docker.as_deref().map(|folder| (folder, own))).collect();
        self.check_room(&writes).await.map_err(|diagnostic| Diagnostic { code: Code::Snapshot, ..diagnostic })
    }
}

fn restore_command(
    Filling { instance, release, token, founders, bump, .. }: &Filling,
    snapshot: String,
) -> Vec<String> {
    let members: Vec<_> = founders.iter().map(Founder::entry).collect();
    let mut command: Vec<_> = [release.version.restore_tool(), "snapshot", "restore"].map(str::to_owned).into();
    command.extend([
        snapshot,
        // Before 3.5 the tool wants a folder that isn't there, and only root could make ours. This path is not there,
        // and becomes ours once the tool has tidied it.
        format!("--data-dir={}/absent/..", instance.data_dir),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={token}"),
    ]);
    for founder in founders.iter().filter(|founder| founder.member_id == instance.member_id) {
        command.extend([
            format!("--name={}", founder.name),
            format!("--initial-advertise-peer-urls={}", founder.peer_url),
        ]);
    }
    command.extend(instance.wal_dir.is_some().then(|| format!("--wal-dir={}", instance.wal_path())));
    if *bump > 0 && release.version.can_bump_revision() {
        command.extend([format!("--bump-revision={bump}"), "--mark-compacted".to_owned()]);
    }
    command
}
