//! Opens a snapshot of any form, and checks it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use quorate_core::model::{Code, Diagnostic, Source};

use super::trailer::{self, SECTOR, Sum};
use super::{Contents, Description, FromStart, Identities, LocalStore, Name, Progress};
use super::{bad, bolt, compress, crypt, length, pump, rke, unreadable, unwritable};

/// Holds both headers of a database, whatever the size of its pages.
const HEAD: u64 = 128 << 10;
/// A member's own file is longer than its database, since it grows by up to 16 MiB at a time.
const MOST_SPARE: u64 = 32 << 20;

/// A snapshot that is whole.
#[derive(Debug)]
pub struct Checked {
    pub source: Source,
    /// `source.size` bytes of database and then the trailer, as etcdctl saves them. Its cursor is at the start.
    pub file: File,
}

/// Checks a snapshot of Quorate's, etcdctl's or RKE's. What must be unpacked goes to a nameless file in `scratch`.
///
/// Errors call the snapshot "it", so the caller says which.
pub async fn check(
    mut file: File,
    name: &str,
    identities: &Identities,
    scratch: &LocalStore,
    progress: Progress<'_>,
) -> Result<Checked, Diagnostic> {
    if is_encrypted(&file) {
        let plain =
            unpack(identities.decrypt(FromStart::new(&file))?, crypt::damage, scratch, (length(&file)?, progress))
                .await?;
        file = plain;
    }
    if starts_with(&file, compress::MAGIC) {
        let mut plain = zstd::Decoder::new(FromStart::new(&file)).map_err(|error| unreadable(&error))?;
        let head = read_head(&mut plain).map_err(|error| compress::damage(&error))?;
        // A small file can unpack to more than any disk holds.
        let size = declared_by(&head).ok_or_else(|| bad("what it unpacks to isn't an etcd snapshot"))?;
        let plain = io::Cursor::new(head).chain(plain.take(size + MOST_SPARE));
        file = unpack(plain, compress::damage, scratch, (size, progress)).await?;
    }
    if starts_with(&file, rke::MAGIC) {
        let mut archive = rke::Archive::open(&file)?;
        let (size, mut entry) = archive.snapshot()?;
        let head = read_head(&mut entry).map_err(|error| rke::damage(&error))?;
        check_head(&head, size)?;
        let plain = unpack(io::Cursor::new(head).chain(entry), rke::damage, scratch, (size, progress)).await?;
        drop(archive);
        file = plain;
    }
    let size = database_size(&file)?;
    let mut sum = Sum::new();
    let add = |bytes: &[u8]| {
        sum.add(bytes);
        Ok(())
    };
    pump(FromStart::new(&file), unreadable, add, (size, progress)).await?;
    let sha256 = sum.verified().ok_or_else(|| bad("it is damaged: its SHA-256 isn't the one that etcd gave it"))?;
    let Contents { revision, has_auth, members, .. } = contents(&file).await?;
    file.rewind().map_err(|error| unreadable(&error))?;
    let source = Source { name: name.to_owned(), sha256, size, revision, has_auth, members, ..Source::default() };
    Ok(Checked { source, file })
}

/// [`check`] for a file of this machine. A description beside it counts if it is of this very snapshot.
pub async fn check_path(
    path: &Path,
    identities: &Identities,
    scratch: &LocalStore,
    progress: Progress<'_>,
) -> Result<Checked, Diagnostic> {
    // Opening a pipe would wait for its writer, and it couldn't be read twice.
    let file = match std::fs::metadata(path) {
        Ok(metadata) if !metadata.is_file() => Err(bad("it isn't a regular file")),
        _ => File::open(path).map_err(|error| bad(format!("can't open it: {error}"))),
    };
    let file_name = path.file_name().unwrap_or_default().to_string_lossy();
    let name = Name::of_file(&file_name);
    let shown = name.as_ref().map_or(&*file_name, Name::as_str);
    let checked = async { check(file?, shown, identities, scratch, progress).await }.await;
    let checked = checked.map_err(|diagnostic| diagnostic.at(path.display()))?;
    let description = name.zip(path.parent()).and_then(|(name, folder)| LocalStore::new(folder).description(&name));
    let description = description.filter(|description| description.sha256 == checked.source.sha256);
    checked.described(description.as_ref())
}

