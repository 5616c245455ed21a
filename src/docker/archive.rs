//! Reads and writes a host's files through Docker's archive API, so that hosts need no shell.

use std::io::Read;

use bollard::errors::Error;
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use quorate_core::model::{Code, Diagnostic, Owner, Slot};
use tar::{EntryType, Header};

use super::{Docker, diagnostic, found, unless_missing};

/// A folder that a container has mounted.
#[derive(Clone)]
pub struct Folder<'a> {
    pub(super) docker: &'a Docker,
    pub(super) container: String,
    root: &'static str,
}

/// A file, folder or symlink, by its path within an archive.
#[derive(Clone, PartialEq, Eq)]
pub struct Entry {
    pub path: String,
    pub kind: Kind,
}

/// It has no `Debug`, because a file may be a key.
#[derive(Clone, PartialEq, Eq)]
pub enum Kind {
    /// Mode 0700.
    Folder,
    /// Mode 0600. A download that reached its limit ends with a file that is cut short.
    File(Vec<u8>),
    Link(String),
}

/// Whether an upload may replace a folder with a file, or a file with a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Overwrite {
    SameKind,
    AnyKind,
}

impl Docker {
    /// The current container's own view, where our folders have their paths on the host.
    pub fn member_folder(&self) -> Folder<'_> {
        self.files_of(&self.name(Slot::Current))
    }

    pub fn files_of(&self, name_or_id: &str) -> Folder<'_> {
        Folder::new(self, name_or_id.to_owned(), "")
    }
}

impl<'a> Folder<'a> {
    pub(super) fn new(docker: &'a Docker, container: String, root: &'static str) -> Self {
        Self { docker, container, root }
    }

    pub(super) fn path(&self, path: &str) -> String {
        format!("{}/{}", self.root, path.trim_start_matches('/'))
    }

    pub async fn has(&self, path: &str) -> Result<bool, Diagnostic> {
        let options = ContainerArchiveInfoOptions { path: self.path(path) };
        match self.found(self.docker.api.get_container_archive_info(&self.container, Some(options)).await).await? {
            Some(_) => Ok(true),
            None => self.check_container().await.map(|()| false),
        }
    }

    /// Where a path leads in a container's own view, if it ends in a symlink.
    pub async fn resolve(&self, path: &str) -> Result<String, Diagnostic> {
        let options = ContainerArchiveInfoOptions { path: self.path(path) };
        let stat = found(self.docker.api.get_container_archive_info(&self.container, Some(options)).await)?;
        Ok(stat.map(|stat| stat.link_target).filter(|target| !target.is_empty()).unwrap_or_else(|| path.to_owned()))
    }

    /// Docker answers alike for a missing path and a missing container, and only the first says that a file is gone.
    pub(super) async fn check_container(&self) -> Result<(), Diagnostic> {
        if self.docker.is_usable(&self.container).await? {
            Ok(())
        } else {
            self.docker.has_lost_a_helper();
            Err(Diagnostic::new(Code::Docker, "a container was deleted while Quorate used it"))
        }
    }

    /// Turns a failure of a call on this container into an error, and finds out whether the container's loss caused it.
    pub(super) async fn explain<T>(&self, result: Result<T, Error>) -> Result<T, Diagnostic> {
        let failure = match result {
            Ok(value) => return Ok(value),
            Err(error) => diagnostic(error),
        };
        // Docker may hang up on an upload that it refuses, so this isn't only for its own answers.
        if failure.code != Code::Timeout {
            let _ = self.check_container().await;
        }
        Err(failure)
    }

    /// Turns "no such thing" into `None`, and explains any other failure.
    pub(super) async fn found<T>(&self, result: Result<T, Error>) -> Result<Option<T>, Diagnostic> {
        self.explain(unless_missing(result)).await
    }

