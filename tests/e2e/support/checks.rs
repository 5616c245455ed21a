//! Checks on a cluster, made with etcdctl and on the hosts rather than with Quorate's own eyes.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Lab, Output, eventually};

fn steps(report: &Value) -> Vec<String> {
    let steps = report["steps"].as_array().unwrap().iter();
    steps.map(|step| format!("{} {}", step["action"].as_str().unwrap(), step["member"].as_str().unwrap())).collect()
}

impl Output {
    /// The steps of a JSON report, each as `action member`.
    pub fn steps(&self) -> Vec<String> {
        steps(&self.json())
    }
}

impl Lab {
    /// Runs `plan` and then `up`, and checks that the prediction came true. Returns the steps.
    #[track_caller]
    pub fn up_as_planned(&self, flags: &[&str]) -> Vec<String> {
        let run = |command| self.quorate(&[&[command, "--yes", "--output", "json"], flags].concat()).ok().steps();
        let (planned, done) = (run("plan"), run("up"));
        // An election may come between the two, and with it another order.
        let sorted = |steps: &[String]| {
            let mut steps: Vec<_> = steps.iter().filter(|step| !step.starts_with("lead ")).cloned().collect();
            steps.sort();
            steps
        };
        assert_eq!(sorted(&planned), sorted(&done), "planned {planned:?}, did {done:?}");
        done
    }

    /// Each host's container, by id and start time. It changes when a member restarts.
    pub fn incarnations(&self, hosts: &[usize]) -> Vec<String> {
        hosts.iter().map(|host| self.on(*host, "docker inspect etcd --format '{{.Id}} {{.State.StartedAt}}'")).collect()
    }

    /// What each member says of itself.
    #[track_caller]
    pub fn statuses(&self) -> Vec<Value> {
        let endpoints = self.etcdctl("endpoint status -w json").ok().json();
        endpoints.as_array().unwrap().iter().map(|endpoint| endpoint["Status"].clone()).collect()
    }

    /// The number of the host that leads.
    pub fn leader(&self) -> usize {
        let id = &self.statuses()[0]["leader"];
        let members = self.etcdctl("member list -w json").ok().json();
        let leader = members["members"].as_array().unwrap().iter().find(|member| member["ID"] == *id).unwrap();
        leader["name"].as_str().unwrap().strip_prefix("etcd-h").unwrap().parse().unwrap()
    }

    /// Just these hosts are voters of one cluster, with equal data, and have nothing left over.
    #[track_caller]
    pub fn assert_members(&self, hosts: &[usize]) {
        let list = self.etcdctl("member list -w json").ok().json();
        let members = list["members"].as_array().unwrap();
        let voters = members.iter().filter(|member| member["isLearner"].is_null());
        let names: BTreeSet<_> = voters.map(|member| member["name"].as_str().unwrap_or_default().to_owned()).collect();
        assert_eq!(names, hosts.iter().map(|host| format!("etcd-h{host}")).collect(), "{list}");
        assert_eq!(members.len(), hosts.len(), "{list}");

        // A linearizable read on each member brings it up to the revision that is hashed.
        let revision = self.etcdctl("get any -w json").ok().json()["header"]["revision"].clone();
        self.etcdctl("endpoint health").ok();
        let hashes = self.etcdctl(&format!("endpoint hashkv --rev {revision} -w json")).ok().json();
        let hashes: Vec<_> = hashes
            .as_array()
            .unwrap()
            .iter()
            .map(|it| (&it["HashKV"]["header"]["cluster_id"], &it["HashKV"]["hash"]))
            .collect();
        assert_eq!(hashes.len(), hosts.len());
        assert!(hashes.iter().all(|hash| *hash == hashes[0]), "the members differ: {hashes:?}");

        for host in hosts {
            let scheduler = if self.is_scheduling() { "\nquorate-snapshots running" } else { "" };
            self.assert_containers(*host, &format!("etcd running{scheduler}"));
            assert_eq!(self.on(*host, "docker inspect etcd --format '{{.HostConfig.RestartPolicy.Name}}'"), "always");
            let lives = self.on(*host, "{ find /var/lib/etcd -type f -path '*/member/*' 2>/dev/null || true; } | sed 's|/member/.*||' | sort -u");
            assert!(lives.lines().count() <= 1, "h{host} has the data of several lives: {lives}");
        }
        assert_eq!(self.quorate(&["plan", "--output", "json"]).ok().steps(), [""; 0]);
    }

    /// These hosts have no container, key or data of Quorate's.
    #[track_caller]
    pub fn assert_cleared(&self, hosts: &[usize]) {
        for host in hosts {
            self.assert_containers(*host, "");
            assert_eq!(
                self.on(*host, "find /etc/quorate /var/lib/etcd -mindepth 2 2>/dev/null || true"),
                "",
                "left on h{host}"
            );
        }
    }

    /// Whether the file sets a schedule, or leaves the default on.
    fn is_scheduling(&self) -> bool {
        let file = self.read("cluster.yml");
        !file.contains("snapshot: false") && !file.contains("enabled: false")
    }

    #[track_caller]
    fn assert_containers(&self, host: usize, expected: &str) {
        let untagged = "docker images -f dangling=true --format '{{.Size}}' | sed -n '/^0B$/p'";
        let containers = "docker ps -a --format '{{.Names}} {{.State}}' | sort";
        let list = || self.on(host, &format!("{containers}; docker images -q quorate-empty; {untagged}"));
        // Docker deletes the lock of a killed run by itself, a moment later.
        eventually("no lock is running", || !list().contains("quorate-lock r"));
        assert_eq!(list(), expected, "the containers on h{host}");
    }
}
