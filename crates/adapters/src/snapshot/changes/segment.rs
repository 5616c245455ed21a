//! A segment: some whole revisions, behind a plain header and before a SHA-256. A file is one or more of them.

use std::io::{self, Read};

use aws_lc_rs::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use prost::Message;
use quorate_core::model::{ClusterId, EtcdClusterId, MemberId};

use crate::etcd::watch::Revision;

const MAGIC: &[u8] = b"QCHANGE";
const FORMAT: u8 = 1;
/// The magic and the format, then ten numbers.
const HEADER: usize = 8 + 10 * 8;
/// Twice the memory that the agent may use, so no true body has more.
const LARGEST_BODY: u64 = 1 << 30;

/// One line of revisions. A restore begins another, since etcd's id for the cluster changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct History {
    pub cluster: ClusterId,
    pub etcd: EtcdClusterId,
}

/// Who recorded some changes, and for whom.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub history: History,
    pub member: MemberId,
    /// Tells one set of age recipients from the next. 0 if there are none.
    pub recipients: u64,
}

/// What can be read with no key. Times are milliseconds since 1970, by the recorder's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub origin: Origin,
    /// The revision before its first. It equals `last` in a segment that only marks the time.
    pub after: u64,
    pub last: u64,
    /// None of its revisions was acknowledged before this time.
    pub since: i64,
    /// No later revision was acknowledged before this time.
    pub until: i64,
    pub written: i64,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub struct Body {
    #[prost(message, repeated, tag = "1")]
    pub revisions: Vec<Revision>,
    /// Events carry a lease's id, but not its time.
    #[prost(message, repeated, tag = "2")]
    pub leases: Vec<Lease>,
}

/// As etcd's database holds it.
#[derive(Clone, Copy, PartialEq, Eq, Message)]
pub struct Lease {
    #[prost(int64, tag = "1")]
    pub id: i64,
    /// The seconds that it was granted for. 0 if it had ended when the recorder asked.
    #[prost(uint64, tag = "2")]
    pub ttl: u64,
}

/// One whose checksum is right.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub header: Header,
    /// Compressed, and then encrypted if there are recipients. Empty if it only marks the time.
    pub stored: &'a [u8],
    /// Its bytes in the file.
    pub length: usize,
}

/// Why bytes are no segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("it is cut short")]
    Cut,
    #[error("it is damaged")]
    Damaged,
    #[error("its segments are out of order, or one is missing")]
    OutOfOrder,
    #[error("it has format {0}, which needs a newer Quorate")]
    Newer(u8),
}

impl Header {
    /// A whole segment.
    pub fn around(&self, stored: &[u8]) -> Vec<u8> {
        let Self { origin: Origin { history, member, recipients }, after, last, since, until, written } = *self;
        let [since, until, written] = [since, until, written].map(i64::cast_unsigned);
        let ids = [history.cluster.0, history.etcd.0, member.0, recipients];
        let numbers = ids.into_iter().chain([after, last, since, until, written, stored.len() as u64]);
        let mut bytes = [MAGIC, &[FORMAT]].concat();
        bytes.extend(numbers.flat_map(u64::to_be_bytes));
        bytes.extend_from_slice(stored);
        bytes.extend_from_slice(digest(&SHA256, &bytes).as_ref());
        bytes
    }
}

impl Body {
    pub fn compress(&self) -> io::Result<Vec<u8>> {
        zstd::bulk::compress(&self.encode_to_vec(), 1)
    }

    /// Fails unless it has just the revisions that the header names, each with sound events.
    pub fn decompress(header: &Header, compressed: impl Read) -> Result<Self, Fault> {
        let mut bytes = Vec::new();
        let reading = zstd::Decoder::new(compressed).and_then(|it| it.take(LARGEST_BODY).read_to_end(&mut bytes));
        let body = reading.ok().and_then(|_| Self::decode(bytes.as_slice()).ok()).ok_or(Fault::Damaged)?;
        let numbers = body.revisions.iter().map(|revision| revision.number);
        let is_sound = |it: &Revision| it.events().next().is_some() && it.events().all(|event| event.is_some());
        let is_whole = numbers.eq((header.after..header.last).map(|before| before + 1));
        if is_whole && body.revisions.iter().all(is_sound) { Ok(body) } else { Err(Fault::Damaged) }
    }
}

/// The segments of a file, each of which goes on from the one before. A fault is the last item.
pub fn segments(mut bytes: &[u8]) -> impl Iterator<Item = Result<Segment<'_>, Fault>> {
    let mut before: Option<Header> = None;
    std::iter::from_fn(move || {
        bytes.first()?;
        let follows = |it: &Header| before.is_none_or(|before| (before.origin, before.last) == (it.origin, it.after));
        let segment = first(bytes).and_then(|it| if follows(&it.header) { Ok(it) } else { Err(Fault::OutOfOrder) });
        bytes = segment.map_or(&[], |segment| &bytes[segment.length..]);
        before = segment.ok().map(|segment| segment.header);
        Some(segment)
    })
}

fn first(bytes: &[u8]) -> Result<Segment<'_>, Fault> {
    let (head, rest) = bytes.split_at_checked(HEADER).ok_or(Fault::Cut)?;
    match head.strip_prefix(MAGIC).map(|rest| rest[0]) {
        Some(FORMAT) => {}
        Some(format) if format > FORMAT => return Err(Fault::Newer(format)),
        _ => return Err(Fault::Damaged),
    }
    let numbers = head.as_chunks::<8>().0;
    let [cluster, etcd, member, recipients, after, last, since, until, written, size] =
        std::array::from_fn(|index| u64::from_be_bytes(numbers[index + 1]));
    let (stored, rest) = usize::try_from(size).ok().and_then(|size| rest.split_at_checked(size)).ok_or(Fault::Cut)?;
    let (sum, summed) = (rest.get(..SHA256_OUTPUT_LEN).ok_or(Fault::Cut)?, HEADER + stored.len());
    if digest(&SHA256, &bytes[..summed]).as_ref() != sum || last < after || (stored.is_empty() && last > after) {
        return Err(Fault::Damaged);
    }
    let history = History { cluster: ClusterId(cluster), etcd: EtcdClusterId(etcd) };
    let origin = Origin { history, member: MemberId(member), recipients };
    let [since, until, written] = [since, until, written].map(u64::cast_signed);
    Ok(Segment { header: Header { origin, after, last, since, until, written }, stored, length: summed + sum.len() })
}
