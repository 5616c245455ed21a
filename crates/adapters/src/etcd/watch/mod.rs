//! The stream of a member's revisions, each whole and none left out.
//!
//! etcd serves a watch that is up to date with a message for each revision. One that is behind gets a batch every
//! 100 ms, of 1,000 revisions at most, so it would never catch up with a member that makes more than 10,000 a second.
//! Several watches are then opened, each from where the first batch of the one before it ends.

mod assembly;
mod events;
mod stream;

use std::collections::{BTreeSet, VecDeque};
use std::time::Instant;

use etcd_client::{GetOptions, LeaseStatus};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use quorate_core::model::{Code, Diagnostic, EtcdClusterId, MemberId};
use tonic::Streaming;

pub use events::{Event, KeyValue, Revision};

use self::assembly::Assembly;
use self::stream::Reply;
use super::{CALL_TIME, Etcd, MOST_STREAMS, READ_TIME, WINDOW, errors, within};

/// The new revisions in a watch's first batch, at most. It begins with one that is known: a compaction at the next
/// revision can drop that one's deletions with no error, and at this one it can't go unnoticed.
const FIRST_BATCH: usize = 999;

/// What a linearizable read showed.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub cluster: EtcdClusterId,
    pub member: MemberId,
    /// Every change that was acknowledged before `asked` has at most this revision.
    pub revision: u64,
    /// In milliseconds since 1970.
    pub asked: i64,
}

/// What a watch gives next.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// With the leases that its keys have.
    Revision(Revision, BTreeSet<i64>),
    /// The member no longer has the next revision, but may have those after this one.
    Gap(u64),
}

pub struct Watch {
    etcd: Etcd,
    /// Those that are open, each with its first revision. One is read until the next can take over.
    streams: VecDeque<(u64, Streaming<Reply>)>,
    /// Where the next ones are to begin.
    starts: Vec<u64>,
    assembly: Assembly,
    /// The bytes of the batch that is arriving.
    batch_size: usize,
    batched_until: Instant,
}

impl Etcd {
    pub async fn head(&self) -> Result<Head, Diagnostic> {
        let (asked, mut client) = (Timestamp::now().as_millisecond(), self.led.clone());
        let reply = within(READ_TIME, client.get("health", Some(GetOptions::new().with_count_only()))).await?;
        let header = reply.header().ok_or_else(|| Diagnostic::new(Code::Etcd, "etcd's reply has no header"))?;
        let (cluster, member) = (EtcdClusterId(header.cluster_id()), MemberId(header.member_id()));
        Ok(Head { cluster, member, revision: header.revision().unsigned_abs(), asked })
    }

    /// The seconds that a lease was granted for. 0 if it has ended.
    pub async fn granted_ttl(&self, lease: i64) -> Result<u64, Diagnostic> {
        let reply = within(READ_TIME, self.led.clone().lease_time_to_live(lease, None)).await?;
        Ok(reply.granted_ttl().try_into().unwrap_or(0))
    }

    /// The leases that the member has.
    pub async fn leases(&self) -> Result<Vec<i64>, Diagnostic> {
        let mut client = self.led.lease_client();
        Ok(within(READ_TIME, client.leases()).await?.leases().iter().map(LeaseStatus::id).collect())
    }

    /// Watches every key, for the revisions after this one.
    pub fn watch_after(&self, revision: u64) -> Watch {
        Watch {
            etcd: self.clone(),
            streams: VecDeque::new(),
            starts: vec![revision],
            assembly: Assembly::after(revision),
            batch_size: 0,
            batched_until: Instant::now(),
        }
    }

    /// Returns once the member has sent a revision to the watches that take batches, or has had ample time to.
    pub async fn await_watches(&self, revision: u64) {
        // Revision 1 has no events.
        let revisions = (revision.saturating_sub(1).max(1), revision);
        // It serves them all at once. The first batch tells them how far behind they are, and the second has the rest.
        for _ in 0..2 {
            let _ = tokio::time::timeout(READ_TIME, self.read_history(revisions, &mut |_| {})).await;
        }
    }

