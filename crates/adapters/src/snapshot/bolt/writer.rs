//! Writes a new bbolt file from its start to its end, from buckets whose keys come in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use super::{BRANCH, HEADER, LEAF, MAGIC, checksum};

const META: u64 = 4;
const FREE_LIST: u64 = 16;
/// The two headers come first, and then the list of free pages, which is empty.
const FIRST_PAGE: u64 = 3;
/// The flag of a leaf's element whose value is a bucket.
const BUCKET: u32 = 1;
/// A leaf takes more pages, up to this many, while its last is less than three quarters full.
const LONGEST_LEAF: u64 = 8;

pub struct Writer {
    file: BufWriter<File>,
    page_size: u64,
    next_page: u64,
    /// The pairs of the leaf that is being filled, and the bytes that they take in it.
    leaf: Vec<(Vec<u8>, Vec<u8>)>,
    leaf_size: u64,
    /// The first key and the page of each leaf of the bucket that is being written.
    leaves: Vec<(Vec<u8>, u64)>,
    /// The top page of each bucket that is finished.
    buckets: BTreeMap<Vec<u8>, u64>,
}

impl Writer {
    /// The file must be empty.
    pub fn new(file: File, page_size: u64) -> Self {
        let (file, (leaf, leaves, buckets)) = (BufWriter::with_capacity(1 << 20, file), Default::default());
        Self { file, page_size, next_page: 0, leaf, leaf_size: HEADER, leaves, buckets }
    }

    /// Adds a pair to the bucket that is being written.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let (size, room) = (HEADER + (key.len() + value.len()) as u64, self.leaf_size.next_multiple_of(self.page_size));
        let is_well_used = 4 * (room - self.leaf_size) <= self.page_size || room >= LONGEST_LEAF * self.page_size;
        if self.leaf_size + size > room && is_well_used {
            self.end_leaf(0)?;
        }
        self.leaf.push((key.to_vec(), value.to_vec()));
        self.leaf_size += size;
        Ok(())
    }

    /// Makes a bucket of the pairs that have come since the last.
    pub fn end_bucket(&mut self, name: &[u8]) -> io::Result<()> {
        self.end_leaf(0)?;
        let mut level = std::mem::take(&mut self.leaves);
        while level.len() > 1 {
            let longest = level.iter().map(|(key, _)| key.len() as u64).max().unwrap_or_default();
            let most =
                usize::try_from((self.page_size - HEADER) / (HEADER + longest)).map_err(io::Error::other)?.max(3);
            // bbolt needs two children in every branch, so they are shared out evenly.
            let count = level.len().div_ceil(most);
            let branches = (0..count).map(|it| &level[it * level.len() / count..(it + 1) * level.len() / count]);
            level = branches.map(|children| self.branch(children)).collect::<Result<_, _>>()?;
        }
        self.buckets.extend(level.pop().map(|(_, page)| (name.to_vec(), page)));
        Ok(())
    }

    /// Returns the file and its size.
    pub fn finish(mut self) -> io::Result<(File, u64)> {
        let value = |page: u64| [page, 0].map(u64::to_le_bytes).concat();
        self.leaf = self.buckets.iter().map(|(name, page)| (name.clone(), value(*page))).collect();
        let root = self.end_leaf(BUCKET)?;
        let file = self.file.into_inner()?;
        for page in 0..2 {
            // After the magic come the version, the page size, flags, the root bucket, and the list of free pages.
            let mut meta =
                [MAGIC | 2 << 32, self.page_size, root, 0, 2, self.next_page, page].map(u64::to_le_bytes).concat();
            meta.extend(checksum(&meta).to_le_bytes());
            file.write_all_at(&[page_header(page, META, 0, 0), meta].concat(), page * self.page_size)?;
        }
        file.write_all_at(&page_header(2, FREE_LIST, 0, 0), 2 * self.page_size)?;
        Ok((file, self.next_page * self.page_size))
    }

    fn end_leaf(&mut self, flags: u32) -> io::Result<u64> {
        let (pairs, mut elements, mut data) = (std::mem::take(&mut self.leaf), Vec::new(), Vec::new());
        for (index, (key, value)) in pairs.iter().enumerate() {
            elements.extend(flags.to_le_bytes());
            // An element gives its key's place from its own.
            for number in [(pairs.len() - index) * 16 + data.len(), key.len(), value.len()] {
                elements.extend(small(number)?);
            }
            data.extend_from_slice(key);
            data.extend_from_slice(value);
        }
        let page = self.page(LEAF, &elements, &data)?;
        self.leaves.push((pairs.into_iter().next().unwrap_or_default().0, page));
        self.leaf_size = HEADER;
        Ok(page)
    }

    /// Returns its first key and its page.
    fn branch(&mut self, children: &[(Vec<u8>, u64)]) -> io::Result<(Vec<u8>, u64)> {
        let (mut elements, mut data) = (Vec::new(), Vec::new());
        for (index, (key, page)) in children.iter().enumerate() {
            elements.extend([small((children.len() - index) * 16 + data.len())?, small(key.len())?].as_flattened());
            elements.extend(page.to_le_bytes());
            data.extend_from_slice(key);
        }
        Ok((children[0].0.clone(), self.page(BRANCH, &elements, &data)?))
    }

    /// Writes a page, with as many more as it overflows into, and returns its number.
    fn page(&mut self, kind: u64, elements: &[u8], data: &[u8]) -> io::Result<u64> {
        if self.next_page == 0 {
            self.pad(FIRST_PAGE * self.page_size)?;
            self.next_page = FIRST_PAGE;
        }
        let (number, size) = (self.next_page, HEADER + (elements.len() + data.len()) as u64);
        let pages = size.div_ceil(self.page_size);
        let header = page_header(number, kind, elements.len() as u64 / HEADER, pages - 1);
        [&header, elements, data].into_iter().try_for_each(|bytes| self.file.write_all(bytes))?;
        self.pad(pages * self.page_size - size)?;
        self.next_page += pages;
        Ok(number)
    }

    fn pad(&mut self, length: u64) -> io::Result<()> {
        self.file.write_all(&vec![0; length.try_into().map_err(io::Error::other)?])
    }
}

fn page_header(number: u64, kind: u64, count: u64, overflow: u64) -> Vec<u8> {
    [number, kind | count << 16 | overflow << 32].map(u64::to_le_bytes).concat()
}

fn small(number: usize) -> io::Result<[u8; 4]> {
    u32::try_from(number).map(u32::to_le_bytes).map_err(io::Error::other)
}
