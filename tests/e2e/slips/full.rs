//! The rarer slips, and the last copy of data under each command that replaces it.

use rustix::process::Signal;

use crate::support::{Lab, Writer, eventually};

#[test]
fn a_second_file_never_takes_production_over() {
    let lab = Lab::up(2);
    lab.write_file(&format!("cluster_name: prod\n{}", lab.file(&[1], "")));
    lab.quorate(&["up"]).ok();
    let running = lab.incarnations(&[1]);
    let ports = "client_port: 2479\npeer_port: 2480";
    lab.write("events.yml", &format!("cluster_name: events\nprefix_path: /srv/events\n{}", lab.file(&[1], ports)));
    for command in ["up", "adopt", "remove"] {
        let refusal = lab.quorate(&[command, "--yes", "--config", "events.yml"]).exits(3);
        refusal.says("prod").never_says("quorate adopt");
    }
    assert_eq!(lab.incarnations(&[1]), running);

    // A file with no description shows whose it is by the members in it.
    lab.write("other.yml", &lab.file(&[2], ""));
    lab.quorate(&["up", "--config", "other.yml"]).ok();
    lab.shell(
        "eval \"$(\"$QUORATE\" env --config other.yml)\"
         etcdctl user add root --no-password; etcdctl user grant-role root root; etcdctl auth enable
         etcdctl snapshot save theirs.db",
    )
    .ok();
    let refusal = lab.quorate(&["snapshot", "restore", "theirs.db", "--yes"]).exits(3);
    refusal.says(lab.address(2)).says("authentication will be on").says("Nothing was changed");
    lab.quorate(&["snapshot", "restore", "theirs.db", "--yes", "--allow", "other-cluster"]).ok();
    lab.etcdctl("auth status").ok().says("true");
}

#[test]
fn an_old_checkout_takes_no_release_back() {
    let lab = Lab::up(1);
    let new = lab.file(&[1], "");
    lab.write_file(&new.replace(lab.fact("ETCD_VERSION"), lab.fact("ETCD_OLDER_PATCH")));
    lab.quorate(&["up"]).ok();
    lab.copy_folder("old");
    lab.write_file(&new);
    lab.quorate(&["up"]).ok();
    let running = lab.incarnations(&[1]);
    lab.quorate_in("old", "up --yes").exits(3).says("changed the image to");
    lab.write("old/cluster.yml", &new);
    lab.quorate_in("old", "up").ok().says("Nothing to change");
    assert_eq!(lab.incarnations(&[1]), running);
}

#[test]
fn every_acknowledged_write_outlives_a_restore_and_a_removal() {
    let lab = Lab::up(3);
    lab.quorate(&["up"]).ok();
    lab.quorate(&["snapshot", "save", "--name", "empty"]).ok();
    let writer = Writer::start(&lab);
    eventually("the client has written a while", || writer.acknowledged() > 20);
    lab.quorate(&["snapshot", "restore", "empty", "--yes"]).ok();
    writer.pause();
    let keys = || lab.etcdctl("get --prefix /writer/ --keys-only").ok().stdout;
    let after = keys();
    lab.quorate(&["snapshot", "restore", &lab.snapshot_named("before-restore"), "--yes"]).ok();
    let before = keys();
    let mut numbers: Vec<usize> =
        (before + &after).lines().filter_map(|key| key.rsplit('/').next()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers.dedup();
    assert!(numbers.starts_with(&(0..writer.acknowledged()).collect::<Vec<_>>()), "{numbers:?}");

    // A restore that was killed while it tidied doesn't pass for a later one of the same snapshot.
    let run = lab.start(&["snapshot", "restore", "empty", "--yes", "-v"]);
    run.expect("begin: empty the folder");
    run.signal(Signal::KILL);
    lab.await_unlocked();
    lab.etcdctl("put /later 1").ok();
    lab.quorate(&["snapshot", "restore", "empty", "--yes"]).ok().says("The snapshot is restored");
    assert_eq!(lab.etcdctl("get /later").ok().stdout, "");

    lab.etcdctl("put /last 1").ok();
    lab.hosts().for_each(|host| drop(lab.on(host, "docker stop etcd")));
    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1, 2, 3]);
    lab.list(&[1], "");
    lab.quorate(&["snapshot", "restore", &lab.snapshot_named("before-remove"), "--yes"]).ok();
    assert_eq!(lab.etcdctl("get /last").ok().stdout, "/last\n1\n");
}

#[test]
fn a_second_cluster_on_hosts_that_were_dropped_is_named_and_saved() {
    let lab = Lab::up(3);
    lab.quorate(&["up"]).ok();
    for host in [2, 3] {
        lab.host("off", host);
    }
    lab.list(&[1], "");
    lab.quorate(&["recover", "--yes", "--gone", "etcd-h2,etcd-h3"]).ok();
    lab.quorate(&["status"]).ok();
    lab.revive_the_old_cluster(&[2, 3]);
    lab.quorate(&["up", "--yes"]).ok();
    lab.assert_cleared(&[2, 3]);
    lab.quorate(&["snapshot", "restore", &lab.snapshot_named("second-cluster"), "--yes"]).ok();
    lab.etcdctl("get /old-cluster").ok().says("/old-cluster");
}

#[test]
fn recover_passes_over_a_copy_that_wont_open() {
    let lab = Lab::up(2);
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put /kept 1").ok();
    lab.etcdctl("endpoint health").ok();
    // Frozen, neither can append to its log while the other stops.
    for command in ["docker pause etcd", "docker kill etcd"] {
        lab.hosts().for_each(|host| drop(lab.on(host, command)));
    }
    lab.on(1, "find /var/lib/etcd -path '*/snap/db' -exec dd if=/dev/urandom of={} bs=4096 count=4 conv=notrunc ';'");
    lab.quorate(&["recover", "--yes"]).ok().says("saving the data of etcd-h2: from a copy of its data");
    assert_eq!(lab.etcdctl("get /kept").ok().stdout, "/kept\n1\n");
}
