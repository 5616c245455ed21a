//! A folder in S3-compatible storage as a place for snapshots.

mod changes;
mod client;
mod errors;
mod https;
mod login;
mod objects;
mod profile;
mod signed;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::time::Duration;

use client::{CALL_TIME, Client, connect};
use errors::Failure;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use quorate_core::model::{Bucket, Code, Diagnostic};
pub use signed::SignedUrl;

use super::{Description, INDEX, LocalStore, Name, Progress, Stored, length, taken, unreadable, unwritable};
use crate::util::{lock, random};

/// An upload holds this much in memory for each part that is on its way.
const PART: u64 = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
/// S3's limit for one object.
const MOST_PARTS: u64 = 10_000;

pub struct S3Store {
    client: Client,
    folder: Path,
    endpoint: String,
    /// Such as `s3://bucket/folder`.
    pub url: String,
    /// Uploads that are begun, by key and id. Their parts are invisible, and billed until they are aborted.
    unfinished: Mutex<Vec<(Path, String)>>,
}

impl S3Store {
    /// Finds the credentials and the way to the bucket. A transfer may go without progress for `stall`.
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
        self.call(self.client.store.put(&key, "Quorate checks that it can write here.\n".into())).await?;
        self.call(self.client.store.delete(&key)).await
    }

    /// Oldest first.
    pub async fn list(&self) -> Result<Vec<Stored>, Diagnostic> {
        let index = self.object_key(&format!("{INDEX}/"));
        let (files, index) = tokio::try_join!(self.files(""), self.call(self.client.list(&index)))?;
        let index: &BTreeSet<_> = &index.into_iter().map(|object| object.key).collect();
        let described = stream::iter(files).map(|stored| async move {
            let is_described = index.contains(&self.object_key(&Description::path(&stored.name)));
            let description = if is_described { self.description(&stored.name).await? } else { None };
            Ok::<_, Diagnostic>(stored.described(description))
        });
        let mut all: Vec<_> = described.buffered(16).try_collect().await?;
        all.sort_by_key(|stored| (stored.time(), stored.file.clone()));
        Ok(all)
    }

    /// The files that have this name. It doesn't list the others, which is slow in a large bucket.
    pub async fn find(&self, name: &Name) -> Result<Vec<Stored>, Diagnostic> {
        let (mut files, description) = tokio::try_join!(self.files(name.as_str()), self.description(name))?;
        files.retain(|stored| name.files().iter().any(|file| file == stored.file.trim_start_matches('/')));
        Ok(files.into_iter().map(|stored| stored.described(description.clone())).collect())
    }

    /// The snapshots' files whose names begin so. One that RKE put behind a second slash keeps that in its name.
    async fn files(&self, start: &str) -> Result<Vec<Stored>, Diagnostic> {
        let (top, own, rkes) = (self.object_key(""), self.object_key(start), self.object_key(&format!("/{start}")));
        let (own, rkes) = tokio::join!(self.call(self.client.list(&own)), self.call(self.client.list(&rkes)));
        // A service that can't store such keys may refuse to look for them, or take the two slashes for one.
        let rkes = rkes.unwrap_or_default().into_iter().filter(|object| object.key.starts_with(&format!("{top}/")));
        let stored = own?.into_iter().chain(rkes).filter_map(|object| {
            let (file, modified) =
                (object.key.strip_prefix(&top)?, object.last_modified.and_then(|time| time.parse().ok()));
            let name = Name::of_file(file.trim_start_matches('/'))?;
            Some(Stored { name, file: file.to_owned(), file_size: object.size, modified, description: None })
        });
        Ok(stored.collect())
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
        let describe = || self.call(self.client.store.put(&index, description.to_json().into()));
        let part_size = PART.max(size.div_ceil(MOST_PARTS));
        let part = |start: u64| {
            let mut bytes = vec![0; usize::try_from(part_size.min(size - start)).unwrap_or_default()];
            file.read_exact_at(&mut bytes, start).map(|()| PutPayload::from(bytes)).map_err(|error| unreadable(&error))
        };
        progress(0, size);
        if size <= part_size {
            describe().await?;
            return self.client.store.put(&key, part(0)?).await.map(drop).map_err(|error| self.failed(error));
        }
        let id = self.call(self.client.store.create_multipart(&key)).await?;
        lock(&self.unfinished).push((key.clone(), id.clone()));
        let (key, id, part) = (&key, &id, &part);
        let sending = stream::iter(0..size.div_ceil(part_size)).enumerate().map(|(number, count)| async move {
            let sent = self.client.store.put_part(key, id, number, part(count * part_size)?).await;
            sent.map_err(|error| self.failed(error))
        });
        let (mut sending, mut parts) = (sending.buffered(PARTS_AT_ONCE), Vec::new());
        while let Some(part) = sending.try_next().await? {
            parts.push(part);
            progress(size.min(parts.len() as u64 * part_size), size);
        }
        describe().await?;
        self.client.store.complete_multipart(key, id, parts).await.map_err(|error| self.failed(error))?;
        lock(&self.unfinished).retain(|(_, begun)| begun != id);
        Ok(())
    }

    /// Aborts the uploads that were cut short.
    pub async fn clean_up(&self) {
        let unfinished = std::mem::take(&mut *lock(&self.unfinished));
        for (key, id) in unfinished {
            let _ = self.call(self.client.store.abort_multipart(&key, &id)).await;
        }
    }

    /// Downloads a file as it is stored, to a nameless one in `scratch`.
    pub async fn get(&self, stored: &Stored, scratch: &LocalStore, progress: Progress<'_>) -> Result<File, Diagnostic> {
        let object = self.call(self.client.get(&self.object_key(&stored.file))).await?;
        let (size, mut chunks, mut file, mut done) =
            (stored.file_size, object.into_body().bytes_stream(), scratch.scratch()?, 0);
        while let Some(chunk) = chunks.try_next().await.map_err(|error| self.failed(error))? {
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
            self.call(async { found(self.client.store.delete(&key).await.map_err(Failure::from)) }).await?;
        }
        Ok(())
    }

    /// A snapshot whose description is archived counts as having none, and is left to the rule that archived it.
    async fn description(&self, name: &Name) -> Result<Option<Description>, Diagnostic> {
        let reading = async {
            let object = match self.client.get(&self.object_key(&Description::path(name))).await {
                Err(failure) if failure.is_missing() || failure.is_archived() => return Ok(None),
                object => object?,
            };
            let limit = Description::LARGEST.try_into().unwrap_or(usize::MAX);
            match Limited::new(object.into_body(), limit).collect().await {
                Ok(body) => Ok(Description::parse(&body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Ok(None),
                Err(error) => Err(Failure::Unreached(error.to_string())),
            }
        };
        self.call(reading).await
    }

    fn object_key(&self, path: &str) -> String {
        if self.folder.as_ref().is_empty() { path.to_owned() } else { format!("{}/{path}", self.folder) }
    }

    /// Names stay as they are, so that other tools find an object under the name that people know.
    fn key(&self, path: &str) -> Result<Path, Diagnostic> {
        Path::parse(self.object_key(path))
            .map_err(|_| Diagnostic::new(Code::Usage, format!("{path:?} can't be an object's name")).at(&self.url))
    }

    async fn call<T, E: Into<Failure>>(&self, call: impl Future<Output = Result<T, E>>) -> Result<T, Diagnostic> {
        let answer = tokio::time::timeout(CALL_TIME, call).await;
        answer.map_err(|_| self.failed(Failure::Silent))?.map_err(|error| self.failed(error))
    }

    fn failed(&self, error: impl Into<Failure>) -> Diagnostic {
        error.into().explain(&self.endpoint).at(&self.url)
    }
}

/// Turns "no such object" into `None`.
fn found<T>(result: Result<T, Failure>) -> Result<Option<T>, Failure> {
    result.map(Some).or_else(|failure| if failure.is_missing() { Ok(None) } else { Err(failure) })
}
