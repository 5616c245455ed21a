//! The wide and slow cases.

mod agents;
mod buckets;
mod daemons;
mod podman;
mod releases;

/// The keys of `daemon.json` that give Docker 28 the image store which Docker 29 has by default.
fn containerd_store() -> serde_json::Value {
    serde_json::json!({"features": {"containerd-snapshotter": true}, "storage-driver": null})
}
