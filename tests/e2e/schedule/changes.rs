//! The changes that a host records between its snapshots.

use jiff::Timestamp;
use serde_json::Value;

use super::{FOLDER, status};
use crate::support::{Lab, eventually};

/// Waits until a listed span has the present revision and time, and returns that time.
pub fn await_recorded(lab: &Lab) -> String {
    let (revision, now) = (lab.revision(), Timestamp::now());
    eventually("the present is recorded", || {
        let spans = lab.quorate(&["snapshot", "list", "--output", "json"]).json()["spans"].clone();
        let has_it = |span: &Value| span["until"].as_str().unwrap().parse::<Timestamp>().unwrap() > now;
        spans.as_array().unwrap().iter().any(|span| span["last_revision"].as_u64() >= Some(revision) && has_it(span))
    });
    now.to_string()
}

fn keys(lab: &Lab) -> Value {
    lab.etcdctl("get --prefix / -w json").ok().json()["kvs"].clone()
}

#[test]
fn the_data_from_before_a_wrong_deletion_comes_back() {
    let lab = Lab::up(1);
    lab.list(&[1], "backup_config: {metrics_directory: /srv/metrics}");
    lab.quorate(&["up"]).ok();
    await_recorded(&lab);
    let lease = lab.etcdctl("lease grant 7200").ok().stdout.split(' ').nth(1).unwrap().to_owned();
    for put in ["/plain 1", "/plain 2", &format!("--lease {lease} /leased a")] {
        lab.etcdctl(&format!("put {put}")).ok();
    }
    let (before, revision, time) = (keys(&lab), lab.revision(), await_recorded(&lab));
    lab.etcdctl("del --prefix /").ok();
    await_recorded(&lab);
    eventually("status has the span", || status(&lab)["recording"]["spans"][0]["last_revision"] == revision + 1);
    lab.quorate(&["status"]).ok().says("Restorable: ").never_says("warning");
    lab.quorate(&["snapshot", "list"]).ok().says("RESTORABLE FROM").says(&format!("1 to {}", revision + 1));

    let running = lab.incarnations(&[1]);
    let log = lab.quorate(&["keys", "log", "--prefix", "/", "--deletions", "--since", &time, "-o", "json"]).ok().json();
    let [deletion] = &log["changes"].as_array().unwrap()[..] else { panic!("{log}") };
    assert!(deletion["revision"] == revision + 1 && deletion["deleted"] == 2 && deletion["time"].is_string(), "{log}");
    let planned = lab.quorate(&["keys", "restore", "--prefix", "/plain", "--at", &time, "--dry-run", "--yes"]).ok();
    planned.says("add     /plain").says("etcd's own history");
    for (flag, point, nearest) in [("--at", "1h ago", 1), ("--revision", "99", revision + 1)] {
        let refused = lab.quorate(&["snapshot", "restore", flag, point, "--yes"]).exits(2);
        refused.says(&format!("is `--revision {nearest}`")).says("Nothing was changed");
    }
    lab.etcdctl(&format!("compact {}", revision + 1)).ok();
    lab.quorate(&["keys", "restore", "--prefix", "/leased", "--at", &time, "--yes"]).ok().says("the recorded changes");
    assert_eq!([&keys(&lab)[0]["lease"], &keys(&lab)[1]], [&before[0]["lease"], &Value::Null]);
    assert_eq!(lab.incarnations(&[1]), running);
    let saved = lab.quorate(&["snapshot", "save", "--at", &time, "--name", "then", "--output", "json"]).ok();
    assert_eq!(saved.json()["revision"], revision);
    lab.quorate(&["snapshot", "verify", "then", "--restore"]).ok();
    lab.shell("etcdutl snapshot status cluster.quorate/snapshots/then.db; rm cluster.quorate/snapshots/then.db").ok();

    lab.quorate(&["snapshot", "restore", "--at", &time, "--yes"]).ok().says(&format!("revision {revision},"));
    assert_eq!(keys(&lab), before);
    lab.etcdctl(&format!("lease timetolive --keys {lease}")).ok().says("TTL(7200s)").says("/leased");

    // The restored cluster has a history of its own, and the old one can still be read.
    await_recorded(&lab);
    lab.etcdctl("put /after 1").ok();
    await_recorded(&lab);
    let save = |point: &[&str]| lab.quorate(&[&["snapshot", "save", "--output", "json"], point].concat());
    assert_eq!(save(&["--at", "latest"]).ok().json()["revision"], lab.revision());
    let metrics = lab.on(1, "cat /srv/metrics/quorate.prom");
    assert!(["certificate=\"ca\"", "certificate=\"client\""].iter().all(|it| metrics.contains(it)), "{metrics}");
    let old = lab.on(1, &format!("ls {FOLDER}/changes/*/*.changes | head -1"));
    lab.on(1, &format!("cp {old} /tmp/whole; truncate -s 200 {old}"));
    save(&["--revision", &revision.to_string()]).exits(2).says(&old).says("cut short");
    lab.on(1, &format!("cp /tmp/whole {old}"));
    save(&["--revision", &revision.to_string()]).ok();
}