impl Checked {
    /// Takes on what a snapshot's description knows, or fails if another snapshot has taken its place.
    pub fn described(self, description: Option<&Description>) -> Result<Self, Diagnostic> {
        match description {
            None => Ok(self),
            Some(it) if it.sha256 == self.source.sha256 => {
                let Source { has_auth, members, .. } = self.source;
                Ok(Self { source: Source { has_auth, members, ..it.source() }, file: self.file })
            }
            Some(_) => Err(bad("it is whole, but not the snapshot that was stored under this name")
                .hint("to use it anyway, give the path of a copy of the file")),
        }
    }
}

/// What a database holds. It may have a trailer or not.
pub async fn contents(file: &File) -> Result<Contents, Diagnostic> {
    let (size, file) = (length(file)?, file.try_clone().map_err(|error| unreadable(&error))?);
    let read = move || bolt::contents(&|bytes, offset| file.read_exact_at(bytes, offset).ok(), size);
    let contents = tokio::task::spawn_blocking(read).await;
    contents
        .map_err(|error| Diagnostic::new(Code::Internal, format!("can't read the database: {error}")))?
        .ok_or_else(|| bad("its database is damaged, or isn't etcd's"))
}

/// Whether a file starts as some form of snapshot does.
pub fn is_known(file: &File) -> bool {
    is_encrypted(file) || starts_with(file, rke::MAGIC) || declared_size(file).is_some()
}

fn is_encrypted(file: &File) -> bool {
    crypt::MAGIC.iter().any(|magic| starts_with(file, magic))
}

fn starts_with(file: &File, magic: &[u8]) -> bool {
    let mut start = vec![0; magic.len()];
    file.read_exact_at(&mut start, 0).is_ok() && start == magic
}

fn declared_size(file: &File) -> Option<u64> {
    bolt::declared_size(&|bytes, offset| file.read_exact_at(bytes, offset).ok())
}

/// The size of a plain snapshot's database, if the file's length is that of a whole one.
fn database_size(file: &File) -> Result<u64, Diagnostic> {
    let length = length(file)?;
    match declared_size(file).map(|size| size + trailer::LENGTH) {
        None if length == 0 => Err(bad("it is empty")),
        None => Err(bad("it isn't an etcd snapshot, an age file or a zip archive")),
        Some(whole) if length.is_multiple_of(SECTOR) && length + trailer::LENGTH >= whole => {
            Err(bad("it is a database with no SHA-256 at its end")
                .cause("a copy of a member's snap/db looks like this, and may lack recent writes")
                .hint("use a file from `quorate snapshot save` or `etcdctl snapshot save`"))
        }
        Some(whole) if length < whole => Err(bad(format!("it is cut short: it has {length} of {whole} bytes"))),
        Some(whole) if length % SECTOR != trailer::LENGTH => {
            Err(bad(format!("it is damaged: it has {length} bytes, where {whole} are expected")))
        }
        Some(_) => Ok(length - trailer::LENGTH),
    }
}

/// A small archive can unpack to more than any disk holds, so its first bytes must be those of a database of that size.
fn check_head(head: &[u8], size: u64) -> Result<(), Diagnostic> {
    match declared_by(head) {
        None => Err(bad("the file in the archive isn't an etcd snapshot")),
        Some(whole) if size > whole + MOST_SPARE => {
            Err(bad(format!("the archive is damaged: it unpacks to {size} bytes, and its database has {whole}")))
        }
        Some(_) => Ok(()),
    }
}

fn read_head(from: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    from.take(HEAD).read_to_end(&mut head).map(|_| head)
}

fn declared_by(head: &[u8]) -> Option<u64> {
    bolt::declared_size(&|bytes, offset| head.get(usize::try_from(offset).ok()?..)?.read_exact(bytes).ok())
}

async fn unpack(
    from: impl Read,
    damage: fn(&io::Error) -> Diagnostic,
    scratch: &LocalStore,
    progress: (u64, Progress<'_>),
) -> Result<File, Diagnostic> {
    let mut file = scratch.scratch()?;
    // Some file systems report no size at all.
    let disk = rustix::fs::fstatvfs(&file).ok().filter(|disk| disk.f_blocks > 0);
    if disk.is_some_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < progress.0) {
        return Err(unwritable(scratch.path(), &io::ErrorKind::StorageFull.into()));
    }
    let write = |bytes: &[u8]| file.write_all(bytes).map_err(|error| unwritable(scratch.path(), &error));
    pump(from, damage, write, progress).await?;
    Ok(file)
}
