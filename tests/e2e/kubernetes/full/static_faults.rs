//! Static Pods that don't start, runs that are cut short, and changes that must be refused.

use crate::kubernetes::nodes::MANIFEST;
use crate::support::{Lab, eventually};

const INIT: &str = "init --kubeadm-config /kubeadm.yml";

fn founded(hosts: usize) -> Lab {
    let lab = Lab::up(hosts);
    lab.hosts().for_each(|host| lab.prepare_node(host));
    lab.pod(1, INIT).ok();
    lab.run_static_pod(1);
    lab.await_voters(1, 1);
    lab
}

#[test]
fn a_join_that_fails_is_undone_and_one_that_is_killed_is_finished() {
    let lab = founded(2);
    let first = format!("--endpoints {}", lab.client_url(1));
    let join = format!("join --kubeadm-config /kubeadm.yml {first}");
    let assert_undone = || {
        assert_eq!(lab.pod_members(1), ["h1"]);
        assert_eq!(lab.on(2, "find /etc/kubernetes/manifests /var/lib/etcd -mindepth 1 2>/dev/null || true"), "");
    };
    lab.pod(2, &join).exits(2).says("ca.crt is missing").says("Nothing was changed");
    lab.copy_ca(1, 2);
    lab.pod(2, &format!("{join} --image a.test/etcd:3.6.5-0")).exits(3).says("the cluster runs etcd");
    lab.pod(2, &format!("{join} --node h1")).exits(2).says("is called h1 already");
    let both = format!("--initial-cluster=h1={},h2={}", lab.peer_url(1), lab.peer_url(2));
    lab.pod(2, &format!("{join} --dry-run")).ok().says(&both);
    assert_eq!(lab.on(2, "cd /etc/kubernetes; find . -type f | sort | xargs"), "./pki/etcd/ca.crt ./pki/etcd/ca.key");

    let waiting = lab.begin_join(2, &first);
    assert_eq!(lab.pod_members(1), ["?", "h1"]);
    lab.start_on(2, &format!("quorate pod {join}")).finish().exits(3).says("another run");
    lab.on(2, "kill -INT $(</run/quorate.pid)");
    waiting.finish().exits(1).says("the join is undone");
    assert_undone();

    lab.configure_node(2, lab.address(2), lab.fact("ETCD_VERSION"), "{name: log-outputs, value: /none/etcd.log}");
    let failing = lab.begin_join(2, &format!("{first} --timeout 4s"));
    lab.run_static_pod(2);
    failing.finish().exits(1).says("no progress").says("the join is undone");
    assert_undone();

    // The learner runs and has data by the time that its join is gone.
    lab.prepare_node(2);
    let kill_a_join = || {
        let killed = lab.begin_join(2, &first);
        lab.on(2, "kill -KILL $(</run/quorate.pid)");
        drop(killed);
        lab.run_static_pod(2);
        eventually("the learner has started", || lab.pod_members(1) == ["h1", "h2?"]);
    };
    kill_a_join();
    lab.pod(1, &format!("leave --peer-url {}", lab.peer_url(2))).ok();
    kill_a_join();
    lab.pod(2, &join).ok().says("has joined");
    assert_eq!(lab.pod_members(2), ["h1", "h2"]);
    let manifest = lab.on(2, &format!("cat {MANIFEST}"));
    assert_eq!(lab.pod(2, &format!("{join} --output json")).ok().json()["outcome"], "unchanged");
    lab.pod(2, INIT).ok().says("up to date");
    assert_eq!(lab.on(2, &format!("cat {MANIFEST}")), manifest);
}

