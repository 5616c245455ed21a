//! Which revisions and times can be restored, going by the names of files and the descriptions of snapshots.

use super::{FileName, History};
use crate::snapshot::{Description, Kind};

/// A snapshot that changes can be replayed onto.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Base {
    pub history: History,
    pub revision: u64,
    /// In milliseconds since 1970.
    pub taken: i64,
}

/// Every revision from `first` to `last` can be restored. Times are milliseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub from: i64,
    pub until: i64,
    pub first: u64,
    pub last: u64,
    pub history: History,
}

impl Base {
    /// An automatic snapshot is none: one from a stopped member's log may hold entries that its cluster never committed.
    pub fn of(description: &Description) -> Option<Self> {
        let history = History { cluster: description.cluster, etcd: description.etcd_cluster_id? };
        let (revision, taken) = (description.revision, description.taken.as_millisecond());
        (description.kind != Kind::Automatic).then_some(Self { history, revision, taken })
    }

    /// Whether a file has changes or times from after this snapshot.
    pub fn needs(&self, file: &FileName) -> bool {
        let is_later = file.last > self.revision || (file.last == self.revision && file.until >= self.taken);
        file.history() == self.history && is_later
    }
}

impl Span {
    pub fn has(&self, revision: u64) -> bool {
        (self.first..=self.last).contains(&revision)
    }

    /// Oldest first. A snapshot with no changes after it is a span of one revision.
    pub fn all(bases: impl IntoIterator<Item = Base>, files: impl IntoIterator<Item = FileName>) -> Vec<Self> {
        let mut runs: Vec<_> = files
            .into_iter()
            .map(|it| Self { history: it.history(), first: it.after, last: it.last, from: it.begun, until: it.until })
            .collect();
        runs = Self::joined(runs);
        let spans = bases.into_iter().map(|Base { history, revision, taken }| {
            let run = runs.iter().find(|run| run.history == history && run.has(revision));
            let (last, from, until) = run.map_or((revision, taken, taken), |run| (run.last, run.from, run.until));
            Self { history, first: revision, last, from: from.max(taken), until: until.max(from).max(taken) }
        });
        Self::joined(spans.collect())
    }

    /// Makes one of those that share a revision. Oldest first.
    pub fn joined(mut spans: Vec<Self>) -> Vec<Self> {
        spans.sort_by_key(|span| (span.history, span.first));
        spans.dedup_by(|next, span| {
            let is_joined = span.history == next.history && next.first <= span.last;
            if is_joined {
                (span.last, span.from) = (span.last.max(next.last), span.from.min(next.from));
                span.until = span.until.max(next.until);
            }
            is_joined
        });
        spans.sort();
        spans
    }
}
