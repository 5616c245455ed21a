//! A folder in S3-compatible storage as a place for snapshots.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use object_store::aws::AmazonS3;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use quorate_core::model::{Bucket, Code, Diagnostic};

use super::s3_client::{CALL_TIME, connect};
use super::s3_errors::{explain, is_missing, silent};
use super::{Description, INDEX, LocalStore, Name, Progress, Stored, length, taken, unreadable, unwritable};
use crate::util::{lock, random};

/// An upload holds this much in memory for each part that is on its way.
const PART: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
/// S3's limit for one object.
const MOST_PARTS: u64 = 10_000;

pub struct S3Store {
    client: AmazonS3,
    folder: Path,
    endpoint: String,
    /// Such as `s3://bucket/folder`.
    pub url: String,
    /// Uploads that are begun, by key and id. Their parts are invisible, and billed until they are aborted.
    unfinished: Mutex<Vec<(Path, String)>>,
}

impl S3Store {
    /// Finds the credentials, and doesn't yet try them. A transfer may go without progress for `stall`.
    pub async fn connect(bucket: &Bucket, stall: Duration) -> Result<Self, Diagnostic> {
        let url = Self::url_of(bucket);
        let folder = Path::parse(&bucket.folder).map_err(|_| {
            Diagnostic::new(Code::Usage, "a folder has no empty part, `.`, `..` or control character").at(&url)
        })?;
        let client = Box::pin(connect(bucket, stall)).await.map_err(|diagnostic| diagnostic.at(&url))?;
        Ok(Self { client, folder, endpoint: bucket.endpoint.clone(), url, unfinished: Mutex::default() })
    }

    pub fn url_of(bucket: &Bucket) -> String {
        format!("s3://{}/{}", bucket.name, bucket.folder).trim_end_matches('/').to_owned()
    }

    /// Writes a small object and deletes it.
    pub async fn probe(&self) -> Result<(), Diagnostic> {
        let key = self.key(&format!(".quorate-probe-{:016x}", random() >> 64))?;
        self.call(self.client.put(&key, "Quorate checks that it can write here.\n".into())).await?;
        self.call(self.client.delete(&key)).await
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        let files = self.call(self.client.list_with_delimiter(Some(&self.folder))).await?.objects;
        let index = self.call(self.client.list_with_delimiter(Some(&self.key(INDEX)?))).await?.objects;
        let index: BTreeSet<_> = index.into_iter().map(|object| object.location).collect();
        let index = &index;
        let files: Vec<_> = files.iter().filter_map(stored).collect();
        let described = stream::iter(files).map(|stored| async move {
            let is_described = index.contains(&self.key(&Description::path(&stored.name))?);
            let description = if is_described { self.description(&stored.name).await? } else { None };
            Ok::<_, Diagnostic>(stored.described(description))
        });
        let mut all: Vec<_> = described.buffered(16).try_collect().await?;
        all.sort_by_key(|stored| (stored.time(), stored.file.clone()));
        Ok(all)
    }

