//! Snapshots that the hosts take by themselves.

mod changes;
mod full;

pub use changes::await_recorded;
use serde_json::Value;

use crate::support::{Lab, eventually};

const FOLDER: &str = "/var/lib/quorate/snapshots";

/// The names of the scheduled snapshots on a host, oldest first.
pub fn taken(lab: &Lab, host: usize) -> Vec<String> {
    let files = lab.on(host, &format!("ls -p {FOLDER} 2>/dev/null || true"));
    files
        .lines()
        .filter(|file| file.starts_with("scheduled-etcd-h") && !file.ends_with('/'))
        .map(str::to_owned)
        .collect()
}

/// Waits until a host has taken this many more.
pub fn await_more(lab: &Lab, host: usize, count: usize) {
    for _ in 0..count {
        let newest = taken(lab, host).pop();
        eventually("another snapshot is taken", || taken(lab, host).pop() > newest);
    }
}

/// The id of a host's scheduler, which runs beside etcd and nothing else.
#[track_caller]
fn scheduler(lab: &Lab, host: usize) -> String {
    let all = lab.on(host, "docker ps -a --format '{{.Names}} {{.State}}' | sort");
    assert_eq!(all, "etcd running\nquorate-snapshots running");
    lab.on(host, "docker inspect quorate-snapshots --format '{{.Id}}'")
}

fn status(lab: &Lab) -> Value {
    lab.quorate(&["status", "--output", "json"]).json()["schedule"].clone()
}

/// Waits until `status` has an error that holds this text.
pub fn await_error(lab: &Lab, text: &str) {
    eventually(&format!("status says {text:?}"), || status(lab)["errors"].to_string().contains(text));
}

#[test]
fn a_schedule_runs_from_the_executable_until_it_is_dropped() {
    let lab = Lab::up(1);
    let often = "backup_config: {interval: 1s, retention: 2}";
    lab.on(1, &format!("mkdir -p {FOLDER}; echo mine >{FOLDER}/scheduled-by-hand.db"));
    lab.list(&[1], often);
    lab.quorate(&["up"]).ok();
    let first = scheduler(&lab, 1);
    await_more(&lab, 1, 3);
    eventually("only two are left", || taken(&lab, 1).len() == 2);
    lab.quorate(&["status"]).ok().says("s ago, scheduled-etcd-h1-").never_says("warning");

    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    let reloaded = "extra_args: {snapshot-count: 5000}";
    lab.list(&[1], &format!("{often}\n{reloaded}"));
    assert_eq!(lab.up_as_planned(&[]), ["reload etcd-h1"]);
    lab.host("off", 1);
    lab.host("boot", 1);
    await_more(&lab, 1, 1);
    assert_eq!(scheduler(&lab, 1), first);

    let etcd = lab.incarnations(&[1]);
    lab.list(&[1], &format!("backup_config: {{interval_hours: 1}}\n{reloaded}"));
    assert_eq!(lab.up_as_planned(&[]), ["schedule etcd-h1"]);
    assert_ne!(scheduler(&lab, 1), first);
    let kept = taken(&lab, 1);
    let name = kept.last().unwrap().trim_end_matches(".db");
    eventually("the new scheduler counts from the last snapshot", || status(&lab)["last_snapshot"]["name"] == name);

    let leftovers = "docker ps -aq --filter name=quorate; docker images -q quorate-scheduler";
    lab.list(&[1], reloaded);
    lab.quorate(&["up"]).ok();
    assert_eq!((lab.on(1, leftovers), lab.incarnations(&[1])), (String::new(), etcd));

    lab.list(&[1], &format!("backup_config: {{interval_hours: 1}}\n{reloaded}"));
    lab.quorate(&["up"]).ok();
    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1]);
    assert_eq!((lab.on(1, leftovers), taken(&lab, 1)), (String::new(), kept));
    assert_eq!(lab.on(1, &format!("cat {FOLDER}/scheduled-by-hand.db")), "mine");
}
