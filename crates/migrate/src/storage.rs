//! The steps that move keys between the v2 and the v3 store, and the count of those that a step would leave behind.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use super::client::Client;
use super::keys::{self, Entry};
use super::server::{Identity, Launch, Server, not_yet};
use super::stamp::{Stamp, Storage};
use super::v2_store::V2Store;
use super::{Run, files, log};

/// Writes in flight. They share their syncs.
const WRITERS: usize = 32;
/// The first release without the v2 API.
const WITHOUT_V2: EtcdVersion = EtcdVersion::new(3, 6, 0);
const V2_ONLY: &str = "is only in the v2 store";

impl Run<'_> {
    /// Waits until `version` could replay the log, which takes a server that was launched `snapshotting`.
    pub(super) async fn await_snapshot(
        &self,
        server: &mut Server,
        data: &Path,
        version: EtcdVersion,
    ) -> Result<(), Diagnostic> {
        let is_done = async |client: &Client| {
            if log::is_replayable_by(data, version)? {
                return Ok(());
            }
            client.nudge().await?;
            Err(not_yet("its log still has requests of the v2 API"))
        };
        server.until("take a Raft snapshot", is_done).await
    }

    /// Stops a server that was launched `snapshotting`, once a snapshot has all that clients wrote to its v2 store.
    pub(super) async fn stop_for_v2_store(&self, mut server: Server, data: &Path) -> Result<V2Store, Diagnostic> {
        self.await_snapshot(&mut server, data, WITHOUT_V2).await?;
        server.stop(self).await?;
        log::v2_store(data)
    }

    /// Fails with the count of these keys and accounts, unless their loss is allowed.
    pub(super) fn leave_behind(&self, keys: &[(&[u8], &str)], accounts: &[String]) -> Result<(), Diagnostic> {
        let accounts = accounts.iter().map(|name| (name.as_bytes(), "is an account, and those aren't carried over"));
        let lost: Vec<_> = keys.iter().copied().chain(accounts).collect();
        if self.settings.allows_key_loss && !lost.is_empty() {
            self.warn(&format!("{} of the keys are left behind, and only the backup has them", lost.len()));
            return Ok(());
        }
        keys::none_of(&lost, Code::DataLost, "would be left behind")
            .map_err(|diagnostic| diagnostic.hint("move or delete them, or run this again with `--allow key-loss`"))
    }

    /// A snapshot holds no v2 keys, so a lone member gets them again, and one with peers can't.
    pub(super) fn check_v2_keys_can_follow(&self, store: &V2Store, members: usize) -> Result<(), Diagnostic> {
        let stranded = store.keys().filter(|_| members > 1).map(|(entry, _)| (entry.key.as_bytes(), V2_ONLY));
        self.leave_behind(&stranded.collect::<Vec<_>>(), &store.accounts)
    }

    pub(super) async fn convert(&self, version: EtcdVersion, data: &Path) -> Result<(), Diagnostic> {
        let mut server = self.upgraded(self.launch(version, data).snapshotting()).await?;
        // etcdctl writes each key at the revision that was its v2 index, over whatever has that revision.
        let present = server.watch(Client::read_v3).await?;
        let foreign = present.iter().filter(|pair| !keys::is_bookkeeping(pair.key()));
        let foreign: Vec<_> = foreign.map(|pair| (pair.key(), "could be overwritten")).collect();
        keys::none_of(&foreign, Code::Version, "are in the v3 store already, though version.txt says etcd2").map_err(
            |diagnostic| diagnostic.hint("if those are the ones in use, correct version.txt; else delete them"),
        )?;
        let old = self.stop_for_v2_store(server, data).await?;
        self.leave_behind(&[], &old.accounts)?;

        self.begin("copy the keys to the v3 store")?;
        self.tool(&self.programs.path("etcdctl", version)?, &[&"migrate", &"--data-dir", &data]).await?;

        let mut server = self.upgraded(self.launch(version, data)).await?;
        self.begin("compare the two stores, and attach the lease")?;
        let directory = format!("{}/", self.settings.ttl_directory.trim_end_matches('/'));
        let lease = async |client: &Client| {
            // etcdctl leaves out what the v2 API hides.
            let hidden = stream::iter(old.keys().filter(|(entry, _)| entry.key.contains("/_"))).map(Ok);
            hidden
                .try_for_each_concurrent(WRITERS, |(it, value)| client.put(it.key.as_bytes(), value.as_bytes(), 0))
                .await?;
            let new = client.read_v3().await?;
            let values: BTreeMap<_, _> = new.iter().map(|pair| (pair.key(), pair.value())).collect();
            let lost = old.keys().filter(|(it, value)| values.get(it.key.as_bytes()) != Some(&value.as_bytes()));
            let lost: Vec<_> = lost.map(|(entry, _)| (entry.key.as_bytes(), "is missing or differs")).collect();
            keys::none_of(&lost, Code::Etcd, "didn't reach the v3 store")?;

            let lasting = old.keys().filter(|(it, _)| it.ttl.is_some() && !it.key.starts_with(&directory)).count();
            if lasting > 0 {
                self.warn(&format!("{lasting} of the keys with a TTL are outside {directory}, and will never expire"));
            }
            let expiring: Vec<_> = new.iter().filter(|pair| pair.key().starts_with(directory.as_bytes())).collect();
            if expiring.is_empty() {
                return Ok(());
            }
            let lease = client.grant(keys::LIFETIME).await?;
            let pairs = stream::iter(expiring).map(Ok);
            pairs.try_for_each_concurrent(WRITERS, |pair| client.put(pair.key(), pair.value(), lease)).await
        };
        server.watch(lease).await?;
        server.stop(self).await
    }

    pub(super) async fn rebuild(&self, from: Stamp, to: EtcdVersion, data: &Path) -> Result<(), Diagnostic> {
        let mut server = self.readable(self.launch(from.version, data).snapshotting()).await?;
        let identity = self.identity_among(&server.until("list its members", Client::members).await?)?;
        self.begin("read the keys")?;
        let (pairs, mut accounts) = match from.version.major {
            ..3 => (Vec::new(), Vec::new()),
            _ => (server.watch(Client::read_v3).await?, server.watch(Client::accounts).await?),
        };
        let mut store = self.stop_for_v2_store(server, data).await?;
        accounts.append(&mut store.accounts);

        // A conversion leaves copies in the store that it came from. Those with no twin may have been deleted since.
        let in_v2: BTreeSet<_> = store.keys().map(|(entry, _)| entry.key.as_bytes()).collect();
        let in_v3: BTreeSet<_> =
            pairs.iter().map(etcd_client::KeyValue::key).filter(|key| !keys::is_bookkeeping(key)).collect();
        let entries = if from.storage == Storage::Etcd2 {
            let stranded = in_v3.difference(&in_v2).map(|key| (*key, "is only in the v3 store"));
            self.leave_behind(&stranded.collect::<Vec<_>>(), &accounts)?;
            store.entries
        } else {
            self.leave_behind(&in_v2.difference(&in_v3).map(|key| (*key, V2_ONLY)).collect::<Vec<_>>(), &accounts)?;
            keys::for_v2(&pairs.iter().map(|pair| (pair.key(), pair.value(), pair.lease())).collect::<Vec<_>>())?
        };
        files::remove(&self.folder.copy())?;
        self.write_v2(to, identity, &entries).await
    }

    /// Writes to the v2 store of the folder's copy.
    pub(super) async fn write_v2(
        &self,
        version: EtcdVersion,
        identity: Identity,
        entries: &[Entry],
    ) -> Result<(), Diagnostic> {
        let copy = self.folder.copy();
        let mut server = self.upgraded(Launch { identity, serves_v2: true, ..self.launch(version, &copy) }).await?;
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
