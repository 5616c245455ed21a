//! The local folder.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::FutureExt;
use quorate_core::model::{ClusterId, Code, Diagnostic, EtcdClusterId, Position};

use super::{bytes_of, file_with, fixture, open, test_key};
use crate::snapshot::{Identities, Kind, LocalStore, Recipients, Request, Saved};

fn recipient() -> String {
    String::from_utf8(bytes_of("test-key.txt"))
        .unwrap()
        .split_whitespace()
        .find(|it| it.starts_with("age1"))
        .unwrap()
        .into()
}

async fn put(store: &LocalStore, name: &str, database: &[u8], recipients: Vec<String>) -> Result<Saved, Diagnostic> {
    let (name, recipients, stall) = (&name.parse().unwrap(), &recipients, std::time::Duration::ZERO);
    let request = Request {
        name,
        kind: Kind::Manual,
        cluster: ClusterId(1),
        cluster_name: "c",
        member: "m",
        recipients,
        has_bucket: true,
        stall,
    };
    store
        .put_database(
            &file_with(database),
            request,
            Some((EtcdClusterId(7), Position { term: 2, index: 64 })),
            &|_, _| {},
        )
        .await
}

fn database() -> Vec<u8> {
    bytes_of("etcdctl.db")[..49_152].to_vec()
}

fn files(folder: &Path) -> Vec<String> {
    let mut all: Vec<_> =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    all.sort();
    all
}

#[tokio::test]
async fn a_database_is_stored_as_etcdctl_would_save_it() {
    let parent = tempfile::tempdir().unwrap();
    let store = LocalStore::new(parent.path().join("state/snapshots"));
    assert_eq!(store.list().unwrap(), []);
    let description = put(&store, "a:1", &database(), Vec::new()).await.unwrap().description;
    assert!(fs::read(store.path().join("a:1.db")).unwrap() == bytes_of("etcdctl.db"));
    assert_eq!((description.revision, description.position), (63, Some(Position { term: 2, index: 64 })));
    assert_eq!(files(store.path()), [".gitignore", "a:1.db", "index"]);
    let mode = |path: &str| fs::metadata(store.path().join(path)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["..", ".", "index", "a:1.db", "index/a:1.json"].map(mode), [0o700, 0o700, 0o700, 0o600, 0o600]);

    let listed = store.list().unwrap();
    assert_eq!(listed.iter().map(|it| it.whole()).collect::<Vec<_>>(), [Some(&description)]);
    store.delete(&listed[0]).unwrap();
    assert_eq!((store.list().unwrap(), files(&store.path().join("index"))), (vec![], vec![]));
}

#[tokio::test]
async fn with_recipients_no_plain_copy_stays() {
    let folder = tempfile::tempdir().unwrap();
    let store = LocalStore::new(folder.path());
    let description = put(&store, "a", &database(), vec![recipient()]).await.unwrap().description;
    assert_eq!(files(store.path()), ["a.db.age", "index"]);
    let bytes = fs::read(store.path().join("a.db.age")).unwrap();
    assert_eq!(bytes.len() as u64, description.file_size);
    assert!(open(&bytes, &Identities::default()).await.is_err());
    let checked = open(&bytes, &test_key()).await.unwrap().described(Some(&description)).unwrap();
    assert_eq!(checked.source.members.len(), 1);
    assert_eq!(quorate_core::model::Source { members: [].into(), ..checked.source }, description.source());
    let other = open(&bytes_of("compacted.db"), &test_key()).await.unwrap();
    assert!(other.described(Some(&description)).unwrap_err().message.contains("not the snapshot"));
}

#[test]
fn a_bad_recipient_is_not_quoted() {
    let diagnostic = Recipients::parse(&[recipient(), "AGE-SECRET-KEY-1XYZ".into()]).err().unwrap();
    assert_eq!(diagnostic.message, "recipient 2 isn't an age public key");
    let quantum = age::pq::Identity::generate().to_public().to_string();
    assert!(Recipients::parse(std::slice::from_ref(&quantum)).is_ok());
    assert!(Recipients::parse(&[recipient(), quantum]).is_err());
}

#[tokio::test]
async fn a_name_is_never_given_twice_and_a_failure_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (store, database) = (LocalStore::new(folder.path()), database());
    let other = &bytes_of("compacted.db")[..20_480];
    let (one, two) = tokio::join!(put(&store, "a", &database, Vec::new()), put(&store, "a", other, vec![recipient()]));
    assert!(one.is_ok() != two.is_ok());
    let (winner, before) = (one.or(two).unwrap().description, files(store.path()));
    assert_eq!(store.list().unwrap()[0].whole(), Some(&winner));

    assert_eq!(put(&store, "a", &database, Vec::new()).await.unwrap_err().code, Code::Usage);
    for bad in [&database[..40_960], &database[..1000], &[0; 4096]] {
        assert_eq!(put(&store, "b", bad, Vec::new()).await.unwrap_err().code, Code::Snapshot);
    }
    assert!(put(&store, "b", &database, Vec::new()).now_or_never().is_none());
    assert_eq!((before.len(), files(store.path())), (2, before));
}

#[tokio::test]
async fn only_a_dead_runs_partial_file_is_swept() {
    let folder = tempfile::tempdir().unwrap();
    let store = LocalStore::new(folder.path());
    let (live, dead) = (store.partial().unwrap(), folder.path().join(".partial-dead"));
    for path in [live.path(), &dead] {
        fs::write(path, "half").unwrap();
    }
    put(&store, "a", &database(), Vec::new()).await.unwrap();
    assert!(live.path().exists() && !dead.exists());
    assert_eq!(store.list().unwrap().len(), 1);
}

#[test]
fn files_that_were_copied_in_are_listed() {
    let folder = tempfile::tempdir().unwrap();
    for (from, to) in
        [("etcdctl.db", "a.db"), ("etcdctl.db", "b_etcd"), ("sealed.db.age", "c.db.age"), ("README.md", "d")]
    {
        fs::copy(fixture(from), folder.path().join(to)).unwrap();
    }
    fs::create_dir(folder.path().join("index")).unwrap();
    fs::copy(fixture("index/sealed.json"), folder.path().join("index/c.json")).unwrap();
    let listed = LocalStore::new(folder.path()).list().unwrap();
    assert_eq!(listed.iter().map(|it| it.name.as_str()).collect::<Vec<_>>(), ["a", "b_etcd", "c"]);
    assert!(listed.iter().all(|it| it.description.is_none() && it.time().is_some()));
}

#[tokio::test]
async fn the_buckets_copy_is_smaller_and_opens_to_the_same_snapshot() {
    for recipients in [vec![], vec![recipient()]] {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalStore::new(folder.path());
        let saved = put(&store, "a", &database(), recipients).await.unwrap();
        let copy = store.for_bucket(&saved).await.unwrap();
        assert_eq!(copy.description.file(), saved.description.file().replace(".db", ".db.zst"));
        assert!(copy.description.file_size < saved.description.file_size / 4 && store.list().unwrap().len() == 1);
        let mut bytes = Vec::new();
        std::io::copy(&mut crate::snapshot::FromStart::new(&copy.file), &mut bytes).unwrap();
        assert_eq!(open(&bytes, &test_key()).await.unwrap().source.sha256, saved.description.sha256);
    }
}
