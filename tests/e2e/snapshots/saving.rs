//! One host, and no bucket.

use super::{LOCAL, ON_HOST, listed};
use crate::support::{Lab, Writer, eventually};

#[test]
fn a_snapshot_under_load_is_kept_here_and_on_the_host_and_etcds_tools_agree() {
    let lab = Lab::up(1);
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    eventually("some writes are acknowledged", || writer.acknowledged() > 10);
    let acknowledged = writer.acknowledged() as u64;
    let saved = lab.quorate(&["snapshot", "save", "--name", "a:1", "--to", "local,hosts", "-o", "json"]).ok().json();
    assert!(saved["revision"].as_u64().unwrap() > acknowledged);
    assert_eq!(listed(&lab), ["etcd-h1/a:1", "local/a:1"]);
    lab.quorate(&["snapshot", "list"]).ok().says("local, etcd-h1");
    let on_host = lab.on(1, &format!("cd {ON_HOST}; find . -printf '%m %p\\n' | sort"));
    assert_eq!(on_host, "600 ./a:1.db\n600 ./index/a:1.json\n700 .\n700 ./.incoming\n700 ./index");
    lab.quorate(&["snapshot", "save", "--name", "a:1"]).exits(2).says("already has a snapshot named a:1");

    let status = lab.shell(&format!("etcdutl snapshot status {LOCAL}/a:1.db -w json")).ok().json();
    assert_eq!(status["revision"], saved["revision"]);
    lab.shell(&format!("etcdutl snapshot restore {LOCAL}/a:1.db --data-dir restored")).ok();
    lab.etcdctl("snapshot save theirs.db").ok();
    let theirs = lab.quorate(&["snapshot", "verify", "theirs.db", "-o", "json"]).ok().json();
    assert_eq!(theirs["revision"], lab.shell("etcdutl snapshot status theirs.db -w json").ok().json()["revision"]);

    lab.shell(&format!("truncate -s 9000 {LOCAL}/a:1.db")).ok();
    let verified =
        lab.quorate(&["snapshot", "verify", "a:1", "-o", "json"]).ok().says("cut short").says("another copy");
    assert_eq!(verified.json()["sha256"], saved["sha256"]);
    lab.quorate(&["snapshot", "verify", "local/a:1"]).exits(2).says("cut short");
    lab.quorate(&["snapshot", "verify", "b"]).exits(2).says("there is no snapshot or file named b");

    let saves = [(); 3].map(|()| lab.start(&["snapshot", "save", "--to", "hosts", "-o", "json"]));
    for save in saves {
        let name = save.finish().ok().json()["name"].as_str().unwrap().to_owned();
        lab.quorate(&["snapshot", "verify", &format!("etcd-h1/{name}")]).ok();
    }
    assert_eq!(lab.on(1, &format!("find {ON_HOST}/.incoming -type f; ls {ON_HOST}/*.db | wc -l")), "4");

    // The mount is in a namespace that ends with the shell.
    let script = "mkdir small; mount -t tmpfs -o size=8k none small
        \"$QUORATE\" snapshot save --snapshot-dir small || echo \"exit $? left [$(ls -A small)]\"";
    lab.shell(script).ok().says("the disk of small is full").says("exit 1 left []");
    writer.assert_none_lost(&lab);
    assert_eq!(lab.on(1, "docker ps -a --format '{{.Names}}'"), "etcd");
}
