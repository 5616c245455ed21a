//! Makes an ordinary snapshot of any revision, from an earlier snapshot and the changes since.
//!
//! It writes etcd's database itself, with no etcd running. So no lease runs out meanwhile, and no limit on a transaction
//! applies. The result is compacted at that revision, since hours of history could outgrow the quota.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use prost::Message;
use quorate_core::model::{Diagnostic, Source};

use super::{Archive, Base, Body, Lease, Moment, show_time};
use crate::etcd::watch::{Event, KeyValue};
use crate::snapshot::bolt::{Database, RevisionKey, Writer};
use crate::snapshot::trailer::Sum;
use crate::snapshot::{Checked, Description, FromStart, LocalStore, Progress, bad, pump, unreadable, unwritable};

/// For a lease that had ended, or whose cluster had, before any recorder could ask for its time.
const UNKNOWN_TTL: u64 = 60;

/// What is known of a key that exists.
#[derive(Clone, Copy)]
struct Live {
    /// Its newest version.
    at: RevisionKey,
    create_revision: u64,
    version: u64,
    lease: i64,
}

/// The data as of some revision. Values stay on the disk, and keys are known by a hash.
struct State {
    hasher: [RandomState; 2],
    keys: HashMap<[u64; 2], Live>,
    /// 0 for a lease that had ended when the recorder asked.
    ttls: HashMap<i64, u64>,
    /// Every put since the snapshot, in order.
    spool: BufWriter<zstd::Encoder<'static, File>>,
    /// The last event of the last revision, if it is a deletion.
    tombstone: Option<(RevisionKey, Vec<u8>)>,
    seen: Option<i64>,
}

impl Archive<'_> {
    /// The newest snapshot before the moment that works is the base. The result is a nameless file in `scratch`.
    pub async fn replay(
        &self,
        moment: Moment,
        scratch: &LocalStore,
        progress: Progress<'_>,
    ) -> Result<Checked, Diagnostic> {
        let Moment { history, revision, time } = moment;
        let span = self.spans().into_iter().find(|span| span.history == history && span.has(revision));
        let is_base = |it: Base| it.history == history && span.is_some_and(|span| span.has(it.revision));
        let bases = self.snapshots.iter().filter(|it| Base::of(it).is_some_and(is_base) && it.revision <= revision);
        let mut bases: Vec<_> = bases.collect();
        // Users and leases change with no new revision, so of two snapshots of one, the time decides.
        let is_in_time = |it: &Description| time.is_none_or(|time| it.taken.as_millisecond() <= time);
        bases.sort_by_key(|it| std::cmp::Reverse((it.revision, is_in_time(it), it.taken, &it.sha256)));
        bases.dedup_by_key(|it| &it.sha256);
        let mut failures = Vec::new();
        for description in bases {
            match self.places.snapshot(description, self.identities).await {
                Err(diagnostic) => failures.push(diagnostic),
                Ok(base) => {
                    for failure in &failures {
                        self.places.warn(&format!("{}; another one is used", failure.message));
                    }
                    return Box::pin(self.replay_onto((description, base), moment, scratch, progress)).await;
                }
            }
        }
        Err(bad(format!("no snapshot from before revision {revision} can be used")).because(failures))
    }

    async fn replay_onto(
        &self,
        (description, base): (&Description, Checked),
        Moment { history, revision, time }: Moment,
        scratch: &LocalStore,
        progress: Progress<'_>,
    ) -> Result<Checked, Diagnostic> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::InvalidData => bad("its database is damaged").at(&description.name),
            _ => unwritable(scratch.path(), &error),
        };
        let (after, spool) = (description.revision, scratch.scratch()?);
        let database = Database::open(base.file, base.source.size).map_err(failed)?;
        let (database, mut state) =
            blocking(move || State::of(&database, spool).map(|state| (database, state))).await.map_err(failed)?;

        let mut done = 0;
        let mut apply = |body: Body| {
            done += body.revisions.iter().map(|it| it.size() as u64).sum::<u64>();
            progress(done, 0);
            state.apply(body).map_err(failed)?.map_err(|number| {
                bad(format!("revision {number} doesn't follow from the data before it"))
                    .cause(format!("the changes and the snapshot {} can't be of one history", description.name))
                    .hint(format!("the nearest that can be restored is `--revision {}`", number - 1))
            })
        };
        self.read(history, (after, revision), &mut apply).await?;
        state.note_leases(self.find_leases(history, state.unknown_leases(after)).await);

        let (time, file) = (time.or(state.seen), scratch.scratch()?);
        let (mut file, size, guessed) =
            blocking(move || state.write(&database, revision, file)).await.map_err(failed)?;
        if guessed > 0 {
            self.places.warn(&format!("the time of {guessed} leases is unknown, so each gets {UNKNOWN_TTL}s"));
        }
        let mut sum = Sum::new();
        let add = |bytes: &[u8]| {
            sum.add(bytes);
            Ok(())
        };
        pump(FromStart::new(&file), unreadable, add, (size, &|_, _| {})).await?;
        let trailer = sum.trailer();
        std::os::unix::fs::FileExt::write_all_at(&file, &trailer, size).and_then(|()| file.rewind()).map_err(failed)?;
        let source = Source {
            name: Source::name_of_replay(revision),
            is_replayed: true,
            sha256: hex::encode(trailer),
            size,
            revision,
            origin: None,
            taken: time.map(show_time).or(base.source.taken),
            highest_revision: self.newest(|_| true).unwrap_or_default(),
            ..base.source
        };
        Ok(Checked { source, file })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

