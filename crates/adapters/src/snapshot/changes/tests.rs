//! Files of changes that are sound, and every way in which one can be unsound.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Mutex;

use async_trait::async_trait;
use prost::Message;
use quorate_core::model::{ClusterId, Diagnostic, EtcdClusterId, MemberId};

use super::*;
use crate::etcd::watch::{Event, KeyValue, Revision};
use crate::snapshot::bolt::Database;
use crate::snapshot::tests::{bytes_of, fixture, open, test_key};
use crate::snapshot::{Checked, Description, Kind, LocalStore};

const HISTORY: History = History { cluster: ClusterId(1), etcd: EtcdClusterId(2) };
/// That of `compacted.db`.
const BASE: u64 = 4;

/// Revision N puts the key `kN` at second N, with a lease if N is odd.
fn segment(after: u64, last: u64, recipients: &[String]) -> (Header, Vec<u8>) {
    let time = |revision: u64| revision.cast_signed() * 1000;
    let revisions = (after + 1..=last).map(|number| {
        let (mut revision, key) = (Revision::new(number, time(number)), format!("k{number}").into_bytes());
        let (value, lease) = (b"value".to_vec(), (number % 2).cast_signed());
        let kv = KeyValue { key, create_revision: number, mod_revision: number, version: 1, value, lease };
        revision.push(&Event { is_delete: false, kv });
        revision
    });
    let body = Body { revisions: revisions.collect(), leases: vec![Lease { id: 1, ttl: 77 }] };
    let origin = Origin { history: HISTORY, member: MemberId(3), recipients: recipients.len() as u64 };
    let header = Header { origin, after, last, since: time(after), until: time(last), written: time(last) };
    (header, header.around(&body.seal(&Recipients::parse(recipients).unwrap()).unwrap()))
}

/// A file whose segments lie between these revisions.
fn file(bounds: &[u64]) -> (FileName, Vec<u8>) {
    let bytes: Vec<_> = bounds.windows(2).flat_map(|pair| segment(pair[0], pair[1], &[]).1).collect();
    (FileName::scan(&bytes).0.unwrap(), bytes)
}

#[derive(Default)]
struct Files {
    all: Vec<(FileName, Vec<u8>)>,
    warnings: Mutex<Vec<String>>,
}

#[async_trait]
impl Places for Files {
    async fn changes(&self, file: &Located) -> Result<Vec<u8>, Diagnostic> {
        Ok(self.all[file.place.parse::<usize>().unwrap()].1.clone())
    }

    async fn snapshot(&self, _: &Description, identities: &Identities) -> Result<Checked, Diagnostic> {
        open(&bytes_of("compacted.db"), identities).await
    }

    fn warn(&self, text: &str) {
        self.warnings.lock().unwrap().push(text.to_owned());
    }
}

impl Files {
    fn of(all: impl Into<Vec<(FileName, Vec<u8>)>>) -> Self {
        Self { all: all.into(), ..Self::default() }
    }

