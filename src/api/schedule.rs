//! How the scheduled snapshots are doing, from what each host's scheduler says and from the files that are there.

use jiff::Timestamp;
use quorate_agent::{Failure, Made, Progress};
use quorate_core::model::{Backup, Code, Diagnostic, Spec};
use serde::Serialize;

use super::recording::{self, RecordingStatus};
use super::schedulers::{Reply, Reports};
use super::{Problem, Status};

const CHECK: &str = "snapshots";
pub const SEE_ITS_LOG: &str = "`docker logs quorate-snapshots` on a host says why";

/// How the scheduled snapshots are doing.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// The file's time between snapshots. `None` if it sets no schedule.
    pub interval_seconds: Option<u64>,
    /// The members whose hosts run a scheduler.
    pub running_on: Vec<String>,
    /// The newest good one on any host that was reached.
    pub last_snapshot: Option<ScheduledSnapshot>,
    /// The newest that is known to be in the bucket.
    pub last_upload: Option<ScheduledSnapshot>,
    /// The failures that no success has followed, newest first.
    pub errors: Vec<ScheduleError>,
    /// Whether the next snapshot, or its copy in the bucket, is late.
    pub overdue: bool,
    /// How the recording of changes is doing.
    pub recording: RecordingStatus,
}

/// A snapshot that the schedule took.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduledSnapshot {
    /// What `quorate snapshot` calls it.
    pub name: String,
    /// When it was taken, in RFC 3339.
    pub taken: String,
    /// How long ago that is.
    pub age_seconds: u64,
}

/// Why a scheduler's last snapshot, upload or recording failed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ScheduleError {
    /// The member on whose host it runs.
    pub member: String,
    /// `snapshot`, `upload`, `recording` or `upload of changes`.
    pub during: &'static str,
    /// What went wrong.
    pub message: String,
    /// How long ago.
    pub age_seconds: u64,
}

impl Status {
    pub(crate) fn with_schedule(mut self, spec: &Spec, reports: &Reports) -> Self {
        let (mut schedule, problems) = judge(&spec.backup, &reports.hosts);
        self.add(problems);
        let (recording, warnings) = recording::judge(&spec.backup, &reports.hosts);
        schedule.recording = recording;
        self.add(warnings.into_iter().map(|diagnostic| Problem::warning(CHECK, diagnostic)));
        self.add(reports.unread_bucket.iter().map(|diagnostic| {
            let message = format!("the copies in the bucket can't be checked from here: {}", diagnostic.message);
            Problem::warning(CHECK, Diagnostic { message, ..diagnostic.clone() })
        }));
        Self { schedule, ..self }
    }
}

