//! The stream of a member's revisions, each whole and none left out.
//!
//! It doesn't go through etcd-client, which hides whether a reply is a fragment.

mod events;

use std::collections::{BTreeSet, VecDeque};

use etcd_client::GetOptions;
use futures_util::stream;
use http::uri::PathAndQuery;
use jiff::Timestamp;
use prost::Message;
use quorate_core::model::{Code, Diagnostic, EtcdClusterId, MemberId};
use tonic::Streaming;
use tonic_prost::ProstCodec;

pub use events::{Event, KeyValue, Revision};

use super::{CALL_TIME, Etcd, READ_TIME, errors, within};

/// etcd ends a reply at this many revisions.
const FULL_REPLY: usize = 1000;

#[derive(Clone, Message)]
struct Request {
    #[prost(message, required, tag = "1")]
    create: Create,
}

#[derive(Clone, Message)]
struct Create {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(uint64, tag = "3")]
    start_revision: u64,
    #[prost(bool, tag = "8")]
    fragment: bool,
}

#[derive(Clone, Message)]
struct Reply {
    #[prost(bool, tag = "4")]
    canceled: bool,
    #[prost(uint64, tag = "5")]
    compact_revision: u64,
    #[prost(string, tag = "6")]
    cancel_reason: String,
    /// Whether the next reply may go on with this one's last revision.
    #[prost(bool, tag = "7")]
    fragment: bool,
    #[prost(message, repeated, tag = "11")]
    events: Vec<Event>,
}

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
    replies: Streaming<Reply>,
    assembly: Assembly,
}

/// Puts revisions together from replies.
#[derive(Default)]
struct Assembly {
    /// The newest that is whole.
    last: u64,
    partial: Option<(Revision, BTreeSet<i64>)>,
    ready: VecDeque<Next>,
    may_have_more: bool,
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

    /// Watches every key, for the revisions after this one.
    pub async fn watch_after(&self, revision: u64) -> Result<Watch, Diagnostic> {
        // A compaction at the next revision can drop its deletions with no error. At this one, it can't go unnoticed.
        let create = Create { key: vec![0], range_end: vec![0], start_revision: revision, fragment: true };
        // etcd goes on after the last request. One that stayed open would keep the watch alive once this is dropped.
        let requests = tonic::Request::new(stream::iter([Request { create }]));
        let mut grpc = tonic::client::Grpc::new(self.channel.clone()).max_decoding_message_size(usize::MAX);
        let opening = async {
            grpc.ready().await?;
            let path = PathAndQuery::from_static("/etcdserverpb.Watch/Watch");
            Ok(grpc.streaming(requests, path, ProstCodec::default()).await?)
        };
        let replies = within(READ_TIME, opening).await?.into_inner();
        Ok(Watch { replies, assembly: Assembly { last: revision, ..Assembly::default() } })
    }

    /// Returns once the member has sent a revision to the watches that were catching up, which it serves all at once, or
    /// has had ample time to.
    pub async fn await_watches(&self, revision: u64) {
        // Revision 1 has no events.
        let revisions = (revision.saturating_sub(1).max(1), revision);
        let _ = tokio::time::timeout(READ_TIME, self.read_history(revisions, &mut |_| {})).await;
    }

    /// Visits the revisions after `after` and up to `last` that the member still has. Returns the newest that it lacks.
    pub async fn read_history(
        &self,
        (mut after, last): (u64, u64),
        visit: &mut (dyn FnMut(&Revision) + Send),
    ) -> Result<Option<u64>, Diagnostic> {
        let (mut watch, mut lacking) = (self.watch_after(after).await?, None);
        while after < last {
            let silent = |_| Diagnostic::new(Code::Timeout, format!("etcd didn't send revision {}", after + 1));
            match tokio::time::timeout(CALL_TIME, watch.next()).await.map_err(silent)?? {
                Next::Revision(revision, _) => {
                    after = revision.number;
                    visit(&revision);
                }
                Next::Gap(end) => {
                    after = end.max(after + 1);
                    (watch, lacking) = (self.watch_after(after).await?, Some(after));
                }
            }
        }
        Ok(lacking)
    }
}

impl Watch {
    /// Whether all of the last reply has been taken, and the member had no more to send then.
    pub fn has_caught_up(&self) -> bool {
        self.assembly.ready.is_empty() && !self.assembly.may_have_more
    }

    /// Nothing is lost if this is dropped half-way.
    pub async fn next(&mut self) -> Result<Next, Diagnostic> {
        loop {
            if let Some(next) = self.assembly.ready.pop_front() {
                return Ok(next);
            }
            let reply = self.replies.message().await.map_err(|status| errors::explain(status.into()))?;
            match reply.ok_or_else(|| Diagnostic::new(Code::Etcd, "etcd has ended the watch"))? {
                reply if reply.compact_revision > 0 => return Ok(Next::Gap(reply.compact_revision)),
                Reply { canceled: true, cancel_reason, .. } => {
                    return Err(Diagnostic::new(Code::Etcd, format!("etcd has cancelled the watch: {cancel_reason}")));
                }
                reply => self.assembly.add(reply, Timestamp::now().as_millisecond()),
            }
        }
    }
}

impl Assembly {
    fn add(&mut self, reply: Reply, now: i64) {
        let has_events = !reply.events.is_empty();
        self.may_have_more = reply.fragment || reply.events.len() >= FULL_REPLY;
        for event in reply.events {
            let number = event.kv.mod_revision;
            if self.partial.as_ref().is_some_and(|(partial, _)| partial.number != number) {
                self.complete();
            }
            if number > self.last {
                let (revision, leases) = self.partial.get_or_insert((Revision::new(number, now), BTreeSet::new()));
                leases.extend(Some(event.kv.lease).filter(|lease| *lease != 0));
                revision.push(&event);
            }
        }
        if has_events && !reply.fragment {
            self.complete();
        }
    }

    /// Some releases drop events around a compaction. Every revision has one, so the numbers show that.
    fn complete(&mut self) {
        match self.partial.take() {
            Some((revision, leases)) if revision.number - 1 == self.last => {
                self.last = revision.number;
                self.ready.push_back(Next::Revision(revision, leases));
            }
            Some((revision, _)) => self.ready.push_back(Next::Gap(revision.number - 1)),
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply is its events' revisions, and whether it is a fragment. Each result is a revision and its events' count.
    fn assembled(last: u64, replies: &[(&[u64], bool)]) -> Vec<Option<(u64, usize)>> {
        let mut assembly = Assembly { last, ..Assembly::default() };
        for (revisions, fragment) in replies {
            let event = |at: &u64| Event { is_delete: true, kv: KeyValue { mod_revision: *at, ..KeyValue::default() } };
            let events = revisions.iter().map(event).collect();
            assembly.add(Reply { events, fragment: *fragment, ..Reply::default() }, 0);
        }
        let shown = assembly.ready.into_iter().map(|next| match next {
            Next::Revision(revision, _) => Some((revision.number, revision.events().flatten().count())),
            Next::Gap(_) => None,
        });
        shown.collect()
    }

    #[test]
    fn a_revision_comes_once_and_whole() {
        assert_eq!(assembled(5, &[(&[5, 5, 6, 7], true), (&[], false), (&[7], true)]), [Some((6, 1))]);
        assert_eq!(assembled(5, &[(&[6, 7], true), (&[7, 7, 8], false)]), [Some((6, 1)), Some((7, 3)), Some((8, 1))]);
    }

    #[test]
    fn a_skipped_revision_is_a_gap() {
        assert_eq!(assembled(5, &[(&[6], false), (&[8], false)]), [Some((6, 1)), None]);
    }
}
