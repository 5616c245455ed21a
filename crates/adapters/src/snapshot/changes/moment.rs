//! Finds the revision that an operator means by a time, a number or `latest`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use quorate_core::model::Diagnostic;

use super::{Archive, Body, History, Located, Span};
use crate::snapshot::bad;

/// While a recorder is in step, it ties the revision to the time at least this often, in milliseconds.
const IN_STEP: i64 = 1000;
/// A time for which the revision is less certain than this is refused.
const LONGEST_DOUBT: i64 = 5000;

/// What an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Time(Timestamp),
    Revision(u64),
    Latest,
}

/// A revision that can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub history: History,
    pub revision: u64,
    /// A time at which the cluster had it, in milliseconds since 1970, if the request has shown one.
    pub time: Option<i64>,
}

/// What one recorder knew at some time.
#[derive(Clone, Copy, Default)]
struct Reading {
    /// The newest revision that it had seen.
    revision: u64,
    /// The last time at which that is known to have been the cluster's newest.
    until: i64,
    /// When it saw the next.
    next_seen: Option<i64>,
}

/// In UTC, to the second, as `--at` takes it.
pub fn show_time(milliseconds: i64) -> String {
    Timestamp::from_millisecond(milliseconds).map_or_else(|_| "an unknown time".to_owned(), |time| format!("{time:.0}"))
}

impl Span {
    /// Its first and last whole second.
    pub fn times(&self) -> [String; 2] {
        [self.from.saturating_add(999).min(self.until), self.until].map(show_time)
    }
}

