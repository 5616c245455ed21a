//! The keys that some prefixes had, from etcd's own history or from the backups.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quorate_adapters::etcd::watch::KeyValue;
use quorate_adapters::snapshot::changes::{Moment, Point, show_time};
use quorate_adapters::snapshot::{Checked, Identities, live_keys, unwritable};
use quorate_core::model::{Code, Diagnostic, Source};

use super::cluster::Running;
use super::{Prefixes, Wishes};
use crate::backup::Backups;
use crate::backup::changes::Fetcher;
use crate::backup::latest::LATEST;

/// Where the keys come from.
pub enum From {
    Point(Point),
    Snapshot(PathBuf),
}

pub(super) struct Past {
    pub keys: BTreeMap<Vec<u8>, Value>,
    pub values: Arc<Values>,
    pub revision: u64,
    /// Where they are from, for a sentence.
    pub title: String,
    /// Of the snapshot that they were read from.
    name: Option<String>,
}

impl Past {
    /// How a later run names the same data, where "10m ago" or `latest` would by then mean other data.
    pub fn flag(&self, from: &From) -> Option<String> {
        match from {
            From::Point(Point::Time(time)) => Some(format!("--at {time}")),
            From::Snapshot(wanted) if wanted.ends_with(LATEST) => Some(format!("--from {}", self.name.as_ref()?)),
            _ => None,
        }
    }
}

/// A value's place among the [`Values`], and its lease.
#[derive(Clone, Copy)]
pub(super) struct Value {
    offset: u64,
    pub length: usize,
    pub lease: i64,
}

/// A nameless file, since a prefix can hold most of a database.
pub(super) struct Values {
    file: File,
    end: AtomicU64,
    folder: PathBuf,
}

impl Values {
    fn add(&self, KeyValue { value, lease, .. }: &KeyValue) -> Result<Value, Diagnostic> {
        let offset = self.end.fetch_add(value.len() as u64, Ordering::Relaxed);
        self.file.write_all_at(value, offset).map_err(|error| unwritable(&self.folder, &error))?;
        Ok(Value { offset, length: value.len(), lease: *lease })
    }

    pub fn get(&self, value: Value) -> Result<Vec<u8>, Diagnostic> {
        let mut bytes = vec![0; value.length];
        let reading = self.file.read_exact_at(&mut bytes, value.offset);
        reading.map(|()| bytes).map_err(|error| unwritable(&self.folder, &error))
    }
}

impl Backups<'_> {
    pub(super) async fn past(&self, running: &Running, wishes: &Wishes) -> Result<Past, Diagnostic> {
        let Wishes { from, prefixes, identities, .. } = wishes;
        let checked = match from {
            From::Snapshot(wanted) => Box::pin(self.open_snapshot(wanted, identities)).await?,
            From::Point(point) => match Box::pin(self.at_point(running, *point, prefixes, identities)).await? {
                Ok(past) => return Ok(past),
                Err(replayed) => replayed,
            },
        };
        if !wishes.allow_other_cluster {
            check_owner(running, &checked.source)?;
        }
        let (values, source) = (self.values()?, &checked.source);
        let (spool, prefixes) = (Arc::clone(&values), prefixes.clone());
        let keys = live_keys(&checked, move |_, kv| prefixes.cover(&kv.key).then(|| spool.add(kv))).await?;
        let keys = keys.into_iter().map(|(key, value)| Ok((key, value?))).collect::<Result<_, Diagnostic>>()?;
        Ok(Past { keys, values, revision: source.revision, title: source.title(), name: Some(source.name.clone()) })
    }

    /// The keys from etcd's own history if that has the point, and else a snapshot of it.
    async fn at_point(
        &self,
        running: &Running,
        point: Point,
        prefixes: &Prefixes,
        identities: &Identities,
    ) -> Result<Result<Past, Checked>, Diagnostic> {
        if let Point::Revision(revision) = point
            && let Some(past) = self.in_history(running, prefixes, revision, None).await?
        {
            return Ok(Ok(past));
        }
        let holdings = self.holdings().await;
        self.warn_of_unread(&holdings.diagnostics());
        let fetcher = Fetcher(self, &holdings);
        let archive = fetcher.archive(identities);
        let newest = running.observed.answers.values().map(|answer| answer.revision).max().unwrap_or_default();
        let moment = archive.find(point, self.current_history()).await.map_err(|diagnostic| match point {
            Point::Revision(revision) if revision > newest => diagnostic.cause(format!("etcd is at revision {newest}")),
            Point::Revision(_) => diagnostic.cause("etcd has compacted it"),
            _ => diagnostic.hint("`--revision` needs no backup while etcd has it; `quorate keys log` shows them"),
        })?;
        let Moment { history, revision, time } = moment;
        if history.etcd == running.id
            && time.is_some()
            && let Some(past) = self.in_history(running, prefixes, revision, time).await?
        {
            return Ok(Ok(past));
        }
        self.replay_from(&archive, moment).await.map(Err)
    }

    async fn in_history(
        &self,
        running: &Running,
        prefixes: &Prefixes,
        revision: u64,
        time: Option<i64>,
    ) -> Result<Option<Past>, Diagnostic> {
        let (values, mut keys) = (self.values()?, BTreeMap::new());
        for prefix in &prefixes.0 {
            let mut keep = |kv: KeyValue| values.add(&kv).map(|value| _ = keys.insert(kv.key, value));
            if !running.etcd().read_prefix(prefix, revision, &mut keep).await? {
                return Ok(None);
            }
        }
        let time = time.map(|time| format!(", at {}", show_time(time))).unwrap_or_default();
        let title = format!("etcd's own history (revision {revision}{time})");
        Ok(Some(Past { keys, values, revision, title, name: None }))
    }

    fn values(&self) -> Result<Arc<Values>, Diagnostic> {
        let store = self.target.snapshots();
        Ok(Arc::new(Values { file: store.scratch()?, end: AtomicU64::new(0), folder: store.path().to_owned() }))
    }
}

/// A snapshot with no description is the cluster's own if it lists a member that the cluster has or had.
fn check_owner(Running { observed, .. }: &Running, source: &Source) -> Result<(), Diagnostic> {
    let former = observed.state.iter().flat_map(|state| state.epochs.former_members.iter().copied());
    let mut members = observed.members.iter().map(|member| member.id).chain(former);
    let is_named = observed.state.as_ref().is_some_and(|state| source.cluster == Some(state.cluster));
    if is_named || members.any(|id| source.members.contains_key(&id)) {
        return Ok(());
    }
    let name = source.cluster_name.as_ref().map(|name| format!(", {name}")).unwrap_or_default();
    Err(Diagnostic::new(Code::OtherCluster, format!("{} is a snapshot of another cluster{name}", source.name))
        .hint("check the snapshot's name, and `--config`")
        .hint("to take the keys from it all the same, add `--allow other-cluster`"))
}
