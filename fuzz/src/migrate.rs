//! What `quorate migrate` reads.

#[path = "../../src/node/migrate/extra_args.rs"]
mod extra_args;
#[path = "../../src/node/migrate/keys.rs"]
mod keys;
#[path = "../../src/node/migrate/peers.rs"]
mod peers;
#[path = "../../src/node/migrate/road.rs"]
mod road;
#[path = "../../src/node/migrate/stamp.rs"]
mod stamp;
#[path = "../../src/node/migrate/v2_store.rs"]
mod v2_store;

use crate::model::EtcdVersion;
use extra_args::{ExtraArgs, RESERVED};
use stamp::Stamp;
use v2_store::V2Store;

/// `version.txt` reads back as it is written and has a short road or none. No reserved flag reaches a server, and
/// nothing in a WAL hides a member that follows it.
pub fn migrate(bytes: &[u8]) {
    if let Ok(stamp) = Stamp::read(bytes) {
        assert_eq!(stamp.to_string().parse(), Ok(stamp));
        let (bundled, other): (Vec<_>, _) = (EtcdVersion::lines().collect(), "3.3.27/etcd3".parse().unwrap());
        for (from, to) in [(stamp, other), (other, stamp)] {
            assert!(road::plan(from, to, road::Log::Replayable, &bundled).unwrap_or_default().len() <= bundled.len());
        }
    }
    if let Ok(args) = ExtraArgs::parse(&String::from_utf8_lossy(bytes)) {
        assert!(EtcdVersion::lines().flat_map(|version| args.of(version)).all(|(name, _)| !RESERVED.contains(&name)));
    }
    assert!(peers::mentioned(&[bytes, b"/0/members/2a/attributes"].concat()).contains(&42));
}

/// Each key of a Raft snapshot's v2 store is a path from the root, and has time left if it expires.
pub fn v2_store(bytes: &[u8]) {
    let now = jiff::Timestamp::constant(1_700_000_000, 0);
    // The fuzzer would never guess a file's checksum, so its bytes also stand for the store inside.
    for store in [V2Store::read(bytes, now), V2Store::of_json(bytes, now)].into_iter().flatten() {
        assert!(store.entries.iter().all(|entry| entry.key.starts_with('/') && entry.ttl != Some(0)));
    }
}
