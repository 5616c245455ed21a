//! File operations that are durable once they return, and whose errors name their path.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use quorate_adapters::files::{self as shared, unless_missing};
use quorate_core::model::{Code, Diagnostic};
use walkdir::{DirEntry, WalkDir};

/// For `map_err`.
pub fn cant<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Diagnostic + 'a {
    move |error| {
        let diagnostic = Diagnostic::new(Code::State, format!("can't {verb} {}: {error}", path.display()));
        match error.kind() {
            ErrorKind::StorageFull => diagnostic.hint("a migration needs room for up to three more copies of the data"),
            ErrorKind::PermissionDenied => diagnostic.hint("run this as root, or as the folder's owner"),
            _ => diagnostic,
        }
    }
}

/// `None` only if nothing is there. Follows no symlink.
pub fn metadata_if_any(path: &Path) -> Result<Option<Metadata>, Diagnostic> {
    unless_missing(fs::symlink_metadata(path)).map_err(cant("metadata_if_any at", path))
}

pub fn exists(path: &Path) -> Result<bool, Diagnostic> {
    Ok(metadata_if_any(path)?.is_some())
}

pub fn metadata(path: &Path) -> Result<Metadata, Diagnostic> {
    fs::metadata(path).map_err(cant("metadata_if_any at", path))
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>, Diagnostic> {
    unless_missing(fs::read(path)).map_err(cant("read", path))
}

/// Sorted. A folder that is missing is empty.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>, Diagnostic> {
    let entries = unless_missing(fs::read_dir(folder)).map_err(cant("list", folder))?.into_iter().flatten();
    let mut paths: Vec<_> =
        entries.map(|entry| Ok(entry?.path())).collect::<Result<_, _>>().map_err(cant("list", folder))?;
    paths.sort();
    Ok(paths)
}

/// A folder and all that it holds, parents first.
pub fn tree(root: &Path) -> Result<Vec<(PathBuf, Metadata)>, Diagnostic> {
    let describe = |entry: walkdir::Result<DirEntry>| entry.and_then(|it| Ok((it.path().to_owned(), it.metadata()?)));
    let entries = WalkDir::new(root).follow_root_links(false).into_iter().map(|entry| Ok(describe(entry)?));
    entries.filter_map(|entry| unless_missing(entry).transpose()).collect::<Result<_, _>>().map_err(cant("list", root))
}

pub fn sync(path: &Path) -> Result<(), Diagnostic> {
    shared::sync(path).map_err(cant("sync", path))
}

pub fn sync_parent(path: &Path) -> Result<(), Diagnostic> {
    path.parent().map_or(Ok(()), sync)
}

pub fn give_owner(path: &Path, like: &Metadata) -> Result<(), Diagnostic> {
    if metadata_if_any(path)?.is_some_and(|now| (now.uid(), now.gid()) == (like.uid(), like.gid())) {
        return Ok(());
    }
    std::os::unix::fs::lchown(path, Some(like.uid()), Some(like.gid())).map_err(cant("set the owner of", path))
}

pub fn give_mode(path: &Path, mode: u32) -> Result<(), Diagnostic> {
    fs::set_permissions(path, Permissions::from_mode(mode & 0o7777)).map_err(cant("set the mode of", path))
}

/// Makes a folder with the owner and mode of another.
pub fn make_folder(path: &Path, like: &Metadata) -> Result<(), Diagnostic> {
    fs::create_dir(path).map_err(cant("make", path))?;
    give_owner(path, like)?;
    give_mode(path, like.mode())?;
    sync_parent(path)
}

/// Keeps owners and modes. `check` may end it between files.
pub fn copy_tree(from: &Path, to: &Path, check: impl Fn() -> Result<(), Diagnostic>) -> Result<(), Diagnostic> {
    for (path, metadata) in tree(from)? {
        check()?;
        let copy: PathBuf = to.iter().chain(path.iter().skip(from.iter().count())).collect();
        if metadata.is_dir() {
            make_folder(&copy, &metadata)?;
        } else {
            fs::copy(&path, &copy).map_err(cant("copy", &path))?;
            give_owner(&copy, &metadata)?;
        }
    }
    Ok(())
}

/// Gives everything in a folder one owner, and syncs it.
pub fn settle_tree(root: &Path, like: &Metadata) -> Result<(), Diagnostic> {
    tree(root)?.iter().try_for_each(|(path, _)| give_owner(path, like).and_then(|()| sync(path)))?;
    sync_parent(root)
}

/// Whether `replace` has left this behind, in a run that was killed.
pub fn is_partial(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(shared::TEMPORARY.as_bytes()))
}

/// Puts a whole file in place of any other, at one stroke.
pub fn replace(path: &Path, content: impl io::Read, owner: Option<&Metadata>, mode: u32) -> Result<(), Diagnostic> {
    let staged = shared::stage(path.parent().unwrap_or(path), content, mode, owner);
    staged.and_then(|file| shared::commit(file, path)).map_err(cant("write", path))
}

pub fn rename(from: &Path, to: &Path) -> Result<(), Diagnostic> {
    fs::rename(from, to).map_err(cant("rename", from))?;
    sync_parent(to)?;
    sync_parent(from)
}

/// Removes a file or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<(), Diagnostic> {
    let Some(metadata) = metadata_if_any(path)? else { return Ok(()) };
    if metadata.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(cant("remove", path))?;
    sync_parent(path)
}
