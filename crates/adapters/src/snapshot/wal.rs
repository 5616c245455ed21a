//! Reads a member's Raft log: how far it goes, from an archive of its `wal` folder, and which releases can replay it.
//!
//! A log's tail may hold acknowledged writes that its own member never learnt to be committed, and etcd drops that
//! tail when it is forced to found a cluster. So this also makes the record that commits it, as an election would.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use prost::Message;
use quorate_core::model::{Diagnostic, EtcdVersion, MemberId, Position};

use super::bad;
use crate::files::unless_missing;

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const STATE: i64 = 3;
const CRC: i64 = 4;
const SNAPSHOT: i64 = 5;
const SECTOR: usize = 512;
/// Far more than any request that etcd takes.
const LONGEST_RECORD: u64 = 256 << 20;

#[derive(Message)]
struct Record {
    #[prost(int64, required, tag = "1")]
    kind: i64,
    /// Of the data of every record so far.
    #[prost(uint32, required, tag = "2")]
    crc: u32,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

#[derive(Message)]
struct Metadata {
    #[prost(uint64, tag = "1")]
    member: u64,
}

#[derive(Message)]
struct Entry {
    /// 0 for a request, and else a change of membership.
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes = "vec", tag = "4")]
    data: Vec<u8>,
}

/// A request of the v2 API. One of the v3 API has no method.
#[derive(Message)]
struct V2Request {
    #[prost(bytes = "vec", tag = "2")]
    method: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    path: Vec<u8>,
}

#[derive(Message)]
struct HardState {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    vote: u64,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

#[derive(Message)]
struct SnapshotMark {
    #[prost(uint64, tag = "1")]
    index: u64,
    #[prost(uint64, tag = "2")]
    term: u64,
}

/// A file within an archive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub name: String,
    pub range: Range<u64>,
}

/// A log that has been read.
#[derive(Debug)]
pub struct Log {
    pub end: Position,
    /// Oldest first. The last ends with its last whole record.
    pub segments: Vec<Part>,
    /// With these bytes after the last segment, all of the log is committed.
    pub commit_record: Vec<u8>,
}

/// The regular files at the top of a folder's archive, by name.
pub fn parts(mut archive: &File) -> io::Result<Vec<Part>> {
    archive.rewind()?;
    let mut parts = Vec::new();
    for entry in tar::Archive::new(archive).entries_with_seek()? {
        let entry = entry?;
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let name = path.split_once('/').map(|(_, name)| name).filter(|name| !name.contains('/'));
        if let Some(name) = name.filter(|_| entry.header().entry_type().is_file()) {
            let start = entry.raw_file_position();
            parts.push(Part { name: name.to_owned(), range: start..start.saturating_add(entry.size()) });
        }
    }
    parts.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(parts)
}

fn is_segment(part: &Part) -> bool {
    part.name.rsplit_once('.').is_some_and(|(_, ending)| ending == "wal")
}

/// The member that wrote a log. Every segment begins by naming it.
pub fn owner(mut archive: &File) -> Option<MemberId> {
    let (first, mut reader) = (parts(archive).ok()?.into_iter().find(is_segment)?, Reader::default());
    archive.seek(SeekFrom::Start(first.range.start)).ok()?;
    reader.segment(archive.take(SECTOR as u64)).ok()?;
    reader.owner
}

pub fn read(mut archive: &File) -> Result<Log, Diagnostic> {
    let unreadable = |error: io::Error| super::unreadable(&error);
    let mut segments = parts(archive).map_err(unreadable)?;
    segments.retain(is_segment);
    let (mut reader, count) = (Reader::default(), segments.len());
    // A segment is closed only when it is full of entries, so the last two show the end.
    for (index, segment) in segments.iter_mut().enumerate().skip(count.saturating_sub(2)) {
        archive.seek(SeekFrom::Start(segment.range.start)).map_err(unreadable)?;
        let bytes = BufReader::with_capacity(super::CHUNK, archive.take(segment.range.end - segment.range.start));
        match reader.segment(bytes).map_err(unreadable)? {
            (length, Tail::Clean | Tail::Torn) if index + 1 == count => {
                segment.range.end = segment.range.start + length;
            }
            (_, Tail::Clean) => {}
            (length, _) => return Err(bad(format!("its log is damaged at byte {length} of {}", segment.name))),
        }
    }
    if reader.crc.is_none() {
        return Err(bad("its log is empty"));
    }
    Ok(Log { end: reader.end(), commit_record: reader.commit_record(), segments })
}

