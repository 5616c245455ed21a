//! Restores in which the hosts get the snapshot themselves.

use crate::snapshots::ON_HOST;
use crate::support::{Lab, Output, S3};

/// Puts a key that the restore must take away again.
fn restore(lab: &Lab, name: &str) -> Output {
    lab.etcdctl("put /later 1").ok();
    let output = lab.quorate(&["snapshot", "restore", name, "--yes"]).ok();
    assert_eq!(lab.etcdctl("get --prefix / --keys-only").ok().stdout.trim(), "/saved");
    for host in [1, 2] {
        assert_eq!(lab.on(host, "docker volume ls -q; docker ps -aq --filter name=quorate-helper"), "");
    }
    output
}

#[test]
fn hosts_fetch_from_their_folders_or_the_bucket_and_are_sent_what_they_cannot() {
    let lab = Lab::up(2);
    let s3 = S3::start(&lab);
    lab.list(&[1, 2], &format!("uid: 1500\ngid: 1500\nbackup_config:\n  continuous: false\n  {}", s3.config("")));
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put /saved 1").ok();
    lab.quorate(&["snapshot", "save", "--name", "a", "--to", "hosts,s3"]).ok();
    let passes_here = |output: &Output| output.has("sending ") || output.has("checking s3://");

    lab.on(2, &format!("rm {ON_HOST}/a.db"));
    let output = restore(&lab, "a").says(&format!("etcd-h1 fetches {}:{ON_HOST}/a.db", lab.address(1)));
    assert!(!passes_here(&output.says("etcd-h2 fetches s3://backups/a.db").never_says("X-Amz")));
    let output = restore(&lab, "s3/latest").says("etcd-h1 fetches s3://backups/");
    assert!(!passes_here(&output.says(".db.zst")));

    // One host's copy is damaged, and the other can't reach the bucket.
    lab.on(1, &format!("printf x | dd of={ON_HOST}/a.db bs=1 seek=100 conv=notrunc status=none"));
    lab.on(2, "ip rule add ipproto tcp dport 8333 prohibit");
    let output = restore(&lab, "a").says("etcd-h1 can't fetch a itself").says("it is damaged");
    assert!(passes_here(&output.says("etcd-h2 can't fetch a itself").never_says("X-Amz")));

    let running = lab.incarnations(&[1, 2]);
    lab.quorate(&["snapshot", "restore", "etcd-h1/a", "--yes"]).exits(2).says("damaged").says("Nothing was changed");
    assert_eq!(lab.incarnations(&[1, 2]), running);
}