#[test]
fn no_command_costs_the_quorum_or_a_members_data() {
    let lab = founded(3);
    let (version, join) =
        (lab.fact("ETCD_VERSION"), format!("join --kubeadm-config /kubeadm.yml --endpoints {}", lab.client_url(1)));
    for host in [2, 3] {
        lab.copy_ca(1, host);
        lab.join_under_docker(host, 1).ok();
    }
    let manifest = lab.on(2, &format!("cat {MANIFEST}"));
    lab.pod(2, &format!("{INIT} --image a.test/etcd:3.4.23-0")).exits(3).says("would refuse the data");
    lab.pod(2, &format!("{INIT} --image a.test/etcd:3.7.1-0")).exits(3).says("one minor version at a time");
    lab.pod(2, &format!("leave --kubeadm-config /kubeadm.yml --advertise-address {}", lab.address(3))).exits(2);

    lab.configure_node(2, lab.address(2), version, "{name: log-outputs, value: /none/etcd.log}");
    let upgrade = lab.start_pod(2, &format!("{INIT} --timeout 8s"));
    for turn in ["waiting for the kubelet", "under the old one"] {
        upgrade.expect(turn);
        lab.run_static_pod(2);
    }
    upgrade.finish().exits(1).says("the old manifest is back");
    lab.await_voters(1, 3);

    lab.on(3, "docker rm -f pod; rm -r /var/lib/etcd/member");
    eventually("the rest has a leader", || lab.pod(1, "check --output json").json()["state"] == "degraded");
    lab.pod(1, "check").exits(1).says("degraded, can lose 0").says("isn't listening");
    lab.pod(2, INIT).exits(3).says("can't restart h2").says("Nothing was changed");
    lab.pod(2, "leave").exits(3).says("can't remove h2").says("Nothing was changed");
    assert_eq!(lab.on(2, &format!("cat {MANIFEST}")), manifest);
    lab.pod(3, &join).exits(3).says("its data isn't here");
    lab.pod(1, &format!("leave --peer-url {} --dry-run", lab.peer_url(3))).ok().says("would be removed");
    assert_eq!(lab.pod_members(1), ["h1", "h2", "h3"]);
    lab.pod(3, &format!("leave --endpoints {}", lab.client_url(1))).ok().says("h3 has left");
    lab.pod(1, &format!("leave --peer-url {}", lab.peer_url(3))).ok().says("lists no member");

    // h3 founds another cluster under the same CA, and is then pointed at the first.
    lab.pod(3, INIT).ok();
    lab.run_static_pod(3);
    lab.await_voters(3, 1);
    lab.pod(3, &format!("leave --endpoints {}", lab.client_url(1))).exits(3).says("isn't of the cluster");
    lab.pod(3, &join).exits(3).says("doesn't list");
    lab.pod(3, &format!("check --endpoints {},{}", lab.client_url(1), lab.client_url(3))).exits(3);
    lab.await_voters(3, 1);

    lab.on(2, "docker rm -f pod");
    eventually("the quorum is lost", || lab.pod(1, "check --output json").json()["state"] == "no-quorum");
    lab.pod(1, "leave").exits(3).says("no quorum");
    lab.configure_node(1, lab.address(1), version, "{name: max-txn-ops, value: '200'}");
    lab.pod(1, INIT).exits(3).says("may be part of a quorum");
    lab.on(1, "cp -a /var/lib/etcd /copy; sed -i 's|local: {|&dataDir: /copy, |' /kubeadm.yml");
    lab.pod(1, INIT).exits(3).says("would be in /copy");
}

/// Without `LAB_ETCD_DIR`, that is only from 3.4 to 3.5.
#[test]
fn members_go_up_minor_by_minor_and_take_a_raft_snapshot_before_3_7() {
    let lab = Lab::up(2);
    let more = lab.fact("ETCD_DIR_VERSIONS").split(',').filter(|it| *it > "3.5");
    let mut releases: Vec<_> =
        [lab.fact("ETCD_OLDER_MINOR"), lab.fact("ETCD_VERSION")].into_iter().chain(more).collect();
    releases.reverse();
    releases.dedup_by_key(|release| &release[..3]);
    let oldest = releases.pop().unwrap();
    for host in lab.hosts() {
        lab.prepare_node(host);
        lab.configure_node(host, lab.address(host), oldest, "");
    }
    lab.pod(1, INIT).ok();
    lab.run_static_pod(1);
    lab.await_voters(1, 1);
    lab.copy_ca(1, 2);
    lab.join_under_docker(2, 1).ok();
    lab.pod_etcdctl(1, "put greeting hello");

    for (release, host) in releases.iter().rev().flat_map(|release| [(release, 1), (release, 2)]) {
        lab.configure_node(host, lab.address(host), release, "");
        let (upgrade, mut restarts) = (lab.start_pod(host, INIT), 0);
        while upgrade.until(|output| output.stderr.matches("waiting for the kubelet").count() > restarts) {
            lab.run_static_pod(host);
            restarts += 1;
        }
        let output = upgrade.finish().ok();
        // The member that joined got a Raft snapshot then, so its log may have nothing that 3.7 can't replay.
        let allowed = match (release.starts_with("3.7"), host) {
            (false, _) => 1..=1,
            (true, 1) => 2..=2,
            (true, _) => 1..=2,
        };
        assert!(allowed.contains(&restarts), "{output}");
        assert!(lab.on(host, &format!("cat {MANIFEST}")).contains("--snapshot-count=10000"));
        lab.await_voters(host, 2);
        assert_eq!(lab.pod_etcdctl(host, "get greeting --print-value-only"), "hello");
        let line = format!("\"etcdcluster\":\"{}.0\"", &release[..3]);
        let keys =
            "--cacert pki/etcd/ca.crt --cert pki/etcd/healthcheck-client.crt --key pki/etcd/healthcheck-client.key";
        let ask = format!("curl -sS --noproxy '*' {keys} {}/version", lab.client_url(host));
        eventually("the cluster's version has risen", || host == 1 || lab.shell(&ask).has(&line));
    }
}
