//! One test for each page, which starts from what the page takes for granted.

use crate::support::Lab;

const HOSTS: [usize; 3] = [1, 2, 3];

/// A lab in which these hosts are a cluster.
fn running(hosts: usize, members: &[usize], settings: &str) -> Lab {
    let lab = Lab::up(hosts);
    lab.list(members, settings);
    lab.cli("up").ok();
    lab
}

#[test]
fn the_tutorial() {
    let lab = Lab::up(4);
    std::fs::remove_file(lab.path("cluster.yml")).unwrap();
    lab.follow("tutorial.md");
    lab.assert_cleared(&[1, 2, 3, 4]);
}

#[test]
fn an_outage() {
    running(3, &HOSTS, "extra_args: {quota-backend-bytes: 6000000}").follow("guides/outage.md");
}

#[test]
fn patching_hosts() {
    let lab = Lab::up_with(3, &[("LAB_INIT", "systemd"), ("LAB_SUITE", "bookworm")]);
    for host in HOSTS {
        lab.on(host, "echo 'lab ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab");
    }
    lab.cli("up").ok();
    lab.follow("guides/patching-hosts.md");
}

#[test]
fn patroni() {
    running(3, &HOSTS, "").follow("guides/patroni.md");
}

#[test]
fn kubernetes() {
    running(3, &HOSTS, "").follow("guides/kubernetes.md");
}

#[test]
fn a_load_balancer() {
    running(3, &HOSTS, "").follow("guides/load-balancer.md");
}

#[test]
fn a_staging_copy() {
    running(2, &[1], "").follow("guides/staging-copy.md");
}

#[test]
fn shared_hosts() {
    running(3, &HOSTS, "").follow("guides/shared-hosts.md");
}

#[test]
fn leaving_rke() {
    let lab = Lab::up(3);
    lab.found_as_rke(&HOSTS, "ETCD_OLDER_PATCH", "--election-timeout=5000 --heartbeat-interval=500");
    lab.list_as_rke(&HOSTS, "");
    lab.follow("guides/leaving-rke.md");
}

#[test]
fn leaving_systemd() {
    Lab::with_kubesprays_cluster("https", &HOSTS).follow("guides/leaving-systemd.md");
}

#[test]
fn leaving_plain_http() {
    Lab::with_kubesprays_cluster("http", &HOSTS).follow("guides/leaving-plain-http.md");
}

#[test]
fn leaving_quorate() {
    running(1, &[1], "").follow("guides/leaving-quorate.md");
}
