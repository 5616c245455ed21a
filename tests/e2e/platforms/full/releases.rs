//! A cluster's whole life on each release of Docker, Podman and OpenSSH that the lab has.

use super::containerd_store;
use crate::access::kit::configure_docker;
use crate::access::registries::list_private;
use crate::support::Lab;

fn lab(suite: &str, engine: &str) -> Lab {
    Lab::up_with(3, &[("LAB_SUITE", suite), ("LAB_ENGINE", engine)])
}

fn whole_life(lab: &Lab, docker: &str) {
    let change = |hosts: &[usize], settings: &str| {
        list_private(lab, hosts, settings, Some(lab.fact("PRIVATE_REGISTRY_PASSWORD")));
        let steps = lab.up_as_planned(&[]);
        lab.assert_members(hosts);
        steps
    };
    assert_eq!(change(&[1, 2], ""), ["found etcd-h1", "found etcd-h2"]);
    lab.quorate(&["doctor", "-v"]).ok().says(docker);
    lab.quorate(&["etcdctl", "put", "kept", "yes"]).ok();

    let (before, settings) = (lab.incarnations(&[1, 2]), "extra_args: {snapshot-count: 5000}");
    change(&[1, 2], settings);
    assert!(lab.incarnations(&[1, 2]).iter().all(|now| !before.contains(now)));
    assert_eq!(change(&[1, 2, 3], settings), ["join etcd-h3"]);
    change(&[2, 3], settings);
    lab.assert_cleared(&[1]);
    lab.quorate(&["etcdctl", "get", "kept"]).ok().says("yes");
    lab.quorate(&["logs", "etcd-h3"]).ok().says("etcd-h3");

    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1, 2, 3]);
}

#[test]
fn docker_20_10() {
    whole_life(&lab("bookworm", "docker"), "Docker/20.10.");
}

#[test]
fn docker_26() {
    whole_life(&lab("trixie", "docker"), "Docker/26.");
}

/// Debian's testing suite had Docker 28 when this was written, and moves on.
#[test]
fn the_newest_docker() {
    whole_life(&lab("forky", "docker"), "Docker/");
}

#[test]
fn the_containerd_image_store() {
    let lab = lab("forky", "docker");
    lab.hosts().for_each(|host| configure_docker(&lab, host, &containerd_store()));
    whole_life(&lab, "Docker/");
}

#[test]
fn podman_5_4() {
    whole_life(&lab("trixie", "podman"), "Libpod/5.4.");
}

#[test]
fn the_newest_podman() {
    whole_life(&lab("forky", "podman"), "Libpod/");
}
