//! Saving, listing and checking snapshots.

mod commands;
mod full;
mod saving;

use crate::support::Lab;

/// The snapshots' folder, from the operator's working folder.
const LOCAL: &str = "cluster.quorate/snapshots";
const ON_HOST: &str = "/var/lib/quorate/snapshots";

/// Each copy that `snapshot list` shows, as `place/name`, in order.
#[track_caller]
fn listed(lab: &Lab) -> Vec<String> {
    let report = lab.quorate(&["snapshot", "list", "-o", "json"]).ok().json();
    let copy = |it: &serde_json::Value| format!("{}/{}", it["place"].as_str().unwrap(), it["name"].as_str().unwrap());
    let mut all: Vec<_> = report["snapshots"].as_array().unwrap().iter().map(copy).collect();
    all.sort();
    all
}

/// Adds about this many MiB to the database.
#[track_caller]
fn fill(lab: &Lab, mebibytes: usize) {
    let script = format!(
        "eval \"$(\"$QUORATE\" env)\"; head -c 786000 /dev/urandom | base64 -w0 >value
         seq {mebibytes} | xargs -P4 -I@ sh -c 'etcdctl --dial-timeout=20s --command-timeout=60s put fill/@ <value'"
    );
    lab.shell(&script).ok();
}
