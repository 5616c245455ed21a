//! What must hold of the parsers for snapshots and their places.

#[path = "../../crates/adapters/src/snapshot/bolt/mod.rs"]
mod bolt;
#[path = "../../crates/adapters/src/snapshot/name.rs"]
mod name;
#[path = "../../crates/adapters/src/snapshot/s3/profile.rs"]
mod profile;
#[path = "../../crates/adapters/src/snapshot/trailer.rs"]
mod trailer;
#[path = "../../crates/adapters/src/snapshot/wal.rs"]
mod wal;

use std::fs::File;
use std::path::{Component, Path};

use quorate_core::model::{Code, EtcdVersion, Diagnostic};
use name::Name;

const PAGE: usize = 512;

// What the log's reader takes from its parent module.
const CHUNK: usize = 4096;

fn bad(message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::BadSnapshot, message)
}

fn unreadable(error: &std::io::Error) -> Diagnostic {
    Diagnostic::new(Code::Snapshot, error.to_string())
}

/// No segment makes the reader panic or hang, and one that it takes is wholly committed by the record that it makes.
pub fn wal(bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    for segment in [bytes, &with_checksums(bytes)] {
        std::fs::write(folder.path().join("0.wal"), segment).unwrap();
        wal::is_replayable_by(folder.path(), EtcdVersion::new(3, 7, 0)).unwrap();

        let archive = archive_of(segment);
        wal::owner(&archive);
        let Ok(log) = wal::read(&archive) else { continue };
        let whole = log.segments.iter().map(|part| part.range.end - part.range.start).sum::<u64>() as usize;
        let committed = wal::read(&archive_of(&[&segment[..whole], &log.commit_record].concat())).unwrap();
        assert!(committed.end >= log.end && committed.commit_record.is_empty());
    }
    // The archive comes from a host too.
    let path = folder.path().join("archive");
    std::fs::write(&path, bytes).unwrap();
    let _ = wal::read(&File::open(path).unwrap());
}

/// The fuzzer would never guess a record's checksum. So this takes its bytes as a kind, a length and that much data, over
/// and over, and frames each as a sound record.
fn with_checksums(mut bytes: &[u8]) -> Vec<u8> {
    let (mut segment, mut crc) = (Vec::new(), 0);
    let mut add = |kind: u8, data: &[u8]| {
        crc = crc32c::crc32c_append(crc, data);
        let mut record = Vec::new();
        prost::encoding::int64::encode(1, &kind.into(), &mut record);
        prost::encoding::uint32::encode(2, &crc, &mut record);
        prost::encoding::bytes::encode(3, &data.to_vec(), &mut record);
        segment.extend((record.len() as u64).to_le_bytes().into_iter().chain(record));
    };
    add(4, &[]);
    while let [kind, length, rest @ ..] = bytes {
        let (data, rest) = rest.split_at(rest.len().min(usize::from(*length)));
        add(kind % 8, data);
        bytes = rest;
    }
    segment
}

fn archive_of(segment: &[u8]) -> File {
    let (mut archive, mut header) = (tar::Builder::new(tempfile::tempfile().unwrap()), tar::Header::new_gnu());
    header.set_size(segment.len() as u64);
    archive.append_data(&mut header, "wal/0.wal", segment).unwrap();
    archive.into_inner().unwrap()
}

/// No page makes the reader panic, hang, or count more keys than the file has room for.
pub fn database(pages: &[u8]) {
    // The fuzzer would never guess a header's checksum, so its bytes also go behind a sound one.
    let count = (2 + pages.len() / PAGE) as u64;
    let mut meta = [0x2_ED0C_DAED, PAGE as u64, 2, 0, 0, count, 1].map(u64::to_le_bytes).concat();
    let fnv = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    meta.extend(meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes());
    let file = [&[0; 16], meta.as_slice(), &[0; 2 * PAGE - 80], pages].concat();
    for bytes in [pages, &file] {
        let read = |buffer: &mut [u8], offset: u64| {
            bytes.get(usize::try_from(offset).ok()?..)?.get(..buffer.len()).map(|part| buffer.copy_from_slice(part))
        };
        assert!(bytes.len() == pages.len() || bolt::declared_size(&read).is_some());
        let contents = bolt::contents(&read, bytes.len() as u64);
        assert!(contents.is_none_or(|it| it.revision >= 1 && it.key_versions <= bytes.len() as u64 / 16));
    }
    let mut copy = tempfile::tempfile().unwrap();
    std::io::Write::write_all(&mut copy, &file).unwrap();
    if let Ok(database) = bolt::Database::open(copy, file.len() as u64) {
        let _ = (database.versions(&mut |_, _| Ok(())), database.small_buckets());
    }
}

/// A profile that the file doesn't name has no settings, and no value has a space.
pub fn aws_profile(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let settings = profile::settings(&text, "work");
    assert!(settings.is_empty() || text.contains("work"));
    assert!(settings.values().all(|value| !value.is_empty() && !value.contains(char::is_whitespace)));
}

/// Each file of a name stays in its folder.
pub fn snapshot_name(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let timed = Name::timed(&text, jiff::Timestamp::UNIX_EPOCH);
    assert_eq!(timed.as_str().parse().as_ref(), Ok(&timed));
    for file in [text.parse().ok(), Name::of_file(&text)].iter().flatten().flat_map(Name::files) {
        assert!(matches!(Path::new(&file).components().collect::<Vec<_>>()[..], [Component::Normal(_)]));
        assert!(file.len() < 256 && !file.contains(char::is_control));
    }
}
