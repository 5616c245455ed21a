//! What it takes to make some prefixes as they were.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use quorate_adapters::etcd::Written;
use quorate_adapters::etcd::watch::KeyValue;
use quorate_adapters::snapshot::{Identities, Name};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic};

use super::cluster::Running;
use super::past::{Past, Value};
use super::{From, Prefixes, show};
use crate::backup::Backups;
use crate::host::Depth;

const LEASES_AT_ONCE: usize = 64;

/// What the operator asks for.
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct Wishes {
    pub prefixes: Prefixes,
    pub from: From,
    pub identities: Identities,
    pub no_delete: bool,
    pub no_snapshot: bool,
    pub allow_other_cluster: bool,
    pub allow_empty: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Add,
    Change,
    Delete,
}

/// One key that isn't as it was.
pub struct Edit {
    pub key: Vec<u8>,
    /// Its mod revision when it was read. 0 if it didn't exist.
    pub(super) seen: u64,
    pub(super) wanted: Option<Value>,
    /// `None` while it is still to be written.
    pub outcome: Option<Written>,
}

impl Edit {
    pub fn action(&self) -> Action {
        match (self.seen, self.wanted) {
            (_, None) => Action::Delete,
            (0, _) => Action::Add,
            _ => Action::Change,
        }
    }

    fn lease(&self) -> Option<i64> {
        self.wanted.map(|value| value.lease).filter(|lease| *lease != 0)
    }
}

pub struct Plan {
    pub(super) running: Running,
    pub(super) past: Past,
    /// In the order of their keys.
    pub edits: Vec<Edit>,
    /// The snapshot of the data from before the first write, once there is one.
    pub saved: Option<Name>,
    /// Whether a write has been sent, even one that got no reply.
    pub has_begun: bool,
}

impl Plan {
    pub fn revision(&self) -> u64 {
        self.past.revision
    }

    pub fn source(&self) -> &str {
        &self.past.title
    }

    pub fn with_outcome(&self, outcome: Option<Written>) -> impl Iterator<Item = &Edit> + Clone {
        self.edits.iter().filter(move |edit| edit.outcome == outcome)
    }

    /// Whether anything that is still to be written takes a value away.
    pub fn replaces_data(&self) -> bool {
        self.with_outcome(None).any(|edit| edit.action() != Action::Add)
    }
}

impl Backups<'_> {
    /// Changes nothing.
    pub async fn plan_keys(&self, wishes: &Wishes) -> Result<Plan, Diagnostic> {
        let running = self.running(Depth::Files).await?;
        self.check_idle(&running)?;
        let mut past = self.past(&running, wishes).await?;
        let (mut edits, mut unused) = (Vec::new(), Vec::new());
        for prefix in &wishes.prefixes.0 {
            let had_keys = past.keys.range(prefix.clone()..).next().is_some_and(|(key, _)| key.starts_with(prefix));
            let mut count = 0;
            let mut compare = |KeyValue { key, mod_revision, value, lease, .. }| {
                count += 1;
                let wanted = past.keys.remove(&key);
                let is_right = match wanted {
                    Some(it) => (it.lease, it.length) == (lease, value.len()) && past.values.get(it)? == value,
                    None => wishes.no_delete,
                };
                edits.extend((!is_right).then_some(Edit { key, seen: mod_revision, wanted, outcome: None }));
                Ok(())
            };
            running.etcd().read_prefix(prefix, 0, &mut compare).await?;
            match count {
                _ if had_keys => {}
                1.. if wishes.allow_empty => {}
                1.. if !wishes.no_delete => return Err(would_be_emptied(prefix, count, &past)),
                _ => unused.push(format!("no key begins with {} in {}", show(prefix), past.title)),
            }
        }
        if unused.len() == wishes.prefixes.0.len() && !wishes.allow_empty {
            return Err(Diagnostic::new(Code::Usage, unused.join("; "))
                .hint("check the prefix and the point; `quorate keys log` shows the changes"));
        }
        for text in &unused {
            self.ui.tell(Event::Warning(text));
        }
        let missing = std::mem::take(&mut past.keys).into_iter();
        edits.extend(missing.map(|(key, value)| Edit { key, seen: 0, wanted: Some(value), outcome: None }));
        edits.sort_by(|a, b| a.key.cmp(&b.key));
        leave_out_ended_leases(&running, &mut edits).await?;
        Ok(Plan { running, past, edits, saved: None, has_begun: false })
    }
}

/// A key with a lease says that its owner is alive, so it must not outlast that lease.
async fn leave_out_ended_leases(running: &Running, edits: &mut [Edit]) -> Result<(), Diagnostic> {
    let leases: BTreeSet<_> = edits.iter().filter_map(Edit::lease).collect();
    let asking =
        stream::iter(leases).map(|id| async move { running.etcd().granted_ttl(id).await.map(|ttl| (id, ttl)) });
    let ttls: BTreeMap<_, _> = asking.buffer_unordered(LEASES_AT_ONCE).try_collect().await?;
    for edit in edits.iter_mut().filter(|edit| edit.lease().is_some_and(|id| ttls.get(&id) == Some(&0))) {
        edit.outcome = Some(Written::LeaseEnded);
    }
    Ok(())
}

fn would_be_emptied(prefix: &[u8], count: usize, past: &Past) -> Diagnostic {
    let message = format!("every key that begins with {} would be deleted", show(prefix));
    Diagnostic::new(Code::DataLost, message)
        .cause(format!("it has {count} now, and none in {}", past.title))
        .hint("check the point; `quorate keys log` shows the changes")
        .hint("to empty it all the same, add `--allow empty`")
}