/// Whether a release can read each entry that it would replay from the log in a folder of this machine.
///
/// A member replays all since its last Raft snapshot. 3.6 panics at a client's v2 request, and 3.7 also at those with
/// which members up to 3.5 announce themselves. The member may be running.
pub fn is_replayable_by(folder: &Path, version: EtcdVersion) -> io::Result<bool> {
    if version.has_v2_api() {
        return Ok(true);
    }
    let entries = unless_missing(std::fs::read_dir(folder))?.into_iter().flatten();
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|ending| ending == "wal"));
    paths.sort();
    let mut reader = Reader::default();
    for path in paths {
        // etcd deletes a segment once a snapshot has made it needless.
        let Some(file) = unless_missing(File::open(path))? else { continue };
        reader.crc = None;
        reader.segment(BufReader::with_capacity(super::CHUNK, file))?;
    }
    Ok(reader.is_replayable_by(version))
}

/// What follows a segment's last whole record.
#[derive(Debug, PartialEq, Eq)]
enum Tail {
    Clean,
    /// A write that a power cut ended. Nobody was told that it had succeeded.
    Torn,
    Damaged,
}

#[derive(Default)]
struct Reader {
    crc: Option<u32>,
    owner: Option<MemberId>,
    /// A later entry replaces any with its index or above, so the last one written ends the log.
    last_entry: Position,
    state: HardState,
    snapshots: Vec<Position>,
    /// The indexes of the last v2 request, and of the last that isn't a member's own.
    last_v2: u64,
    last_v2_of_a_client: u64,
}

impl Reader {
    /// Returns the length of the whole records.
    fn segment(&mut self, mut bytes: impl Read) -> io::Result<(u64, Tail)> {
        let mut offset = 0;
        loop {
            let mut frame = Vec::new();
            (&mut bytes).take(8).read_to_end(&mut frame)?;
            let Ok(header) = <[u8; 8]>::try_from(frame.as_slice()).map(u64::from_le_bytes) else {
                return Ok((offset, if frame.is_empty() { Tail::Clean } else { Tail::Torn }));
            };
            let (length, spare) = (header & (u64::MAX >> 8), header.to_be_bytes()[0] & 7);
            let padding = u64::from(spare);
            if header == 0 || length > LONGEST_RECORD {
                return Ok((offset, if header == 0 { Tail::Clean } else { Tail::Damaged }));
            }
            frame.clear();
            if (&mut bytes).take(length + padding).read_to_end(&mut frame)? as u64 != length + padding {
                return Ok((offset, Tail::Torn));
            }
            if self.record(&frame[..frame.len() - usize::from(spare)]).is_none() {
                let within = usize::try_from((offset + 8) % SECTOR as u64).unwrap_or_default();
                let (first, rest) = frame.split_at((SECTOR - within).min(frame.len()));
                let is_torn =
                    std::iter::once(first).chain(rest.chunks(SECTOR)).any(|it| it.iter().all(|byte| *byte == 0));
                return Ok((offset, if is_torn { Tail::Torn } else { Tail::Damaged }));
            }
            offset += 8 + length + padding;
        }
    }

    /// `None` if it isn't sound.
    fn record(&mut self, bytes: &[u8]) -> Option<()> {
        let Record { kind, crc, data } = Record::decode(bytes).ok()?;
        let expected = match self.crc {
            None if kind == CRC => crc,
            sum => crc32c::crc32c_append(sum?, &data),
        };
        if crc != expected {
            return None;
        }
        match kind {
            METADATA => self.owner = Metadata::decode(data.as_slice()).ok().map(|it| MemberId(it.member)),
            ENTRY => self.entry(&Entry::decode(&*data).ok()?),
            STATE => self.state = HardState::decode(&*data).ok()?,
            SNAPSHOT => {
                let SnapshotMark { index, term } = SnapshotMark::decode(&*data).ok()?;
                self.snapshots.push(Position { term, index });
            }
            _ => {}
        }
        self.crc = Some(crc);
        Some(())
    }

    fn entry(&mut self, entry: &Entry) {
        self.last_entry = Position { term: entry.term, index: entry.index };
        let request = V2Request::decode(&*entry.data).ok().filter(|it| entry.kind == 0 && !it.method.is_empty());
        let Some(V2Request { method, path }) = request else { return };
        self.last_v2 = entry.index;
        if method != b"PUT" || !path.starts_with(b"/0/") {
            self.last_v2_of_a_client = entry.index;
        }
    }

    /// A snapshot counts once the state says that it was applied.
    fn applied_snapshots(&self) -> impl Iterator<Item = Position> {
        self.snapshots.iter().copied().filter(|snapshot| snapshot.index <= self.state.commit)
    }

    /// A snapshot from the leader stands for entries that the log never had.
    fn end(&self) -> Position {
        self.applied_snapshots().fold(self.last_entry, Position::max)
    }

    fn is_replayable_by(&self, version: EtcdVersion) -> bool {
        let last_unreadable = if version.minor() > (3, 6) { self.last_v2 } else { self.last_v2_of_a_client };
        last_unreadable <= self.applied_snapshots().map(|snapshot| snapshot.index).max().unwrap_or_default()
    }

