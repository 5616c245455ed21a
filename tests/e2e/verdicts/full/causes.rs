//! One member goes down in each way, and its cause is named with the command that brings it back.

use rustix::process::Signal;

use super::HOSTS;
use crate::support::{Lab, eventually};

const DATA: &str = "/var/lib/etcd";
const OWNER: &str = "uid: 1500\ngid: 1500";
const PID: &str = "$(docker inspect etcd --format '{{.State.Pid}}')";

fn cluster() -> Lab {
    let lab = Lab::up(3);
    lab.add_disk(3, DATA, 600);
    lab.list(&HOSTS, OWNER);
    lab.quorate(&["up"]).ok();
    lab
}

#[test]
fn a_member_that_stops_or_freezes_is_told_from_one_that_cannot_start() {
    let lab = cluster();
    leadership_moves_from_any_member(&lab);
    for (command, cause) in [("stop", "its container is stopped"), ("pause", "its container is paused")] {
        lab.on(3, &format!("docker {command} etcd"));
        lab.assert_named(&[cause, "run `quorate up`"]);
        lab.repair(&[]);
    }
    frozen(&lab);
    permissions(&lab);
    damaged_data(&lab);
    bad_flag_and_a_held_lock(&lab);
    lab.assert_members(&HOSTS);
}

#[test]
fn a_member_that_lacks_disk_or_memory_or_keeps_restarting_is_not_healthy() {
    let lab = cluster();
    full_disk(&lab);
    keeps_restarting(&lab);
    unmounted_disk(&lab);
    out_of_memory(&lab);
}

fn leadership_moves_from_any_member(lab: &Lab) {
    let list = lab.etcdctl("member list").ok().stdout;
    for host in [2, 3, 2, 1] {
        let row = list.lines().find(|row| row.contains(&format!("etcd-h{host}"))).unwrap();
        lab.quorate(&["etcdctl", "move-leader", row.split(',').next().unwrap()]).ok();
        assert_eq!(lab.leader(), host);
    }
}

fn frozen(lab: &Lab) {
    lab.etcdctl(&format!("put filler {}", "x".repeat(100_000))).ok();
    lab.on(3, &format!("kill -STOP {PID}"));
    let texts = ["it runs, but doesn't answer", "quorate restart etcd-h"];
    lab.assert_named(&texts);
    let up = lab.quorate(&["up", "--timeout", "4s"]).exits(1).says(texts[0]).says(texts[1]);
    up.never_says("catching up").never_says("etcd's log").never_says("--replace");
    lab.on(3, "docker restart -t 0 etcd");
    lab.repair(&[]);
}

fn permissions(lab: &Lab) {
    lab.on(3, &format!("docker stop etcd; chown 0:0 {DATA}/*/member/snap/db; docker start etcd"));
    let status = lab.assert_named(&["it lacks permission", "permission denied"]).never_says("--replace");
    lab.on(3, status.stdout.split('`').find(|text| text.starts_with("chown")).unwrap());
    lab.repair(&[]);
}

fn damaged_data(lab: &Lab) {
    let damage = format!("dd if=/dev/urandom of=$(echo {DATA}/*/member/snap/db) bs=4k count=2 conv=notrunc");
    lab.on(3, &format!("docker stop etcd; {damage}; docker start etcd"));
    lab.assert_named(&["its data is damaged", "quorate up --replace etcd-h3"]);
    lab.quorate(&["up"]).exits(1).says("its data is damaged").says("--replace etcd-h3");
    lab.repair(&["--replace", "etcd-h3"]);
}

fn bad_flag_and_a_held_lock(lab: &Lab) {
    lab.list(&HOSTS, &format!("{OWNER}\nextra_args: {{log-outputs: /none/etcd.log}}"));
    let run = lab.start(&["up", "-v"]);
    run.expect("done: start the container");
    run.signal(Signal::STOP);
    lab.list(&HOSTS, OWNER);
    let holder = lab.on(1, "docker inspect quorate-lock --format '{{index .Config.Labels \"quorate.holder\"}}'");
    lab.assert_named(&["it refuses one of its flags", "/none/etcd.log", "extra_args", &format!("locked by {holder}")]);
    assert_eq!(lab.quorate(&["status", "-o", "json"]).json()["locked_by"], holder);
    drop(run);
    lab.await_unlocked();
    lab.repair(&[]);
}

fn full_disk(lab: &Lab) {
    lab.leave_free(3, DATA, 100);
    lab.assert_named(&["is nearly full: it has 100 MiB free", &format!("the disk of {DATA}/")]);
    lab.quorate(&["up"]).exits(1).says("is nearly full: it has 100 MiB free");

    lab.leave_free(3, DATA, 0);
    let put = format!("docker exec etcd etcdctl put big$RANDOM {}", "x".repeat(100_000));
    eventually("etcd exits", || {
        lab.start_on(1, &put).finish();
        lab.on(3, "docker inspect etcd --format '{{.RestartCount}}'").parse::<u32>().unwrap() >= 3
    });
    let texts = ["etcd keeps exiting: the disk of /var/lib/etcd/", "is full: it has 0 MiB free"];
    lab.assert_named(&texts).never_says("--replace").never_says("handshake");
    lab.quorate(&["up"]).exits(1).says(texts[0]).says(texts[1]).never_says("--replace");
    lab.leave_free(3, DATA, 450);
    lab.repair(&[]);
}

/// It serves for some seconds after each start.
fn keeps_restarting(lab: &Lab) {
    let serves = "docker exec etcd etcdctl --command-timeout=30s endpoint health";
    let kill = format!("until {serves} &>/dev/null; do sleep 0.1; done; sleep $1; kill -KILL {PID}");
    lab.on(3, &format!("set -- 0; for _ in 1 2 3; do {kill}; done"));
    let killer = lab.start_on(3, &format!("set -- 8; until [[ -e /run/spare-it ]]; do {kill}; done"));
    eventually("it answers between two exits, and isn't called healthy", || {
        let status = lab.quorate(&["status", "-o", "json"]).exits(1).json();
        assert!(status["members"][2]["healthy"] == false && status["can_lose"] == 0, "{status:#}");
        let answers = status["members"][2]["role"] == "follower";
        assert!(!answers || status["members"][2]["problem"] == "etcd keeps exiting", "{status:#}");
        answers
    });
    lab.quorate(&["up"]).exits(1).says("etcd keeps exiting").never_says("--replace");
    lab.on(3, "touch /run/spare-it");
    killer.finish().ok();
    // If that `up` started the container, Docker has begun to count its exits anew.
    let count = "$(docker inspect etcd --format '{{.RestartCount}}')";
    lab.on(3, &format!("set -- 0; while (({count} < 3)); do {kill}; done"));
    lab.repair(&[]).says("it must stay up for a while");
}

fn unmounted_disk(lab: &Lab) {
    lab.unmount_disk(3, DATA);
    lab.assert_named(&["isn't mounted", "mount it", DATA]);
    lab.mount_disk(3, DATA);
    lab.repair(&[]);
}

fn out_of_memory(lab: &Lab) {
    lab.on(3, "docker stop etcd; docker update --memory 8m --memory-swap 8m etcd; docker start etcd || true");
    lab.assert_named(&["it ran out of memory", "raise `memory`"]).never_says("--replace");
}