    /// What the first `limit` bytes of a folder's archive hold, with paths from that folder.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<Entry>>, Diagnostic> {
        let options = DownloadFromContainerOptions { path: self.path(path).trim_end_matches('/').to_owned() };
        let mut stream = std::pin::pin!(self.docker.api.download_from_container(&self.container, Some(options)));
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            match self.found(stream.try_next().await).await? {
                None => return self.check_container().await.map(|()| None),
                Some(None) => break,
                Some(Some(chunk)) => bytes.extend_from_slice(&chunk),
            }
        }
        Ok(Some(unpack(&bytes)))
    }

    /// Not atomic: an upload that is cut short leaves part of a file in place of the old one.
    pub async fn write(&self, entries: &[Entry], owner: Owner, overwrite: Overwrite) -> Result<(), Diagnostic> {
        let tar = pack(entries, owner)
            .map_err(|error| Diagnostic::new(Code::Internal, format!("can't pack files: {error}")))?;
        let no_overwrite_dir_non_dir = (overwrite == Overwrite::SameKind).then(|| "true".to_owned());
        let options =
            UploadToContainerOptions { path: self.root.to_owned(), no_overwrite_dir_non_dir, copy_uidgid: None };
        let upload =
            self.docker.api.upload_to_container(&self.container, Some(options), bollard::body_full(tar.into()));
        self.explain(upload.await).await
    }
}

pub(super) fn header(kind: EntryType, mode: u32, owner: Owner, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_uid(owner.uid.into());
    header.set_gid(owner.gid.into());
    header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    header.set_size(size);
    header
}

fn pack(entries: &[Entry], owner: Owner) -> std::io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(Vec::new());
    for Entry { path, kind } in entries {
        let (kind_byte, mode, bytes) = match kind {
            Kind::Folder => (EntryType::Directory, 0o700, &[][..]),
            Kind::File(bytes) => (EntryType::Regular, 0o600, bytes.as_slice()),
            Kind::Link(_) => (EntryType::Symlink, 0o777, &[][..]),
        };
        let mut header = header(kind_byte, mode, owner, bytes.len() as u64);
        match kind {
            Kind::Link(target) => tar.append_link(&mut header, path, target)?,
            _ => tar.append_data(&mut header, path, bytes)?,
        }
    }
    tar.into_inner()
}

/// Reads as far as the archive goes, and drops the top folder from each path. Podman gives that no name if it is a mount.
fn unpack(bytes: &[u8]) -> Vec<Entry> {
    let mut archive = tar::Archive::new(bytes);
    let entries = archive.entries().into_iter().flatten().map_while(Result::ok);
    entries
        .filter_map(|mut entry| {
            let path = String::from_utf8_lossy(&entry.path_bytes()).trim_end_matches('/').split_once('/')?.1.to_owned();
            let kind = match entry.header().entry_type() {
                EntryType::Directory => Kind::Folder,
                EntryType::Symlink => Kind::Link(String::from_utf8_lossy(&entry.link_name_bytes()?).into_owned()),
                _ => {
                    let mut bytes = Vec::new();
                    let _ = entry.read_to_end(&mut bytes);
                    Kind::File(bytes)
                }
            };
            Some(Entry { path, kind })
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(prefix: &str) -> Vec<Entry> {
        let all = [("a", Kind::Folder), ("a/file", Kind::File(vec![7; 2000])), ("link", Kind::Link("a".into()))];
        all.map(|(path, kind)| Entry { path: format!("{prefix}{path}"), kind }).into()
    }

    #[test]
    fn an_archive_reads_back_and_a_cut_one_reads_as_far_as_it_goes() {
        let tar = pack(&entries("top/"), Owner::default()).unwrap();
        assert!(unpack(&tar) == entries(""));
        let mut podmans = tar::Builder::new(Vec::new());
        let mut nameless = header(EntryType::Symlink, 0o777, Owner::default(), 0);
        nameless.as_old_mut().name[..5].copy_from_slice(b"/link");
        nameless.set_link_name("a").unwrap();
        nameless.set_cksum();
        podmans.append(&nameless, std::io::empty()).unwrap();
        assert!(unpack(&podmans.into_inner().unwrap()) == entries("")[2..]);
        let cut = unpack(&tar[..1500]);
        assert_eq!(cut.iter().map(|entry| entry.path.as_str()).collect::<Vec<_>>(), ["a", "a/file"]);
    }
}
