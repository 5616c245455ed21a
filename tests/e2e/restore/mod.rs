//! Restores and recoveries.

mod full;

use serde_json::Value;

use crate::support::{Lab, Writer, eventually};

impl Lab {
    /// Puts keys of several kinds, two of them on a lease.
    fn put_samples(&self) {
        let lease = self.etcdctl("lease grant 7200").ok().stdout.split(' ').nth(1).unwrap().to_owned();
        self.shell(&format!(
            "eval \"$(\"$QUORATE\" env)\"; etcdctl put /plain 1; etcdctl put /plain 2; etcdctl put /empty ''
             head -c 100000 /dev/urandom | etcdctl put /bytes
             etcdctl put --lease {lease} /leased/a a; etcdctl put --lease {lease} /leased/b b"
        ))
        .ok();
    }

    /// Every key with its value, revisions and lease, and every lease.
    fn contents(&self) -> (Value, Vec<String>) {
        let keys = self.etcdctl("get --prefix '' -w json").ok().json()["kvs"].clone();
        assert!(keys.as_array().is_some_and(|keys| keys.len() >= 5), "{keys}");
        let mut leases: Vec<_> = self.etcdctl("lease list").ok().stdout.lines().map(str::to_owned).collect();
        leases.sort();
        (keys, leases)
    }

    pub fn revision(&self) -> u64 {
        self.etcdctl("get any -w json").ok().json()["header"]["revision"].as_u64().unwrap()
    }

    fn save_with_etcdctl(&self, file: &str) {
        let first = "eval \"$(\"$QUORATE\" env)\"; export ETCDCTL_ENDPOINTS=${ETCDCTL_ENDPOINTS%%,*}";
        self.shell(&format!("{first}; etcdctl snapshot save {file}")).ok();
    }

    /// Boots hosts that a recovery gave up, and writes through their old cluster. No verdict may pass that.
    pub fn revive_the_old_cluster(&self, hosts: &[usize]) {
        for host in hosts {
            self.host("boot", *host);
        }
        eventually("the old cluster has a quorum", || {
            self.start_on(hosts[0], "docker exec etcd etcdctl put /old-cluster 1").finish().code == Some(0)
        });
        for command in ["status", "doctor"] {
            self.quorate(&[command]).exits(1).says("second cluster");
        }
    }

    pub fn snapshot_named(&self, prefix: &str) -> String {
        // It exits with 1 while a host is down.
        let list = self.quorate(&["snapshot", "list", "--output", "json"]).json();
        let names = list["snapshots"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        names
            .filter(|name| name.starts_with(prefix))
            .max()
            .unwrap_or_else(|| panic!("no {prefix} in {list}"))
            .to_owned()
    }
}

#[test]
fn a_snapshot_replaces_the_data_and_a_bad_one_touches_nothing() {
    let lab = Lab::up(3);
    lab.list(&[1, 2], "");
    lab.quorate(&["up"]).ok();
    lab.put_samples();
    lab.save_with_etcdctl("theirs.db");
    let saved = lab.contents();
    lab.etcdctl("put /later 1").ok();
    let (later, revision, running) = (lab.contents(), lab.revision(), lab.incarnations(&[1, 2]));

    let bytes = std::fs::read(lab.path("theirs.db")).unwrap();
    let mut flipped = bytes.clone();
    flipped[bytes.len() / 2] ^= 1;
    for (name, bytes) in [("cut.db", &bytes[..bytes.len() - 4096]), ("flipped.db", &flipped)] {
        std::fs::write(lab.path(name), bytes).unwrap();
        lab.quorate(&["snapshot", "restore", name, "--yes"]).exits(2).says(name).says("Nothing was changed");
    }
    lab.quorate(&["snapshot", "restore", "theirs.db"]).exits(3).says("This replaces all data").says("--yes");
    lab.quorate(&["recover", "--yes"]).exits(3).says("has a quorum");

    lab.list(&[1, 2, 3], "");
    lab.on(3, "mkdir -p /var/lib/etcd; mount -t tmpfs -o size=20m tmpfs /var/lib/etcd");
    lab.quorate(&["snapshot", "restore", "theirs.db", "--yes"]).exits(3).says("too full").says("Nothing was changed");
    lab.assert_cleared(&[3]);
    lab.on(3, "umount /var/lib/etcd");
    assert_eq!(lab.incarnations(&[1, 2]), running);

    lab.list(&[1, 2], "extra_args: {log-outputs: /none/etcd.log}");
    let failed = lab.quorate(&["snapshot", "restore", "theirs.db", "--yes"]).exits(1);
    failed.says("never formed").says("/none/etcd.log").says("the old data was put back, and the cluster serves it");
    lab.list(&[1, 2], "");
    lab.assert_members(&[1, 2]);
    assert_eq!(lab.contents(), later);

    lab.list(&[3], "uid: 1500\ngid: 1500");
    let restore = ["etcd", "snapshot-restore", "-name", "theirs.db", "--yes", "--allow", "drop-majority"];
    lab.quorate(&restore).ok().says("The endpoints changed");
    lab.assert_members(&[3]);
    lab.assert_cleared(&[1, 2]);
    assert_eq!(lab.contents(), saved);
    assert!(lab.revision() > revision + 100_000_000);
    lab.etcdctl(&format!("watch --rev {revision} /plain")).says("compacted");

    lab.shell("cp cluster.quorate/state.json old-state.json").ok();
    lab.quorate(&["snapshot", "restore", &lab.snapshot_named("before-restore"), "--yes"]).ok();
    lab.shell("cp old-state.json cluster.quorate/state.json").ok();
    lab.quorate(&["status"]).ok();
    lab.quorate(&["up"]).ok().says("Nothing to change");
    assert_eq!(lab.contents(), later);
    lab.quorate(&["remove", "--yes"]).ok().says("saved the snapshot before-remove");
    lab.quorate(&["snapshot", "verify", &lab.snapshot_named("before-remove")]).ok();
}

#[test]
fn recover_keeps_what_the_survivor_had_when_two_of_three_are_lost() {
    let lab = Lab::up(3);
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    eventually("the client has written a while", || writer.acknowledged() > 60);
    // Nothing is acknowledged without both of the two that are left, so the survivor has it all in its log.
    let leader = lab.leader();
    let (first, survivor) = (leader % 3 + 1, (leader + 1) % 3 + 1);
    lab.host("off", first);
    let before = writer.acknowledged();
    eventually("two members take writes", || writer.acknowledged() > before + 30);
    lab.host("off", leader);
    lab.host("off", survivor);
    writer.pause();
    lab.host("boot", survivor);

    let gone = format!("etcd-h{first},etcd-h{leader}");
    let output = lab.quorate(&["recover", "--yes", "--gone", &gone]).ok();
    output
        .says(&format!("a copy of etcd-h{survivor}'s data"))
        .says(&format!("take https://{}:2379 out", lab.address(first)));
    writer.resume();
    writer.assert_none_lost(&lab);
    writer.pause();

    // The two come back as their old cluster, and are turned into members of the new one.
    lab.revive_the_old_cluster(&[first, leader]);
    lab.quorate(&["up"]).ok();
    writer.resume();
    writer.assert_none_lost(&lab);
    lab.assert_members(&[1, 2, 3]);
    assert_eq!(lab.etcdctl("get /old-cluster").ok().stdout, "");
    let saved = format!("cluster.quorate/snapshots/{}.db", lab.snapshot_named("second-cluster"));
    lab.shell(&format!("grep -q /old-cluster {saved}")).ok();
}
