//! Makes a snapshot in a local folder, from a member or from a copy of its database.

use std::convert::Infallible;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use futures_util::future::try_join;
use jiff::Timestamp;
use quorate_core::model::{ClusterId, Code, Diagnostic, EtcdClusterId, EtcdVersion, Position};
use tempfile::NamedTempFile;

use super::changes::History;
use super::crypt::Sealer;
use super::trailer::{self, Sum};
use super::{Checked, Description, FromStart, Kind, LocalStore, Name, Progress, Recipients};
use super::{contents, length, pump, unreadable, unwritable};
use crate::etcd::Etcd;

const FLUSH_EVERY: Duration = Duration::from_millis(250);

/// Which snapshot to make.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub name: &'a Name,
    pub kind: Kind,
    pub cluster: ClusterId,
    pub cluster_name: &'a str,
    /// The name of the member whose data it is.
    pub member: &'a str,
    /// The age keys to encrypt it for. With none, it isn't encrypted.
    pub recipients: &'a [String],
    /// Whether a bucket may get a copy.
    pub has_bucket: bool,
    /// How long the member may send nothing.
    pub stall: Duration,
}

/// A snapshot that is in a local folder.
#[derive(Debug)]
pub struct Saved {
    pub description: Description,
    /// As it is stored, for copying to other places.
    pub file: File,
    /// The bucket's copy, if it is encrypted.
    pub compressed: Option<Box<Saved>>,
}

/// What the database itself doesn't say.
struct Origin {
    taken: Timestamp,
    version: Option<EtcdVersion>,
    cluster_id: Option<EtcdClusterId>,
    term: Option<u64>,
    /// Without it, the database says.
    index: Option<u64>,
}

/// A snapshot that is being written. Dropping it leaves nothing.
struct Draft<'a> {
    store: &'a LocalStore,
    partial: NamedTempFile,
    /// The partial file, or a nameless one if it is to be encrypted: its revision can only be read once it is whole.
    plain: File,
    sealer: Option<Sealer>,
    sum: Sum,
}

impl LocalStore {
    /// Streams a member's snapshot into the folder. A member with no quorum gives one with no position.
    ///
    /// `approval` runs beside the transfer, once that has begun: a member that is hashing its data begins none. If it
    /// fails, the transfer ends and nothing is kept.
    pub async fn take(
        &self,
        etcd: &Etcd,
        request: Request<'_>,
        approval: impl Future<Output = Result<(), Diagnostic>>,
        progress: Progress<'_>,
    ) -> Result<Saved, Diagnostic> {
        let (mut draft, taken) = (Draft::new(self, request)?, now());
        let flushing = keep_flushing(draft.partial.reopen().map_err(|error| unwritable(self.path(), &error))?);
        let (sender, mut pieces) = etcd.snapshot(request.stall).await?;
        let receiving = async {
            while let Some((bytes, left)) = pieces.next().await? {
                draft.write(bytes)?;
                progress(draft.sum.length, draft.sum.length.saturating_add(left));
            }
            Ok(())
        };
        tokio::select! {
            received = try_join(approval, receiving) => received?,
            never = flushing => match never {},
        };
        let origin = Origin {
            taken,
            version: sender.version,
            cluster_id: Some(sender.cluster_id),
            term: sender.term,
            index: None,
        };
        draft.finish(request, origin, progress).await
    }

    /// Stores a copy of a member's `snap/db`, which has no trailer. `origin` is its cluster and where its log ended:
    /// the etcd that opened the copy has added entries of its own.
    pub async fn put_database(
        &self,
        database: &File,
        request: Request<'_>,
        origin: Option<(EtcdClusterId, Position)>,
        progress: Progress<'_>,
    ) -> Result<Saved, Diagnostic> {
        let size = length(database)?;
        if !size.is_multiple_of(trailer::SECTOR) {
            return Err(Diagnostic::new(Code::Snapshot, format!("a database has whole pages, and not {size} bytes")));
        }
        let mut draft = Draft::new(self, request)?;
        pump(FromStart::new(database), unreadable, |bytes| draft.write(bytes), (size, progress)).await?;
        draft.write(&draft.sum.trailer())?;
        let (cluster_id, end) = origin.unzip();
        let (term, index) = end.map(|end| (end.term, end.index)).unzip();
        draft.finish(request, Origin { taken: now(), version: None, cluster_id, term, index }, progress).await
    }