    fn commit_record(&self) -> Vec<u8> {
        let end = self.end();
        if end.index <= self.state.commit {
            return Vec::new();
        }
        let data =
            HardState { term: self.state.term.max(end.term), vote: self.state.vote, commit: end.index }.encode_to_vec();
        frame(&Record { kind: STATE, crc: crc32c::crc32c_append(self.crc.unwrap_or_default(), &data), data })
    }
}

fn frame(record: &Record) -> Vec<u8> {
    let bytes = record.encode_to_vec();
    let padding = bytes.len().next_multiple_of(8) - bytes.len();
    let flags = if padding == 0 { 0 } else { (0x80 | padding as u64) << 56 };
    [&(bytes.len() as u64 | flags).to_le_bytes()[..], &bytes, &[0; 8][..padding]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a segment as etcd does.
    struct Writer(Vec<u8>, u32);

    impl Writer {
        fn new() -> Self {
            Self(frame(&Record { kind: CRC, crc: 7, data: Vec::new() }), 7)
        }

        fn add(mut self, kind: i64, data: Vec<u8>) -> Self {
            self.1 = crc32c::crc32c_append(self.1, &data);
            self.0.extend(frame(&Record { kind, crc: self.1, data }));
            self
        }

        fn entries(self, term: u64, indexes: Range<u64>) -> Self {
            indexes.fold(self, |log, index| log.add(ENTRY, Entry { term, index, ..Entry::default() }.encode_to_vec()))
        }

        fn commit(self, term: u64, commit: u64) -> Self {
            self.add(STATE, HardState { term, vote: 9, commit }.encode_to_vec())
        }

        fn snapshot(self, term: u64, index: u64) -> Self {
            self.add(SNAPSHOT, SnapshotMark { index, term }.encode_to_vec())
        }
    }

    fn read_one(bytes: &[u8]) -> (Reader, u64, Tail) {
        let mut reader = Reader::default();
        let (length, tail) = reader.segment(bytes).unwrap();
        (reader, length, tail)
    }

    #[test]
    fn the_end_is_the_last_entry_or_an_applied_snapshot() {
        let start = || Writer::new().entries(2, 1..10).commit(2, 5);
        for (log, term, index) in [
            (start(), 2, 9),
            (start().entries(3, 7..8), 3, 7),
            (start().snapshot(2, 5), 2, 9),
            (start().snapshot(4, 50), 2, 9),
            (start().snapshot(4, 50).commit(4, 50), 4, 50),
            (start().snapshot(4, 7).commit(4, 7), 4, 7),
        ] {
            let (reader, ..) = read_one(&log.0);
            assert_eq!(reader.end(), Position { term, index });
            let (committed, _, tail) = read_one(&[log.0, reader.commit_record()].concat());
            assert_eq!((committed.state.commit, committed.state.vote, tail), (index, 9, Tail::Clean));
        }
    }

    #[test]
    fn a_v2_request_is_in_the_way_until_a_snapshot_covers_it() {
        let log = |path: &str| {
            let data = V2Request { method: "PUT".into(), path: path.into() }.encode_to_vec();
            Writer::new().entries(2, 1..5).add(ENTRY, Entry { kind: 0, term: 2, index: 5, data }.encode_to_vec())
        };
        for (log, by_3_6_and_3_7) in [
            (Writer::new().entries(2, 1..5), [true, true]),
            (log("/0/version").commit(2, 5), [true, false]),
            (log("/1/key").commit(2, 5).snapshot(2, 4), [false, false]),
            (log("/1/key").commit(2, 4).snapshot(2, 5), [false, false]),
            (log("/1/key").commit(2, 5).snapshot(2, 5), [true, true]),
        ] {
            let (reader, ..) = read_one(&log.0);
            assert_eq!([6, 7].map(|minor| reader.is_replayable_by(EtcdVersion::new(3, minor, 0))), by_3_6_and_3_7);
        }
    }

    #[test]
    fn a_torn_write_ends_the_log_and_a_flipped_bit_never_passes_for_a_longer_one() {
        let whole = Writer::new().entries(2, 1..5).commit(2, 2);
        let (length, log) = (
            whole.0.len(),
            whole.add(ENTRY, Entry { kind: 0, term: 2, index: 5, data: vec![1; 2048] }.encode_to_vec()).0,
        );
        assert_eq!(read_one(&log).0.end().index, 5);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut zeroed = log.clone();
            zeroed[SECTOR * random.usize(1..4)..].fill(0);
            for torn in [zeroed, log[..random.usize(length + 1..log.len())].to_vec()] {
                let (reader, good, tail) = read_one(&torn);
                assert_eq!((reader.end().index, good, tail), (4, length as u64, Tail::Torn));
            }
            let mut flipped = log.clone();
            let place = random.usize(..log.len());
            flipped[place] ^= 1 << random.u8(..8);
            let (reader, _, tail) = read_one(&flipped);
            assert!(reader.end() <= Position { term: 2, index: 5 });
            assert!(!(length + 40..log.len() - 8).contains(&place) || tail == Tail::Damaged);
        }
    }
}
