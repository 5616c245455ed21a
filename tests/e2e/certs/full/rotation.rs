//! Both rotations under a client that writes and one that watches.

use serde_json::Value;

use super::super::{client_command, fields};
use super::HOSTS;
use crate::support::{Lab, Output, Running, Writer, eventually};

/// The real etcdctl, watching every key.
struct Watcher {
    running: Running,
    from: u64,
}

fn revisions(output: &Output) -> Vec<u64> {
    let replies = output.stdout.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let events = replies.flat_map(|reply| reply["Events"].as_array().cloned().unwrap_or_default());
    events.map(|event| event["kv"]["mod_revision"].as_u64().unwrap()).collect()
}

impl Watcher {
    fn start(lab: &Lab, folder: &str, from: u64) -> Self {
        let script = format!("{} watch --prefix '' --rev {from} -w json", client_command(folder, folder));
        let running = Running::start(lab.command("bash").args(["-c", &script]));
        running.expect("mod_revision");
        Self { running, from }
    }

    /// It must have seen each revision so far, once and in order. Returns the next.
    fn assert_none_missed(self, lab: &Lab) -> u64 {
        let now = lab.etcdctl("get any -w json").ok().json()["header"]["revision"].as_u64().unwrap();
        let seen = std::cell::RefCell::new(Vec::new());
        let has_caught_up = self.running.until(|output| {
            seen.replace(revisions(output));
            seen.borrow().last() >= Some(&now)
        });
        assert!(has_caught_up, "the watch ended: {}", self.running.finish());
        let seen = seen.into_inner();
        assert_eq!(seen, (self.from..=*seen.last().unwrap()).collect::<Vec<_>>());
        self.from + seen.len() as u64
    }
}

fn phase(lab: &Lab) -> Value {
    lab.quorate(&["status", "--output", "json"]).ok().json()["ca_rotation"].clone()
}

fn await_scheduled_snapshot(lab: &Lab) {
    let newest =
        || lab.quorate(&["status", "--output", "json"]).ok().json()["schedule"]["last_snapshot"]["name"].clone();
    let before = newest();
    eventually("the schedule takes another snapshot", || ![&before, &Value::Null].contains(&&newest()));
}

#[test]
fn rotations_lose_no_write_and_no_event() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "snapshot: true\ncreation: 5s\nretention: 30s");
    lab.quorate(&["up"]).ok();
    lab.cert("issue app --out old").ok();
    lab.shell("cp -a cluster.quorate stale.quorate").ok();
    let writer = Writer::start(&lab);
    let watcher = Watcher::start(&lab, "old", 2);

    let serials = || HOSTS.iter().flat_map(|host| [2379, 2380].map(|port| lab.served_serial(*host, port)));
    let keys = || HOSTS.map(|host| lab.on(host, "sha256sum /etc/quorate/*/keys/server-key.pem"));
    let (started, old_serials, old_keys) = (lab.incarnations(&HOSTS), serials().collect::<Vec<_>>(), keys());
    lab.cert("rotate").ok();
    assert!(serials().all(|serial| !old_serials.contains(&serial)) && keys().iter().all(|key| !old_keys.contains(key)));
    assert_eq!(lab.incarnations(&HOSTS), started);

    lab.cert("rotate --rotate-ca --yes").ok().says("cluster.quorate/ca.pem");
    assert_eq!(phase(&lab), "trusted");
    lab.quorate(&["status"]).ok().says("in the phase trusted").says("--continue reissue");
    assert_eq!(fields(&lab.cert("check --output json").ok().json(), "ca", "name"), ["old", "new"]);
    lab.assert_admits("old", "old");
    lab.quorate(&["up", "--state-dir", "stale.quorate"]).exits(3).says("isn't the cluster's");
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    lab.cert("issue app --out new").ok();
    let watcher = Watcher::start(&lab, "new", watcher.assert_none_missed(&lab));

    let started = lab.incarnations(&HOSTS);
    lab.cert("rotate --continue reissue").ok().says("--continue drop");
    assert_eq!((phase(&lab), lab.incarnations(&HOSTS)), ("reissued".into(), started));
    lab.assert_admits("new", "old");
    await_scheduled_snapshot(&lab);

    lab.cert("rotate --continue drop").ok();
    assert_eq!(phase(&lab), Value::Null);
    lab.assert_admits("new", "new");
    for (host, port) in HOSTS.into_iter().flat_map(|host| [(host, 2379), (host, 2380)]) {
        let greeting = lab.greeting(host, port, "old");
        assert!(greeting.contains("alert unknown ca"), "h{host}:{port}: {greeting}");
    }
    lab.cert("rotate --continue drop").ok().says("No rotation of the CA is under way");
    await_scheduled_snapshot(&lab);
    watcher.assert_none_missed(&lab);
    writer.assert_none_lost(&lab);
    assert_eq!(writer.failed(), 0);
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
}
