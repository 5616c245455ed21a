//! Changes of minor version, under a client that writes.

mod full;

use crate::support::{Lab, Writer};

const HOSTS: [usize; 3] = [1, 2, 3];

impl Lab {
    /// Writes a `cluster.yml` that asks for the release in this fact.
    fn ask_for(&self, fact: &str, hosts: &[usize], settings: &str) {
        let version = |fact| format!("version: {}", self.fact(fact));
        self.write_file(&self.file(hosts, settings).replace(&version("ETCD_VERSION"), &version(fact)));
    }

    /// What a host's member replies to a plain request.
    fn get(&self, host: usize, path: &str, more: &str) -> String {
        let keys =
            "--cacert cluster.quorate/ca.pem --cert cluster.quorate/admin.pem --key cluster.quorate/admin-key.pem";
        self.shell(&format!("curl -fsS --noproxy '*' {keys} {more} https://{}:2379{path}", self.address(host)))
            .ok()
            .stdout
    }

    /// Every member runs the release in this fact, and the cluster's version is of its line.
    #[track_caller]
    fn assert_runs(&self, fact: &str, hosts: &[usize]) {
        let release = self.fact(fact);
        let line = release.rsplit_once('.').unwrap().0;
        for host in hosts {
            let versions: serde_json::Value = serde_json::from_str(&self.get(*host, "/version", "")).unwrap();
            assert_eq!(versions["etcdserver"], release);
            crate::support::eventually("the cluster's version follows", || {
                self.get(*host, "/version", "").contains(&format!("\"etcdcluster\":\"{line}.0\""))
            });
        }
    }

    fn snapshots_called(&self, label: &str) -> usize {
        self.quorate(&["snapshot", "list"]).ok().stdout.lines().filter(|line| line.contains(label)).count()
    }
}

#[test]
fn a_cluster_goes_back_a_version_and_up_again() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    let lease = lab.etcdctl("lease grant 3600").ok().stdout.split(' ').nth(1).unwrap().to_owned();
    lab.etcdctl(&format!("put leased 1 --lease {lease}")).ok();

    lab.ask_for("ETCD_OLDER_MINOR", &HOSTS, "");
    lab.quorate(&["up"]).exits(3).says("every member would stop").says("--allow downgrade");
    lab.quorate(&["up", "--allow", "downgrade"]).ok().never_says("warning");
    lab.assert_runs("ETCD_OLDER_MINOR", &HOSTS);
    writer.assert_none_lost(&lab);

    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    assert!(lab.get(1, "/version", "").contains("\"etcdcluster\":\"3.5.0\""), "the run didn't wait for the version");
    lab.assert_runs("ETCD_VERSION", &HOSTS);
    lab.assert_whole(&writer, &HOSTS);
    lab.etcdctl(&format!("lease timetolive {lease} --keys")).ok().says("leased");
    assert_eq!((lab.snapshots_called("before-downgrade"), lab.snapshots_called("before-upgrade")), (1, 1));
}
