//! Podman, Docker's releases and settings, other CPUs, and other S3 services.

mod full;

use crate::support::{Lab, Writer, eventually};

fn is_running(lab: &Lab, host: usize) -> bool {
    lab.on(host, "docker inspect etcd --format '{{.State.Running}}'") == "true"
}

#[test]
fn podman_and_docker_share_a_cluster_through_a_power_cut_and_lost_data() {
    let lab = Lab::up_with(3, &[("LAB_ENGINE", "podman,docker")]);
    lab.quorate(&["plan"]).ok();
    assert_eq!(
        lab.on(1, "podman images -q; ls -d /etc/quorate /var/lib/etcd 2>/dev/null || true"),
        "",
        "plan left something"
    );
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);

    lab.host("off", 1);
    lab.host("boot", 1);
    assert!(is_running(&lab, 1), "the member didn't return after a reboot");
    eventually("the cluster is whole", || lab.quorate(&["status"]).code == Some(0));

    lab.on(3, "rm -r /var/lib/etcd/*/member");
    lab.host("off", 3);
    lab.host("boot", 3);
    assert!(!is_running(&lab, 3), "a member started without its data");
    lab.quorate(&["up", "--yes"]).ok();
    writer.assert_none_lost(&lab);
    lab.assert_members(&[1, 2, 3]);
    drop(writer);

    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1, 2, 3]);
}
