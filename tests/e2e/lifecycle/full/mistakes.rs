//! Mistakes of an operator's that must cost nothing.

use rustix::process::Signal;

use crate::support::{Lab, Writer};

const HOSTS: [usize; 3] = [1, 2, 3];

#[test]
fn mistakes_leave_the_cluster_as_it_was() {
    let lab = Lab::up(4);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    let before = lab.incarnations(&HOSTS);
    a_copied_state_folder(&lab);
    a_quota_below_the_data(&lab);
    assert_eq!(lab.incarnations(&HOSTS), before);
    a_peer_port_behind_a_firewall(&lab);
    a_bad_flag_with_a_new_owner(&lab);
    lab.list(&HOSTS, "");
    lab.assert_members(&HOSTS);
    a_failure_while_the_question_is_open(&lab);
    writer.assert_none_lost(&lab);
    drop(writer);
    a_log_that_is_not_mounted(&lab);
}

fn a_copied_state_folder(lab: &Lab) {
    std::fs::write(lab.path("staging.yml"), lab.file(&[4], "")).unwrap();
    lab.shell("cp -a cluster.quorate staging.quorate").ok();
    for command in ["remove --yes", "up --yes --allow drop-majority"] {
        lab.shell(&format!("\"$QUORATE\" {command} -c staging.yml")).exits(3).says("names none of its hosts");
    }

    // Not even the lock of the cluster that is meant is touched.
    lab.list(&[1, 2, 3, 4], "");
    let joining = lab.start(&["up", "--yes", "-v"]);
    joining.expect("done: add a learner");
    joining.signal(Signal::STOP);
    lab.quorate(&["up", "--break-lock", "--state-dir", "elsewhere"]).exits(3).never_says("broke the lock");
    joining.signal(Signal::CONT);
    joining.finish().ok();

    // An older copy and its file don't know the new member's host.
    lab.list(&HOSTS, "");
    lab.quorate(&["remove", "--yes", "--state-dir", "staging.quorate"]).exits(3).says("etcd-h4 at https://");
    lab.quorate(&["up", "--yes"]).ok();
}

fn a_quota_below_the_data(lab: &Lab) {
    lab.list(&HOSTS, "extra_args: {quota-backend-bytes: 4096}");
    lab.quorate(&["up"]).exits(3).says("but the database has");
}

/// A member that nobody can dial still serves, over the connections that it makes itself.
fn a_peer_port_behind_a_firewall(lab: &Lab) {
    let firewall = |rule: &str| {
        let rules = format!(
            "add table inet test; flush table inet test; add chain inet test in {{ type filter hook input priority 0; }}; {rule}"
        );
        for host in HOSTS {
            let inside = lab.on(host, "readlink /proc/self/ns/net");
            let namespace = inside.trim_matches(|it: char| !it.is_ascii_digit());
            let pid = format!("$(lsns -t net -rno NS,PID | sed -n 's/^{namespace} //p')");
            lab.shell(&format!("nsenter -n -t {pid} nft '{rules}'")).ok();
        }
    };
    lab.list(&HOSTS, "peer_port: 2390");
    firewall("add rule inet test in tcp dport 2390 drop");
    lab.quorate(&["up"]).exits(3).says("port 2390").says("Nothing was changed");
    // A port that is refused looks free until something listens on it.
    firewall("add rule inet test in tcp dport 2390 reject with tcp reset");
    lab.quorate(&["up"]).exits(1).says("port 2390: connection refused").says("was rolled back");
    firewall("");
    lab.etcdctl("member list").ok().never_says(":2390");
}

fn a_bad_flag_with_a_new_owner(lab: &Lab) {
    lab.list(&HOSTS, "uid: 1500\ngid: 1500\nextra_args: {log-outputs: /none/etcd.log}");
    let failed = lab.quorate(&["up", "-o", "json"]).exits(1).says("/none/etcd.log");
    assert!(failed.steps().iter().all(|step| !step.starts_with("remove ")), "{failed}");
}

fn a_failure_while_the_question_is_open(lab: &Lab) {
    let leader = lab.leader();
    let (dropped, other) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    lab.list(&[leader, other], "");
    let mut asking = lab.start_on_terminal("up -v");
    asking.expect("[y/N]");
    lab.host("stop-docker", other);
    asking.send("y\n");
    asking.until(|_| false);
    asking.finish().exits(3).says(&format!("can't remove etcd-h{dropped}")).never_says("remove the member");

    // A run that fails still says what it did.
    lab.list(&[leader, other, dropped], "");
    lab.host("start-docker", other);
    lab.quorate(&["up", "--yes"]).ok();
    lab.list(&[1, 2, 3, 4], "");
    lab.quorate(&["up", "--yes"]).ok();
    lab.host("stop-docker", other);
    lab.list(&HOSTS, "");
    lab.quorate(&["up", "--yes"]).exits(1).says("The endpoints changed");
    lab.host("start-docker", other);
    lab.quorate(&["up"]).ok();
}

fn a_log_that_is_not_mounted(lab: &Lab) {
    for host in HOSTS {
        lab.on(host, "docker stop -t 0 etcd; mv /var/lib/etcd/*/member/wal /srv/wal");
    }
    lab.quorate(&["up", "--new-cluster", "--yes"]).exits(3).says("still has files in /var/lib/etcd/");
    for host in HOSTS {
        lab.on(host, "mv /srv/wal /var/lib/etcd/*/member/");
    }
    lab.quorate(&["up"]).ok();
    lab.assert_members(&HOSTS);
}
