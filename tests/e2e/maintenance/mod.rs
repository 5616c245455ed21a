//! Work on the hosts of a running cluster.

mod full;

use crate::support::{Lab, Writer, eventually};

const HOSTS: [usize; 3] = [1, 2, 3];

/// Like a real one, it returns at once, and leaves a sign that the host is going down.
const REBOOT: &str = "install -d -m 777 /run/systemd/shutdown
    printf '#!/bin/sh\necho going down; touch /run/systemd/shutdown/scheduled\n' | install /dev/stdin /usr/local/bin/reboot";

#[test]
fn hosts_are_drained_and_rebooted_in_turn_under_a_writer() {
    let lab = Lab::up(3);
    let hosts = HOSTS.map(|host| format!("lab@{}:22", lab.address(host))).join(" ");
    lab.cli(&format!("config --print {hosts}")).ok().says("hostname_override: h3").says("user: lab");
    lab.cli("up").ok();
    let writer = Writer::start(&lab);
    lab.cli("leader h2").ok().says("etcd-h2 is the leader");
    assert_eq!(lab.leader(), 2);

    assert_eq!(lab.cli("drain h2 -o json").ok().steps(), ["lead etcd-h1", "drain etcd-h2"]);
    lab.host("off", 2);
    lab.host("boot", 2);
    lab.cli("up").exits(1).says("quorate resume etcd-h2");
    assert_eq!(lab.on(2, "docker ps -q"), "");
    lab.cli("status").exits(1).says("drained");
    lab.cli("drain h3 --yes").exits(3).says("Nothing was changed");
    lab.cli("roll --yes -- touch ran").exits(3).says("every voter");
    let waiting = lab.start(&["status", "--wait"]);
    waiting.expect("waiting for etcd-h2: it is drained");
    lab.cli("resume h2").ok();
    waiting.finish().ok();
    assert!(HOSTS.iter().all(|host| lab.on(*host, "ls /home/lab").is_empty()));

    lab.cli("leader h1").ok();
    for host in HOSTS {
        lab.on(host, REBOOT);
    }
    let roll = lab.start(&["roll", "--", "reboot"]);
    for host in [2, 3, 1] {
        roll.expect(&format!("etcd-h{host}: waiting: its host is about to reboot"));
        assert_ne!(lab.leader(), host);
        lab.host("off", host);
        lab.host("boot", host);
    }
    roll.finish().ok().says("etcd-h1 | going down").says("ran on 3 hosts");
    eventually("a write is acknowledged", || writer.acknowledged() > 0);
    lab.assert_whole(&writer, &HOSTS);
    assert_eq!(writer.failed(), 0);
}
