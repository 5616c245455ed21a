//! How the recording of changes is doing, from what each host's scheduler says.

use quorate_adapters::snapshot::changes::{Span, show_time};
use quorate_core::model::{Backup, Code, Diagnostic};
use serde::Serialize;

use super::schedule::SEE_ITS_LOG;
use super::schedulers::Reply;

/// Seconds. An idle cluster's time goes to the bucket once a minute.
const LATE: u64 = 120;

/// How the recording of changes is doing.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RecordingStatus {
    /// What the reached hosts can restore, oldest first. The bucket may reach further back.
    pub spans: Vec<RestorableSpan>,
    /// The newest revision that a host has sent to the bucket.
    pub uploaded_revision: Option<u64>,
    /// The time up to which the bucket has every change, in RFC 3339.
    pub uploaded_until: Option<String>,
    /// Each host's last gap, where no other host has those revisions.
    pub gaps: Vec<RecordingGap>,
    /// Whether the changes of the last two minutes are on no host, or not in the bucket.
    pub overdue: bool,
}

/// Every revision and every time within it can be restored.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RestorableSpan {
    /// Its first whole second, in RFC 3339.
    pub from: String,
    /// Its last.
    pub until: String,
    /// That of the snapshot that it starts from.
    pub first_revision: u64,
    /// The last that is recorded.
    pub last_revision: u64,
    /// etcd's id for the cluster, which each restore changes.
    pub etcd_cluster_id: String,
}

/// Revisions that were compacted before they could be recorded.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecordingGap {
    /// The member on whose host they are missing.
    pub member: String,
    /// The first of them.
    pub first_revision: u64,
    /// The last of them.
    pub last_revision: u64,
    /// How long ago it was found.
    pub age_seconds: u64,
}

impl RestorableSpan {
    pub(crate) fn of(span: &Span) -> Self {
        let ([from, until], etcd_cluster_id) = (span.times(), span.history.etcd.to_string());
        Self { from, until, first_revision: span.first, last_revision: span.last, etcd_cluster_id }
    }
}

impl RecordingStatus {
    /// For `status`, which says how to show a number of seconds.
    pub(crate) fn lines(&self, duration: fn(u64) -> String) -> Vec<String> {
        let spans = self.spans.iter().map(|RestorableSpan { from, until, first_revision, last_revision, .. }| {
            format!("Restorable: {from} to {until}, revisions {first_revision} to {last_revision}")
        });
        let uploaded = self.uploaded_until.iter().zip(self.uploaded_revision);
        let uploaded =
            uploaded.map(|(until, revision)| format!("Changes in the bucket: up to {until}, revision {revision}"));
        let gaps = self.gaps.iter().map(|RecordingGap { member, first_revision, last_revision, age_seconds }| {
            let age = duration(*age_seconds);
            format!("{member}: revisions {first_revision} to {last_revision} were compacted unrecorded, {age} ago")
        });
        spans.chain(uploaded).chain(gaps).collect()
    }
}

/// The status, and what to warn of.
pub(super) fn judge(backup: &Backup, heard: &[Reply]) -> (RecordingStatus, Vec<Diagnostic>) {
    let said = || heard.iter().filter_map(|host| Some((host, host.progress()?)));
    let recorded = || said().flat_map(|(host, progress)| progress.spans.iter().map(move |it| (host, it.span())));
    let uploads = || said().filter_map(|(host, progress)| Some((host, progress.uploaded?)));
    let spans = Span::joined(recorded().map(|(_, span)| span).collect());
    let gaps = said().filter_map(|(host, progress)| {
        let gap = progress.last_gap.filter(|gap| spans.first().is_none_or(|oldest| oldest.from / 1000 < gap.at))?;
        let (member, age_seconds) = (host.member.clone(), host.age(gap.at));
        let is_filled = spans.iter().any(|span| span.has(gap.first) && span.has(gap.last));
        (!is_filled).then_some(RecordingGap { member, first_revision: gap.first, last_revision: gap.last, age_seconds })
    });

    let is_wanted = backup.schedule.is_some() && backup.is_continuous;
    let is_due = is_wanted && said().any(|(host, progress)| host.is_running && host.age(progress.started) > LATE);
    let fault = if recorded().all(|(host, span)| host.age(span.until / 1000) > LATE) {
        Some("no host is recording changes")
    } else if backup.bucket.is_some() && uploads().all(|(host, upload)| host.age(upload.until) > LATE) {
        Some("the recorded changes don't reach the bucket")
    } else {
        None
    };
    let fault = fault.filter(|_| is_due).map(|message| Diagnostic::new(Code::Schedule, message).hint(SEE_ITS_LOG));
    let uploaded = uploads().map(|(_, upload)| upload).max_by_key(|upload| upload.until);
    let status = RecordingStatus {
        spans: spans.iter().map(RestorableSpan::of).collect(),
        uploaded_revision: uploaded.map(|it| it.revision),
        uploaded_until: uploaded.map(|it| show_time(it.until.saturating_mul(1000))),
        gaps: gaps.collect(),
        overdue: fault.is_some(),
    };
    (status, fault.into_iter().collect())
}

#[cfg(test)]
mod tests {
    use quorate_adapters::snapshot::changes::History;
    use quorate_agent::{Gap, Progress, Recorded};
    use quorate_core::model::{Bucket, ClusterId, EtcdClusterId, Schedule};

    use super::*;

    /// At second 1000. A revision is made each second.
    fn host(spans: &[(u32, u32)], last_gap: Option<Gap>) -> Reply {
        let history = History { cluster: ClusterId(1), etcd: EtcdClusterId(2) };
        let spans = spans.iter().map(|&(first, last)| {
            let [from, until] = [first, last].map(|second| i64::from(second) * 1000);
            Recorded::of(&Span { history, first: first.into(), last: last.into(), from, until })
        });
        Reply::new("a", 1000, true, Some(Ok(Progress { spans: spans.collect(), last_gap, ..Progress::default() })))
    }

    #[test]
    fn a_gap_shows_unless_another_host_fills_it() {
        let broken = || host(&[(1, 100), (200, 999)], Some(Gap { first: 101, last: 200, at: 200 }));
        let status = judge(&Backup::default(), &[broken()]).0;
        assert_eq!((status.spans.len(), status.gaps.len()), (2, 1));
        let status = judge(&Backup::default(), &[broken(), host(&[(90, 300)], None)]).0;
        let expected = "Restorable: 1970-01-01T00:00:01Z to 1970-01-01T00:16:39Z, revisions 1 to 999";
        assert_eq!(status.lines(|_| String::new()), [expected]);
    }

    #[test]
    fn recording_that_has_stopped_is_overdue_if_the_file_asks_for_it() {
        let backup = Backup { schedule: Some(Schedule::DEFAULT), ..Backup::default() };
        let warning = |backup: &Backup, until| judge(backup, &[host(&[(1, until)], None)]).1.pop().map(|it| it.message);
        assert_eq!(warning(&backup, 990), None);
        assert_eq!(warning(&backup, 500).unwrap(), "no host is recording changes");
        assert_eq!(warning(&Backup { is_continuous: false, ..backup.clone() }, 500), None);
        assert!(warning(&Backup { bucket: Some(Bucket::default()), ..backup }, 990).unwrap().contains("bucket"));
    }
}
