//! Writers that use transactions, deletions of ranges and leases, and the check that a snapshot has what they wrote.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use etcd_client::{Client, CompactionOptions, DeleteOptions, LeaseGrantOptions, PutOptions, Txn, TxnOp};
use jiff::Timestamp;
use quorate_adapters::snapshot::{Identities, LocalStore, check_path, key_hash};
use tokio::task::JoinSet;

use super::etcd::{Key, Release, eventually, keys_at};

/// A lease's id ends in the seconds that it was granted for. One of at least this many is never revoked.
const LASTING: i64 = 5000;
const ID_STEP: i64 = 10_000;

/// Dropping it stops the writers.
pub struct Load {
    /// Each revision that was acknowledged, and when.
    acknowledged: Arc<Mutex<Vec<(u64, Timestamp)>>>,
    _writers: JoinSet<()>,
}

impl Load {
    /// One writer for each client. They carry on through every failure.
    pub fn start(clients: &[Client]) -> Self {
        let (acknowledged, mut writers) = (Arc::<Mutex<Vec<_>>>::default(), JoinSet::new());
        for (mut client, seed) in clients.iter().cloned().zip(1..) {
            let acknowledged = Arc::clone(&acknowledged);
            writers.spawn(async move {
                let (mut random, mut lease) = (fastrand::Rng::with_seed(seed), 0);
                loop {
                    let writing =
                        tokio::time::timeout(Duration::from_secs(2), write(&mut client, &mut random, &mut lease));
                    match writing.await {
                        Ok(Some(revision)) => {
                            acknowledged.lock().unwrap().push((revision.unsigned_abs(), Timestamp::now()));
                        }
                        _ => lease = 0,
                    }
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            });
        }
        Self { acknowledged, _writers: writers }
    }

    #[allow(dead_code, reason = "only the lab's tests use it")]
    pub fn acknowledged(&self) -> Vec<(u64, Timestamp)> {
        self.acknowledged.lock().unwrap().clone()
    }

    pub async fn await_more(&self, writes: usize) {
        let count = || self.acknowledged.lock().unwrap().len();
        let enough = count() + writes;
        eventually("more is written", async || (count() >= enough).then_some(())).await;
    }
}

async fn write(client: &mut Client, random: &mut fastrand::Rng, lease: &mut i64) -> Option<i64> {
    let (folder, number) = (format!("/{}/", random.u8(..12)), random.u8(..40));
    let value = vec![random.u8(..); random.choice([0, 9, 300, 2500, 9000])?];
    let options = Some(PutOptions::new().with_lease(if random.bool() { *lease } else { 0 }));
    let header = match random.u8(..40) {
        0 => client.delete(folder, Some(DeleteOptions::new().with_prefix())).await.ok()?.take_header(),
        1 if *lease % ID_STEP < LASTING => client.lease_revoke(*lease).await.ok()?.take_header(),
        1..4 => {
            let ttl = random.choice([2, 3, 900, LASTING, LASTING + 77])?;
            *lease = random.i64(1..1 << 40) * ID_STEP + ttl;
            client.lease_grant(ttl, Some(LeaseGrantOptions::new().with_id(*lease))).await.ok()?.take_header()
        }
        4..16 => {
            let put = |more: u8| TxnOp::put(format!("{folder}{}", number + more), value.clone(), options.clone());
            let operations = [put(3), TxnOp::delete(format!("{folder}{}", number + 1), None), put(0), put(2)];
            client.txn(Txn::new().and_then(operations)).await.ok()?.take_header()
        }
        _ => client.put(format!("{folder}{number}"), value, options).await.ok()?.take_header(),
    };
    Some(header?.revision())
}

/// Starts etcd from a snapshot, and compares each field of each key with what the cluster read at that revision.
pub async fn assert_is_revision(
    release: &Release,
    (snapshot, has_auth): (&Path, bool),
    revision: u64,
    expected: &[Key],
) {
    let (_process, mut restored, _folder) = release.start_from(snapshot, has_auth).await;
    let found = keys_at(&restored, revision).await;
    let difference =
        expected.iter().zip(&found).find(|(one, other)| one != other).map(|(one, other)| (&one.0, one.2, other.2));
    assert!(expected == found, "revision {revision}: {} keys for {}, and {difference:?}", found.len(), expected.len());
    let scratch = LocalStore::new(snapshot.parent().unwrap());
    let checked = check_path(snapshot, &Identities::default(), &scratch, &|_, _| {}).await.unwrap();
    let hash = restored.hash_kv(0).await.unwrap();
    // Unless a lease has run out since.
    if hash.header().unwrap().revision() == revision.cast_signed() {
        assert!(key_hash(&checked, revision).await.unwrap().contains(&hash.hash()), "the hash at revision {revision}");
    }
    for (key, _, [.., lease]) in expected.iter().filter(|key| key.2[3] % ID_STEP >= LASTING) {
        let options = Some(etcd_client::LeaseTimeToLiveOptions::new().with_keys());
        let reply = restored.lease_time_to_live(*lease, options).await.unwrap();
        assert_eq!(reply.granted_ttl(), lease % ID_STEP, "the lease of {key} at revision {revision}");
        assert!(reply.keys().contains(&key.clone().into_bytes()), "the lease of {key} at revision {revision}");
    }
    // A compaction has bbolt merge the pages that it empties.
    let next =
        restored.delete("", Some(DeleteOptions::new().with_all_keys())).await.unwrap().header().unwrap().revision();
    assert!(expected.is_empty() || next > revision.cast_signed());
    restored.put("last", "", None).await.unwrap();
    restored.compact(next + 1, Some(CompactionOptions::new().with_physical())).await.unwrap();
    assert_eq!(keys_at(&restored, 0).await.len(), 1);
}
