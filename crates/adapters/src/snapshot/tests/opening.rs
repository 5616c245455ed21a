//! Every form of snapshot opens, and every kind of damage has its own error.

use std::io::{Cursor, Read, Write};

use quorate_core::model::Code;
use zip::write::SimpleFileOptions;

use super::{bytes_of, file_with, fixture, open, test_key};
use crate::snapshot::{Identities, LocalStore, check, check_path};

/// A second key that protects nothing.
fn other_key() -> Identities {
    use age::secrecy::ExposeSecret;
    Identities::read(&[age::pq::Identity::generate().to_string().expose_secret().into()]).unwrap()
}

fn zip(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(*name, SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated))
            .unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

async fn assert_refused(bytes: &[u8], identities: &Identities, words: &str) {
    let diagnostic = open(bytes, identities).await.unwrap_err();
    assert!(diagnostic.code == Code::BadSnapshot && diagnostic.message.contains(words), "{words:?}: {diagnostic:?}");
}

#[tokio::test]
async fn every_form_gives_the_same_plain_bytes() {
    let plain = bytes_of("compacted.db");
    let rkes = zip(&[("/etc/kubernetes/x.rkestate", b"{}"), ("/backup/2024-10-01T10:00:00Z_etcd", &plain)]);
    let repacked = zip(&[("snapshot.db", &plain), ("__MACOSX/._snapshot.db", b"x"), (".DS_Store", b"x")]);
    let mut armored = age::armor::ArmoredWriter::wrap_output(Vec::new(), age::armor::Format::AsciiArmor).unwrap();
    armored.write_all(&bytes_of("sealed.db.age")).unwrap();
    let armored = String::from_utf8(armored.finish().unwrap()).unwrap();
    for text in [armored.replace('\n', "\r\n"), armored] {
        assert_eq!(open(text.as_bytes(), &test_key()).await.unwrap().source.size + 32, plain.len() as u64);
    }
    for bytes in [plain.clone(), bytes_of("sealed.db.age"), rkes, repacked] {
        let (mut checked, mut read) = (open(&bytes, &test_key()).await.unwrap(), Vec::new());
        checked.file.read_to_end(&mut read).unwrap();
        assert!(read == plain);
        let source = checked.source;
        assert_eq!((source.revision, source.size, source.sha256), (4, 20_480, hex::encode(&plain[20_480..])));
    }
}

#[tokio::test]
async fn each_fault_has_its_own_error() {
    let (plain, sealed, none) = (bytes_of("etcdctl.db"), bytes_of("sealed.db.age"), Identities::default());
    let flipped = |bytes: &[u8], at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
    assert_refused(b"", &none, "empty").await;
    assert_refused(b"nodes: []\n", &none, "isn't an etcd snapshot").await;
    assert_refused(&plain[..30_000], &none, "cut short: it has 30000 of 49184 bytes").await;
    assert_refused(&plain[..4096 * 5 + 32], &none, "cut short").await;
    assert_refused(&plain[..49_152], &none, "no SHA-256").await;
    assert_refused(&[&plain, &b"\n"[..]].concat(), &none, "49185 bytes, where 49184").await;
    for at in [16, 20_000, 49_183] {
        assert_refused(&flipped(&plain, at), &none, "damaged: its SHA-256").await;
    }

    assert_refused(&sealed, &none, "no key was given").await;
    assert_refused(&sealed, &other_key(), "another key").await;
    assert_refused(&sealed[..60], &test_key(), "cut short").await;
    assert_refused(&flipped(&sealed, 9000), &test_key(), "doesn't decrypt").await;

    let archive = zip(&[("/backup/a", &plain)]);
    assert_refused(&archive[..archive.len() / 2], &none, "archive is cut short").await;
    assert_refused(&zip(&[("/backup/a", &plain[..9000])]), &none, "cut short").await;
    assert_refused(&zip(&[("/backup/a", &plain), ("/backup/b", &plain)]), &none, "more than one").await;
    assert_refused(&zip(&[("/etc/kubernetes/a.rkestate", b"{}")]), &none, "no snapshot").await;
    for name in ["../a", "/backup/../../a", "..\\a"] {
        assert_refused(&zip(&[("/backup/a", &plain), (name, b"x")]), &none, "leads out of it").await;
    }
}

