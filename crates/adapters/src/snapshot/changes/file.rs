//! A file of segments, and its name, which says what it holds so that a place can be listed without reading any.

use std::fmt;

use quorate_core::model::ClusterId;

use super::segment::{Fault, Header, History, Origin, Segment, segments};

const ENDING: &str = ".changes";

/// Times are as in a segment's [`Header`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    /// The revision before its first.
    pub after: u64,
    /// When its first segment was written.
    pub begun: i64,
    pub last: u64,
    pub until: i64,
    pub origin: Origin,
}

impl FileName {
    /// The folder of a cluster's files, from a place's top.
    pub fn folder(cluster: ClusterId) -> String {
        format!("changes/{cluster}")
    }

    /// From a place's top.
    pub fn path(&self) -> String {
        format!("{}/{self}", Self::folder(self.history().cluster))
    }

    pub fn history(&self) -> History {
        self.origin.history
    }

    /// `None` for any other file.
    pub fn parse(cluster: ClusterId, text: &str) -> Option<Self> {
        let parts: Vec<_> = text.strip_suffix(ENDING)?.split('-').collect();
        let [etcd, member, after, last, begun, until, recipients] = parts[..] else { return None };
        let origin = Origin {
            history: History { cluster, etcd: etcd.parse().ok()? },
            member: member.parse().ok()?,
            recipients: u64::from_str_radix(recipients, 16).ok()?,
        };
        let (after, last) = (after.parse().ok()?, last.parse().ok()?);
        let name = Self { after, last, begun: begun.parse().ok()?, until: until.parse().ok()?, origin };
        (after <= last && name.to_string() == text).then_some(name)
    }

    /// The name of a file that had the name `before`, if any, and has been given one more segment.
    pub fn with(before: Option<Self>, header: &Header) -> Self {
        let Header { origin, after, last, until, written, .. } = *header;
        Self { last, until, ..before.unwrap_or(Self { after, begun: written, last, until, origin }) }
    }

    /// The name and the length of the sound segments that some bytes start with, and the fault that ends them.
    pub fn scan(bytes: &[u8]) -> (Option<Self>, usize, Option<Fault>) {
        segments(bytes).fold((None, 0, None), |(name, length, _), segment| match segment {
            Ok(segment) => (Some(Self::with(name, &segment.header)), length + segment.length, None),
            Err(fault) => (name, length, Some(fault)),
        })
    }

    /// The segments of the file that has this name. It ends with a fault unless they are all that the name says.
    pub fn read(self, bytes: &[u8]) -> impl Iterator<Item = Result<Segment<'_>, Fault>> {
        let (mut all, mut so_far, mut has_ended) = (segments(bytes), None, false);
        std::iter::from_fn(move || {
            let next = match all.next() {
                _ if has_ended => return None,
                None if so_far == Some(self) => return None,
                None => Err(Fault::Cut),
                Some(next) => next.and_then(|segment| {
                    let name = *so_far.insert(Self::with(so_far, &segment.header));
                    let fits = (name.origin, name.after) == (self.origin, self.after) && name.last <= self.last;
                    if fits { Ok(segment) } else { Err(Fault::OutOfOrder) }
                }),
            };
            has_ended = next.is_err();
            Some(next)
        })
    }

    /// Whether this is a part of a larger file that the same recorder wrote.
    pub fn is_part_of(&self, whole: &Self) -> bool {
        let has_revisions = whole.after <= self.after && self.last <= whole.last;
        let has_times = whole.begun <= self.begun && self.until <= whole.until;
        self != whole && self.origin == whole.origin && has_revisions && has_times
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { after, begun, last, until, origin: Origin { history, member, recipients } } = self;
        write!(f, "{}-{member}-{after}-{last}-{begun}-{until}-{recipients:x}{ENDING}", history.etcd)
    }
}
