//! Names, descriptions, the trailer and the database.

use quorate_core::model::{EtcdClusterId, Position};

use super::bytes_of;
use crate::snapshot::trailer::Sum;
use crate::snapshot::{Contents, Description, Name, bolt};

fn contents(bytes: &[u8]) -> Option<Contents> {
    let read = |buffer: &mut [u8], offset: u64| {
        bytes.get(usize::try_from(offset).ok()?..)?.get(..buffer.len()).map(|part| buffer.copy_from_slice(part))
    };
    bolt::contents(&read, bytes.len() as u64)
}

#[test]
fn a_database_says_what_its_etcd_said() {
    let Contents { revision, consistent_index, key_versions, has_auth, members } =
        contents(&bytes_of("etcdctl.db")).unwrap();
    assert_eq!((revision, consistent_index, key_versions, has_auth), (63, 66, 62, false));
    assert_eq!(members, [("8e9e05c52164694d".parse().unwrap(), "http://localhost:2380".to_owned())].into());
    // `etcdutl snapshot status` says 2, the revision of the one key that is left.
    let compacted = contents(&bytes_of("compacted.db")).unwrap();
    assert_eq!((compacted.revision, compacted.key_versions), (4, 1));
}

#[test]
fn a_copy_at_a_later_revision_differs_in_that_alone() {
    for name in ["etcdctl.db", "compacted.db"] {
        let (bytes, copy) = (bytes_of(name), tempfile::NamedTempFile::new().unwrap());
        bolt::copy_at_revision(&super::file_with(&bytes), bytes.len() as u64 - 32, 1 << 33, copy.as_file()).unwrap();
        let (copied, mut sum) = (std::fs::read(copy.path()).unwrap(), Sum::new());
        assert_eq!(contents(&copied), Some(Contents { revision: 1 << 33, ..contents(&bytes).unwrap() }));
        sum.add(&copied);
        assert!(sum.verified().is_some() && copied.len() == bytes.len());
    }
}

#[test]
fn either_of_a_databases_headers_will_do() {
    for torn in [[40, 40], [4096 + 40, 4096 + 40], [40, 4096 + 40]] {
        let mut bytes = bytes_of("etcdctl.db");
        for at in torn {
            bytes[at] = 0xff;
        }
        assert_eq!(contents(&bytes).map(|it| it.revision), (torn[0] == torn[1]).then_some(63));
    }
}

#[test]
fn no_damage_makes_the_reader_panic_or_hang() {
    let (whole, mut random) = (bytes_of("etcdctl.db"), fastrand::Rng::with_seed(5));
    let mut refused = 0;
    for _ in 0..3000 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..6) {
            // A page's structure is at its start, and small numbers are page ids, which make circles.
            let at = random.usize(2..12) * 4096 + random.usize(..24) * 4;
            let value = *random.choice(&[0, 1, 2, 0xffff_0001, u32::MAX]).unwrap();
            let value = if random.bool() { value } else { random.u32(..12) };
            bytes[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        refused += usize::from(contents(&bytes).is_none());
        assert_eq!(contents(&bytes[..random.usize(..49_152)]), None);
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn the_trailer_is_found_however_the_stream_is_cut() {
    let (bytes, mut random) = (bytes_of("compacted.db"), fastrand::Rng::with_seed(5));
    for _ in 0..50 {
        let mut sum = Sum::new();
        bytes.chunks(random.usize(1..100)).for_each(|chunk| sum.add(chunk));
        assert_eq!(sum.verified(), Some(hex::encode(&bytes[20_480..])));
    }
    assert_eq!(Sum::new().verified(), None);
}

#[test]
fn a_name_is_one_part_of_a_path() {
    for text in
        ["a", "2024-10-01T10:00:00Z_etcd", "rke_etcd_snapshot_2024-10-01T10:00:00+02:00", "før 1.2 $(x)", "x.db"]
    {
        let name: Name = text.parse().unwrap();
        assert!(name.files()[..6].iter().all(|file| Name::of_file(file).as_ref() == Some(&name)), "{text}");
    }
    for text in ["", ".", "..", "a/b", "a\\b", "../a", "a..b", ".partial-1", "a\n", "a\u{1b}", " a", &"n".repeat(201)] {
        assert!(text.parse::<Name>().is_err(), "{text:?}");
    }
}

#[test]
fn any_prefix_gives_a_sound_name() {
    let (time, mut random) = ("2026-01-02T03:04:05.6Z".parse().unwrap(), fastrand::Rng::with_seed(5));
    assert_eq!(Name::timed("my prod/..", time).as_str(), "my-prod-20260102T030405Z");
    for _ in 0..500 {
        let length = random.usize(..400);
        let prefix: String =
            (0..length).map(|_| random.choice(['a', '.', '/', '\\', ' ', '\n', 'é']).unwrap()).collect();
        let name = Name::timed(&prefix, time);
        assert_eq!(name.as_str().parse(), Ok(name.clone()));
    }
}

#[test]
fn the_first_format_of_a_description_reads_and_writes_the_same() {
    let text = String::from_utf8(bytes_of("index/sealed.json")).unwrap();
    let description = Description::parse(text.as_bytes()).unwrap();
    assert_eq!((description.to_json(), description.file()), (text.clone(), "sealed.db.age".into()));
    let source = description.source();
    assert_eq!(source.origin, Some((EtcdClusterId(0xcdf8_1819_4e3a_8c32), Position { term: 2, index: 8 })));
    assert_eq!(source.taken.as_deref(), Some("2026-01-02T03:04:05Z"));

    let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(Description::parse(from_windows.as_bytes()), Some(description));
    for (old, new) in [("\"format\": 1", "\"format\": 2"), ("\"sealed\"", "\"../sealed\""), ("df6ada", "")] {
        assert_eq!(Description::parse(text.replace(old, new).as_bytes()), None, "{new}");
    }
    assert!((0..text.len() - 1).all(|end| Description::parse(&text.as_bytes()[..end]).is_none()));
}
