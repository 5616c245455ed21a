//! Reads all that etcd's database holds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;

use super::{HEADER, Item, Meta, Tree, newest_meta};

const KEYS: &[u8] = b"key";

pub type Pairs = BTreeMap<Vec<u8>, Vec<u8>>;

/// Where the bucket of keys has one version of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RevisionKey {
    pub main: u64,
    /// Its place within the transaction.
    pub sub: u64,
    pub is_tombstone: bool,
}

/// Damage shows as [`ErrorKind::InvalidData`].
pub struct Database {
    file: File,
    meta: Meta,
}

impl RevisionKey {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (main, rest) = bytes.split_first_chunk()?;
        let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
        let (main, sub) = (u64::from_be_bytes(*main), u64::from_be_bytes(*sub));
        matches!(mark, b"" | b"t").then_some(Self { main, sub, is_tombstone: !mark.is_empty() })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let mark: &[u8] = if self.is_tombstone { b"t" } else { b"" };
        [&self.main.to_be_bytes(), &b"_"[..], &self.sub.to_be_bytes(), mark].concat()
    }
}

impl Database {
    /// The one in a file's first `size` bytes.
    pub fn open(file: File, size: u64) -> io::Result<Self> {
        let meta = newest_meta(&|bytes, offset| file.read_exact_at(bytes, offset).ok());
        Ok(Self { meta: meta.filter(|meta| meta.size <= size).ok_or(ErrorKind::InvalidData)?, file })
    }

    pub fn page_size(&self) -> u64 {
        self.meta.page_size
    }

    /// Visits every version of every key, oldest first.
    pub fn versions(&self, visit: &mut dyn FnMut(RevisionKey, &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.each(&|bucket| bucket == KEYS, &mut |_, pair| match pair {
            Some((key, value)) => visit(RevisionKey::parse(key).ok_or(ErrorKind::InvalidData)?, value),
            None => Ok(()),
        })
    }

    /// Every other bucket, by its name: leases, users, members and the like.
    pub fn small_buckets(&self) -> io::Result<BTreeMap<Vec<u8>, Pairs>> {
        let mut buckets = BTreeMap::<_, Pairs>::new();
        self.each(&|bucket| bucket != KEYS, &mut |bucket, pair| {
            buckets.entry(bucket.to_vec()).or_default().extend(pair.map(|(key, value)| (key.into(), value.into())));
            Ok(())
        })?;
        Ok(buckets)
    }

    /// Visits each wanted bucket, first with no pair and then with each of its own. etcd has no bucket within another.
    #[expect(clippy::type_complexity, reason = "it is a bucket's name, and a key with its value")]
    fn each(
        &self,
        is_wanted: &dyn Fn(&[u8]) -> bool,
        visit: &mut dyn FnMut(&[u8], Option<(&[u8], &[u8])>) -> io::Result<()>,
    ) -> io::Result<()> {
        let read = |bytes: &mut [u8], offset| self.file.read_exact_at(bytes, offset).ok();
        let new_tree = || Tree { read: &read, meta: self.meta, budget: self.meta.size / HEADER };
        let (mut tree, reader, mut buckets) = (new_tree(), new_tree(), Vec::new());
        let root = self.meta.root.checked_mul(self.meta.page_size);
        root.and_then(|root| tree.walk(root, 0, &mut |item| buckets.push(item))).ok_or(ErrorKind::InvalidData)?;
        for bucket in buckets {
            let name = reader.bytes(bucket.key, bucket.key_length).ok_or(ErrorKind::InvalidData)?;
            if !is_wanted(&name) {
                continue;
            }
            let mut result = visit(&name, None);
            let mut one = |Item { key, key_length, value_length }| {
                let bytes = reader.bytes(key, key_length + value_length).ok_or(ErrorKind::InvalidData)?;
                visit(&name, bytes.split_at_checked(key_length.try_into().map_err(io::Error::other)?))
            };
            let mut until_a_failure = |item| {
                if result.is_ok() {
                    result = one(item);
                }
            };
            let walked = reader.bucket(bucket).and_then(|top| tree.walk(top, 0, &mut until_a_failure));
            result.and(walked.ok_or(ErrorKind::InvalidData.into()))?;
        }
        Ok(())
    }
}
