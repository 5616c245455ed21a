//! Reads and writes this machine's files. A write is atomic and durable, and an error names its path.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, fchown, lchown};
use std::path::Path;

use quorate_core::model::{Code, Diagnostic, Owner};
use tempfile::NamedTempFile;
use walkdir::{DirEntry, WalkDir};

/// How the names of temporary files begin.
pub const TEMPORARY: &str = ".quorate-partial-";
pub const PRIVATE: u32 = 0o600;
pub const PUBLIC: u32 = 0o644;

/// For `map_err`.
pub fn cant<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Diagnostic + 'a {
    move |error| {
        let hint = match error.kind() {
            ErrorKind::PermissionDenied => "run this as root",
            _ => "check the path, and the disk's free space",
        };
        Diagnostic::new(Code::State, format!("can't {verb} {}: {error}", path.display())).hint(hint)
    }
}

pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

/// `None` only if nothing is there.
pub fn text(path: &Path) -> io::Result<Option<String>> {
    unless_missing(crate::text::read(path))
}

pub fn read(path: &Path) -> Result<Option<String>, Diagnostic> {
    text(path).map_err(cant("read", path))
}

/// Makes a folder and its parents. Only the last gets `mode`, and only if it is new.
pub fn make_folder(path: &Path, mode: u32) -> Result<(), Diagnostic> {
    let parents = path.parent().map_or(Ok(()), fs::create_dir_all);
    parents.and_then(|()| DirBuilder::new().recursive(true).mode(mode).create(path)).map_err(cant("make", path))
}

/// Makes a folder for private keys, and keeps git from offering them. `keys` are their names, or patterns.
///
/// A folder that is empty ignores itself. One that has other files, as a checkout's root does, ignores only the keys.
pub fn make_key_folder(path: &Path, keys: &[&str]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let ignore = path.join(".gitignore");
    if fs::read_dir(path)?.next().is_none() {
        return replace(&ignore, "*\n".as_bytes(), PUBLIC);
    }
    let old = String::from_utf8_lossy(&unless_missing(fs::read(&ignore))?.unwrap_or_default()).into_owned();
    let lines = keys.iter().map(|key| format!("/{key}"));
    let missing: Vec<_> = lines.filter(|line| !old.lines().any(|it| it == "*" || it == line)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let start = if old.is_empty() || old.ends_with('\n') { "" } else { "\n" };
    let mut file = File::options().create(true).append(true).open(&ignore)?;
    io::Write::write_all(&mut file, format!("{start}{}\n", missing.join("\n")).as_bytes())
}

pub fn write(path: &Path, text: impl AsRef<str>, mode: u32) -> Result<(), Diagnostic> {
    write_from(path, text.as_ref().as_bytes(), mode)
}

/// Makes the file's folder too.
pub fn write_from(path: &Path, content: impl Read, mode: u32) -> Result<(), Diagnostic> {
    let folder = fs::create_dir_all(path.parent().unwrap_or(path));
    folder.and_then(|()| replace(path, content, mode)).map_err(cant("write", path))
}

/// The temporary file's name begins with a dot, which hides it from a kubelet that watches the folder.
pub fn replace(path: &Path, content: impl Read, mode: u32) -> io::Result<()> {
    replace_by_way_of(path.parent().unwrap_or(path), path, content, mode)
}

/// `staging` is the folder for the temporary file, on the same file system.
pub fn replace_by_way_of(staging: &Path, path: &Path, content: impl Read, mode: u32) -> io::Result<()> {
    commit(stage(staging, content, mode, None)?, path)
}

/// The first half of a write: a temporary file that is whole on the disk. It gets `owner` where that is allowed.
pub fn stage(folder: &Path, mut content: impl Read, mode: u32, owner: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new().prefix(TEMPORARY).tempfile_in(folder)?;
    io::copy(&mut content, &mut file)?;
    owner.inspect(|like| drop(fchown(file.as_file(), Some(like.uid()), Some(like.gid()))));
    file.as_file().set_permissions(Permissions::from_mode(mode & 0o7777))?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// The second half: puts a staged file in place of any other, at one stroke.
pub fn commit(file: NamedTempFile, path: &Path) -> io::Result<()> {
    file.persist(path)?;
    sync(path.parent().unwrap_or(path))
}

/// Gets a file, or a folder's list of names, onto the disk.
pub fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Deletes a file or a whole folder, if it is there.
pub fn delete(path: &Path) -> Result<(), Diagnostic> {
    let deleted = unless_missing(if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) });
    let sync = |()| sync(path.parent().unwrap_or(path));
    deleted.and_then(|deleted| deleted.map_or(Ok(()), sync)).map_err(cant("delete", path))
}

/// Gives away a file, or a folder and all that it holds. A running etcd may delete files meanwhile.
pub fn give(path: &Path, owner: Owner) -> Result<(), Diagnostic> {
    let give = |entry: walkdir::Result<DirEntry>| lchown(entry?.path(), Some(owner.uid), Some(owner.gid));
    let walk = |real| WalkDir::new(real).into_iter().try_for_each(|entry| unless_missing(give(entry)).map(drop));
    fs::canonicalize(path).and_then(walk).map_err(cant("set the owner of", path))
}

/// Adds bits to a mode.
pub fn open_up(path: &Path, bits: u32) -> Result<(), Diagnostic> {
    let wider = fs::metadata(path).map(|metadata| Permissions::from_mode(metadata.permissions().mode() | bits));
    wider.and_then(|mode| fs::set_permissions(path, mode)).map_err(cant("set the mode of", path))
}

/// Keeps other runs off a folder while the result lives. A folder that isn't there has nothing to guard yet.
pub fn lock(folder: &Path) -> Result<Option<File>, Diagnostic> {
    let Some(file) = unless_missing(File::open(folder)).map_err(cant("open", folder))? else { return Ok(None) };
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(error)) => Err(cant("lock", folder)(error)),
        Err(TryLockError::WouldBlock) => {
            Err(Diagnostic::new(Code::Locked, format!("another run is changing {}", folder.display()))
                .hint("wait for that run to end"))
        }
    }
}
