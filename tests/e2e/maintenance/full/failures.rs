//! Rolls that go wrong, on Docker and on Podman.

use super::super::HOSTS;
use crate::support::{Lab, Writer};

#[test]
fn a_roll_stops_at_its_first_failure_and_leaves_the_cluster_whole() {
    let lab = Lab::up_with(3, &[("LAB_ENGINE", "docker,podman")]);
    lab.cli("up").ok();
    let writer = Writer::start(&lab);
    lab.cli("leader h1").ok();
    let ran = || HOSTS.map(|host| lab.on(host, "ls /home/lab"));

    lab.quorate(&["roll", "h3", "--", "touch", "$(id) two"]).ok().says("ran on 1 host");
    assert_eq!(ran(), ["", "", "$(id) two"]);
    let failing = "touch ran; test $(uname -n) != h3 || { docker stop etcd; echo no hunter2 >/dev/null; exit 7; }";
    let output = lab.quorate(&["roll", "-v", "--", failing]).exits(1).says("exited with 7").never_says("hunter2");
    output.says("quorate roll etcd-h1 etcd-h3 -- COMMAND");
    assert_eq!(ran(), ["", "ran", "$(id) two\nran"]);
    lab.cli("status").ok();
    lab.cli("roll --reboot --reboot-timeout 3s -- true").exits(1).says("hasn't rebooted");
    lab.on(1, "mkdir -p /run/systemd/shutdown; touch /run/systemd/shutdown/scheduled");
    lab.cli("roll h2 -- touch again").says("is about to shut down").never_says("ran on");
    assert_eq!(ran()[1], "ran");

    // A restart waits only for a shutdown that is near.
    let before = lab.incarnations(&HOSTS);
    lab.on(1, "touch /run/nologin");
    lab.cli("restart h2").exits(1).says("is about to shut down");
    assert_eq!(lab.incarnations(&HOSTS), before);
    lab.on(1, "rm /run/nologin");
    assert_eq!(lab.cli("restart h2 -o json").ok().steps(), ["restart etcd-h2"]);
    let changed = lab.incarnations(&HOSTS).into_iter().zip(before).map(|(now, before)| now != before);
    assert!(changed.eq([false, true, false]));
    lab.on(1, "rm /run/systemd/shutdown/scheduled");

    lab.cli("drain h2").ok();
    lab.host("off", 2);
    lab.cli("roll --yes -- true").exits(3).says("every voter");
    lab.host("boot", 2);
    assert_eq!(lab.cli("status -o json").exits(1).json()["members"][1]["drained"], true);
    lab.cli("resume h2").ok();
    lab.assert_whole(&writer, &HOSTS);
}
