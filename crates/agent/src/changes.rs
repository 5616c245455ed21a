//! The recorded changes in the host's folder: what they span, and how much of the disk they may have.

use std::io;

use indicatif::HumanBytes;
use quorate_adapters::snapshot::changes::{Base, FileName, Header, History, Journal, Span};
use quorate_adapters::util::lock;
use quorate_core::model::Diagnostic;

use super::agent::{Agent, Ours, failed};
use super::reports::Recorded;

/// Changes take at most this part of the disk.
const DISK_SHARE: u64 = 4;
/// The status has a fixed size.
const MOST_REPORTED_SPANS: usize = 4;

impl Agent<'_> {
    /// `None` while another scheduler has the changes, or if none were ever to be recorded.
    pub fn with_journal<T>(&self, work: impl FnOnce(&mut Journal) -> io::Result<T>) -> Result<Option<T>, Diagnostic> {
        let (mut journal, top, cluster) = (lock(&self.journal), self.store.path(), self.settings.cluster);
        let working = || {
            journal.take_if(|journal| journal.is_gone());
            if journal.is_none() && (self.settings.is_continuous() || top.join(FileName::folder(cluster)).exists()) {
                *journal = Journal::open(top, cluster)?;
            }
            journal.as_mut().map(work).transpose()
        };
        working().map_err(|error| self.unwritable(&error))
    }

    fn unwritable(&self, error: &io::Error) -> Diagnostic {
        failed(format!("can't keep changes in {}: {error}", self.settings.host_folder))
    }

    /// Returns once the segment is on the disk.
    pub async fn append(&self, header: &Header, segment: &[u8]) -> Result<(), Diagnostic> {
        let file = self.with_journal(|journal| journal.append(header, segment))?;
        let file = tokio::fs::File::from_std(file.ok_or_else(|| failed("another scheduler is recording"))?);
        file.sync_data().await.map_err(|error| self.unwritable(&error))
    }

    pub fn files(&self) -> Result<Vec<FileName>, Diagnostic> {
        Ok(self.with_journal(|journal| Ok(journal.files().collect()))?.unwrap_or_default())
    }

    /// The newest revision of a history that is recorded here. 0 if none is.
    pub fn recorded(&self, history: History) -> Result<u64, Diagnostic> {
        Ok(self.with_journal(|journal| Ok(journal.newest(history)))?.flatten().map_or(0, |file| file.last))
    }

    /// Whether no snapshot leads to what is being recorded: after a gap, or after a restore.
    pub fn lacks_base(&self, snapshots: &[Ours]) -> Result<bool, Diagnostic> {
        let Some(history) = *lock(&self.history) else { return Ok(false) };
        let (recorded, spans) = (self.recorded(history)?, self.spans(snapshots)?);
        Ok(!spans.iter().any(|span| span.history == history && span.last >= recorded))
    }

    fn spans(&self, snapshots: &[Ours]) -> Result<Vec<Span>, Diagnostic> {
        Ok(Span::all(snapshots.iter().filter_map(|it| Base::of(&it.description)), self.files()?))
    }

    /// Says that recording works, and how far it has come.
    pub fn report_spans(&self) -> Result<(), Diagnostic> {
        let snapshots = self.ours(self.store.list()?);
        if self.lacks_base(&snapshots)? {
            self.wake_folder.notify_one();
        }
        let mut spans = self.spans(&snapshots)?;
        spans.retain(|span| span.from < span.until);
        let spans = spans.iter().skip(spans.len().saturating_sub(MOST_REPORTED_SPANS)).map(Recorded::of).collect();
        self.report(|progress| (progress.spans, progress.recording_error) = (spans, None));
        Ok(())
    }

    /// Deletes the files that none of these snapshots needs.
    pub fn prune_changes(&self, bases: &[Base]) -> Result<(), Diagnostic> {
        let pruning = |journal: &mut Journal| {
            let needless = journal.closed().keys().filter(|file| !bases.iter().any(|base| base.needs(file)));
            journal.delete(&needless.copied().collect::<Vec<_>>())
        };
        self.with_journal(pruning).map(drop)
    }

    /// Fails unless this much is free. The oldest changes go if that is enough, and if they exceed their share.
    pub fn make_room(&self, what: &str, needed: u64) -> Result<(), Diagnostic> {
        let (free, size) = self.disk()?;
        let evicting = |journal: &mut Journal| {
            let mut files: Vec<_> = journal.closed().iter().map(|(name, size)| (*name, *size)).collect();
            let mut excess = excess(files.iter().map(|(_, size)| size).sum(), (free, size), needed);
            files.sort_by_key(|(name, _)| name.begun);
            let oldest = files.into_iter().map_while(|(name, size)| {
                let is_too_much = excess > 0;
                excess = excess.saturating_sub(size);
                is_too_much.then_some(name)
            });
            let oldest: Vec<_> = oldest.collect();
            journal.delete(&oldest).map(|()| oldest.last().map(|name| name.last))
        };
        // A snapshot goes on whatever is wrong with the changes.
        if let Ok(Some(Some(revision))) = self.with_journal(evicting) {
            (self.log)(&format!("deleted the changes up to revision {revision}, to leave etcd room"));
        }
        self.check_space(what, needed)
    }

    pub fn check_space(&self, what: &str, needed: u64) -> Result<(), Diagnostic> {
        let (free, folder) = (self.disk()?.0, &self.settings.host_folder);
        if free >= needed {
            return Ok(());
        }
        let (free, needed) = (HumanBytes(free), HumanBytes(needed));
        Err(failed(format!("{folder} has {free} free, and {what} needs {needed} to leave etcd room")))
    }

    /// Its free bytes, and all of them.
    fn disk(&self) -> Result<(u64, u64), Diagnostic> {
        let disk = rustix::fs::statvfs(self.store.path())
            .map_err(|error| failed(format!("can't tell the free space of {}: {error}", self.settings.host_folder)))?;
        Ok((disk.f_bavail.saturating_mul(disk.f_frsize), disk.f_blocks.saturating_mul(disk.f_frsize)))
    }
}

/// How many bytes of changes must go. None goes for a shortage that all of them couldn't end.
fn excess(used: u64, (free, size): (u64, u64), needed: u64) -> u64 {
    let shortage = Some(needed.saturating_sub(free)).filter(|shortage| *shortage <= used);
    used.saturating_sub(size / DISK_SHARE).max(shortage.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_give_way_where_that_helps_and_keep_to_their_share() {
        assert_eq!(excess(100, (500, 1000), 300), 0);
        assert_eq!(excess(100, (250, 1000), 300), 50);
        assert_eq!(excess(100, (100, 1000), 300), 0);
        assert_eq!(excess(400, (500, 1000), 300), 150);
    }
}
