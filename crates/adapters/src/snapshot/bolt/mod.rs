//! Reads a few facts from etcd's database, a bbolt file, without trusting any of its offsets.

use std::collections::BTreeMap;

use quorate_core::model::MemberId;

mod bump;
mod database;
mod writer;

pub use bump::copy_at_revision;
pub use database::{Database, RevisionKey};
pub use writer::Writer;

/// A page's header, an element of a page and a bucket's header all have this size.
const HEADER: u64 = 16;
const MAGIC: u64 = 0xED0C_DAED;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// Far deeper than any real tree.
const DEEPEST: u32 = 32;
/// Longer than any key that is looked for.
const LONGEST_KEY: u64 = 32;
/// Far more than any cluster has, and than a member's entry takes.
const MOST_MEMBERS: usize = 100;
const LONGEST_MEMBER: u64 = 4096;

/// Fills a buffer from an offset, or fails.
pub type ReadAt<'a> = &'a dyn Fn(&mut [u8], u64) -> Option<()>;

/// What a database holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    /// The revision that a member would start with.
    pub revision: u64,
    /// The index of the last Raft entry that changed it.
    pub consistent_index: u64,
    /// Every version of every key that no compaction has dropped, deletions included.
    pub key_versions: u64,
    /// Whether etcd's authentication is on.
    pub has_auth: bool,
    /// The peer URLs of the cluster's members.
    pub members: BTreeMap<MemberId, String>,
}

/// The newer of a database's two headers.
#[derive(Clone, Copy)]
struct Meta {
    page_size: u64,
    root: u64,
    size: u64,
    transaction: u64,
}

/// Where a key and its value are in the file.
#[derive(Clone, Copy)]
struct Item {
    key: u64,
    key_length: u64,
    value_length: u64,
}

struct Tree<'a> {
    read: ReadAt<'a>,
    meta: Meta,
    /// How many more pages and elements the file has room for. It ends a walk in circles.
    budget: u64,
}

/// The size that a database says it has. `None` if this is no database.
pub fn declared_size(read: ReadAt) -> Option<u64> {
    newest_meta(read).map(|meta| meta.size)
}

/// `None` unless the first `size` bytes are a sound database of etcd's.
pub fn contents(read: ReadAt, size: u64) -> Option<Contents> {
    let meta = newest_meta(read).filter(|meta| meta.size <= size)?;
    let mut tree = Tree { read, meta, budget: meta.size / HEADER };
    let [keys, facts, auth, members] =
        tree.find(meta.root.checked_mul(meta.page_size)?, ["key", "meta", "auth", "members"])?;
    let members = members.map_or(Some(BTreeMap::new()), |members| tree.members(members))?;
    let (keys, facts) = (tree.bucket(keys?)?, tree.bucket(facts?)?);

    let (mut key_versions, mut last) = (0, None);
    tree.walk(keys, 0, &mut |item| {
        key_versions += 1;
        last = Some(item);
    })?;
    let [enabled] = auth.map_or(Some([None]), |auth| tree.find(tree.bucket(auth)?, ["authEnabled"]))?;
    let has_auth =
        enabled.is_some_and(|it| tree.bytes(it.key + it.key_length, it.value_length.min(2)) == Some(vec![1]));
    let [index, finished, scheduled] =
        tree.find(facts, ["consistent_index", "finishedCompactRev", "scheduledCompactRev"])?;
    let value = |item: Option<Item>| item.map_or(Some(0), |it| tree.number(it.key + it.key_length, it.value_length));
    let newest = last.map_or(Some(0), |item| tree.number(item.key, item.key_length))?;
    // A compaction may have dropped the newest revision, if that was a deletion. An empty store is at 1.
    let revision = newest.max(value(finished)?).max(value(scheduled)?).max(1);
    Some(Contents { revision, consistent_index: value(index)?, key_versions, has_auth, members })
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

fn newest_meta(read: ReadAt) -> Option<Meta> {
    let first = meta_at(read, 0);
    // The second is one page in, and only a header says how large a page is.
    let second = match first {
        Some(first) => meta_at(read, first.page_size),
        None => (10..=16).find_map(|power| meta_at(read, 1 << power)),
    };
    first.into_iter().chain(second).max_by_key(|meta| meta.transaction)
}

/// FNV-1a, which ends a header.
fn checksum(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |sum, byte| (sum ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3))
}

