//! Hosts that aren't fit for a member.

use crate::support::{Lab, eventually};

mod full {
    use super::*;

    #[test]
    fn every_hosts_problem_is_named_in_one_run_and_nothing_changes() {
        let lab = Lab::up(6);
        let image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"));
        lab.host("off", 3);
        lab.on(4, "setsid -f socat TCP-LISTEN:2380,fork,reuseaddr /dev/null </dev/null >/dev/null 2>&1");
        eventually("the port is taken", || lab.on(4, "ss -Hltn").contains(":2380"));
        lab.on(5, &format!("docker create --name etcd {image}"));
        lab.on(6, "mkdir -p /var/lib/etcd/default/member/snap; echo theirs >/var/lib/etcd/default/member/snap/db");
        let refused = || {
            lab.quorate(&["up", "--yes"])
                .exits(3)
                .says(&format!("etcd-h3 ({}): ", lab.address(3)))
                .says(&format!("etcd-h4 ({}): port 2380 is in use", lab.address(4)))
                .says(&format!("etcd-h5 ({}): it has a container etcd that Quorate didn't make", lab.address(5)))
                .says(&format!("etcd-h6 ({}): /var/lib/etcd/default holds the data of another etcd", lab.address(6)))
                .says("docker rm -f etcd")
                .says("Nothing was changed")
                .never_says("etcd-h2 (");
            lab.assert_cleared(&[2, 4]);
        };
        refused();
        lab.assert_cleared(&[1]);

        lab.list(&[5, 6], "");
        lab.quorate(&["remove", "--yes"]).exits(3).says("no etcd that it didn't make");

        lab.list(&[1], "");
        lab.quorate(&["up"]).ok();
        let before = lab.incarnations(&[1]);
        lab.list(&[1, 2, 3, 4, 5, 6], "");
        refused();
        lab.list(&[1], "");
        lab.assert_members(&[1]);
        assert_eq!(lab.incarnations(&[1]), before);

        lab.list(&[1, 5, 6], "");
        lab.quorate(&["remove", "--yes"]).ok();
        lab.assert_cleared(&[1]);
        assert_eq!(lab.on(5, "docker ps -a --format '{{.Names}}'"), "etcd");
        assert_eq!(lab.on(6, "cat /var/lib/etcd/default/member/snap/db"), "theirs");
    }
}
