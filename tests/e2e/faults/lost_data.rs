//! Two of three members lose their data. They must never come back as an empty cluster.

use super::scene::MEMBERS;
use crate::support::{Lab, eventually};

const LOSERS: [usize; 2] = [2, 3];

#[test]
fn founders_that_lose_their_data_never_start_an_empty_cluster() {
    lose_two_of_three(&Lab::up(3));
}

/// The founders' containers still say `initial-cluster-state=new`, so only the guarded folders hold them back.
pub fn lose_two_of_three(lab: &Lab) {
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put precious kept").ok();
    eventually("the survivor has the write", || lab.etcdctl_on(1, "get precious").contains("kept"));
    let command = lab.on(2, "docker inspect etcd --format '{{.Config.Cmd}}'");
    assert!(command.contains("--initial-cluster-state=new"), "{command}");

    // One loses all of the folder, and one only what is in it. Both still run, on files that are deleted.
    lab.on(2, "rm -r /var/lib/etcd");
    lab.on(3, "rm -r /var/lib/etcd/*/member");
    for command in ["status", "plan"] {
        lab.quorate(&[command]);
        assert_unguarded(lab, command);
    }

    // With the survivor stopped, nothing could tell the two that their cluster has a past.
    lab.on(1, "docker stop etcd");
    for host in LOSERS {
        lab.host("off", host);
        lab.host("boot", host);
    }
    nothing_founds_a_cluster(lab);
    for host in LOSERS {
        assert_ne!(lab.start_on(host, "docker start etcd").finish().code, Some(0), "h{host} starts without its data");
    }

    for host in LOSERS {
        lab.host("wipe", host);
    }
    nothing_founds_a_cluster(lab);
    lab.assert_cleared(&LOSERS);
    assert_ne!(lab.on(MEMBERS[0], "grep -rl precious /var/lib/etcd"), "");
}

fn nothing_founds_a_cluster(lab: &Lab) {
    lab.quorate(&["status"]).exits(1);
    lab.quorate(&["plan"]);
    assert_unguarded(lab, "plan");
    let output = lab.quorate(&["up", "--yes", "--new-cluster", "--allow", "drop-majority", "--timeout", "2s"]);
    assert_ne!(output.code, Some(0), "{output}");
    output.says("has no quorum").says("its data is gone");
    assert_unguarded(lab, "up");
    for host in LOSERS {
        assert_eq!(lab.on(host, "docker ps -q --filter name=etcd --filter status=running"), "", "h{host} runs");
    }
}

#[track_caller]
fn assert_unguarded(lab: &Lab, command: &str) {
    for host in LOSERS {
        let found = lab.on(host, "find /var/lib/etcd -name snap -o -name wal 2>/dev/null || true");
        assert_eq!(found, "", "after `{command}`, h{host} has guarded folders again");
    }
}
