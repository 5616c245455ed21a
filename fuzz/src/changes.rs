//! What must hold of the reader of recorded changes.

#[path = "../../crates/adapters/src/etcd/watch/events.rs"]
pub mod events;
#[path = "../../crates/adapters/src/snapshot/changes/file.rs"]
mod file;
#[path = "../../crates/adapters/src/snapshot/changes/segment.rs"]
mod segment;

/// Where the reader looks for its types.
pub mod etcd {
    pub use super::events as watch;
}

use file::FileName;
use quorate_core::model::{ClusterId, EtcdClusterId, MemberId};
use segment::{Body, Header, History, Origin, segments};

/// No file makes the reader panic or hang. What it takes is unbroken, and writes back alike.
pub fn segment(bytes: &[u8]) {
    let (name, length, fault) = FileName::scan(bytes);
    assert_eq!(fault.is_none(), length == bytes.len());
    if let Some(name) = name {
        assert!(name.read(&bytes[..length]).all(|segment| segment.is_ok()));
        assert!(name.read(&bytes[..length - 1]).last().is_some_and(|segment| segment.is_err()));
        let written = segments(bytes).flatten().flat_map(|segment| segment.header.around(segment.stored));
        assert!(written.eq(bytes[..length].iter().copied()));
    }
    let text = String::from_utf8_lossy(bytes);
    assert!(FileName::parse(ClusterId(1), &text).is_none_or(|name| name.to_string() == text));

    // The fuzzer would never guess a checksum, so its bytes also go behind a sound one, as they are and compressed.
    let [count, body @ ..] = bytes else { return };
    let history = History { cluster: ClusterId(1), etcd: EtcdClusterId(2) };
    let origin = Origin { history, member: MemberId(3), recipients: 0 };
    let header = Header { origin, after: 4, last: 4 + u64::from(count % 4), since: 0, until: 0, written: 0 };
    let framed = [body, &zstd::bulk::compress(body, 1).unwrap()].map(|stored| header.around(stored));
    for segment in framed.iter().map(Vec::as_slice).chain([bytes]).flat_map(segments).flatten() {
        let Ok(body) = Body::decompress(&segment.header, segment.stored) else { continue };
        assert_eq!(body.revisions.len() as u64, segment.header.last - segment.header.after);
        for (revision, before) in body.revisions.iter().zip(segment.header.after..) {
            assert!(revision.events().all(|event| event.unwrap().kv.mod_revision == before + 1));
        }
    }
}