#[tokio::test]
async fn an_archive_that_unpacks_to_zeros_is_refused_before_a_byte_is_written() {
    let (zeros, folder) = (vec![0; 33 << 20], tempfile::tempdir().unwrap());
    let padded = [&bytes_of("etcdctl.db")[..], &zeros].concat();
    for (bytes, words) in [(&zeros[..1 << 20], "isn't an etcd snapshot"), (&padded[..], "its database has 49152")] {
        let (archive, scratch) = (file_with(&zip(&[("/backup/a", bytes)])), LocalStore::new(folder.path().join("new")));
        let diagnostic = check(archive, "it", &Identities::default(), &scratch, &|_, _| {}).await.unwrap_err();
        assert!(diagnostic.code == Code::BadSnapshot && diagnostic.message.contains(words), "{diagnostic:?}");
        assert!(!scratch.path().exists());
    }
}

#[tokio::test]
async fn no_flip_or_cut_passes_for_another_snapshot() {
    let (plain, key, mut random) = (bytes_of("compacted.db"), test_key(), fastrand::Rng::with_seed(5));
    for (whole, rounds) in [(zip(&[("/backup/a", &plain)]), 300), (bytes_of("sealed.db.age"), 20), (plain.clone(), 200)]
    {
        for _ in 0..rounds {
            let (mut bytes, at) = (whole.clone(), random.usize(..whole.len()));
            if random.bool() {
                bytes.truncate(at);
            } else {
                bytes[at] ^= 1 << random.u8(..8);
            }
            match open(&bytes, &key).await {
                // An archive has bytes that mean nothing, such as its times.
                Ok(checked) => {
                    assert!(whole.starts_with(b"PK") && checked.source.sha256 == hex::encode(&plain[20_480..]));
                }
                Err(diagnostic) => assert_eq!(diagnostic.code, Code::BadSnapshot, "{diagnostic}"),
            }
        }
    }
}

#[tokio::test]
async fn a_file_takes_on_the_description_beside_it() {
    let folder = tempfile::tempdir().unwrap();
    let (scratch, key) = (LocalStore::new(folder.path()), test_key());
    let source = async |name| check_path(&fixture(name), &key, &scratch, &|_, _| {}).await.map(|it| it.source);
    let sealed = source("sealed.db.age").await.unwrap();
    assert!(sealed.origin.is_some() && sealed.cluster.is_some() && sealed.cluster_name.is_some() && !sealed.has_auth);
    assert_eq!(source("auth.db").await.map(|it| (it.cluster, it.has_auth)), Ok((None, true)));
    assert_eq!(source("etcdctl.db").await.map(|it| (it.name, it.origin)), Ok(("etcdctl".into(), None)));
    assert!(source("index").await.unwrap_err().message.ends_with("index: it isn't a regular file"));
    assert_eq!(source("absent").await.unwrap_err().code, Code::BadSnapshot);
}

#[tokio::test]
async fn a_key_file_may_have_been_through_windows_and_is_never_quoted() {
    let (text, folder) = (String::from_utf8(bytes_of("test-key.txt")).unwrap(), tempfile::tempdir().unwrap());
    let (windows, path) = (format!("\u{feff}{}", text.replace('\n', " \r\n")), folder.path().join("key"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        std::fs::write(&path, bytes).unwrap();
        open(&bytes_of("sealed.db.age"), &Identities::read(std::slice::from_ref(&path)).unwrap()).await.unwrap();
    }
    let cut = &text[..text.len() - 5];
    std::fs::write(&path, cut).unwrap();
    for given in [path, cut.into()] {
        let diagnostic = Identities::read(&[given]).err().unwrap();
        assert!(diagnostic.code == Code::Usage && !format!("{diagnostic:?}").contains(&cut[cut.len() - 20..]));
    }
}

#[tokio::test]
async fn a_compressed_snapshot_opens_unless_it_is_cut_damaged_or_endless() {
    let (whole, none) = (bytes_of("compressed.db.zst"), Identities::default());
    assert_eq!(open(&whole, &none).await.unwrap().source.revision, 63);
    let flipped = [&whole[..whole.len() / 2], &[!whole[whole.len() / 2]], &whole[whole.len() / 2 + 1..]].concat();
    let zeros = zstd::bulk::compress(&vec![0; 1 << 20], 1).unwrap();
    let endless = [whole.clone(), zeros.repeat(100_000)].concat();
    for bytes in [&whole[..whole.len() - 9], &flipped, &zeros, &endless] {
        assert_eq!(open(bytes, &none).await.unwrap_err().code, Code::BadSnapshot);
    }
}
