//! A scheduler on a host where things go wrong.

use std::time::Duration;

use rustix::process::Signal;

use crate::schedule::{FOLDER, await_error, await_more, scheduler, status, taken};
use crate::support::{Lab, eventually};

#[test]
fn nothing_is_deleted_while_snapshots_fail_and_they_go_on_afterwards() {
    let lab = Lab::up(1);
    lab.on(1, &format!("mkdir -p {FOLDER}; mount -t tmpfs -o size=300m small {FOLDER}"));
    lab.list(&[1], "creation: 1s\nretention: 4s");
    lab.quorate(&["up"]).ok();
    let first = scheduler(&lab, 1);
    await_more(&lab, 1, 3);

    lab.on(1, "docker stop etcd");
    await_error(&lab, "snapshot");
    let kept = taken(&lab, 1);
    eventually("a snapshot is overdue", || status(&lab)["overdue"] == true);
    lab.quorate(&["status"]).exits(1).says("is overdue").says("etcd-h1: the last snapshot failed");
    assert!(kept.len() > 1 && taken(&lab, 1) == kept, "{kept:?}");

    lab.on(1, &format!("fallocate -l 60M {FOLDER}/ballast; docker start etcd"));
    await_error(&lab, &format!("{FOLDER} has 2"));
    assert_eq!(taken(&lab, 1), kept);
    lab.on(1, &format!("rm {FOLDER}/ballast"));
    eventually("the old ones go", || !taken(&lab, 1).iter().any(|name| kept.contains(name)));
    lab.quorate(&["status"]).ok().never_says("failed").never_says("overdue");

    for lost in ["/etc/quorate/*", "/etc/quorate"] {
        lab.on(1, &format!("rm -r {lost}"));
        await_error(&lab, "keys");
        lab.quorate(&["up"]).ok();
        await_more(&lab, 1, 1);
    }
    assert_eq!(scheduler(&lab, 1), first);
}

#[test]
fn a_scheduler_that_is_stopped_or_loses_its_folder_goes_on_where_it_was() {
    let lab = Lab::up(1);
    lab.on(1, "docker import - quorate-test:0 < <(head -c 1024 /dev/zero); docker create --network none --name quorate-snapshots quorate-test:0 x");
    lab.list(&[1], "backup_config: {interval_hours: 1}");
    lab.quorate(&["up"]).exits(1).says("that Quorate didn't make").says("Nothing was changed");
    lab.on(1, "docker rm quorate-snapshots");
    lab.quorate(&["up"]).ok();
    eventually("the first snapshot comes at once", || !status(&lab)["last_snapshot"].is_null());
    let (first, kept) = (scheduler(&lab, 1), taken(&lab, 1));

    // Docker would have to kill one that took no notice of SIGTERM.
    assert_eq!(lab.on(1, "docker stop quorate-snapshots >/dev/null; docker wait quorate-snapshots"), "0");
    lab.quorate(&["status"]).exits(1).says("no snapshot scheduler runs for etcd-h1").says("s ago, scheduled-etcd-h1-");
    assert_eq!(lab.up_as_planned(&[]), ["schedule etcd-h1"]);
    lab.on(1, "docker pause quorate-snapshots");
    assert_eq!(lab.up_as_planned(&[]), ["schedule etcd-h1"]);
    assert_eq!((scheduler(&lab, 1), taken(&lab, 1)), (first.clone(), kept));

    lab.on(1, &format!("rm -r {FOLDER}"));
    eventually("the folder is back, with a snapshot", || taken(&lab, 1).len() == 1);
    assert_eq!(scheduler(&lab, 1), first);
}

#[test]
fn a_change_that_is_killed_leaves_a_scheduler_running() {
    let lab = Lab::up(1);
    let list = |retention: u64| lab.list(&[1], &format!("backup_config: {{interval: 1s, retention: {retention}}}"));
    list(1);
    lab.quorate(&["up"]).ok();
    // Each round is killed a little later after the new container appears.
    for round in 0..8 {
        list(round + 2);
        let watch = lab.start_on(1, "until docker ps -a | grep -q quorate-snapshots- || ((SECONDS > 20)); do :; done");
        let up = lab.start(&["up"]);
        watch.finish().ok();
        std::thread::sleep(Duration::from_millis(round * 60));
        up.signal(Signal::KILL);
        up.finish();
        assert_ne!(lab.on(1, "docker ps -q --filter name=quorate-snapshots"), "", "round {round}");
        await_more(&lab, 1, 1);
        // Odd rounds leave the half-done change to one with other settings.
        if round % 2 == 0 {
            lab.quorate(&["up"]).ok();
            scheduler(&lab, 1);
        }
    }
    lab.quorate(&["up"]).ok();
    scheduler(&lab, 1);
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
}

#[test]
fn a_scheduler_follows_a_restore() {
    let lab = Lab::up(1);
    lab.list(&[1], "backup_config: {interval: 1s, retention: 500}");
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put greeting before").ok();
    await_more(&lab, 1, 2);
    let (first, name) = (scheduler(&lab, 1), taken(&lab, 1).pop().unwrap());
    lab.etcdctl("put greeting after").ok();
    lab.quorate(&["snapshot", "restore", name.trim_end_matches(".db"), "--yes"]).ok();
    lab.etcdctl("get greeting").ok().says("before");
    lab.etcdctl("put greeting since-the-restore").ok();
    await_more(&lab, 1, 2);
    lab.on(1, &format!("grep -q since-the-restore {FOLDER}/{}", taken(&lab, 1).pop().unwrap()));
    assert_eq!(scheduler(&lab, 1), first);
}

#[test]
fn with_etcds_authentication_on_only_a_host_with_no_client_key_needs_new_keys() {
    let lab = Lab::up(1);
    lab.list(&[1], "backup_config: {interval: 1s}");
    lab.quorate(&["up"]).ok();
    for command in ["role add root", "user add root:pw", "user grant-role root root", "auth enable"] {
        lab.etcdctl(command).ok();
    }
    await_more(&lab, 1, 2);
    lab.on(1, "rm /etc/quorate/*/keys/client*.pem");
    await_error(&lab, "snapshot");
    lab.quorate(&["cert", "rotate"]).ok();
    await_more(&lab, 1, 2);
}
