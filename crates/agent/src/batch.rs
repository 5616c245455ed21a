//! The revisions that wait to be written as a segment, and what is known of their times, in milliseconds since 1970.

use std::collections::{BTreeSet, VecDeque};

use quorate_adapters::etcd::watch::{Head, Revision};
use quorate_adapters::snapshot::changes::{Header, Origin};

/// The watch isn't read on while this many bytes wait.
const FULL: usize = 2 << 20;

pub struct Batch {
    header: Header,
    revisions: Vec<Revision>,
    leases: BTreeSet<i64>,
    size: usize,
    /// Reads that showed a revision which the watch has yet to give.
    ahead: VecDeque<Head>,
}

impl Batch {
    /// The cluster is known to have had no later revision before `until`.
    pub fn new(origin: Origin, revision: u64, until: i64) -> Self {
        let header = Header { origin, after: revision, last: revision, since: until, until, written: 0 };
        Self { header, revisions: Vec::new(), leases: BTreeSet::new(), size: 0, ahead: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.revisions.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.size >= FULL
    }

    /// Since when the member is known to have a revision that the watch hasn't given.
    pub fn behind_since(&self) -> Option<i64> {
        self.ahead.front().map(|head| head.asked)
    }

    pub fn push(&mut self, revision: Revision, leases: BTreeSet<i64>) {
        self.header.last = revision.number;
        self.size += revision.size();
        self.revisions.push(revision);
        self.leases.extend(leases);
        self.settle();
    }

    pub fn mark(&mut self, head: Head) {
        self.ahead.push_back(head);
        self.settle();
    }

    fn settle(&mut self) {
        while let Some(head) = self.ahead.front().copied().filter(|head| head.revision <= self.header.last) {
            self.ahead.pop_front();
            self.header.until = self.header.until.max(head.asked);
            if head.revision <= self.header.after {
                self.header.since = self.header.until;
            }
        }
    }

    /// Leaves an empty batch that goes on from this one.
    pub fn take(&mut self, written: i64) -> (Header, Vec<Revision>, BTreeSet<i64>) {
        let Header { origin, last, until, .. } = self.header;
        let next = Self { ahead: std::mem::take(&mut self.ahead), ..Self::new(origin, last, until) };
        let Self { header, revisions, leases, .. } = std::mem::replace(self, next);
        (Header { written, ..header }, revisions, leases)
    }
}

#[cfg(test)]
mod tests {
    use quorate_adapters::snapshot::changes::History;
    use quorate_core::model::{ClusterId, EtcdClusterId, MemberId};

    use super::*;

    #[test]
    fn a_time_counts_only_once_its_revision_has_come() {
        let (cluster, member) = (EtcdClusterId(2), MemberId(3));
        let origin = Origin { history: History { cluster: ClusterId(1), etcd: cluster }, member, recipients: 0 };
        let (mut batch, head) =
            (Batch::new(origin, 5, 100), |revision, asked| Head { cluster, member, revision, asked });
        let times = |batch: &mut Batch| {
            let (Header { after, last, since, until, .. }, ..) = batch.take(0);
            (after, last, since, until)
        };
        for head in [head(5, 200), head(6, 300), head(7, 400)] {
            batch.mark(head);
        }
        batch.push(Revision::new(6, 410), BTreeSet::new());
        assert_eq!((times(&mut batch), batch.behind_since()), ((5, 6, 200, 300), Some(400)));
        assert_eq!(times(&mut batch), (6, 6, 300, 300));
        batch.push(Revision::new(7, 420), BTreeSet::new());
        assert_eq!((times(&mut batch), batch.behind_since()), ((6, 7, 300, 400), None));
    }
}
