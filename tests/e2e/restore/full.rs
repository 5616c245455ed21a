//! Restores from S3, from RKE's archives, and on other versions.

use std::io::Write;

use age::secrecy::ExposeSecret;

use crate::support::{Lab, S3, eventually};

/// Writes an identity file, and returns its recipient.
fn identity(lab: &Lab, file: &str) -> String {
    let identity = age::pq::Identity::generate();
    std::fs::write(lab.path(file), identity.to_string().expose_secret()).unwrap();
    identity.to_public().to_string()
}

fn archive(lab: &Lab, file: &str, entry: &str) {
    let mut zip = zip::ZipWriter::new(std::fs::File::create(lab.path(file)).unwrap());
    zip.start_file(entry, zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(&std::fs::read(lab.path("theirs.db")).unwrap()).unwrap();
    zip.finish().unwrap();
}

#[test]
fn the_bucket_alone_brings_a_cluster_back_on_new_hosts() {
    let lab = Lab::up(4);
    let s3 = S3::start(&lab);
    let bucket = format!("backup_config:\n  enabled: false\n  {}", s3.config("manual"));
    lab.list(&[1], &bucket);
    lab.quorate(&["up"]).ok();
    lab.put_samples();
    let saved = lab.contents();
    lab.quorate(&["snapshot", "save", "--name", "monday", "--to", "s3"]).ok();
    lab.host("wipe", 1);
    lab.quorate(&["up"]).exits(3).says("snapshot restore");

    let recipient = identity(&lab, "key.txt");
    let schedule =
        format!("backup_config:\n  interval: 5s\n  age_recipients: [{recipient}]\n  {}", s3.config("scheduled"));
    lab.list(&[2, 3, 4], &bucket);
    lab.quorate(&["snapshot", "restore", "monday", "--yes"]).ok();
    lab.assert_members(&[2, 3, 4]);
    assert_eq!(lab.contents(), saved);

    lab.etcdctl("put /tuesday 1").ok();
    let saved = lab.contents();
    lab.list(&[2, 3, 4], &schedule);
    lab.quorate(&["up", "--yes"]).ok();
    eventually("a scheduled snapshot is in the bucket", || {
        s3.keys().iter().any(|key| key.starts_with("scheduled/index/"))
    });
    for host in [2, 3, 4] {
        lab.host("wipe", host);
    }
    std::fs::remove_dir_all(lab.path("cluster.quorate")).unwrap();

    lab.list(&[1], &schedule);
    let name = lab.snapshot_named("");
    identity(&lab, "wrong.txt");
    lab.quorate(&["snapshot", "restore", &name, "--yes", "--identity", "wrong.txt"])
        .exits(2)
        .says("Nothing was changed");
    lab.quorate(&["snapshot", "restore", &name, "--yes", "--identity", "key.txt"]).ok().says("The CA is new");
    assert_eq!(lab.contents(), saved);
    assert_eq!(lab.on(1, "docker inspect quorate-snapshots --format '{{.State.Running}}'"), "true");

    // With no survivor, a recovery takes the newest snapshot.
    lab.etcdctl("put /wednesday 1").ok();
    let saved = lab.contents();
    lab.quorate(&["snapshot", "save", "--to", "s3"]).ok();
    lab.host("wipe", 1);
    lab.quorate(&["recover", "--yes", "--identity", "key.txt"]).ok().says("every write since that snapshot");
    assert_eq!(lab.contents(), saved);
}

#[test]
fn rkes_archives_are_restored_on_an_etcd_whose_tool_cant_raise_the_revision() {
    let lab = Lab::up(1);
    let settings = "uid: 1500\ngid: 1500\nextra_args: {wal-dir: /srv/wal}\nextra_binds: [/srv/wal:/srv/wal]";
    lab.write_file(&lab.file(&[1], settings).replace(lab.fact("ETCD_VERSION"), lab.fact("ETCD_OLDER_MINOR")));
    lab.quorate(&["up"]).ok();
    lab.put_samples();
    lab.save_with_etcdctl("theirs.db");
    let (saved, running) = (lab.contents(), lab.incarnations(&[1]));
    lab.etcdctl("put /later 1").ok();
    let revision = lab.revision();

    archive(&lab, "climbing.zip", "../../backup/climbing");
    lab.quorate(&["snapshot", "restore", "climbing.zip", "--yes"]).exits(2).says("..").says("Nothing was changed");
    assert_eq!(lab.incarnations(&[1]), running);

    archive(&lab, "nightly.zip", "/backup/2026-01-01T00:00:00Z_etcd");
    lab.quorate(&["snapshot", "restore", "nightly.zip", "--yes"]).ok();
    assert!(lab.revision() > revision + 100_000_000);
    lab.etcdctl(&format!("watch --rev {revision} /plain")).says("compacted");
    assert_eq!(lab.contents(), saved);

    lab.etcdctl("put /kept 1").ok();
    let saved = lab.contents();
    lab.on(1, "docker kill etcd");
    lab.quorate(&["recover", "--yes"]).ok().says("no acknowledged write is lost");
    assert_eq!(lab.contents(), saved);
    // 3.4 gives no hash at the very revision of its last compaction.
    lab.etcdctl("put /next 1").ok();
    lab.assert_members(&[1]);
}

#[test]
fn alarms_stay_behind_and_a_restore_that_may_have_served_is_undone_only_on_request() {
    let lab = Lab::up(1);
    lab.list(&[1], "extra_args: {quota-backend-bytes: 1000000}");
    lab.quorate(&["up"]).ok();
    lab.put_samples();
    lab.shell("eval \"$(\"$QUORATE\" env)\"; while head -c 400000 /dev/urandom | etcdctl put /filler; do :; done").ok();
    eventually("the alarm is raised", || lab.etcdctl("alarm list").has("NOSPACE"));
    lab.save_with_etcdctl("full.db");
    lab.list(&[1], "");
    lab.quorate(&["snapshot", "restore", "full.db", "--yes"]).ok();
    lab.etcdctl("put /later 1").ok();
    let later = lab.contents();

    // This member leads, and turns every client away.
    lab.list(&[1], "extra_args: {client-crl-file: /missing}");
    lab.quorate(&["snapshot", "restore", "full.db", "--yes", "--timeout", "8s"])
        .exits(1)
        .says("may have served")
        .says("--undo");
    lab.list(&[1], "");
    lab.quorate(&["restart"]).exits(3).says("a restore is unfinished");
    lab.quorate(&["snapshot", "restore", "--undo", "--yes"]).ok();
    assert_eq!(lab.contents(), later);
    lab.assert_members(&[1]);
    lab.quorate(&["snapshot", "restore", "--undo", "--yes"]).exits(2).says("none to undo");
}