impl State {
    fn of(database: &Database, spool: File) -> io::Result<Self> {
        let spool = BufWriter::new(zstd::Encoder::new(spool, 1)?);
        let (hasher, keys, ttls) = Default::default();
        let mut state = Self { hasher, keys, ttls, spool, tombstone: None, seen: None };
        database.versions(&mut |at, value| {
            state.note(at, &decode(value)?);
            Ok(())
        })?;
        Ok(state)
    }

    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hasher.each_ref().map(|hasher| hasher.hash_one(key))
    }

    /// Returns what the key had before.
    fn note(&mut self, at: RevisionKey, kv: &KeyValue) -> Option<Live> {
        self.tombstone = at.is_tombstone.then(|| (at, kv.key.clone()));
        let (hash, &KeyValue { create_revision, version, lease, .. }) = (self.hash(&kv.key), kv);
        if at.is_tombstone {
            self.keys.remove(&hash)
        } else {
            self.keys.insert(hash, Live { at, create_revision, version, lease })
        }
    }

    fn note_leases(&mut self, leases: Vec<Lease>) {
        for Lease { id, ttl } in leases {
            if ttl > 0 || !self.ttls.contains_key(&id) {
                self.ttls.insert(id, ttl);
            }
        }
    }

    /// The leases that keys have got since a revision and that nothing has told of, each with its first such key's revision.
    fn unknown_leases(&self, after: u64) -> BTreeMap<i64, u64> {
        let (mut unknown, is_new) = (BTreeMap::new(), |live: &&Live| live.lease != 0 && live.at.main > after);
        for live in self.keys.values().filter(is_new).filter(|live| !self.ttls.contains_key(&live.lease)) {
            let first = unknown.entry(live.lease).or_insert(u64::MAX);
            *first = live.at.main.min(*first);
        }
        unknown
    }

    /// The inner failure is a revision that etcd can't have made from this data.
    fn apply(&mut self, body: Body) -> io::Result<Result<(), u64>> {
        self.note_leases(body.leases);
        for revision in &body.revisions {
            for (Event { is_delete, kv }, sub) in revision.events().flatten().zip(0..) {
                let at = RevisionKey { main: revision.number, sub, is_tombstone: is_delete };
                let follows = match self.note(at, &kv) {
                    before if is_delete => before.is_some(),
                    Some(before) => (kv.create_revision, kv.version) == (before.create_revision, before.version + 1),
                    None => (kv.create_revision, kv.version) == (revision.number, 1),
                };
                if !follows {
                    return Ok(Err(revision.number));
                }
                if !is_delete {
                    let value = kv.encode_to_vec();
                    self.spool.write_all(&[sub, value.len() as u64].map(u64::to_le_bytes).concat())?;
                    self.spool.write_all(&value)?;
                }
            }
            self.seen = Some(revision.seen);
        }
        Ok(Ok(()))
    }

    /// Returns the file, its size, and the number of leases whose time is unknown.
    fn write(mut self, base: &Database, revision: u64, file: File) -> io::Result<(File, u64, usize)> {
        self.spool.flush()?;
        self.spool.get_mut().do_finish()?;
        let mut spool = BufReader::new(zstd::Decoder::new(FromStart::new(self.spool.get_ref().get_ref()))?);
        let mut writer = Writer::new(file, base.page_size());
        let mut keep = |at: RevisionKey, key: &[u8], value: &[u8]| {
            let is_newest = self.keys.get(&self.hash(key)).is_some_and(|live| live.at == at);
            if is_newest { writer.push(&at.to_bytes(), value) } else { Ok(()) }
        };
        base.versions(&mut |at, value| keep(at, &decode(value)?.key, value))?;
        while !spool.fill_buf()?.is_empty() {
            let mut numbers = [[0; 8]; 2];
            spool.read_exact(numbers.as_flattened_mut())?;
            let ([sub, length], mut value) = (numbers.map(u64::from_le_bytes), Vec::new());
            spool.by_ref().take(length).read_to_end(&mut value)?;
            let kv = decode(&value)?;
            keep(RevisionKey { main: kv.mod_revision, sub, is_tombstone: false }, &kv.key, &value)?;
        }
        // etcd's tools take a snapshot's revision from its last key.
        if let Some((at, key)) = &self.tombstone {
            writer.push(&at.to_bytes(), &KeyValue { key: key.clone(), ..KeyValue::default() }.encode_to_vec())?;
        }
        writer.end_bucket(b"key")?;

        let (mut buckets, mut guessed) = (base.small_buckets()?, 0);
        let leases = buckets.entry(b"lease".to_vec()).or_default();
        for id in self.keys.values().map(|live| live.lease).filter(|id| *id != 0) {
            let (key, ttl) = (id.to_be_bytes().to_vec(), self.ttls.get(&id).copied().filter(|ttl| *ttl > 0));
            if ttl.is_some() || !leases.contains_key(&key) {
                guessed += usize::from(ttl.is_none());
                leases.insert(key, Lease { id, ttl: ttl.unwrap_or(UNKNOWN_TTL) }.encode_to_vec());
            }
        }
        let compacted = RevisionKey { main: revision, sub: 0, is_tombstone: false }.to_bytes();
        let facts = ["finishedCompactRev", "scheduledCompactRev"].map(|key| (key.into(), compacted.clone()));
        buckets.entry(b"meta".to_vec()).or_default().extend(facts);
        for (name, pairs) in buckets {
            pairs.iter().try_for_each(|(key, value)| writer.push(key, value))?;
            writer.end_bucket(&name)?;
        }
        writer.finish().map(|(file, size)| (file, size, guessed))
    }
}

fn decode(value: &[u8]) -> io::Result<KeyValue> {
    Ok(KeyValue::decode(value)?)
}
