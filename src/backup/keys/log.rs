//! Lists the newest changes to some prefixes: from the recorded ones, which have times, and else from etcd's history.

use std::collections::VecDeque;

use jiff::Timestamp;
use quorate_adapters::etcd::Etcd;
use quorate_adapters::etcd::watch::Revision;
use quorate_adapters::snapshot::Identities;
use quorate_adapters::snapshot::changes::{Archive, Body, FileName, History, Span, show_time};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic};

use super::{Prefixes, show};
use crate::backup::Backups;
use crate::backup::changes::Fetcher;
use crate::host::Depth;
use crate::session::check_file_or_name;

/// Revisions can only be read forwards, so the search goes back in steps, each four times as long as the last.
const FIRST_STEP: u64 = 1000;
const MOST_KEYS: usize = 10;

/// Which changes are wanted.
pub struct Filter {
    pub prefixes: Prefixes,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub only_deletions: bool,
    pub limit: usize,
}

/// What one revision did to the prefixes.
#[derive(serde::Serialize)]
pub struct Change {
    pub revision: u64,
    /// When a recorder saw it.
    pub time: Option<String>,
    pub put: usize,
    pub deleted: usize,
    /// The first few.
    pub keys: Vec<String>,
}

/// The revisions after `after` and up to `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stretch {
    after: u64,
    last: u64,
    /// `None` if only etcd may have them.
    recorded: Option<History>,
}

/// The newest changes of one step.
struct Newest<'a> {
    filter: &'a Filter,
    changes: VecDeque<Change>,
}

impl Newest<'_> {
    fn add(&mut self, revision: &Revision, seen: Option<i64>) {
        let Filter { prefixes, since, until, only_deletions, limit } = self.filter;
        let is_early = since.zip(seen).is_some_and(|(since, seen)| seen < since.as_millisecond());
        let is_late = until.zip(seen).is_some_and(|(until, seen)| seen > until.as_millisecond());
        let mut change = Change { revision: revision.number, time: None, put: 0, deleted: 0, keys: Vec::new() };
        for event in revision.events().flatten().filter(|event| prefixes.cover(&event.kv.key)) {
            *(if event.is_delete { &mut change.deleted } else { &mut change.put }) += 1;
            change.keys.extend((change.keys.len() < MOST_KEYS).then(|| show(&event.kv.key)));
        }
        if !is_early && !is_late && (change.deleted > 0 || (change.put > 0 && !only_deletions)) {
            self.changes.push_back(Change { time: seen.map(show_time), ..change });
            // One more than the limit shows that there are more.
            self.changes.drain(..self.changes.len().saturating_sub(limit.saturating_add(1)));
        }
    }
}

