//! Puts revisions together from a watch's replies.

use std::collections::{BTreeSet, VecDeque};

use super::stream::Reply;
use super::{Next, Revision};

pub struct Assembly {
    /// The newest that is whole.
    pub last: u64,
    partial: Option<(Revision, BTreeSet<i64>)>,
    pub ready: VecDeque<Next>,
}

impl Assembly {
    pub fn after(last: u64) -> Self {
        Self { last, partial: None, ready: VecDeque::new() }
    }

    pub fn add(&mut self, reply: Reply, now: i64) {
        let is_last = reply.ends_a_batch();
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
        if is_last {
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
    use super::super::{Event, KeyValue};
    use super::*;

    /// Each reply is its events' revisions, and whether it is a fragment. Each result is a revision and its events' count.
    fn assembled(last: u64, replies: &[(&[u64], bool)]) -> Vec<Option<(u64, usize)>> {
        let mut assembly = Assembly::after(last);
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