impl Archive<'_> {
    /// `current` is the history that the cluster has now. It wins where several fit, and it alone has a `latest`.
    pub async fn find(&self, point: Point, current: Option<History>) -> Result<Moment, Diagnostic> {
        let mut spans = self.spans();
        let is_own = |history: History| current.is_some_and(|it| it.cluster == history.cluster);
        spans.sort_by_key(|span| (Some(span.history) == current, is_own(span.history), span.until));
        let found = match point {
            Point::Revision(revision) => Self::at_revision(&spans, revision).ok_or_else(|| {
                let before = spans.iter().filter(|span| span.last < revision).max_by_key(|span| span.last);
                let gap = before.filter(|span| self.newest(|it| it == span.history) >= Some(revision));
                bad(format!("revision {revision} can't be restored"))
                    .because(gap.map(|span| self.gap_after(span.history, span.last)))
            }),
            Point::Latest => self.latest(&spans, current.or(spans.last().map(|span| span.history))),
            Point::Time(time) => self.at_time(&spans, time).await,
        };
        found.map_err(|diagnostic| with_nearest(diagnostic, &spans, point))
    }

    fn at_revision(spans: &[Span], revision: u64) -> Option<Moment> {
        spans.iter().rfind(|span| span.has(revision)).map(|span| Moment { history: span.history, revision, time: None })
    }

    fn latest(&self, spans: &[Span], history: Option<History>) -> Result<Moment, Diagnostic> {
        let span = spans.iter().filter(|span| Some(span.history) == history).max_by_key(|span| span.last);
        let Span { history, last, until, .. } = *span.ok_or_else(|| bad("the cluster's present data has no backup"))?;
        match self.newest(|it| it == history).filter(|newest| *newest > last) {
            Some(newest) => Err(bad(format!("the latest revision, {newest}, can't be restored"))
                .because([self.gap_after(history, last)])),
            None => Ok(Moment { history, revision: last, time: Some(until) }),
        }
    }

    /// The result never has a change that was made after `time`, by the recorder's clock.
    async fn at_time(&self, spans: &[Span], time: Timestamp) -> Result<Moment, Diagnostic> {
        let (refusal, time) = (bad(format!("the data of {time} can't be restored")), time.as_millisecond());
        let Some(span) = spans.iter().rfind(|span| (span.from..=span.until).contains(&time)) else {
            return Err(refusal);
        };
        let mut recorders = BTreeMap::<_, Vec<_>>::new();
        for file in self.files_of(span.history) {
            recorders.entry((&file.place, file.name.origin.member)).or_default().push(file);
        }
        let (mut readings, mut failures) = (Vec::new(), Vec::new());
        for files in recorders.into_values() {
            readings.extend(self.reading(files, time).await.map_err(|it| failures.push(it)).ok().flatten());
        }
        // Clocks differ, and a change too few does less harm than the one that was to be undone.
        let best = readings.into_iter().min_by_key(|it| ((time - it.until).max(IN_STEP), it.revision));
        let Some(Reading { revision, until, next_seen }) = best else { return Err(refusal.because(failures)) };
        if time - until > LONGEST_DOUBT {
            let end = next_seen.map(|seen| format!(" until {}", show_time(seen.saturating_add(999))));
            return Err(refusal
                .cause(format!("no host saw changes as they came from {}{}", show_time(until), end.unwrap_or_default()))
                .because(failures)
                .hint(format!(
                    "`--revision {revision}` is the last from before then, and later ones can be named too"
                )));
        }
        if revision < span.first {
            return Err(refusal.hint(format!("the nearest after it is `--revision {}`", span.first)));
        }
        if time - until > IN_STEP {
            self.places
                .warn(&format!("the recording was behind, so changes after {} may be left out", show_time(until)));
        }
        Ok(Moment { history: span.history, revision: revision.min(span.last), time: Some(time) })
    }

    /// Reads the last file that one recorder had begun by `time`, and the next. `None` if it had begun none.
    async fn reading(&self, mut files: Vec<&Located>, time: i64) -> Result<Option<Reading>, Diagnostic> {
        files.sort_by_key(|file| file.name);
        let Some(index) = files.iter().rposition(|file| file.name.begun <= time) else { return Ok(None) };
        let (file, later) = (files[index], &files[index + 1..]);
        let next = later.iter().find(|it| it.name.after == file.name.last);
        let mut reading = Reading { revision: file.name.after, ..Reading::default() };
        for file in [file].iter().chain(next) {
            if reading.next_seen.is_none() && reading.until < time {
                self.go_on(&mut reading, file, time).await.map_err(|diagnostic| diagnostic.at(&file.location))?;
            }
        }
        Ok(Some(reading))
    }

    async fn go_on(&self, reading: &mut Reading, file: &Located, time: i64) -> Result<(), Diagnostic> {
        let bytes = self.places.changes(file).await?;
        for segment in file.name.read(&bytes) {
            let segment = segment?;
            let header = segment.header;
            reading.until = reading.until.max(header.since);
            if header.written > time {
                let revisions = Body::open(&segment, self.identities)?.revisions;
                if let Some(next) = revisions.iter().find(|revision| revision.seen > time) {
                    (reading.revision, reading.next_seen) = (next.number - 1, Some(next.seen));
                    return Ok(());
                }
            }
            (reading.revision, reading.until) = (header.last, reading.until.max(header.until));
        }
        Ok(())
    }
}

/// Adds the nearest points on either side that can be restored.
fn with_nearest(diagnostic: Diagnostic, spans: &[Span], point: Point) -> Diagnostic {
    if spans.is_empty() {
        return diagnostic.cause("no place has a snapshot of this cluster that changes can be replayed onto");
    }
    let (before, after) = match point {
        Point::Revision(revision) => (
            spans.iter().filter(|span| span.last < revision).max_by_key(|span| span.last),
            spans.iter().filter(|span| span.first > revision).min_by_key(|span| span.first),
        ),
        Point::Time(time) if spans.iter().any(|it| (it.from..=it.until).contains(&time.as_millisecond())) => {
            (None, None)
        }
        Point::Time(time) => (
            spans.iter().filter(|span| span.until < time.as_millisecond()).max_by_key(|span| span.until),
            spans.iter().filter(|span| span.from > time.as_millisecond()).min_by_key(|span| span.from),
        ),
        Point::Latest => (spans.last(), None),
    };
    let before =
        before.map(|span| format!("the nearest before it is `--revision {}`, of {}", span.last, span.times()[1]));
    let after =
        after.map(|span| format!("the nearest after it is `--revision {}`, of {}", span.first, span.times()[0]));
    before.into_iter().chain(after).fold(diagnostic, Diagnostic::hint)
}