impl Backups<'_> {
    /// Oldest first, and whether the limit has left earlier ones out.
    pub async fn log_keys(&self, filter: &Filter, identities: &Identities) -> Result<(Vec<Change>, bool), Diagnostic> {
        check_file_or_name(self.session).await?;
        let (running, holdings) = (self.running(Depth::Containers).await, self.holdings().await);
        self.warn_of_unread(&holdings.diagnostics());
        let fetcher = Fetcher(self, &holdings);
        let mut archive = fetcher.archive(identities);
        let cluster = self.cluster_id().ok();
        archive.files.retain(|file| cluster.is_none_or(|own| file.name.history().cluster == own));
        let live = match &running {
            Ok(running) => Some((running, running.etcd().head().await?.revision)),
            Err(diagnostic) if diagnostic.code == Code::OtherCluster || archive.files.is_empty() => {
                return Err(diagnostic.clone());
            }
            Err(diagnostic) => {
                self.ui.tell(Event::Warning(&format!("only recorded changes are shown: {}", diagnostic.message)));
                None
            }
        };
        if archive.files.is_empty() && filter.since.or(filter.until).is_some() {
            return Err(Diagnostic::new(Code::Usage, "no changes are recorded, and etcd's own history has no times")
                .hint("leave out `--since` and `--until`"));
        }
        let is_present = |history: History| live.is_some_and(|(running, _)| running.id == history.etcd);
        let files: Vec<_> = archive.files.iter().map(|file| file.name).collect();
        let (first, last) = bounds(&files, filter);
        let mut changes = VecDeque::new();
        for stretch in stretches(&archive.spans(), is_present, live.map_or(0, |(_, newest)| newest)) {
            let etcd = live.filter(|_| stretch.recorded.is_none_or(is_present)).map(|(running, _)| running.etcd());
            let stretch = Stretch { after: stretch.after.max(first), last: stretch.last.min(last), ..stretch };
            Box::pin(self.search_back(stretch, (&archive, etcd), filter, &mut changes)).await?;
        }
        let excess = changes.len().saturating_sub(filter.limit);
        Ok((changes.into_iter().skip(excess).collect(), excess > 0))
    }

    /// Adds earlier changes to these, until they exceed the limit.
    async fn search_back(
        &self,
        Stretch { after, mut last, mut recorded }: Stretch,
        (archive, etcd): (&Archive<'_>, Option<&Etcd>),
        filter: &Filter,
        changes: &mut VecDeque<Change>,
    ) -> Result<(), Diagnostic> {
        let mut step = FIRST_STEP;
        while last > after && changes.len() <= filter.limit {
            let mut range = (last.saturating_sub(step).max(after), last);
            let mut newest = Newest { filter, changes: VecDeque::new() };
            if let Some(history) = recorded {
                let mut add = |body: Body| {
                    body.revisions.iter().for_each(|revision| newest.add(revision, Some(revision.seen)));
                    Ok(())
                };
                if let Err(diagnostic) = archive.read(history, range, &mut add).await {
                    if etcd.is_none() && changes.is_empty() {
                        return Err(diagnostic);
                    }
                    let why = [&diagnostic.causes[..], &diagnostic.hints].concat().join("; ");
                    self.ui.tell(Event::Warning(&format!("changes or their times are missing: {why}")));
                    recorded = None;
                    continue;
                }
            } else {
                let Some(etcd) = etcd else { break };
                if let Some(compacted) = etcd.read_history(range, &mut |revision| newest.add(revision, None)).await? {
                    let text = format!("up to revision {compacted}, etcd has compacted whatever wasn't recorded");
                    self.ui.tell(Event::Note(&text));
                    range.0 = after;
                }
            }
            newest.changes.append(changes);
            (*changes, last, step) = (newest.changes, range.0, step.saturating_mul(4));
        }
        Ok(())
    }
}

/// The revisions that the filter's times lie between, as far as the files' names tell.
fn bounds(files: &[FileName], Filter { since, until, .. }: &Filter) -> (u64, u64) {
    let earlier = files.iter().filter(|file| since.is_some_and(|time| file.begun <= time.as_millisecond()));
    let later = files.iter().filter(|file| until.is_some_and(|time| file.until >= time.as_millisecond()));
    (earlier.map(|file| file.after).max().unwrap_or(0), later.map(|file| file.last).min().unwrap_or(u64::MAX))
}

/// The spans, and what those of the present history leave of its revisions. Newest first.
fn stretches(spans: &[Span], is_present: impl Fn(History) -> bool, newest: u64) -> Vec<Stretch> {
    let mut all: Vec<_> =
        spans.iter().map(|it| Stretch { after: it.first, last: it.last, recorded: Some(it.history) }).collect();
    all.retain(|stretch| stretch.after < stretch.last);
    all.sort_by_key(|stretch| stretch.last);
    // An empty store is at revision 1.
    let (mut unrecorded, mut after) = (Vec::new(), 1);
    for stretch in all.iter().filter(|stretch| stretch.recorded.is_some_and(&is_present)) {
        unrecorded.push(Stretch { after, last: stretch.after, recorded: None });
        after = stretch.last;
    }
    all.extend(unrecorded.into_iter().chain([Stretch { after, last: newest, recorded: None }]));
    all.retain(|stretch| stretch.after < stretch.last);
    all.sort_by_key(|stretch| std::cmp::Reverse(stretch.last));
    all
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{ClusterId, EtcdClusterId};

    use super::*;

    #[test]
    fn etcd_is_asked_for_just_what_the_present_history_lacks() {
        let [old, new] = [1, 2].map(|id| History { cluster: ClusterId(1), etcd: EtcdClusterId(id) });
        let spans = [(old, 1, 9), (new, 100, 110), (new, 115, 115), (new, 120, 130)]
            .map(|(history, first, last)| Span { history, first, last, from: 0, until: 0 });
        let all = stretches(&spans, |history| history == new, 133);
        assert_eq!(
            all.iter().map(|it| (it.after, it.last, it.recorded)).collect::<Vec<_>>(),
            [
                (130, 133, None),
                (120, 130, Some(new)),
                (110, 120, None),
                (100, 110, Some(new)),
                (1, 100, None),
                (1, 9, Some(old))
            ]
        );
    }
}
