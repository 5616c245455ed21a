//! The scheduler's image: made on the host from files of this machine, or named by the user.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use bollard::query_parameters::{CreateImageOptions, ListImagesOptions, RemoveImageOptions};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use quorate_core::model::{Code, Diagnostic, Image};

use super::{Docker, ImageSources, diagnostic};

const REPOSITORY: &str = "quorate-scheduler";
/// The bytes of the digest that is an image's tag. That tells our images from a user's that have the same name.
const TAG_BYTES: usize = 12;
const CHUNK: usize = 256 << 10;
const BLOCK: u64 = 512;
/// Only a bound on the whole. An upload that stalls is noticed sooner.
const IMPORT_TIME: Duration = Duration::from_secs(3600);
/// Docker says nothing while it unpacks the last of an upload.
const UNPACK_TIME: Duration = Duration::from_secs(60);

pub enum Content {
    /// It is held open, so that what is sent is what the tag was made from.
    File(File),
    Bytes(&'static [u8]),
}

/// The files of an image. They are read as they are sent.
pub struct Rootfs {
    pieces: Vec<Piece>,
    variables: Vec<String>,
    /// Names the contents.
    pub tag: String,
}

enum Piece {
    Bytes(Bytes),
    Part { file: Arc<File>, offset: u64, length: usize },
}

impl Rootfs {
    /// Paths have no leading slash, and variables are `NAME=value`. It blocks while it reads every file once.
    pub fn new(files: BTreeMap<String, Content>, variables: Vec<String>) -> io::Result<Self> {
        let mut pieces = Vec::new();
        for (path, content) in files {
            let size = match &content {
                Content::File(file) => file.metadata()?.len(),
                Content::Bytes(bytes) => bytes.len() as u64,
            };
            pieces.push(Piece::Bytes(header(&path, size)?.into()));
            match content {
                Content::Bytes(bytes) => pieces.extend(bytes.chunks(CHUNK).map(|chunk| Piece::Bytes(chunk.into()))),
                Content::File(file) => {
                    let file = Arc::new(file);
                    pieces.extend((0..size).step_by(CHUNK).map(|offset| {
                        let length = usize::try_from(size - offset).map_or(CHUNK, |rest| rest.min(CHUNK));
                        Piece::Part { file: Arc::clone(&file), offset, length }
                    }));
                }
            }
            pieces.push(zeros(size.next_multiple_of(BLOCK) - size));
        }
        pieces.push(zeros(2 * BLOCK));

        let mut hash = Context::new(&SHA256);
        hash.update(variables.join("\n").as_bytes());
        for piece in &pieces {
            hash.update(&piece.read()?);
        }
        Ok(Self { pieces, variables, tag: hex::encode(&hash.finish().as_ref()[..TAG_BYTES]) })
    }

    pub fn image(&self) -> String {
        format!("{REPOSITORY}:{}", self.tag)
    }

    /// Of its archive, in bytes.
    pub fn size(&self) -> u64 {
        let size = |piece: &Piece| match piece {
            Piece::Bytes(bytes) => bytes.len() as u64,
            Piece::Part { length, .. } => *length as u64,
        };
        self.pieces.iter().map(size).sum()
    }
}

impl Piece {
    fn read(&self) -> io::Result<Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes.clone()),
            Self::Part { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset).map(|()| bytes.into())
            }
        }
    }
}

fn zeros(length: u64) -> Piece {
    Piece::Bytes((0..length).map(|_| 0).collect())
}

/// What goes before a file's bytes in a tar archive. A long path takes more than one block.
fn header(path: &str, size: u64) -> io::Result<Vec<u8>> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(tar::EntryType::Regular);
    header.set_mode(0o755);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header.set_size(size);
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, path, io::empty())?;
    Ok(builder.get_ref().clone())
}

