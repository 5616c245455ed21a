//! One test for each page, which starts from what the page takes for granted.

use crate::support::Lab;

const HOSTS: [usize; 3] = [1, 2, 3];

/// A lab in which these hosts are a cluster.
fn running(hosts: usize, members: &[usize], settings: &str) -> Lab {
    let lab = Lab::up(hosts);
    lab.list(members, settings);
    let lab = as_prod(lab);
    lab.cli("up").ok();
    lab
}

fn as_prod(lab: Lab) -> Lab {
    lab.write_file(&format!("cluster_name: prod\n{}", lab.read("cluster.yml")));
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
    let lab = as_prod(Lab::up_with(3, &[("LAB_INIT", "systemd"), ("LAB_SUITE", "bookworm")]));
    for host in HOSTS {
        lab.on(host, "echo 'lab ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab");
    }
    lab.cli("up").ok();
    lab.follow("guides/patching-hosts.md");
}

#[test]
fn teams() {
    let lab = as_prod(Lab::up(3));
    lab.shell(
        r#"ssh-keygen -q -t ed25519 -N '' -C '' -f second
        printf 'operators:\n  - {name: first, key: %s}\n' "$(cut -d' ' -f1,2 ~/.ssh/id_ed25519.pub)" >>cluster.yml
        printf '  - {name: second, key: %s}\n' "$(cut -d' ' -f1,2 second.pub)" >>cluster.yml
        git init -q --bare origin; git init -q; git remote add origin ./origin; git config push.default current
        git config user.name first; git config user.email first@example.com"#,
    )
    .ok();
    lab.follow("guides/teams.md");
}

#[test]
fn undoing_a_delete() {
    running(1, &[1], "backup_config: {interval_hours: 12}").follow("guides/undo-delete.md");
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
    as_prod(lab).follow("guides/leaving-rke.md");
}

#[test]
fn leaving_systemd() {
    as_prod(Lab::with_kubesprays_cluster("https", &HOSTS)).follow("guides/leaving-systemd.md");
}

#[test]
fn leaving_plain_http() {
    as_prod(Lab::with_kubesprays_cluster("http", &HOSTS)).follow("guides/leaving-plain-http.md");
}

#[test]
fn leaving_quorate() {
    running(1, &[1], "").follow("guides/leaving-quorate.md");
}
