//! The hosts as a place, when some are full, down or RKE's.

use super::list_with;
use crate::snapshots::{LOCAL, ON_HOST, fill, listed};
use crate::support::{Lab, eventually};

#[test]
fn hosts_that_are_full_or_down_cost_only_their_own_copies() {
    let lab = Lab::up(3);
    lab.quorate(&["up"]).ok();
    fill(&lab, 8);
    let saved = lab.quorate(&["snapshot", "save", "--name", "a", "--to", "hosts", "-o", "json"]).ok().json();
    assert_ne!(saved["member"], format!("etcd-h{}", lab.leader()));
    assert_eq!(listed(&lab), ["etcd-h1/a", "etcd-h2/a", "etcd-h3/a"]);
    lab.on(1, &format!("printf x | dd of={ON_HOST}/a.db bs=1 seek=100 conv=notrunc status=none"));
    lab.quorate(&["snapshot", "verify", "a"]).ok().says("is damaged").says("another copy is used");
    lab.quorate(&["snapshot", "verify", "etcd-h2/a.db"]).ok().says("taken");

    lab.shell(&format!("cp {}/tests/fixtures/format-1/snapshots/etcdctl.db {LOCAL}/a.db", env!("CARGO_MANIFEST_DIR")))
        .ok();
    lab.quorate(&["snapshot", "verify", "a"]).exits(2).says("different snapshots").says("local/a.db: revision 63");
    lab.quorate(&["snapshot", "verify", "local/a.db"]).ok().says("revision 63");

    // Each of RKE's hosts takes its own snapshot, so the copies of one name differ.
    for host in [1, 2] {
        lab.etcdctl("put more data").ok();
        let save = "docker exec etcd etcdctl snapshot save /tmp/x; mkdir -p /opt/rke/etcd-snapshots";
        lab.on(
            host,
            &format!("{save}; docker cp etcd:/tmp/x /opt/rke/; mv /opt/rke/x /opt/rke/etcd-snapshots/10:00_etcd"),
        );
    }
    lab.quorate(&["snapshot", "verify", "10:00_etcd"]).ok();

    lab.on(2, "mkdir /small; mount -t tmpfs -o size=1m none /small");
    list_with(&lab, &[1, 2, 3], &["directory: /small"]);
    let output = lab.quorate(&["snapshot", "save", "--name", "b", "--to", "hosts"]).exits(3);
    output.says("etcd-h2: the disk of /small is too full");
    assert_eq!(lab.on(2, "find /small -type f"), "");
    assert_eq!(listed(&lab), ["etcd-h1/b", "etcd-h3/b", "local/a", "local/b"]);

    lab.host("off", 2);
    lab.quorate(&["etcd", "snapshot-save", "--name", "c"]).ok().says("warning: etcd-h2");
    lab.host("off", 3);
    eventually("quorum is lost", || lab.quorate(&["status"]).has("no quorum"));
    lab.quorate(&["snapshot", "save"]).exits(3).says("no member has quorum");
    lab.quorate(&["snapshot", "verify", "etcd-h1/c"]).ok();
    lab.quorate(&["snapshot", "verify", "absent"]).exits(1).says("no place that can be read");
}