impl Docker {
    /// Makes the image unless the host has it, and returns its name. An upload that is cut short makes none.
    pub async fn import(&self, rootfs: Arc<Rootfs>, patience: Duration) -> Result<String, Diagnostic> {
        let name = rootfs.image();
        if self.has_image(&name).await? {
            return Ok(name);
        }
        // Podman reads only one change, so one instruction sets them all.
        let changes = vec![format!("ENV {}", rootfs.variables.join(" "))];
        let options = CreateImageOptions {
            from_src: Some("-".to_owned()),
            repo: Some(name.clone()),
            changes,
            ..Default::default()
        };
        let sent = Arc::new(AtomicU64::new(0));
        let counter = Arc::clone(&sent);
        let chunks = futures_util::stream::iter(0..rootfs.pieces.len()).map(move |piece| {
            counter.fetch_add(1, Ordering::Relaxed);
            rootfs.pieces[piece].read()
        });
        let api = self.api.client.clone().with_timeout(IMPORT_TIME);
        let importing = api.create_image(Some(options), Some(bollard::body_try_stream(self.compressed(chunks))), None);
        let mut importing = std::pin::pin!(importing.try_collect::<Vec<_>>());
        let patience = patience.max(UNPACK_TIME);
        loop {
            let before = sent.load(Ordering::Relaxed);
            match tokio::time::timeout(patience, &mut importing).await {
                Ok(result) => return result.map(|_| name).map_err(diagnostic),
                Err(_) if sent.load(Ordering::Relaxed) > before => {}
                Err(_) => {
                    return Err(Diagnostic::new(Code::Timeout, format!("no progress for {}s", patience.as_secs())));
                }
            }
        }
    }

    /// Gets an image that the user named. The archive is first of all for etcd's image, so it needn't hold this one.
    pub async fn obtain(&self, image: &Image, sources: ImageSources<'_>, patience: Duration) -> Result<(), Diagnostic> {
        let name = image.to_string();
        if self.has_image(&name).await? {
            return Ok(());
        }
        match sources.archive {
            Some(path) if self.load(path).await.is_ok() && self.has_image(&name).await? => Ok(()),
            _ => self.pull(image, sources.registries, patience).await,
        }
    }

    /// Deletes the images that [`Self::import`] made. Docker keeps any that a container uses.
    pub async fn prune_scheduler_images(&self) -> Result<(), Diagnostic> {
        let images = self.api.list_images(None::<ListImagesOptions>).await.map_err(diagnostic)?;
        // By tag, so that a copy to which the user gave a name of their own stays.
        let tags = images.iter().flat_map(|image| &image.repo_tags);
        // Podman spells a name out.
        let own = |tag: &str| {
            hex::decode(tag.trim_start_matches("docker.io/library/").strip_prefix(REPOSITORY)?.strip_prefix(':')?).ok()
        };
        for tag in tags.filter(|tag| own(tag).is_some_and(|digest| digest.len() == TAG_BYTES)) {
            let _ = self.api.remove_image(tag, None::<RemoveImageOptions>, None).await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[test]
    fn the_pieces_make_an_archive_of_the_files() {
        let (mut file, big) = (tempfile::tempfile().unwrap(), "0123456".repeat(CHUNK / 3));
        file.write_all(big.as_bytes()).unwrap();
        let long = format!("nix/{}/ld.so", "a".repeat(150));
        let files = [("a/big".to_owned(), Content::File(file)), (long.clone(), Content::Bytes(b"text"))];
        let rootfs = Rootfs::new(files.into(), Vec::new()).unwrap();

        let bytes: Vec<u8> = rootfs.pieces.iter().flat_map(|piece| piece.read().unwrap()).collect();
        let mut archive = tar::Archive::new(&bytes[..]);
        let entries = archive.entries().unwrap().map(Result::unwrap).map(|mut entry| {
            let mut text = String::new();
            entry.read_to_string(&mut text).unwrap();
            (entry.path().unwrap().display().to_string(), text)
        });
        assert!(entries.eq([("a/big".to_owned(), big), (long, "text".to_owned())]));
    }
}
