//! What `quorate migrate` reads.

#[path = "../../crates/migrate/src/extra_args.rs"]
mod extra_args;
#[path = "../../crates/migrate/src/keys.rs"]
mod keys;
#[path = "../../crates/migrate/src/peers.rs"]
mod peers;
#[path = "../../crates/migrate/src/route.rs"]
mod route;
#[path = "../../crates/migrate/src/stamp.rs"]
mod stamp;
#[path = "../../crates/migrate/src/v2_store.rs"]
mod v2_store;

use quorate_core::model::EtcdVersion;
use extra_args::{ExtraArgs, RESERVED};
use stamp::Stamp;
use v2_store::V2Store;

/// `version.txt` reads back as it is written and has a short route or none. No reserved flag reaches a server, and
/// nothing in a WAL hides a member that follows it.
pub fn migrate(bytes: &[u8]) {
    if let Ok(stamp) = Stamp::read(bytes) {
        assert_eq!(stamp.to_string().parse(), Ok(stamp));
        let (bundled, other): (Vec<_>, _) = (EtcdVersion::minors().collect(), "3.3.27/etcd3".parse().unwrap());
        for (from, to) in [(stamp, other), (other, stamp)] {
            assert!(route::plan(from, to, route::Log::Replayable, &bundled).unwrap_or_default().len() <= bundled.len());
        }
    }
    if let Ok(args) = ExtraArgs::parse(&String::from_utf8_lossy(bytes)) {
        assert!(EtcdVersion::minors().flat_map(|version| args.of(version)).all(|(name, _)| !RESERVED.contains(&name)));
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
