//! The loop that records every revision of the host's member into the host's folder. It never waits for the bucket.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use quorate_adapters::etcd::Etcd;
use quorate_adapters::etcd::watch::{Head, Next};
use quorate_adapters::snapshot::Recipients;
use quorate_adapters::snapshot::changes::{Base, Body, History, Lease, Origin};
use quorate_adapters::util::lock;
use quorate_core::model::{Answer, Diagnostic, Disk};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::agent::{Agent, failed, now};
use super::batch::Batch;
use super::reports::Gap;

/// How often the member is asked for its revision. A member that is stopping waits for open watches, and the failure of
/// this read is what ends ours.
const MARK_EVERY: Duration = Duration::from_millis(250);
/// With the time for leases, it leaves a part of a second for the disk.
const WRITE_EVERY: Duration = Duration::from_millis(500);
const LEASE_TIME: Duration = Duration::from_millis(250);
/// How often a segment is written while nothing changes, and how often the status is.
const IDLE_WRITE_EVERY: Duration = Duration::from_secs(5);
/// A watch that gives nothing for this long, though the member is ahead, is opened anew.
const STALL: Duration = Duration::from_secs(15);
/// A member that makes this many revisions within a second is busy.
const BUSY: u64 = 1000;
const MOST_KNOWN_LEASES: usize = 50_000;

/// The times that leases were granted for.
#[derive(Default)]
struct Leases {
    known: HashMap<i64, u64>,
    /// Those that the member has yet to answer for.
    unknown: BTreeSet<i64>,
}

/// One watch, and what passes between its reader and the writer of segments.
struct Recording<'a> {
    etcd: &'a Etcd,
    history: History,
    /// Its size when the watch began.
    database: u64,
    batch: Mutex<Batch>,
    is_full: Notify,
    has_room: Notify,
    has_ended: watch::Sender<bool>,
}

impl Agent<'_> {
    /// Never returns.
    pub async fn keep_recording(&self) {
        if !self.settings.is_continuous() {
            return std::future::pending().await;
        }
        let mut leases = Leases::default();
        loop {
            if let Err(diagnostic) = Box::pin(self.record(&mut leases)).await {
                *lock(&self.history) = None;
                self.report(|it| {
                    it.recording_error = Some(self.lasting_failure(it.recording_error.take(), &diagnostic));
                });
            }
            sleep(WRITE_EVERY).await;
        }
    }

    /// Returns with no error if it must wait for a snapshot, or for the scheduler that this one replaces.
    async fn record(&self, leases: &mut Leases) -> Result<(), Diagnostic> {
        let etcd = self.member().await?;
        let Answer { cluster_id, db_size: database, .. } = etcd.ask().await?.1;
        let history = History { cluster: self.settings.cluster, etcd: cluster_id };
        let Some((newest, is_rewound)) = self.with_journal(|it| Ok((it.newest(history), it.is_rewound(history))))?
        else {
            return Ok(());
        };
        let bases = self.ours(self.store.list()?).into_iter().filter_map(|it| Base::of(&it.description));
        let base = bases.filter(|base| base.history == history).map(|base| (base.revision, base.taken)).max();
        let Some((mut revision, mut until)) = newest.map(|file| (file.last, file.until)).or(base) else {
            *lock(&self.history) = Some(history);
            self.wake_folder.notify_one();
            return Ok(());
        };
        let mut head = etcd.head().await?;
        if head.cluster != history.etcd {
            return Ok(());
        }
        if head.revision < revision || is_rewound {
            self.with_journal(|journal| if is_rewound { Ok(()) } else { journal.mark_rewound(history) })?;
            return Err(failed("etcd's revision went back under the same cluster id, so two histories would mix")
                .cause("`quorate snapshot save` and `quorate snapshot restore` begin a new one"));
        }
        // The last recorder may have ended before it could ask for the time of one. A list that is too long for a reply
        // mustn't end the recording.
        let all = etcd.leases().await.unwrap_or_default();
        leases.unknown.extend(all.into_iter().take(MOST_KNOWN_LEASES / 2).filter(|id| !leases.known.contains_key(id)));
        *lock(&self.history) = Some(history);
        let origin = Origin { history, member: head.member, recipients: self.settings.recipients_mark() };
        loop {
            let mut batch = Batch::new(origin, revision, until);
            batch.mark(head);
            let (batch, (is_full, has_room, has_ended)) = (Mutex::new(batch), Default::default());
            let recording = Recording { etcd: &etcd, history, database, batch, is_full, has_room, has_ended };
            let reading = async {
                let result = tokio::select! {
                    result = recording.receive(revision) => result,
                    diagnostic = recording.keep_marking() => Err(diagnostic),
                };
                recording.has_ended.send_replace(true);
                Ok(result)
            };
            let after = tokio::try_join!(reading, self.keep_writing(&recording, leases))?.0?;

            head = etcd.head().await?;
            if head.cluster != history.etcd || head.revision <= after {
                return Ok(());
            }
            (revision, until) = (head.revision, head.asked);
            (self.log)(&format!("revisions {} to {revision} were compacted before they could be recorded", after + 1));
            self.report(|it| it.last_gap = Some(Gap { first: after + 1, last: revision, at: now() }));
        }
    }

    /// Returns once the watch has ended, and all that it gave is on the disk.
    async fn keep_writing(&self, recording: &Recording<'_>, leases: &mut Leases) -> Result<(), Diagnostic> {
        let (recipients, mut ended) = (Recipients::parse(&self.settings.recipients)?, recording.has_ended.subscribe());
        let (mut next_report, mut database) = (Instant::now(), recording.database);
        loop {
            let (began, has_ended) = (Instant::now(), *ended.borrow());
            let is_report_due = began >= next_report && !has_ended;
            if is_report_due || !lock(&recording.batch).is_empty() {
                let (header, revisions, named) = lock(&recording.batch).take(Timestamp::now().as_millisecond());
                recording.has_room.notify_one();
                let body = Body { revisions, leases: leases.of(recording.etcd, named).await };
                let segment = header.around(&body.seal(&recipients)?);
                drop(body);
                self.make_room("recording", Disk::needed_by_member(database).saturating_add(segment.len() as u64))?;
                self.append(&header, &segment).await?;
            }
            if is_report_due {
                next_report = began + IDLE_WRITE_EVERY;
                self.report_spans()?;
                if let Ok(Ok((_, answer))) = timeout(LEASE_TIME, recording.etcd.ask()).await {
                    database = answer.db_size;
                }
            }
            if has_ended {
                return Ok(());
            }
            tokio::select! {
                () = tokio::time::sleep_until(began + WRITE_EVERY) => {}
                () = recording.is_full.notified() => {}
                _ = ended.changed() => {}
            }
        }
    }
}