    /// The revision, once the snapshot has proved to have its keys.
    async fn restore(&self, point: Point) -> Result<u64, Diagnostic> {
        let description = Description {
            cluster: HISTORY.cluster,
            etcd_cluster_id: Some(HISTORY.etcd),
            revision: BASE,
            taken: jiff::Timestamp::from_second(4).unwrap(),
            kind: Kind::Scheduled,
            ..Description::parse(&bytes_of("index/sealed.json")).unwrap()
        };
        let located = |(index, (name, _)): (usize, &(FileName, _))| Located {
            name: *name,
            place: index.to_string(),
            location: name.path(),
        };
        let (files, identities) = (self.all.iter().enumerate().map(located).collect(), &test_key());
        let (archive, folder) =
            (Archive { snapshots: vec![description], files, places: self, identities }, tempfile::tempdir().unwrap());
        let moment = archive.find(point, None).await?;
        let Checked { source, file } = archive.replay(moment, &LocalStore::new(folder.path()), &|_, _| {}).await?;

        let checked =
            crate::snapshot::check(file, "it", identities, &LocalStore::new(folder.path()), &|_, _| {}).await.unwrap();
        assert_eq!((checked.source.revision, checked.source.sha256), (moment.revision, source.sha256));
        let (database, mut keys) = (Database::open(checked.file, source.size).unwrap(), Vec::new());
        let mut note = |_, value: &[u8]| {
            keys.push(String::from_utf8(KeyValue::decode(value)?.key).unwrap());
            Ok(())
        };
        database.versions(&mut note).unwrap();
        assert_eq!(keys[1..], (BASE + 1..=moment.revision).map(|number| format!("k{number}")).collect::<Vec<_>>());
        let leases =
            (moment.revision > BASE).then(|| (1_i64.to_be_bytes().to_vec(), Lease { id: 1, ttl: 77 }.encode_to_vec()));
        assert_eq!(database.small_buckets().unwrap()[&b"lease"[..]], BTreeMap::from_iter(leases));
        Ok(moment.revision)
    }
}

#[tokio::test]
async fn the_first_format_still_opens() {
    let folder = fixture("../changes");
    let names = read_index(HISTORY.cluster, &fs::read_to_string(folder.join(INDEX_FILE)).unwrap()).unwrap();
    assert_eq!(names.iter().map(|name| name.origin.recipients).collect::<Vec<_>>(), [0, 1]);
    let files = Files::of(
        names.iter().map(|name| (*name, fs::read(folder.join(name.to_string())).unwrap())).collect::<Vec<_>>(),
    );
    assert_eq!(files.restore(Point::Latest).await, Ok(12));
    assert_eq!(read_index(HISTORY.cluster, "format 2\n"), None);
    let newer = [b"QCHANGE\x02", &files.all[0].1[8..]].concat();
    assert_eq!(FileName::scan(&newer), (None, 0, Some(Fault::Newer(2))));
}

