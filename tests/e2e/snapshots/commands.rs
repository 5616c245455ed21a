//! `latest`, `get`, `delete`, `verify --restore` and a dry run.

use super::{ON_HOST, listed};
use crate::support::Lab;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/snapshots");

#[test]
fn the_latest_snapshot_is_fetched_proved_planned_and_deleted() {
    let lab = Lab::up(1);
    lab.quorate(&["up"]).ok();
    lab.quorate(&["snapshot", "verify", "latest"]).exits(2).says("no snapshot of cluster");
    lab.quorate(&["snapshot", "save", "--name", "old", "--to", "local"]).ok();
    lab.shell("eval \"$(\"$QUORATE\" env)\"; for key in a a b c; do etcdctl put $key 1; done; etcdctl del b; etcdctl compact 4; etcdctl put c 2").ok();
    lab.quorate(&["snapshot", "save", "--name", "new", "--to", "hosts"]).ok();
    let running = lab.incarnations(&[1]);

    lab.quorate(&["snapshot", "get", "latest"]).ok().says("new.db");
    lab.shell("etcdutl snapshot status new.db; test \"$(stat -c %a new.db)\" = 600").ok();
    lab.quorate(&["snapshot", "get", "local/latest", "--out", "new.db"]).exits(2).says("exists already");
    let proved = lab.quorate(&["snapshot", "verify", "latest", "--restore", "-o", "json"]).ok().json();
    assert_eq!(proved["restored"]["hash"], lab.etcdctl("endpoint hashkv -w json").ok().json()[0]["HashKV"]["hash"]);
    for fixture in ["auth.db", "compacted.db"] {
        lab.quorate(&["snapshot", "verify", &format!("{FIXTURES}/{fixture}"), "--restore"]).ok().says("the same keys");
    }

    let planned = lab.quorate(&["snapshot", "restore", "latest", "--dry-run", "--yes", "-o", "json"]).ok();
    assert!(planned.json()["name"] == "new" && planned.steps().contains(&"fill etcd-h1".to_owned()), "{planned}");
    let foreign = format!("{FIXTURES}/etcdctl.db");
    lab.quorate(&["snapshot", "restore", &foreign, "--dry-run"]).exits(3).says("--allow other-cluster");
    assert_eq!((lab.on(1, "docker ps -a --format '{{.Names}}'"), lab.incarnations(&[1])), ("etcd".to_owned(), running));

    // The data that a restore has replaced is newer still, and must not come back by a second run.
    let done = lab.quorate(&["snapshot", "restore", "latest", "--yes", "-o", "json"]).ok();
    assert_eq!(done.steps(), planned.steps());
    lab.quorate(&["snapshot", "verify", "latest"]).ok().says("new is whole");

    lab.quorate(&["snapshot", "delete", "new"]).exits(3).says(&format!("{ON_HOST}/new.db")).says("--yes");
    lab.quorate(&["snapshot", "delete", "./new.db", "--yes"]).exits(2).says("Nothing was changed");
    for name in ["latest", &lab.snapshot_named("before-restore")] {
        lab.quorate(&["snapshot", "delete", name, "--yes"]).ok().says("Deleted");
    }
    lab.quorate(&["snapshot", "delete", "old", "--yes"]).exits(3).says("--allow last-snapshot");
    lab.quorate(&["snapshot", "save", "--name", "new", "--to", "hosts"]).ok();
    assert_eq!(listed(&lab), ["etcd-h1/new", "local/old"]);
}
