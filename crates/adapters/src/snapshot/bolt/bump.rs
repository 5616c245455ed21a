//! Raises a snapshot's revision, for releases whose restore tool can't.
//!
//! Every release starts at the revision of its last compaction if no key is newer, and answers "compacted" for all
//! before it. So it is enough to set that one value, which changes one page.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use quorate_core::model::{Code, Diagnostic};

use super::{HEADER, LEAF, ReadAt, Tree, little_endian, newest_meta};
use crate::snapshot::trailer::Sum;
use crate::snapshot::{CHUNK, unreadable};

const COMPACTED: &[u8] = b"finishedCompactRev";

/// An element of a leaf page.
struct Pair {
    flags: [u8; 4],
    key: Vec<u8>,
    value: Vec<u8>,
}

/// Writes a snapshot of the database in the first `size` bytes of `from`, compacted at `revision`, to an empty file.
pub fn copy_at_revision(from: &File, size: u64, revision: u64, mut to: &File) -> Result<(), Diagnostic> {
    let read = |bytes: &mut [u8], offset| from.read_exact_at(bytes, offset).ok();
    let (place, page) = changed_page(&read, size, revision).ok_or_else(|| {
        Diagnostic::new(Code::Version, "the snapshot's revision can't be raised for this release, and mustn't go back")
            .hint("name etcd 3.4.27, 3.5.10 or a later release, whose own tool raises it")
    })?;
    let unwritable = |error| Diagnostic::new(Code::Snapshot, format!("can't write a copy of the snapshot: {error}"));
    let (mut sum, mut buffer) = (Sum::new(), vec![0; CHUNK]);
    let mut write = |bytes: &[u8]| {
        sum.add(bytes);
        to.write_all(bytes).map_err(unwritable)
    };
    for (range, then) in [(0..place, &page[..]), (place + page.len() as u64..size, &[])] {
        for offset in range.clone().step_by(CHUNK) {
            let part = &mut buffer[..usize::try_from(range.end - offset).map_or(CHUNK, |left| left.min(CHUNK))];
            from.read_exact_at(part, offset).map_err(|error| unreadable(&error))?;
            write(part)?;
        }
        write(then)?;
    }
    to.write_all(&sum.trailer()).map_err(unwritable)
}

/// The offset of the page that holds etcd's own facts, and its new content. `None` if they would outgrow it.
fn changed_page(read: ReadAt, size: u64, revision: u64) -> Option<(u64, Vec<u8>)> {
    let meta = newest_meta(read).filter(|meta| meta.size <= size)?;
    let mut tree = Tree { read, meta, budget: meta.size / HEADER };
    let [Some(facts)] = tree.find(meta.root.checked_mul(meta.page_size)?, ["meta"])? else { return None };
    let bucket = tree.bucket(facts)?;
    let place = bucket - bucket % meta.page_size;
    let old = tree.bytes(place, meta.page_size).filter(|page| little_endian(&page[..8]) == place / meta.page_size)?;
    // A revision is stored as its main number, an underscore, and a number within its transaction.
    let value = [&revision.to_be_bytes()[..], b"_", &[0; 8]].concat();
    let mut page = if bucket == place {
        with_value(&old, COMPACTED, value)?
    } else {
        // A small bucket is a header and a page of its own, within its value.
        let inline = tree.bytes(facts.key + facts.key_length, facts.value_length)?;
        let (header, inner) = inline.split_at_checked(16)?;
        with_value(&old, b"meta", [header, &with_value(inner, COMPACTED, value)?].concat())?
    };
    page.resize(Some(old.len()).filter(|room| page.len() <= *room)?, 0);
    Some((place, page))
}

/// A leaf page in which the key has this value.
fn with_value(page: &[u8], key: &[u8], value: Vec<u8>) -> Option<Vec<u8>> {
    let mut pairs = pairs(page)?;
    match pairs.binary_search_by(|pair| pair.key.as_slice().cmp(key)) {
        Ok(index) => pairs[index].value = value,
        Err(index) => pairs.insert(index, Pair { flags: [0; 4], key: key.to_vec(), value }),
    }
    let mut head = [&page[..10], &u16::try_from(pairs.len()).ok()?.to_le_bytes(), &page[12..16]].concat();
    let mut data = Vec::new();
    for (index, Pair { flags, key, value }) in pairs.iter().enumerate() {
        head.extend(flags);
        // An element gives its key's place from its own.
        for number in [(pairs.len() - index) * 16 + data.len(), key.len(), value.len()] {
            head.extend(u32::try_from(number).ok()?.to_le_bytes());
        }
        data.extend(key.iter().chain(value));
    }
    Some([head, data].concat())
}

fn pairs(page: &[u8]) -> Option<Vec<Pair>> {
    let header = page.get(..16).filter(|header| little_endian(&header[8..10]) == LEAF)?;
    let number = |bytes: &[u8]| usize::try_from(little_endian(bytes)).ok();
    let pair = |index: usize| {
        let rest = page.get(16 * (index + 1)..)?;
        let element = rest.get(..16)?;
        let (key, rest) = rest.get(number(&element[4..8])?..)?.split_at_checked(number(&element[8..12])?)?;
        let value = rest.get(..number(&element[12..])?)?.to_vec();
        Some(Pair { flags: element[..4].try_into().ok()?, key: key.to_vec(), value })
    };
    (0..number(&header[10..12])?).map(pair).collect()
}