#[tokio::test]
async fn overlaps_are_removed_however_the_files_are_cut() {
    for seed in 0..30 {
        let (mut random, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
        for _recorder in 0..3 {
            let mut bounds = vec![random.u64(1..=BASE)];
            while bounds[bounds.len() - 1] < 400 {
                bounds.push(bounds[bounds.len() - 1] + random.u64(..40));
            }
            all.extend((0..bounds.len() - 1).step_by(3).map(|start| file(&bounds[start..bounds.len().min(start + 4)])));
        }
        random.shuffle(&mut all);
        let revision = random.u64(BASE..=400);
        assert_eq!(Files::of(all).restore(Point::Revision(revision)).await, Ok(revision), "seed {seed}");
    }
}

#[tokio::test]
async fn a_cut_damaged_or_reordered_file_is_refused_by_name_or_gives_way_to_a_sound_copy() {
    let (name, whole) = file(&[6, 7, 9, 10]);
    let [one, two, three] = [(6, 7), (7, 9), (9, 10)].map(|(after, last)| segment(after, last, &[]).1);
    let cut = (0..whole.len()).step_by(7).chain([one.len(), one.len() + two.len()]).map(|end| whole[..end].to_vec());
    let flipped = (0..whole.len()).step_by(3).map(|at| [&whole[..at], &[whole[at] ^ 4], &whole[at + 1..]].concat());
    let reordered =
        [vec![&two[..], &one, &three], vec![&one, &three, &two], vec![&one, &three], vec![&one, &one, &two, &three]];
    for bytes in cut.chain(flipped).chain(reordered.map(|parts| parts.concat())).chain([file(&[4, 10]).1]) {
        let mut files = Files::of([file(&[4, 6]), (name, bytes), file(&[10, 12])]);
        let refusal = files.restore(Point::Revision(11)).await.unwrap_err();
        assert!(refusal.causes[0].starts_with(&name.path()), "{refusal}");
        files.all.push((name, whole.clone()));
        assert_eq!(files.restore(Point::Revision(11)).await, Ok(11));
        assert!(files.warnings.lock().unwrap()[0].starts_with(&name.path()));
    }
}

#[tokio::test]
async fn a_missing_file_is_named_by_its_neighbours() {
    let files = Files::of([file(&[4, 6]), file(&[9, 12])]);
    for point in [Point::Revision(7), Point::Revision(11), Point::Latest] {
        let refusal = files.restore(point).await.unwrap_err();
        let [before, after] = [0, 1].map(|index| files.all[index].0.path());
        assert_eq!(refusal.causes, [format!("no file has revisions 7 to 9, before {after}, after {before}")]);
        assert_eq!(refusal.hints, ["the nearest before it is `--revision 6`, of 1970-01-01T00:00:06Z"]);
    }
}

#[tokio::test]
async fn the_time_of_a_lease_is_found_in_a_later_file() {
    let (name, bytes) = file(&[4, 6]);
    let first = name.read(&bytes).next().unwrap().unwrap();
    let body = Body { leases: Vec::new(), ..Body::open(&first, &test_key()).unwrap() };
    let without = (name, first.header.around(&body.compress().unwrap()));
    let files = Files::of([without, (file(&[6, 7]).0, b"damaged".to_vec()), file(&[7, 8])]);
    assert_eq!(files.restore(Point::Revision(5)).await, Ok(5));
    assert!(files.warnings.lock().unwrap().is_empty());
}

#[tokio::test]
async fn changes_that_dont_fit_the_data_are_refused() {
    let (header, mut revision) = (segment(6, 7, &[]).0, Revision::new(7, 0));
    let kv = KeyValue { key: b"k5".to_vec(), create_revision: 5, mod_revision: 7, version: 3, ..KeyValue::default() };
    revision.push(&Event { is_delete: false, kv });
    let bytes = header.around(&Body { revisions: vec![revision], leases: Vec::new() }.compress().unwrap());
    let refusal = Files::of([file(&[4, 6]), (FileName::with(None, &header), bytes)]).restore(Point::Latest).await;
    assert_eq!(refusal.unwrap_err().message, "revision 7 doesn't follow from the data before it");
}

#[tokio::test]
async fn a_time_gives_the_last_revision_that_was_seen_by_then() {
    let files = Files::of([file(&[4, 5, 7, 8, 10, 30])]);
    for (milliseconds, expected) in
        [(4999, None), (5000, Some(5)), (6999, Some(6)), (10_500, Some(10)), (20_000, None), (30_001, None)]
    {
        let point = Point::Time(jiff::Timestamp::from_millisecond(milliseconds).unwrap());
        assert_eq!(files.restore(point).await.ok(), expected, "{milliseconds}");
    }
}

#[test]
fn a_journal_keeps_its_whole_segments_through_a_crash_at_any_byte() {
    let ((first, one), (second, two)) = (segment(4, 6, &[]), segment(6, 7, &[]));
    for kept in (0..two.len()).step_by(20) {
        let top = tempfile::tempdir().unwrap();
        let open = || Journal::open(top.path(), HISTORY.cluster).unwrap();
        let mut journal = open().unwrap();
        journal.append(&first, &one).unwrap();
        let cursor = journal.tail(None).unwrap().1;
        let file = journal.append(&second, &two).unwrap();
        assert!(journal.tail(cursor).unwrap().0 == two && open().is_none());
        file.set_len((one.len() + kept) as u64).unwrap();
        drop(journal);

        let (journal, name) = (open().unwrap(), FileName::with(None, &first));
        assert_eq!((journal.newest(HISTORY), journal.read(&name).unwrap()), (Some(name), Some(one.clone())));
        let index = fs::read_to_string(top.path().join(FileName::folder(HISTORY.cluster)).join(INDEX_FILE)).unwrap();
        assert_eq!(read_index(HISTORY.cluster, &index), Some(vec![name]));
    }
}