fn meta_at(read: ReadAt, page: u64) -> Option<Meta> {
    let mut bytes = [0; 64];
    read(&mut bytes, page + HEADER)?;
    let field = |start: usize, length: usize| little_endian(&bytes[start..start + length]);
    let sum = checksum(&bytes[..56]);
    let page_size = field(8, 4);
    let size = field(40, 8).checked_mul(page_size).filter(|size| *size < 1 << 60)?;
    (field(0, 4) == MAGIC && field(4, 4) == 2 && field(56, 8) == sum && page_size >= 512).then(|| Meta {
        page_size,
        root: field(16, 8),
        size,
        transaction: field(48, 8),
    })
}

impl Tree<'_> {
    fn bytes(&self, offset: u64, length: u64) -> Option<Vec<u8>> {
        offset.checked_add(length).filter(|end| *end <= self.meta.size)?;
        let mut bytes = vec![0; length.try_into().ok()?];
        (self.read)(&mut bytes, offset).map(|()| bytes)
    }

    /// etcd's own numbers are big-endian, and a revision starts with one.
    fn number(&self, offset: u64, length: u64) -> Option<u64> {
        Some(u64::from_be_bytes(self.bytes(offset, length.min(8))?.try_into().ok()?))
    }

    /// The offset of a bucket's top page. A small bucket has it within its value.
    fn bucket(&self, item: Item) -> Option<u64> {
        let value = item.key + item.key_length;
        match little_endian(&self.bytes(value, 8)?) {
            0 => Some(value + HEADER),
            page => page.checked_mul(self.meta.page_size),
        }
    }

    /// etcd keeps each member as JSON, under its id in hex.
    fn members(&mut self, bucket: Item) -> Option<BTreeMap<MemberId, String>> {
        let mut items = Vec::new();
        self.walk(self.bucket(bucket)?, 0, &mut |item| items.extend((items.len() < MOST_MEMBERS).then_some(item)))?;
        let member = |item: Item| {
            let key = self.bytes(item.key, item.key_length.min(LONGEST_KEY))?;
            let value = self.bytes(item.key + item.key_length, item.value_length.min(LONGEST_MEMBER))?;
            let entry: serde_json::Value = serde_json::from_slice(&value).ok()?;
            Some((str::from_utf8(&key).ok()?.parse().ok()?, entry["peerURLs"][0].as_str()?.to_owned()))
        };
        Some(items.into_iter().filter_map(member).collect())
    }

    fn find<const N: usize>(&mut self, page: u64, keys: [&str; N]) -> Option<[Option<Item>; N]> {
        let (mut found, read) = ([None; N], self.read);
        self.walk(page, 0, &mut |item| {
            let mut key = vec![0; item.key_length.min(LONGEST_KEY) as usize];
            let place = read(&mut key, item.key).and_then(|()| keys.iter().position(|it| it.as_bytes() == key));
            if let Some(place) = place {
                found[place] = Some(item);
            }
        })?;
        Some(found)
    }

    /// Visits the items beneath a page, in order.
    fn walk(&mut self, page: u64, depth: u32, visit: &mut dyn FnMut(Item)) -> Option<()> {
        let header = self.bytes(page, HEADER).filter(|_| depth < DEEPEST)?;
        let (kind, count) = (little_endian(&header[8..10]), little_endian(&header[10..12]));
        self.budget = self.budget.checked_sub(count + 1).filter(|_| kind == BRANCH || kind == LEAF)?;
        let elements = self.bytes(page + HEADER, count * HEADER)?;
        for (element, number) in elements.chunks_exact(16).zip(1..) {
            if kind == BRANCH {
                self.walk(little_endian(&element[8..]).checked_mul(self.meta.page_size)?, depth + 1, visit)?;
            } else {
                let [position, key_length, value_length] = [4, 8, 12].map(|at| little_endian(&element[at..at + 4]));
                let key = page + number * HEADER + position;
                if key + key_length + value_length > self.meta.size {
                    return None;
                }
                visit(Item { key, key_length, value_length });
            }
        }
        Some(())
    }
}