impl Recording<'_> {
    /// Returns at a gap, with the last revision before it.
    async fn receive(&self, mut last: u64) -> Result<u64, Diagnostic> {
        let mut watch = self.etcd.watch_after(last);
        let mut counted = (Instant::now(), last);
        loop {
            let began = Timestamp::now().as_millisecond();
            match timeout(STALL, watch.next()).await.ok().transpose()? {
                Some(Next::Gap(_)) => return Ok(last),
                Some(Next::Revision(revision, leases)) => {
                    last = revision.number;
                    lock(&self.batch).push(revision, leases);
                }
                None if lock(&self.batch).behind_since().is_some_and(|since| since < began) => {
                    return Err(failed(format!("the member has gone past revision {last}, but its watch is silent")));
                }
                None => {}
            }
            if last - counted.1 >= BUSY {
                watch.batch_until((counted.0 + Duration::from_secs(1)).into_std());
                counted = (Instant::now(), last);
            }
            while lock(&self.batch).is_full() {
                self.is_full.notify_one();
                self.has_room.notified().await;
            }
        }
    }

    async fn keep_marking(&self) -> Diagnostic {
        loop {
            sleep(MARK_EVERY).await;
            match self.etcd.head().await {
                Ok(head @ Head { cluster, .. }) if cluster == self.history.etcd => lock(&self.batch).mark(head),
                Ok(_) => return failed("another etcd cluster has taken the member's place"),
                Err(diagnostic) => return diagnostic,
            }
        }
    }
}

impl Leases {
    /// Each segment has the leases that it names, so that it needs no earlier one. One that isn't answered for in time
    /// goes into a later segment.
    async fn of(&mut self, etcd: &Etcd, mut named: BTreeSet<i64>) -> Vec<Lease> {
        if self.known.len() > MOST_KNOWN_LEASES {
            self.known.clear();
        }
        named.append(&mut self.unknown);
        self.unknown =
            named.iter().filter(|id| !self.known.contains_key(id)).take(MOST_KNOWN_LEASES).copied().collect();
        let asking = stream::iter(self.unknown.clone()).map(|id| async move { (id, etcd.granted_ttl(id).await) });
        let (mut answers, deadline) = (asking.buffer_unordered(32), Instant::now() + LEASE_TIME);
        while let Ok(Some((id, Ok(ttl)))) = timeout_at(deadline, answers.next()).await {
            self.unknown.remove(&id);
            self.known.insert(id, ttl);
        }
        named.into_iter().filter_map(|id| Some(Lease { id, ttl: *self.known.get(&id)? })).collect()
    }
}