    /// The files that have this name. It needs no listing, which is slow in a large bucket.
    pub async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
        // A HEAD's error has no body, so this comes first to say what is wrong with the bucket or the keys.
        let description = self.description(name).await?;
        let mut all = Vec::new();
        for file in name.files().into_iter().filter(|file| Name::of_file(file).is_some()) {
            let key = self.key(&file)?;
            let object = self.call(async { found(self.client.head(&key).await) }).await?;
            all.extend(object.as_ref().and_then(stored).map(|stored| stored.described(description.clone())));
        }
        Ok(all)
    }

    /// Fails if a snapshot here has the name.
    pub async fn check_free(&self, name: &Name) -> Result<(), Diagnostic> {
        if self.find(name).await?.iter().any(|stored| stored.name == *name) {
            return Err(taken(name, &self.url));
        }
        Ok(())
    }

    /// Uploads a snapshot's file as it is stored. Whoever drops this half-way calls [`Self::clean_up`].
    pub async fn put(&self, description: &Description, file: &File, progress: Progress<'_>) -> Result<(), Diagnostic> {
        self.check_free(&description.name).await?;
        let result = Box::pin(self.upload(description, file, progress)).await;
        self.clean_up().await;
        result
    }

    async fn upload(&self, description: &Description, file: &File, progress: Progress<'_>) -> Result<(), Diagnostic> {
        let (key, size) = (self.key(&description.file())?, length(file)?);
        // An object appears whole or not at all. Its description comes just before it, so none is ever without one.
        let index = self.key(&Description::path(&description.name))?;
        let describe = || self.call(self.client.put(&index, description.to_json().into()));
        let part_size = PART.max(size.div_ceil(MOST_PARTS));
        let part = |start: u64| {
            let mut bytes = vec![0; usize::try_from(part_size.min(size - start)).unwrap_or_default()];
            file.read_exact_at(&mut bytes, start).map(|()| PutPayload::from(bytes)).map_err(|error| unreadable(&error))
        };
        progress(0, size);
        if size <= part_size {
            describe().await?;
            return self.client.put(&key, part(0)?).await.map(drop).map_err(|error| self.failed(&error));
        }
        let id = self.call(self.client.create_multipart(&key)).await?;
        lock(&self.unfinished).push((key.clone(), id.clone()));
        let (key, id, part) = (&key, &id, &part);
        let sending = stream::iter(0..size.div_ceil(part_size)).enumerate().map(|(number, count)| async move {
            let sent = self.client.put_part(key, id, number, part(count * part_size)?).await;
            sent.map_err(|error| self.failed(&error))
        });
        let (mut sending, mut parts) = (sending.buffered(PARTS_AT_ONCE), Vec::new());
        while let Some(part) = sending.try_next().await? {
            parts.push(part);
            progress(size.min(parts.len() as u64 * part_size), size);
        }
        describe().await?;
        self.client.complete_multipart(key, id, parts).await.map_err(|error| self.failed(&error))?;
        lock(&self.unfinished).retain(|(_, begun)| begun != id);
        Ok(())
    }

    /// Aborts the uploads that were cut short.
    pub async fn clean_up(&self) {
        let unfinished = std::mem::take(&mut *lock(&self.unfinished));
        for (key, id) in unfinished {
            let _ = self.call(self.client.abort_multipart(&key, &id)).await;
        }
    }

    /// Downloads a file as it is stored, to a nameless one in `scratch`.
    pub async fn get(&self, stored: &Stored, scratch: &LocalStore, progress: Progress<'_>) -> Result<File, Diagnostic> {
        let object = self.call(self.client.get(&self.key(&stored.file)?)).await?;
        let (size, mut chunks, mut file, mut done) = (object.meta.size, object.into_stream(), scratch.scratch()?, 0);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| self.failed(&error))? {
            file.write_all(&chunk).map_err(|error| unwritable(scratch.path(), &error))?;
            done += chunk.len() as u64;
            progress(done, size);
        }
        Ok(file)
    }

    pub async fn delete(&self, stored: &Stored) -> Result<(), Diagnostic> {
        // The description goes last: a file without one would count as someone else's, and stay for ever.
        let description = stored.description.as_ref().map(|_| Description::path(&stored.name));
        for file in [Some(stored.file.clone()), description].into_iter().flatten() {
            let key = self.key(&file)?;
            self.call(async { found(self.client.delete(&key).await) }).await?;
        }
        Ok(())
    }

    async fn description(&self, name: &Name) -> Result<Option<Description>, Diagnostic> {
        let key = self.key(&Description::path(name))?;
        let reading = async {
            let is_small = |object: &GetResult| object.meta.size <= Description::LARGEST;
            let Some(object) = found(self.client.get(&key).await)?.filter(is_small) else { return Ok(None) };
            Ok(Description::parse(&object.bytes().await?))
        };
        self.call(reading).await
    }

    /// Names stay as they are, so that other tools find an object under the name that people know.
    fn key(&self, path: &str) -> Result<Path, Diagnostic> {
        Path::parse(format!("{}/{path}", self.folder))
            .map_err(|_| Diagnostic::new(Code::Usage, format!("{path:?} can't be an object's name")).at(&self.url))
    }

    async fn call<T>(&self, call: impl Future<Output = object_store::Result<T>>) -> Result<T, Diagnostic> {
        match tokio::time::timeout(CALL_TIME, call).await {
            Ok(result) => result.map_err(|error| self.failed(&error)),
            Err(_) => Err(silent(&self.endpoint).at(&self.url)),
        }
    }

    fn failed(&self, error: &object_store::Error) -> Diagnostic {
        explain(error, &self.endpoint).at(&self.url)
    }
}

fn stored(object: &ObjectMeta) -> Option<Stored> {
    let file = object.location.filename()?.to_owned();
    let modified = Timestamp::from_second(object.last_modified.timestamp()).ok();
    Some(Stored { name: Name::of_file(&file)?, file, file_size: object.size, modified, description: None })
}

/// Turns "no such object" into `None`.
fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    result.map(Some).or_else(|error| if is_missing(&error) { Ok(None) } else { Err(error) })
}
