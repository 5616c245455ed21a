//! Links that go silent, and peers that are turned away.

use crate::access::kit::{failed_checks, list_with};
use crate::support::Lab;

#[test]
fn keepalives_notice_a_dead_link() {
    let lab = Lab::up(2);
    for (top, silent) in [("", 1), ("bastion_host: {address: h2, user: lab}", 2)] {
        list_with(&lab, &[1], "", top);
        lab.quorate(&["up"]).ok();
        // Following a log has no deadline of its own.
        let following = lab.start(&["logs", "--follow"]);
        following.expect("etcd-h1 |");
        lab.host("cut", silent);
        following.finish().exits(1).says("lost");
        let first = &failed_checks(&lab)[0];
        assert!(["h1 login", "can't connect", "sshd"].iter().all(|words| first.contains(words)), "{first}");
        lab.host("heal", silent);
    }
}

#[test]
fn a_peer_from_an_unknown_address_is_named() {
    let lab = Lab::up(2);
    lab.list(&[1], "");
    lab.quorate(&["up"]).ok();
    // With no shell, a host can't be asked for its addresses.
    let source = lab.fact("H2_INTERNAL");
    lab.on(2, &format!("usermod --shell /bin/false lab; ip route add {} dev eth0 src {source}", lab.address(1)));
    lab.list(&[1, 2], "");
    lab.quorate(&["up", "--yes", "--timeout", "15s"]).exits(1).says(source).says("extra_names");

    lab.list(&[1, 2], &format!("extra_names: [{source}]"));
    lab.quorate(&["up", "--yes"]).ok();
    lab.assert_members(&[1, 2]);
}
