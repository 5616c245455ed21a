//! Taking over clusters that run already.

mod full;
mod rke;

use crate::support::{Lab, Writer, eventually};

const HOSTS: [usize; 3] = [1, 2, 3];

impl Lab {
    /// The cluster's id and its members', as `kube-node` sees them.
    fn ids(&self, hosts: &[usize]) -> (u64, Vec<u64>) {
        let list = self.as_kube_node(hosts, "member list -w json").ok().json();
        let members = list["members"].as_array().unwrap().iter().map(|member| member["ID"].as_u64().unwrap());
        (list["header"]["cluster_id"].as_u64().unwrap(), members.collect())
    }

    fn etcd_command(&self, host: usize) -> String {
        self.on(host, "docker inspect etcd --format '{{.Config.Image}} {{.Config.Cmd}} {{.Config.Env}}'")
    }

    /// An RKE file, with a worker that is never dialled and these lines under `services.etcd`.
    pub fn list_as_rke(&self, hosts: &[usize], settings: &str) {
        let file = self.file(hosts, settings).replace(", user:", ", role: [controlplane, etcd], user:");
        let file = file.replace(&format!("    version: {}\n", self.fact("ETCD_VERSION")), "");
        self.write_file(&format!("{file}  kube-api: {{pod_security_policy: false}}\nnetwork: {{plugin: canal}}\n"));
    }
}

fn writer_as_kube_node(lab: &Lab) -> Writer {
    let writer = Writer::with(lab, &["rke"]);
    eventually("a write is acknowledged", || writer.acknowledged() > 0);
    writer
}

#[test]
fn rkes_cluster_is_adopted_under_load_then_grown_shrunk_and_upgraded() {
    let lab = Lab::up(4);
    lab.found_as_rke(&HOSTS, "ETCD_OLDER_MINOR", rke::TIMEOUTS);
    lab.list_as_rke(&HOSTS, "");
    let writer = writer_as_kube_node(&lab);
    let theirs = || {
        let files =
            lab.on(1, "cd /etc/kubernetes; find . -type f -exec stat -c '%n %a %u %Y' {} + -exec cksum {} + | sort");
        (files, lab.read("cluster.rkestate"))
    };
    let (ids, files, started) = (lab.ids(&HOSTS), theirs(), lab.incarnations(&HOSTS));

    lab.quorate(&["up"]).exits(3).says("quorate adopt");
    let preview = lab.quorate(&["adopt", "--dry-run"]).ok().says("copied from cluster.rkestate");
    preview.says("election-timeout=5000").says("`rke up` or `rke remove`").never_says("PRIVATE KEY");
    lab.quorate(&["adopt"]).exits(3).says("--yes");
    assert_eq!(lab.incarnations(&HOSTS), started);

    let steps = lab.quorate(&["adopt", "--yes", "--output", "json"]).ok().steps();
    assert!(steps[0].starts_with("snapshot "), "{steps:?}");
    assert_eq!((lab.ids(&HOSTS), theirs()), (ids.clone(), files.clone()));
    let command = lab.etcd_command(2);
    for kept in [lab.fact("ETCD_OLDER_MINOR"), "--election-timeout=5000", rke::CIPHERS, "/etc/quorate/"] {
        assert!(command.contains(kept), "{kept} isn't in {command}");
    }
    writer.assert_none_lost(&lab);
    lab.assert_members(&HOSTS);
    lab.quorate(&["status"]).ok().never_says("adopt");

    lab.list_as_rke(&[1, 2, 3, 4], "");
    assert_eq!(lab.up_as_planned(&[]), ["join etcd-h4"]);
    lab.as_kube_node(&[4], "endpoint health").ok();
    lab.list_as_rke(&[2, 3, 4], "");
    lab.quorate(&["up", "--yes"]).ok();
    lab.list_as_rke(&[2, 3, 4], &format!("version: '{}'", lab.fact("ETCD_VERSION")));
    lab.quorate(&["up"]).ok();
    assert!(lab.statuses().iter().all(|status| status["version"] == lab.fact("ETCD_VERSION")));
    lab.assert_whole(&writer, &[2, 3, 4]);
    assert_eq!((lab.ids(&[2, 3, 4]).0, theirs(), writer.failed()), (ids.0, files, 0));
}
