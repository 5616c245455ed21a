//! Faults that leave every member serving.

use rustix::process::Signal;

use super::HOSTS;
use crate::support::{Lab, S3, eventually};

const SNAPSHOTS: &str = "/var/lib/quorate/snapshots";

#[test]
fn what_stands_between_the_file_and_a_whole_cluster_is_named() {
    let lab = Lab::up(3);
    host_keys_are_pinned_before_a_founding(&lab);
    a_firewall_that_rejects(&lab);
    lost_output(&lab);

    lab.shell("mv cluster.quorate/ca-key.pem away.pem").ok();
    lab.quorate(&["doctor"]).exits(1).says("no member can join").never_says("Every check passed");
    lab.shell("mv away.pem cluster.quorate/ca-key.pem").ok();
    // With no schedule there is a warning.
    lab.quorate(&["doctor"]).ok().says("No check failed, with").never_says("Every check passed");

    an_unfinished_restore(&lab);
    lab.on(2, "docker stop etcd");
    lab.host("stop-docker", 3);
    lab.assert_named(&["has no quorum"]);
    lab.quorate(&["doctor", "-v"]).says("`docker` must pass first").says("couldn't be made");
}

fn host_keys_are_pinned_before_a_founding(lab: &Lab) {
    for (command, host) in [("doctor", 1), ("plan", 2)] {
        lab.list(&[host], "");
        lab.quorate(&[command]).ok().says("learnt the host key");
        assert!(lab.read("cluster.quorate/known_hosts").contains(lab.address(host)));
        lab.quorate(&[command]).ok().never_says("learnt the host key");
    }
}

/// To a peer, it looks like a port on which nothing listens yet.
fn a_firewall_that_rejects(lab: &Lab) {
    let firewall = |verb: &str, host: usize| {
        lab.on(host, &format!("iptables-legacy {verb} INPUT ! -i lo -p tcp --dport 2380 -j REJECT"));
    };
    let assert_refused = |host: usize| {
        let path = format!("etcd-h1 can't reach etcd-h{host} at {} port 2380", lab.address(host));
        lab.quorate(&["doctor"]).exits(1).says(&path).says("open TCP port 2380");
        lab.quorate(&["up"]).exits(3).says(&path).says("Nothing was changed");
        lab.assert_cleared(&[host]);
    };
    lab.list(&[1, 2], "");
    firewall("-A", 2);
    assert_refused(2);
    firewall("-D", 2);
    lab.quorate(&["up"]).ok();

    lab.list(&HOSTS, "");
    firewall("-A", 3);
    assert_refused(3);
    lab.assert_named(&["it is in the file, but isn't a member yet"]).says("degraded");
    firewall("-D", 3);

    // The listener of a run that was killed is no obstacle to the next.
    let run = lab.start(&["up"]);
    lab.on(3, "timeout 200 bash -c 'until ss -Hltn | grep -q :2380; do sleep 0.005; done'");
    drop(run);
    lab.await_unlocked();
    lab.repair(&[]);
    lab.assert_members(&HOSTS);
}

fn lost_output(lab: &Lab) {
    for command in ["env", "export kubeadm --dir out", "status -o json", "logs", "etcdctl member list"] {
        lab.shell(&format!("\"$QUORATE\" {command} >/dev/full")).exits(1).says("No space left on device");
    }
}

fn an_unfinished_restore(lab: &Lab) {
    lab.quorate(&["snapshot", "save", "--name", "monday"]).ok();
    let run = lab.start(&["snapshot", "restore", "monday", "--yes", "-v"]);
    assert!(run.until(|output| output.stderr.matches("done: stop the container").count() == HOSTS.len()));
    run.signal(Signal::KILL);
    lab.await_unlocked();
    lab.assert_named(&["restore", "is unfinished", "`quorate up`"]).never_says("second cluster");
    lab.repair(&[]);
}

#[test]
fn scheduled_snapshots_count_only_while_they_are_there() {
    let lab = Lab::up(1);
    let s3 = S3::start(&lab);
    lab.list(&[1], &format!("backup_config: {{interval_hours: 12, {}}}", s3.config("daily")));
    lab.quorate(&["up"]).ok();
    eventually("the first is uploaded", || lab.quorate(&["status"]).ok().has("Last in the bucket"));
    lab.quorate(&["status"]).ok().never_says("warning");

    // One that runs would soon take another.
    let scheduler = "$(docker inspect quorate-snapshots --format '{{.State.Pid}}')";
    lab.on(1, &format!("kill -STOP {scheduler}; rm {SNAPSHOTS}/*.db"));
    lab.assert_named(&["gone from the hosts"]).says("snapshot: none known").says("Last in the bucket");
    for key in s3.keys() {
        s3.curl(&key, &["-X", "DELETE"]).ok();
    }
    lab.assert_named(&["gone from the bucket"]).never_says("Last in the bucket");

    lab.on(1, "docker restart -t 0 quorate-snapshots");
    eventually("both are back", || lab.quorate(&["status"]).has("Last in the bucket"));
    lab.quorate(&["status"]).ok();
    lab.on(1, "docker stop quorate-snapshots");
    lab.assert_named(&["no snapshot scheduler runs for etcd-h1"]);
    lab.repair(&[]);
}