    /// Visits the revisions after `after` and up to `last` that the member still has. Returns the newest that it lacks.
    pub async fn read_history(
        &self,
        (mut after, last): (u64, u64),
        visit: &mut (dyn FnMut(&Revision) + Send),
    ) -> Result<Option<u64>, Diagnostic> {
        let (mut watch, mut lacking) = (self.watch_after(after), None);
        while after < last {
            let silent = |_| Diagnostic::new(Code::Timeout, format!("etcd didn't send revision {}", after + 1));
            match tokio::time::timeout(CALL_TIME, watch.next()).await.map_err(silent)?? {
                Next::Revision(revision, _) => {
                    after = revision.number;
                    visit(&revision);
                }
                Next::Gap(end) => {
                    after = end.max(after + 1);
                    (watch, lacking) = (self.watch_after(after), Some(after));
                }
            }
        }
        Ok(lacking)
    }
}

impl Watch {
    /// Has the revisions sent in batches for a time, by opening the watch anew after each. That takes a busy member far
    /// less of its time, but leaves those of the last 100 ms open to a compaction.
    pub fn batch_until(&mut self, end: Instant) {
        self.batched_until = end;
    }

    /// Nothing is lost if this is dropped half-way.
    pub async fn next(&mut self) -> Result<Next, Diagnostic> {
        loop {
            if let Some(next) = self.assembly.ready.pop_front() {
                return Ok(next);
            }
            let Some((_, replies)) = self.streams.front_mut() else {
                let streams = try_join_all(self.starts.iter().map(|start| stream::open(&self.etcd, *start))).await?;
                self.streams = self.starts.iter().copied().zip(streams).collect();
                continue;
            };
            let reply = replies.message().await.map_err(|status| errors::explain(status.into()))?;
            match reply.ok_or_else(|| Diagnostic::new(Code::Etcd, "etcd has ended the watch"))? {
                reply if reply.compact_revision > 0 => return Ok(Next::Gap(reply.compact_revision)),
                Reply { canceled: true, cancel_reason, .. } => {
                    return Err(Diagnostic::new(Code::Etcd, format!("etcd has cancelled the watch: {cancel_reason}")));
                }
                reply => self.add(reply),
            }
        }
    }

    fn add(&mut self, reply: Reply) {
        let (head, ends_a_batch) = (reply.header.revision, reply.ends_a_batch());
        self.batch_size += reply.events.iter().map(|event| event.kv.key.len() + event.kv.value.len()).sum::<usize>();
        self.assembly.add(reply, Timestamp::now().as_millisecond());
        if !ends_a_batch {
            return;
        }
        let (last, size) = (self.assembly.last, std::mem::take(&mut self.batch_size));
        if let Some((start, _)) = self.streams.get(1) {
            if *start <= last {
                self.streams.pop_front();
            }
            return;
        }
        self.starts = starts(last, head, size);
        if self.starts.len() > 1 || Instant::now() < self.batched_until {
            self.streams.clear();
        }
    }
}

/// Where watches must begin to give the revisions after `last` and up to `head` in one batch each. The member holds
/// all of those batches in memory, so there are fewer if the last one was large.
fn starts(last: u64, head: u64, batch_size: usize) -> Vec<u64> {
    let most = (WINDOW as usize / batch_size.max(1)).clamp(1, MOST_STREAMS as usize);
    (last..head.max(last + 1)).step_by(FIRST_BATCH).take(most).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_watch_that_is_far_behind_becomes_several_unless_its_batches_are_large() {
        assert_eq!(starts(5, 0, 0), [5]);
        assert_eq!(starts(5, 1004, 1 << 10), [5]);
        assert_eq!(starts(5, 1005, 1 << 10), [5, 1004]);
        assert_eq!([1 << 10, 4 << 20, 1 << 30].map(|size| starts(5, 1_000_000, size).len()), [6, 2, 1]);
    }
}
