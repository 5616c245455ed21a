//! Carries out one step of the route on a data folder.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use quorate_core::model::{Code, Diagnostic, EtcdVersion, WayBack};

use super::client::{Client, Member};
use super::process::{Process, variables};
use super::route::Step;
use super::server::{Identity, Launch, Server, not_yet};
use super::v2_store::V2Store;
use super::{Run, files, log};

/// How long a member stays after it has finished, since the others need it for their quorum.
const LINGER: Duration = Duration::from_secs(5);
/// Ends a member's name while it waits to take its snapshot, which tells the others that no client can reach it.
const WAITING: &str = "-migrating";

async fn revision_of(snapshot: &Path) -> Result<u64, Diagnostic> {
    let file = std::fs::File::open(snapshot).map_err(files::cant("read", snapshot))?;
    Ok(quorate_adapters::snapshot::contents(&file).await?.revision)
}

impl Run<'_> {
    /// A restore or a rebuild leaves its result as the folder's copy. The other steps change `data`.
    pub async fn step(&self, step: Step, data: &Path) -> Result<(), Diagnostic> {
        match step {
            Step::Pass(version) => {
                let launch = self.launch(version, data);
                let has_v2_next = version.next_minor().is_none_or(EtcdVersion::has_v2_api);
                let mut server = self.upgraded(if has_v2_next { launch } else { launch.snapshotting() }).await?;
                self.linger(&mut server).await?;
                self.stop_for_next_minor(server, version, data).await
            }
            // A member snapshots what it replays, so this needs no quorum.
            Step::Snapshot(version) => {
                let mut server = Server::spawn(self, self.launch(version, data).snapshotting()).await?;
                let is_done = || log::is_replayable_by(data, version.next_minor().unwrap_or(version));
                let is_done_or_answers =
                    async |client: &Client| if is_done()? { Ok(()) } else { client.versions().await.map(drop) };
                server.until("take a Raft snapshot", is_done_or_answers).await?;
                if !is_done()? {
                    server.recognise(data).await?;
                }
                self.stop_for_next_minor(server, version, data).await
            }
            Step::Convert(version) => Box::pin(self.convert(version, data)).await,
            Step::Restore { from, to } => Box::pin(self.restore(from, to, data)).await,
            Step::Rebuild { from, to } => Box::pin(self.rebuild(from, to, data)).await,
        }
    }

    /// Stops a server once the minor above can run on its data.
    async fn stop_for_next_minor(
        &self,
        mut server: Server,
        version: EtcdVersion,
        data: &Path,
    ) -> Result<(), Diagnostic> {
        let next = version.next_minor().unwrap_or(version);
        self.await_snapshot(&mut server, data, next).await?;
        server.stop(self).await?;
        if version.has_v2_api() && !next.has_v2_api() && !self.converts {
            log::check_v2_store_is_empty(data)?;
        }
        Ok(())
    }

    /// Asks the member itself, which takes its quorum.
    pub async fn count_members(&self, version: EtcdVersion, data: &Path) -> Result<usize, Diagnostic> {
        let mut server = self.readable(self.launch(version, data)).await?;
        let members = server.until("list its members", Client::members).await?;
        server.stop(self).await?;
        Ok(members.len())
    }

    pub(super) fn launch<'a>(&self, version: EtcdVersion, data: &'a Path) -> Launch<'a> {
        Launch { version, data, identity: self.settings.identity(None), serves_v2: false, is_snapshotting: false }
    }

    pub(super) async fn readable(&self, launch: Launch<'_>) -> Result<Server, Diagnostic> {
        let mut server = Server::start(self, launch).await?;
        server.until("answer a read", Client::position).await?;
        Ok(server)
    }

    pub(super) async fn upgraded(&self, launch: Launch<'_>) -> Result<Server, Diagnostic> {
        let version = launch.version;
        let mut server = Server::start(self, launch).await?;
        server.until("take a write", Client::write_version_key).await?;
        // The next release goes by the cluster's version, which rises a moment after the last member has started.
        let has_risen = async |client: &Client| match client.versions().await?.cluster {
            Some(cluster) if cluster.minor() >= version.minor() => Ok(()),
            Some(cluster) => Err(not_yet(format!("it is still {}.{}", cluster.major, cluster.minor))),
            None => Err(not_yet("it isn't decided")),
        };
        server.until("raise the cluster's version", has_risen).await?;
        Ok(server)
    }

    async fn linger(&self, server: &mut Server) -> Result<(), Diagnostic> {
        if self.has_peers.get() && server.until("list its members", Client::members).await?.len() > 1 {
            tokio::time::sleep(LINGER).await;
        }
        Ok(())
    }

    pub(super) async fn tool(&self, program: &Path, args: &[&dyn AsRef<OsStr>]) -> Result<(), Diagnostic> {
        let mut command = Process::command(program)?;
        for (name, _) in variables("ETCDCTL_").chain(variables("ETCDUTL_")) {
            command.env_remove(name);
        }
        command.args(args).env("ETCDCTL_API", "3");
        let name = program.file_name().unwrap_or_default().display().to_string();
        Process::start(command, name, self.folder.work().join("tool.log"), self.lock)?.succeed().await
    }

    async fn restore(&self, from: EtcdVersion, to: EtcdVersion, data: &Path) -> Result<(), Diagnostic> {
        // After a conversion the v3 store has them all.
        let keeps_v2_keys = from.has_v2_api() && !self.converts;
        let mut launch = Launch { is_snapshotting: keeps_v2_keys, ..self.launch(from, data) };
        if self.has_peers.get() {
            launch.identity.name += WAITING;
        }
        let mut server = self.readable(launch).await?;
        let members = server.until("list its members", Client::members).await?;
        let identity = self.identity_among(&members)?;
        let all_wait = async |client: &Client| {
            let serving = client.members().await?.into_iter().find(|member| !member.name.ends_with(WAITING));
            serving.map_or(Ok(()), |member| Err(not_yet(format!("{} isn't being migrated", member.name))))
        };
        if members.len() > 1 {
            self.begin("wait for the other members")?;
            server.until("find the other members", all_wait).await?;
        }
        let (etcdctl, url) = (self.programs.path("etcdctl", from)?, server.client.url.clone());
        if from.way_back_to(to) == Some(WayBack::DowngradeCall) {
            self.lower_storage_version(&mut server, &etcdctl, to).await?;
        }

        self.begin("take a snapshot")?;
        let snapshot = self.folder.work().join("snapshot.db");
        let save = async |client: &Client| {
            // An expiring lease can still move the revision. The file tells, for faster members may have left by then.
            loop {
                let before = client.position().await?;
                self.tool(&etcdctl, &[&"--endpoints", &url, &"snapshot", &"save", &snapshot]).await?;
                if members.len() == 1 || revision_of(&snapshot).await? <= before.1.unsigned_abs() {
                    return Ok(before);
                }
            }
        };
        let (cluster, revision) = server.watch(save).await?;
        self.linger(&mut server).await?;
        if members.len() > 1 {
            // A name that a killed run left behind says nothing of what has been started there since.
            server.watch(all_wait).await?;
        }
        let v2 = if keeps_v2_keys {
            self.stop_for_v2_store(server, data).await?
        } else {
            server.stop(self).await.map(|()| V2Store::default())?
        };
        self.check_v2_keys_can_follow(&v2, members.len())?;

        self.begin(&format!("restore the snapshot with {to}"))?;
        // Members whose snapshots differ get different cluster ids, and so never mistake their data for the same.
        let token = if members.len() > 1 { format!("migrate-{cluster:x}-{revision}") } else { "etcd-cluster".into() };
        let flags = [
            ("name", &identity.name),
            ("initial-advertise-peer-urls", &identity.peer_urls),
            ("initial-cluster", &identity.cluster),
            ("initial-cluster-token", &token),
        ];
        let [name, urls, cluster, token] = flags.map(|(name, value)| format!("--{name}={value}"));
        let copy = self.folder.copy();
        files::remove(&copy)?;
        let args: [&dyn AsRef<OsStr>; _] =
            [&"snapshot", &"restore", &snapshot, &"--data-dir", &copy, &name, &urls, &cluster, &token];
        self.tool(&self.programs.restorer(to)?, &args).await?;
        if members.len() > 1 || v2.entries.is_empty() {
            return Ok(());
        }
        self.write_v2(to, identity, &v2.entries).await
    }

    /// From 3.6 on, a snapshot names its storage version, and an older release refuses a newer one.
    async fn lower_storage_version(
        &self,
        server: &mut Server,
        etcdctl: &Path,
        to: EtcdVersion,
    ) -> Result<(), Diagnostic> {
        self.begin("lower the storage version")?;
        let (url, minor) = (server.client.url.clone(), format!("{}.{}", to.major, to.minor));
        // Another member, or a run that was killed, may have asked already. etcd refuses until the cluster's version has
        // risen to its own, and until an earlier downgrade has ended.
        let ask = async |client: &Client| {
            if client.downgrade().await?.is_some_and(|target| target.minor() == to.minor()) {
                return Ok(());
            }
            let asked = self.tool(etcdctl, &[&"--endpoints", &url, &"downgrade", &"enable", &minor]).await;
            asked.map_err(|diagnostic| not_yet(diagnostic.to_string()))
        };
        server.until("accept the downgrade", ask).await?;
        let is_lowered = async |client: &Client| {
            let versions = client.versions().await?;
            let is_old = |version: EtcdVersion| version.minor() <= to.minor();
            let is_done = versions.cluster.is_some_and(is_old) && versions.storage.is_none_or(is_old);
            if is_done { Ok(()) } else { Err(not_yet("it is as it was")) }
        };
        server.until("lower its storage version", is_lowered).await
    }

    /// Who the member is to be in a fresh folder.
    pub(super) fn identity_among(&self, members: &[Member]) -> Result<Identity, Diagnostic> {
        let listed = self.settings.listed_members();
        if listed != members.len() {
            let count = members.len();
            let message = format!("the cluster's member list has {count}, and --initial-cluster has {listed}");
            return Err(Diagnostic::new(Code::Usage, message).hint("list every member in --initial-cluster"));
        }
        Ok(self.settings.identity(members.first().filter(|_| listed == 1).map(|member| &member.peer_urls[..])))
    }
}
