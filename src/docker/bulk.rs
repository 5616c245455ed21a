//! Moves large files through Docker's archive API, a chunk at a time. Only a stall ends a transfer, not its length.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bollard::query_parameters::{ContainerArchiveInfoOptions, UploadToContainerOptions};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use quorate_core::model::{Code, Diagnostic, Owner};
use tar::EntryType;
use tokio::sync::mpsc;

use super::{Coding, Docker, FOREVER, Folder, Overwrite, archive};

const CHUNK: u64 = 256 << 10;
/// Quicker than SSH encrypts what it saves.
const ZSTD_LEVEL: i32 = 1;
const BLOCK: u64 = 512;
/// Two empty blocks end an archive.
const END: [u8; 1024] = [0; 1024];
/// Far more than the headers before an archive's first file.
const LONGEST_HEAD: usize = 1 << 20;
/// The bits of Go's file mode that say that a path is no regular file.
const NOT_REGULAR: u32 = 0x8F28_0000;

/// How long a transfer may stand still, and who hears how many bytes are done and of how many. 0 is an unknown total.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    pub stall: Duration,
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

/// A part of an upload, with its path from the folder's top.
pub enum Item<'a> {
    /// Mode 0700.
    Folder(String),
    /// Mode 0600: a range of a file here, and then `extra`.
    File { path: String, from: &'a File, range: Range<u64>, extra: Vec<u8> },
    /// A second name for a file that is there. It appears at once, which no upload does.
    HardLink { path: String, to: String },
}

/// What Docker says of a regular file.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    pub size: u64,
    pub modified: Option<Timestamp>,
}

impl Pace<'_> {
    async fn step<T>(&self, step: impl Future<Output = T>) -> Result<T, Diagnostic> {
        let stalled = || format!("a transfer made no progress for {}s", self.stall.as_secs());
        tokio::time::timeout(self.stall, step).await.map_err(|_| Diagnostic::new(Code::Timeout, stalled()))
    }
}

impl Folder<'_> {
    /// `None` unless the path is a regular file.
    pub async fn stat(&self, path: &str) -> Result<Option<Stat>, Diagnostic> {
        let options = ContainerArchiveInfoOptions { path: self.path(path) };
        match self.found(self.docker.api.get_container_archive_info(&self.container, Some(options)).await).await? {
            Some(stat) => Ok((stat.file_mode & NOT_REGULAR == 0).then(|| Stat {
                size: stat.size.try_into().unwrap_or_default(),
                modified: stat.modification_time.and_then(|time| time.parse().ok()),
            })),
            None => self.check_container().await.map(|()| None),
        }
    }

    /// Writes a path's archive at a file's cursor, and returns its size. `None` if there is no such path.
    pub async fn download_tar(
        &self,
        path: &str,
        coding: Coding,
        mut into: &File,
        pace: Pace<'_>,
    ) -> Result<Option<u64>, Diagnostic> {
        let (mut size, mut zeros) = (0, 0);
        let write = |chunk: &[u8]| {
            let last = chunk.iter().rev().take_while(|byte| **byte == 0).take(END.len()).count();
            zeros = if last == chunk.len() { zeros + last } else { last };
            size += chunk.len() as u64;
            (pace.progress)(size, 0);
            into.write_all(chunk).map_err(|error| unwritable(&error))
        };
        match self.download(path, coding, pace, write).await? {
            true if zeros < END.len() => Err(cut_short(path)),
            is_there => Ok(is_there.then_some(size)),
        }
    }

    /// Writes one file's bytes at a file's cursor, and returns their number. `None` if there is no such path.
    pub async fn download_file(&self, path: &str, mut into: &File, pace: Pace<'_>) -> Result<Option<u64>, Diagnostic> {
        let mut only = OnlyFile::default();
        let write = |chunk: &[u8]| {
            let bytes =
                only.feed(chunk).ok_or_else(|| Diagnostic::new(Code::Docker, format!("{path} isn't a file")))?;
            (pace.progress)(only.done, only.size.unwrap_or_default());
            into.write_all(&bytes).map_err(|error| unwritable(&error))
        };
        match self.download(path, Coding::Plain, pace, write).await? {
            true if only.size != Some(only.done) => Err(cut_short(path)),
            is_there => Ok(is_there.then_some(only.done)),
        }
    }

    /// A small file's bytes. `None` if there is no such file, or it has more than `limit`.
    pub async fn read_file(&self, path: &str, limit: u64) -> Result<Option<Vec<u8>>, Diagnostic> {
        if self.stat(path).await?.is_none_or(|stat| stat.size > limit) {
            return Ok(None);
        }
        let (mut only, mut bytes) = (OnlyFile::default(), Vec::new());
        let pace = Pace { stall: self.docker.api.timeout(), progress: &|_, _| {} };
        let write = |chunk: &[u8]| only.feed(chunk).map(|more| bytes.extend(more)).ok_or_else(|| cut_short(path));
        Ok(self.download(path, Coding::Plain, pace, write).await?.then_some(bytes))
    }

    async fn download(
        &self,
        path: &str,
        coding: Coding,
        pace: Pace<'_>,
        mut write: impl FnMut(&[u8]) -> Result<(), Diagnostic>,
    ) -> Result<bool, Diagnostic> {
        let path = self.path(path);
        let asking = self.docker.api.archive(&self.container, path.trim_end_matches('/'), coding);
        let Some(chunks) = self.found(pace.step(asking).await?).await? else {
            return self.check_container().await.map(|()| false);
        };
        let mut chunks = Box::pin(chunks);
        while let Some(chunk) = self.explain(pace.step(chunks.try_next()).await?).await? {
            write(&chunk)?;
        }
        Ok(true)
    }

    /// Neither atomic nor durable.
    pub async fn upload(
        &self,
        items: &[Item<'_>],
        owner: Owner,
        overwrite: Overwrite,
        pace: Pace<'_>,
    ) -> Result<(), Diagnostic> {
        let (sender, mut receiver) = mpsc::channel(4);
        let chunks = stream::poll_fn(move |context| receiver.poll_recv(context));
        let body = bollard::body_try_stream(self.docker.compressed(chunks.map(Ok)));
        let no_overwrite_dir_non_dir = (overwrite == Overwrite::SameKind).then(|| "true".to_owned());
        let options = UploadToContainerOptions { path: self.path(""), no_overwrite_dir_non_dir, copy_uidgid: None };
        let api = self.docker.api.client.clone().with_timeout(FOREVER);
        let mut answer = Box::pin(api.upload_to_container(&self.container, Some(options), body));
        let answer = tokio::select! {
            answer = &mut answer => answer,
            sent = pack(items, owner, pace, sender) => {
                sent?;
                pace.step(answer).await?
            }
        };
        self.explain(answer).await
    }
}