fn judge(backup: &Backup, heard: &[Reply]) -> (ScheduleStatus, Vec<Problem>) {
    let said = || heard.iter().filter_map(|host| Some((host, host.progress()?)));
    let newest = |pick: fn(&Progress) -> Option<&Made>| {
        let all = said().filter_map(|(host, progress)| {
            let Made { name, at } = pick(progress)?;
            let taken = Timestamp::from_second(*at).ok()?.to_string();
            Some(ScheduledSnapshot { name: name.clone(), taken, age_seconds: host.age(*at) })
        });
        all.min_by_key(|snapshot| snapshot.age_seconds)
    };
    let errors = said().flat_map(|(host, progress)| {
        let Progress { snapshot_error, upload_error, recording_error, mirror_error, .. } = progress;
        let all = [
            ("snapshot", snapshot_error),
            ("upload", upload_error),
            ("recording", recording_error),
            ("upload of changes", mirror_error),
        ];
        all.map(|(during, failure)| {
            let Failure { message, at } = failure.clone()?;
            Some(ScheduleError { member: host.member.clone(), during, message, age_seconds: host.age(at) })
        })
    });
    let names = |pick: fn(&&Reply) -> bool| heard.iter().filter(pick).map(|it| it.member.clone()).collect::<Vec<_>>();
    let mut status = ScheduleStatus {
        interval_seconds: backup.schedule.map(|schedule| schedule.every_seconds),
        running_on: names(|host| host.is_running),
        last_snapshot: newest(|progress| progress.last_snapshot.as_ref()),
        last_upload: newest(|progress| progress.last_upload.as_ref()),
        errors: errors.flatten().collect(),
        ..ScheduleStatus::default()
    };
    status.errors.sort_by_key(|error| error.age_seconds);

    let mut problems = Vec::new();
    let diagnostic = |message: String, hint: &str| Diagnostic::new(Code::Schedule, message).hint(hint);
    let Some(every) = status.interval_seconds else {
        if !status.running_on.is_empty() {
            let diagnostic =
                diagnostic("the file sets no snapshot schedule".into(), "`quorate up` deletes the one that runs");
            problems.push(Problem::warning(CHECK, diagnostic));
        }
        return (status, problems);
    };
    let idle = names(|host| !host.is_running);
    if !idle.is_empty() {
        let diagnostic =
            diagnostic(format!("no snapshot scheduler runs for {}", idle.join(", ")), "`quorate up` starts it");
        problems.push(Problem { fails: status.running_on.is_empty(), ..Problem::warning(CHECK, diagnostic) });
    }
    for host in heard.iter().filter(|host| host.is_running) {
        if let Some(Err(why)) = &host.progress {
            let message = format!("the status of the scheduler for {} can't be read: {why}", host.member);
            problems.push(Problem::warning(CHECK, diagnostic(message, SEE_ITS_LOG)));
        }
    }
    // A snapshot is dated from its start, and takes time. The bucket may also wait for another member's turn.
    let slack = every.clamp(20, 600);
    let waited = said().map(|(host, progress)| host.age(progress.started)).max();
    let mut check = |during: &str, last: Option<&ScheduledSnapshot>, was_made: bool, limit: u64| {
        let (what, place) = match during {
            "upload" => ("an upload to the bucket", "bucket"),
            _ => ("a scheduled snapshot", "hosts"),
        };
        // The first one has as long as any other, unless it is known to fail.
        let first_limit = if status.errors.iter().any(|it| it.during == during) { limit.min(3 * slack) } else { limit };
        let fault = match last {
            None if was_made => {
                let hint = "run `quorate snapshot save`, and find out what deleted them";
                Some(diagnostic(format!("the scheduled snapshots are gone from the {place}"), hint))
            }
            _ => (last.map_or(waited.is_some_and(|age| age > first_limit), |it| it.age_seconds > limit))
                .then(|| diagnostic(format!("{what} is overdue"), SEE_ITS_LOG)),
        };
        let is_late = fault.is_some();
        problems.extend(fault.map(|fault| Problem::failure(CHECK, fault)));
        is_late
    };
    let (has_taken, has_uploaded) = (heard.iter().any(|it| it.has_taken), heard.iter().any(|it| it.has_uploaded));
    let no_snapshot = check("snapshot", status.last_snapshot.as_ref(), has_taken, every + slack);
    // An upload can't be blamed for a snapshot that wasn't taken.
    let is_upload_due = backup.bucket.is_some() && (!no_snapshot || (has_uploaded && status.last_upload.is_none()));
    status.overdue =
        (is_upload_due && check("upload", status.last_upload.as_ref(), has_uploaded, 2 * every + slack)) || no_snapshot;
    (status, problems)
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{Bucket, Keep, Schedule};

    use super::*;

    const NOW: i64 = 1_700_000_000;

    fn hourly() -> Backup {
        Backup { schedule: Some(Schedule { every_seconds: 3600, keep: Keep::Newest(2) }), ..Backup::default() }
    }

    fn host(member: &str, started: i64, snapshot: Option<i64>, upload: Option<i64>) -> Reply {
        let made = |age: i64| Made { name: member.to_owned(), at: NOW - age };
        let (last_snapshot, last_upload) = (snapshot.map(made), upload.map(made));
        let progress = Progress { started: NOW - started, last_snapshot, last_upload, ..Progress::default() };
        Reply::new(member, NOW, true, Some(Ok(progress)))
    }

    #[test]
    fn the_newest_snapshot_of_any_host_counts() {
        let (status, warnings) =
            judge(&hourly(), &[host("a", 9000, Some(8000), None), host("b", 9000, Some(60), None)]);
        let last = status.last_snapshot.unwrap();
        assert_eq!((&*last.name, last.age_seconds, &*last.taken), ("b", 60, "2023-11-14T22:12:20Z"));
        assert!(warnings.is_empty() && !status.overdue);
    }

    #[test]
    fn a_late_snapshot_or_upload_is_overdue() {
        let backup = Backup { bucket: Some(Bucket::default()), ..hourly() };
        for (started, snapshot, upload, late) in [
            (5, None, None, None),
            (3600, None, None, None),
            (9000, Some(3700), Some(7000), None),
            (9000, None, None, Some("a scheduled snapshot")),
            (5, Some(9000), None, Some("a scheduled snapshot")),
            (9000, Some(5), None, Some("an upload to the bucket")),
            (9000, Some(5), Some(9000), Some("an upload to the bucket")),
        ] {
            let (status, warnings) = judge(&backup, &[host("a", started, snapshot, upload)]);
            assert_eq!(warnings.first().and_then(|it| it.message().split(" is overdue").next()), late);
            assert_eq!(status.overdue, late.is_some());
        }
    }

    #[test]
    fn snapshots_that_were_made_and_are_gone_fail_at_once() {
        let backup = Backup { bucket: Some(Bucket::default()), ..hourly() };
        let emptied = Reply { has_taken: true, has_uploaded: true, ..host("a", 5, None, None) };
        let (status, problems) = judge(&backup, &[emptied]);
        let places: Vec<_> = problems.iter().filter_map(|it| it.message().split_once(" gone from the ")).collect();
        assert_eq!(places.iter().map(|it| it.1).collect::<Vec<_>>(), ["hosts", "bucket"]);
        assert!(status.overdue && problems.iter().all(|problem| problem.fails));
    }

    #[test]
    fn a_scheduler_that_is_missing_or_unwanted_gets_a_warning() {
        let none = || Reply { is_running: false, progress: None, ..host("b", 0, None, None) };
        assert!(judge(&hourly(), &[host("a", 5, Some(1), None), none()]).1[0].line().contains("runs for b;"));
        assert!(
            judge(&Backup::default(), &[host("a", 5, Some(1), None)]).1[0].line().contains("deletes the one that runs")
        );
        assert!(judge(&Backup::default(), &[none()]).1.is_empty());
    }
}
