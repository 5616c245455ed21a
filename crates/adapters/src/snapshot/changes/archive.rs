//! Reads a history's revisions in order, from whichever places have them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use async_trait::async_trait;
use quorate_core::model::Diagnostic;

use super::{Base, Body, FileName, History, Lease, Span};
use crate::snapshot::{Checked, Description, Identities, bad};

/// How many files are searched for the time of one lease. That is some 40 s of three hosts' uploads.
const FILES_FOR_A_LEASE: usize = 32;

/// One copy of a file of changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Located {
    pub name: FileName,
    /// What people call its place.
    pub place: String,
    /// As other tools would name it.
    pub location: String,
}

/// Fetches what an [`Archive`] lists.
#[async_trait]
pub trait Places: Sync {
    async fn changes(&self, file: &Located) -> Result<Vec<u8>, Diagnostic>;

    /// Any sound copy.
    async fn snapshot(&self, description: &Description, identities: &Identities) -> Result<Checked, Diagnostic>;

    fn warn(&self, text: &str);
}

/// The snapshots and the changes that some places hold.
pub struct Archive<'a> {
    pub snapshots: Vec<Description>,
    /// Of two that are as good, the earlier is read.
    pub files: Vec<Located>,
    pub places: &'a dyn Places,
    pub identities: &'a Identities,
}

impl Archive<'_> {
    pub fn spans(&self) -> Vec<Span> {
        Span::all(self.snapshots.iter().filter_map(Base::of), self.files.iter().map(|file| file.name))
    }

    pub(super) fn files_of(&self, history: History) -> impl Iterator<Item = &Located> {
        self.files.iter().filter(move |file| file.name.history() == history)
    }

    /// The newest revision that any place has heard of.
    pub(super) fn newest(&self, is_wanted: impl Fn(History) -> bool) -> Option<u64> {
        let bases = self.snapshots.iter().filter_map(Base::of).map(|base| (base.history, base.revision));
        let all = bases.chain(self.files.iter().map(|file| (file.name.history(), file.name.last)));
        all.filter(|(history, _)| is_wanted(*history)).map(|(_, revision)| revision).max()
    }

    /// Hands on each revision after `after` and up to `last`, once and in order, with the leases that they name.
    ///
    /// A copy that fails gives way to any other that has the next revision. A failure of `visit` ends it all.
    pub async fn read(
        &self,
        history: History,
        (after, last): (u64, u64),
        visit: &mut (dyn FnMut(Body) -> Result<(), Diagnostic> + Send),
    ) -> Result<(), Diagnostic> {
        let mut waiting: Vec<_> = self.files_of(history).filter(|file| file.name.last > after).enumerate().collect();
        waiting.sort_by_key(|(_, file)| Reverse(file.name.after));
        let (mut reached, mut usable, mut failures) = (after, Vec::new(), Vec::new());
        while reached < last {
            usable.extend(std::iter::from_fn(|| waiting.pop_if(|(_, file)| file.name.after <= reached)));
            usable.retain(|(_, file)| file.name.last > reached);
            usable.sort_by_key(|(order, file)| (file.name.last.min(last), Reverse(*order)));
            let Some((_, file)) = usable.pop() else {
                let message = format!("the changes after revision {reached} can't be read");
                let causes = if failures.is_empty() { vec![self.gap_after(history, reached)] } else { failures };
                return Err(bad(message).because(causes));
            };
            match self.read_file(file, (&mut reached, last), visit).await? {
                Err(failure) => failures.push(failure.at(&file.location)),
                Ok(()) => {
                    failures
                        .drain(..)
                        .for_each(|it| self.places.warn(&format!("{}; another copy is used", it.message)));
                }
            }
        }
        Ok(())
    }

    /// The inner failure is the file's. The segments before a fault are sound, and count.
    async fn read_file(
        &self,
        file: &Located,
        (reached, last): (&mut u64, u64),
        visit: &mut (dyn FnMut(Body) -> Result<(), Diagnostic> + Send),
    ) -> Result<Result<(), Diagnostic>, Diagnostic> {
        let bytes = match self.places.changes(file).await {
            Ok(bytes) => bytes,
            Err(diagnostic) => return Ok(Err(diagnostic)),
        };
        for segment in file.name.read(&bytes).filter(|it| !it.is_ok_and(|it| it.stored.is_empty())) {
            if segment.is_ok_and(|segment| segment.header.last < *reached) {
                continue;
            }
            let mut body = match segment.map_err(Diagnostic::from).and_then(|it| Body::open(&it, self.identities)) {
                Ok(body) => body,
                Err(diagnostic) => return Ok(Err(diagnostic)),
            };
            body.revisions.retain(|revision| revision.number > *reached && revision.number <= last);
            *reached = body.revisions.last().map_or(*reached, |revision| revision.number);
            visit(body)?;
            if *reached == last {
                break;
            }
            tokio::task::yield_now().await;
        }
        Ok(Ok(()))
    }

    /// Looks for the times of leases, each given with a revision that names it. Only a leader knows them, so a recorder
    /// may have learnt one much later, or not at all. Files that can't be read are passed over.
    pub(super) async fn find_leases(&self, history: History, named: BTreeMap<i64, u64>) -> Vec<Lease> {
        let mut wanted: BTreeMap<_, _> = named.into_iter().map(|(id, at)| (id, (at, FILES_FOR_A_LEASE))).collect();
        let (mut files, mut found) = (self.files_of(history).collect::<Vec<_>>(), Vec::new());
        files.sort_by_key(|file| file.name);
        for file in files {
            if wanted.values().all(|(at, _)| file.name.last < *at) {
                continue;
            }
            let bytes = self.places.changes(file).await.unwrap_or_default();
            let bodies = file.name.read(&bytes).flatten().flat_map(|it| Body::open(&it, self.identities));
            found
                .extend(bodies.flat_map(|body| body.leases).filter(|it| it.ttl > 0 && wanted.remove(&it.id).is_some()));
            wanted.retain(|_, (at, files_left)| {
                *files_left -= usize::from(file.name.last >= *at);
                *files_left > 0
            });
        }
        found
    }

    /// Names what is missing after a revision, by the files around it.
    pub(super) fn gap_after(&self, history: History, revision: u64) -> Diagnostic {
        let before = self.files_of(history).filter(|it| it.name.last == revision).max_by_key(|it| it.name.until);
        let next = self.files_of(history).filter(|it| it.name.after > revision).min_by_key(|it| it.name);
        let missing = match next {
            Some(next) => format!("revisions {} to {}, before {}", revision + 1, next.name.after, next.location),
            None => format!("revision {}", revision + 1),
        };
        bad(format!("no file has {missing}{}", before.map(|it| format!(", after {}", it.location)).unwrap_or_default()))
    }
}