impl Docker {
    /// An archive as it is sent. Each chunk becomes a zstd frame of its own, so that several threads can work on them.
    pub(super) fn compressed(
        &self,
        chunks: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> BoxStream<'static, io::Result<Bytes>> {
        if !self.takes_zstd {
            return chunks.boxed();
        }
        let compress = |chunk: io::Result<Bytes>| move || zstd::bulk::compress(&chunk?, ZSTD_LEVEL).map(Bytes::from);
        let frames = chunks.map(move |chunk| tokio::task::spawn_blocking(compress(chunk))).buffered(2);
        frames.map(|frame| frame?).boxed()
    }
}

/// Ends early if nobody reads on: Docker's answer then says why.
async fn pack(items: &[Item<'_>], owner: Owner, pace: Pace<'_>, sender: mpsc::Sender<Bytes>) -> Result<(), Diagnostic> {
    let send = |bytes: Vec<u8>| async { pace.step(sender.send(bytes.into())).await.map(drop) };
    let (total, mut done) = (items.iter().map(Item::size).sum(), 0);
    let unreadable = |error| Diagnostic::new(Code::Snapshot, format!("can't read what is to be uploaded: {error}"));
    for item in items {
        send(item.header(owner).map_err(unreadable)?).await?;
        let Item::File { from, range, extra, .. } = item else { continue };
        let mut offset = range.start;
        while offset < range.end && !sender.is_closed() {
            let mut chunk = vec![0; usize::try_from(CHUNK.min(range.end - offset)).unwrap_or_default()];
            from.read_exact_at(&mut chunk, offset).map_err(unreadable)?;
            offset += chunk.len() as u64;
            send(chunk).await?;
            (pace.progress)(done + offset - range.start, total);
        }
        let padding = &END[..((BLOCK - item.size() % BLOCK) % BLOCK) as usize];
        send([extra, padding].concat()).await?;
        done += item.size();
        (pace.progress)(done, total);
    }
    send(END.to_vec()).await
}

impl Item<'_> {
    fn size(&self) -> u64 {
        match self {
            Self::File { range, extra, .. } => range.end.saturating_sub(range.start) + extra.len() as u64,
            _ => 0,
        }
    }

    fn header(&self, owner: Owner) -> io::Result<Vec<u8>> {
        let (kind, mode, path) = match self {
            Self::Folder(path) => (EntryType::Directory, 0o700, path),
            Self::File { path, .. } => (EntryType::Regular, 0o600, path),
            Self::HardLink { path, .. } => (EntryType::Link, 0o600, path),
        };
        let (mut tar, mut header) = (tar::Builder::new(Vec::new()), archive::header(kind, mode, owner, self.size()));
        match self {
            Self::HardLink { to, .. } => tar.append_link(&mut header, path.trim_start_matches('/'), to)?,
            _ => tar.append_data(&mut header, path.trim_start_matches('/'), io::empty())?,
        }
        Ok(std::mem::take(tar.get_mut()))
    }
}

