//! Carries out one step of the road on a data folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::client::{Client, Member};
use super::process::{Process, variables};
use super::road::Step;
use super::server::{Identity, Launch, Server, not_yet};
use super::stamp::{Stamp, Storage};
use super::{Run, files, keys};
use crate::model::{Code, EtcdVersion, Trouble, WayBack};

/// Writes in flight. They share their syncs.
const WRITERS: usize = 32;
/// How long a member stays after it has finished, since the others need it for their quorum.
const LINGER: Duration = Duration::from_secs(5);
/// Ends a member's name while it waits to take its snapshot, which tells the others that no client can reach it.
const WAITING: &str = "-migrating";

async fn revision_of(snapshot: &Path) -> Result<u64, Trouble> {
    let file = std::fs::File::open(snapshot).map_err(files::cant("read", snapshot))?;
    Ok(crate::snapshot::contents(&file).await?.revision)
}

impl Run<'_> {
    /// A restore or a rebuild leaves its result as the folder's copy. The other steps change `data`.
    pub async fn step(&self, step: Step, data: &Path) -> Result<(), Trouble> {
        match step {
            Step::Pass(version) => {
                let mut server = self.upgraded(self.launch(version, data)).await?;
                self.linger(&mut server).await?;
                server.stop(self).await
            }
            Step::Convert(version) => Box::pin(self.convert(version, data)).await,
            Step::Restore { from, to } => Box::pin(self.restore(from, to, data)).await,
            Step::Rebuild { from, to } => Box::pin(self.rebuild(from, to, data)).await,
        }
    }

    /// Asks the member itself, which takes its quorum.
    pub async fn count_members(&self, version: EtcdVersion, data: &Path) -> Result<usize, Trouble> {
        let mut server = self.readable(self.launch(version, data)).await?;
        let members = server.until("list its members", Client::members).await?;
        server.stop(self).await?;
        Ok(members.len())
    }

    fn launch<'a>(&self, version: EtcdVersion, data: &'a Path) -> Launch<'a> {
        Launch { version, data, identity: self.settings.identity(None), serves_v2: false }
    }

    async fn readable(&self, launch: Launch<'_>) -> Result<Server, Trouble> {
        let mut server = Server::start(self, launch).await?;
        server.until("answer a read", Client::position).await?;
        Ok(server)
    }

    async fn upgraded(&self, launch: Launch<'_>) -> Result<Server, Trouble> {
        let version = launch.version;
        let mut server = Server::start(self, launch).await?;
        server.until("take a write", Client::write_version_key).await?;
        // The next release goes by the cluster's version, which rises a moment after the last member has started.
        let has_risen = async |client: &Client| match client.versions().await?.cluster {
            Some(cluster) if cluster.line() >= version.line() => Ok(()),
            Some(cluster) => Err(not_yet(format!("it is still {}.{}", cluster.major, cluster.minor))),
            None => Err(not_yet("it isn't decided")),
        };
        server.until("raise the cluster's version", has_risen).await?;
        Ok(server)
    }

    async fn linger(&self, server: &mut Server) -> Result<(), Trouble> {
        if self.has_peers.get() && server.until("list its members", Client::members).await?.len() > 1 {
            tokio::time::sleep(LINGER).await;
        }
        Ok(())
    }

    async fn tool(&self, program: &Path, args: &[&dyn AsRef<OsStr>]) -> Result<(), Trouble> {
        let mut command = Process::command(program)?;
        for (name, _) in variables("ETCDCTL_").chain(variables("ETCDUTL_")) {
            command.env_remove(name);
        }
        command.args(args).env("ETCDCTL_API", "3");
        let name = program.file_name().unwrap_or_default().display().to_string();
        Process::start(command, name, self.folder.work().join("tool.log"), self.lock)?.succeed().await
    }

    async fn convert(&self, version: EtcdVersion, data: &Path) -> Result<(), Trouble> {
        let mut server = self.upgraded(self.launch(version, data)).await?;
        // etcdctl writes each key at the revision that was its v2 index, over whatever has that revision.
        let present = server.watch(Client::read_v3).await?;
        let foreign = present.iter().filter(|pair| !keys::is_bookkeeping(pair.key()));
        let foreign: Vec<_> = foreign.map(|pair| (pair.key(), "could be overwritten")).collect();
        keys::none_of(&foreign, Code::Version, "are in the v3 store already, though version.txt says etcd2")
            .map_err(|trouble| trouble.hint("if those are the ones in use, correct version.txt; else delete them"))?;
        server.stop(self).await?;

        self.begin("copy the keys to the v3 store")?;
        self.tool(&self.programs.path("etcdctl", version)?, &[&"migrate", &"--data-dir", &data]).await?;

        let mut server = self.upgraded(Launch { serves_v2: true, ..self.launch(version, data) }).await?;
        self.begin("compare the two stores, and attach the lease")?;
        let directory = format!("{}/", self.settings.ttl_directory.trim_end_matches('/'));
        let lease = async |client: &Client| {
            let (old, new) = (client.read_v2().await?, client.read_v3().await?);
            let values: BTreeMap<_, _> = new.iter().map(|pair| (pair.key(), pair.value())).collect();
            let old: Vec<_> = old.iter().filter_map(|entry| Some((entry, entry.value.as_ref()?))).collect();
            let lost = old.iter().filter(|(it, value)| values.get(it.key.as_bytes()) != Some(&value.as_bytes()));
            let lost: Vec<_> = lost.map(|(entry, _)| (entry.key.as_bytes(), "is missing or differs")).collect();
            keys::none_of(&lost, Code::Etcd, "didn't reach the v3 store")?;

            let lasting = old.iter().filter(|(it, _)| it.ttl.is_some() && !it.key.starts_with(&directory)).count();
            if lasting > 0 {
                self.warn(&format!("{lasting} of the keys with a TTL are outside {directory}, and will never expire"));
            }
            let expiring: Vec<_> = new.iter().filter(|pair| pair.key().starts_with(directory.as_bytes())).collect();
            if expiring.is_empty() {
                return Ok(());
            }
            let lease = client.grant(keys::LIFETIME).await?;
            stream::iter(expiring).map(Ok).try_for_each_concurrent(WRITERS, |pair| client.attach(pair, lease)).await
        };
        server.watch(lease).await?;
        server.stop(self).await
    }

    async fn restore(&self, from: EtcdVersion, to: EtcdVersion, data: &Path) -> Result<(), Trouble> {
        let mut launch = self.launch(from, data);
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
        server.stop(self).await?;

        self.begin(&format!("restore the snapshot with {to}"))?;
        // Members whose snapshots differ get different cluster ids, and so never mistake their data for the same.
        let token = if members.len() > 1 { format!("migrate-{cluster:x}-{revision}") } else { "etcd-cluster".into() };
        let flags = [
            ("name", identity.name),
            ("initial-advertise-peer-urls", identity.peer_urls),
            ("initial-cluster", identity.cluster),
            ("initial-cluster-token", token),
        ];
        let [name, urls, cluster, token] = flags.map(|(name, value)| format!("--{name}={value}"));
        let copy = self.folder.copy();
        files::remove(&copy)?;
        let args: [&dyn AsRef<OsStr>; _] =
            [&"snapshot", &"restore", &snapshot, &"--data-dir", &copy, &name, &urls, &cluster, &token];
        self.tool(&self.programs.restorer(to)?, &args).await
    }

    /// From 3.6 on, a snapshot names its storage version, and an older release refuses a newer one.
    async fn lower_storage_version(&self, server: &mut Server, etcdctl: &Path, to: EtcdVersion) -> Result<(), Trouble> {
        self.begin("lower the storage version")?;
        let (url, line) = (server.client.url.clone(), format!("{}.{}", to.major, to.minor));
        // Another member, or a run that was killed, may have asked already. etcd refuses until the cluster's version has
        // risen to its own, and until an earlier downgrade has ended.
        let ask = async |client: &Client| {
            if client.downgrade().await?.is_some_and(|target| target.line() == to.line()) {
                return Ok(());
            }
            let asked = self.tool(etcdctl, &[&"--endpoints", &url, &"downgrade", &"enable", &line]).await;
            asked.map_err(|trouble| not_yet(trouble.to_string()))
        };
        server.until("accept the downgrade", ask).await?;
        let is_lowered = async |client: &Client| {
            let versions = client.versions().await?;
            let is_old = |version: EtcdVersion| version.line() <= to.line();
            let is_done = versions.cluster.is_some_and(is_old) && versions.storage.is_none_or(is_old);
            if is_done { Ok(()) } else { Err(not_yet("it is as it was")) }
        };
        server.until("lower its storage version", is_lowered).await
    }

    /// Who the member is to be in a fresh folder.
    fn identity_among(&self, members: &[Member]) -> Result<Identity, Trouble> {
        let listed = self.settings.listed_members();
        if listed != members.len() {
            let count = members.len();
            let message = format!("the cluster's member list has {count}, and --initial-cluster has {listed}");
            return Err(Trouble::new(Code::Usage, message).hint("list every member in --initial-cluster"));
        }
        Ok(self.settings.identity(members.first().filter(|_| listed == 1).map(|member| &member.peer_urls[..])))
    }

    async fn rebuild(&self, from: Stamp, to: EtcdVersion, data: &Path) -> Result<(), Trouble> {
        let serves_v2 = from.storage == Storage::Etcd2;
        let mut server = self.readable(Launch { serves_v2, ..self.launch(from.version, data) }).await?;
        let identity = self.identity_among(&server.until("list its members", Client::members).await?)?;
        self.begin("read the keys")?;
        let entries = if serves_v2 {
            server.watch(Client::read_v2).await?
        } else {
            let pairs = server.watch(Client::read_v3).await?;
            keys::for_v2(&pairs.iter().map(|pair| (pair.key(), pair.value(), pair.lease())).collect::<Vec<_>>())?
        };
        server.stop(self).await?;

        let copy = self.folder.copy();
        files::remove(&copy)?;
        let mut server = self.upgraded(Launch { version: to, data: &copy, identity, serves_v2: true }).await?;
        self.begin("write the keys")?;
        let (directories, files): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| entry.value.is_none());
        let write = async |client: &Client| {
            for directory in directories {
                client.write_v2(directory).await?;
            }
            stream::iter(files).map(Ok).try_for_each_concurrent(WRITERS, |entry| client.write_v2(entry)).await
        };
        server.watch(write).await?;
        server.stop(self).await
    }
}