    /// Stores a snapshot that was made by replaying a history's changes. It is dated as its data is.
    pub async fn put_replayed(
        &self,
        Checked { source, file }: &Checked,
        history: History,
        request: Request<'_>,
        progress: Progress<'_>,
    ) -> Result<Saved, Diagnostic> {
        let mut draft = Draft::new(self, request)?;
        pump(FromStart::new(file), unreadable, |bytes| draft.write(bytes), (source.size, progress)).await?;
        let taken = source.taken.as_ref().and_then(|time| time.parse().ok()).unwrap_or_else(now);
        let origin = Origin { taken, version: None, cluster_id: Some(history.etcd), term: None, index: None };
        draft.finish(request, origin, progress).await
    }
}

/// Leaves little of a growing file to flush at its end. That last flush reports any failure, so it needs a file that
/// was opened separately from this one.
async fn keep_flushing(file: File) -> Infallible {
    let file = tokio::fs::File::from_std(file);
    loop {
        tokio::time::sleep(FLUSH_EVERY).await;
        let _ = file.sync_data().await;
    }
}

fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

impl<'a> Draft<'a> {
    fn new(store: &'a LocalStore, request: Request) -> Result<Self, Diagnostic> {
        let sealer = Recipients::parse(request.recipients)?.encryptor()?;
        store.check_free(request.name)?;
        store.sweep();
        let partial = store.partial()?;
        let plain = match sealer {
            Some(_) => store.scratch()?,
            None => partial.as_file().try_clone().map_err(|error| unwritable(store.path(), &error))?,
        };
        Ok(Self { store, partial, plain, sealer, sum: Sum::new() })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Diagnostic> {
        self.sum.add(bytes);
        self.plain.write_all(bytes).map_err(|error| unwritable(self.store.path(), &error))
    }

    async fn finish(self, request: Request<'_>, origin: Origin, progress: Progress<'_>) -> Result<Saved, Diagnostic> {
        let Self { store, partial, plain, sealer, sum } = self;
        let failed = |why: &str| Diagnostic::new(Code::Snapshot, format!("the snapshot wasn't kept: {why}"));
        let size = sum.length.saturating_sub(trailer::LENGTH);
        let sha256 = sum.verified().ok_or_else(|| failed("what arrived doesn't match etcd's SHA-256"))?;
        let contents = contents(&plain).await.map_err(|diagnostic| failed(&diagnostic.message))?;
        let encrypted = sealer.is_some();
        if let Some(sealer) = sealer {
            let unwritable = |error| unwritable(store.path(), &error);
            let mut writer = sealer.writing_to(partial.as_file()).map_err(unwritable)?;
            let write = |bytes: &[u8]| writer.write_all(bytes).map_err(unwritable);
            pump(FromStart::new(&plain), unreadable, write, (size, progress)).await?;
            writer.finish().map_err(unwritable)?;
        }
        let description = Description {
            name: request.name.clone(),
            taken: origin.taken,
            kind: request.kind,
            cluster: request.cluster,
            cluster_name: request.cluster_name.to_owned(),
            member: request.member.to_owned(),
            etcd_version: origin.version,
            etcd_cluster_id: origin.cluster_id,
            position: origin
                .term
                .map(|term| Position { term, index: origin.index.unwrap_or(contents.consistent_index) }),
            revision: contents.revision,
            size,
            sha256,
            encrypted,
            compressed: false,
            file_size: length(partial.as_file())?,
        };
        let mut compressed = None;
        if encrypted && request.has_bucket {
            let recipients = Recipients::parse(request.recipients)?;
            compressed = Some(Box::new(store.compress((&description, &plain), &recipients).await?));
        }
        drop(plain);
        let file = store.keep(partial, &description).await?;
        Ok(Saved { description, file, compressed })
    }
}