/// Takes the bytes of an archive's first file out of the archive's chunks.
#[derive(Default)]
struct OnlyFile {
    head: Vec<u8>,
    size: Option<u64>,
    done: u64,
}

impl OnlyFile {
    /// The part of a chunk that is the file's. `None` if the archive doesn't start with a regular file.
    fn feed(&mut self, chunk: &[u8]) -> Option<Vec<u8>> {
        let mut bytes = chunk.to_vec();
        if self.size.is_none() {
            self.head.append(&mut bytes);
            // A long name or a large size takes headers of its own, so only the reader knows when all are here.
            let mut archive = tar::Archive::new(self.head.as_slice());
            let Some(Ok(entry)) = archive.entries().ok()?.next() else {
                return (self.head.len() < LONGEST_HEAD).then(Vec::new);
            };
            self.size = Some(entry.header().entry_type().is_file().then(|| entry.size())?);
            bytes = self.head.get(usize::try_from(entry.raw_file_position()).ok()?..)?.to_vec();
        }
        bytes.truncate((self.size? - self.done).try_into().unwrap_or(usize::MAX));
        self.done += bytes.len() as u64;
        Some(bytes)
    }
}

fn cut_short(path: &str) -> Diagnostic {
    Diagnostic::new(Code::Docker, format!("Docker sent only a part of {path}"))
}

fn unwritable(error: &io::Error) -> Diagnostic {
    let why = if error.kind() == io::ErrorKind::StorageFull { "the disk is full".into() } else { error.to_string() };
    Diagnostic::new(Code::Snapshot, format!("can't keep a download on this machine: {why}"))
        .hint("free some space, or name another folder with `--snapshot-dir`")
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    async fn packed(items: &[Item<'_>]) -> Result<Vec<u8>, Diagnostic> {
        let (sender, mut receiver) = mpsc::channel::<Bytes>(1);
        let reading = async {
            let mut tar = Vec::new();
            while let Some(chunk) = receiver.recv().await {
                tar.extend(chunk);
            }
            tar
        };
        let pace = Pace { stall: Duration::from_secs(60), progress: &|done, total| assert!(done <= total) };
        let (sent, tar) = tokio::join!(pack(items, Owner::default(), pace, sender), reading);
        sent.map(|()| tar)
    }

    #[tokio::test]
    async fn any_range_under_any_name_comes_back_in_chunks_of_any_size() {
        let mut random = fastrand::Rng::with_seed(1);
        let bytes: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(300_000).collect();
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        for _ in 0..40 {
            let start = random.usize(..1000);
            let end = *random.choice(&[start, start + 512, start + 700, bytes.len()]).unwrap();
            let (path, extra) = ("n".repeat(random.usize(1..250)), vec![9; random.usize(..2) * 32]);
            let expected = [&bytes[start..end], &extra].concat();
            let item = Item::File { path: path.clone(), from: &file, range: start as u64..end as u64, extra };
            let tar = packed(&[item, Item::Folder("/after".into())]).await.unwrap();

            let mut archive = tar::Archive::new(tar.as_slice());
            let read = |entry: io::Result<tar::Entry<_>>| {
                let (mut entry, mut bytes) = (entry.unwrap(), Vec::new());
                entry.read_to_end(&mut bytes).unwrap();
                (entry.path().unwrap().display().to_string(), bytes)
            };
            let entries: Vec<_> = archive.entries().unwrap().map(read).collect();
            assert!(entries == [(path, expected.clone()), ("after".into(), Vec::new())]);

            let mut only = OnlyFile::default();
            let back: Vec<_> = tar.chunks(random.usize(1..2000)).flat_map(|it| only.feed(it).unwrap()).collect();
            assert!(back == expected && only.size == Some(only.done));
        }
    }

    #[tokio::test]
    async fn a_folder_is_no_file_and_a_range_must_be_there() {
        assert_eq!(OnlyFile::default().feed(&packed(&[Item::Folder("a".into())]).await.unwrap()), None);
        let empty = tempfile::tempfile().unwrap();
        assert!(
            packed(&[Item::File { path: "a".into(), from: &empty, range: 0..1, extra: Vec::new() }]).await.is_err()
        );
    }

    #[tokio::test]
    async fn an_upload_that_nobody_reads_stalls() {
        let (sender, _receiver) = mpsc::channel(1);
        let pace = Pace { stall: Duration::from_millis(10), progress: &|_, _| {} };
        let result = pack(&[Item::Folder("a".into())], Owner::default(), pace, sender).await;
        assert_eq!(result.unwrap_err().code, Code::Timeout);
    }
}
