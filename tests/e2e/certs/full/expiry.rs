//! Clusters whose certificates have really expired.

use super::super::fields;
use super::HOSTS;
use crate::support::{Lab, eventually};

/// Then it restarts the members, which ends the connections that would keep them going.
fn let_all_expire(lab: &Lab) {
    lab.list(&HOSTS, "");
    let check = |file: &str| format!("openssl x509 -noout -checkend 0 -in {file} && sleep 0.5");
    eventually("the admin's expires", || lab.shell(&check("cluster.quorate/admin.pem")).has("will expire"));
    for host in HOSTS {
        let check = || lab.start_on(host, &check("/etc/quorate/*/keys/peer.pem")).finish();
        eventually("the member's expires", || check().has("will expire"));
    }
    for restart in HOSTS.map(|host| lab.start_on(host, "docker restart -t 0 etcd")) {
        restart.finish().ok();
    }
}

/// Writes a key, and returns a check that the same members still have it.
fn remember(lab: &Lab) -> impl Fn() {
    lab.etcdctl("put kept yes").ok();
    let members = lab.etcdctl("member list").ok().stdout;
    move || {
        lab.etcdctl("get kept").ok().says("yes");
        assert_eq!(lab.etcdctl("member list").ok().stdout, members);
        lab.assert_members(&HOSTS);
        lab.cert("check").ok();
    }
}

#[test]
fn a_cluster_whose_leaves_have_expired_is_brought_back() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    let assert_back = remember(&lab);
    lab.list_with_certificates(&HOSTS, "", "leaf_lifetime: 12s");
    lab.cert("rotate").ok();
    let_all_expire(&lab);
    lab.on(3, "docker stop -t 0 etcd");
    let report = lab.cert("check --output json").exits(1).json();
    assert_eq!(fields(&report, "peer", "state"), ["expired"; 3]);
    assert_eq!(fields(&report, "peer", "served"), [true, true, false]);
    lab.cert("rotate").ok();
    assert_back();
}

#[test]
fn a_cluster_whose_ca_has_expired_too_is_brought_back() {
    let lab = Lab::up(3);
    lab.list_with_certificates(&HOSTS, "", "ca_lifetime: 30s, leaf_lifetime: 30s");
    lab.quorate(&["up"]).ok();
    let assert_back = remember(&lab);
    let_all_expire(&lab);
    lab.quorate(&["up"]).exits(3).says("CA has expired").says("quorate cert rotate");
    lab.cert("rotate").exits(3).says("--yes").says("Nothing was changed");
    lab.cert("rotate --yes").ok().says("The CA is replaced");
    assert_back();
}
