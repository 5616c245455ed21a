//! Upgrades to the newest release that the lab has, and the way back. With no `LAB_ETCD_DIR`, that is one of 3.5.

use super::{HOSTS, kill_at};
use crate::support::{Lab, Writer, eventually};

/// Writes a file that asks for this release, by way of the lab's other ones.
fn ask_for(lab: &Lab, release: &str, settings: &str) {
    let steps = lab.releases().join(", ");
    let file = lab.file(&HOSTS, &format!("upgrade_images: [{steps}]\n{settings}"));
    lab.write_file(&file.replace(&format!("version: {}", lab.fact("ETCD_VERSION")), &format!("version: {release}")));
}

#[track_caller]
fn assert_all_run(lab: &Lab, release: &str) {
    assert!(lab.statuses().iter().all(|status| status["version"] == release));
    let line = format!("\"etcdcluster\":\"{}.0\"", release.rsplit_once('.').unwrap().0);
    for host in HOSTS {
        eventually("the cluster's version follows", || lab.get(host, "/version", "").contains(&line));
        assert!(!lab.on(host, "docker inspect etcd --format '{{.Config.Cmd}}'").contains("--snapshot-count=1 "));
    }
    lab.quorate(&["status"]).ok().never_says("unfinished");
}

#[test]
fn one_edit_takes_a_quiet_cluster_from_3_4_to_the_newest() {
    let lab = Lab::up(3);
    let releases = lab.releases();
    ask_for(&lab, &releases[0], "");
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put greeting hello").ok();
    ask_for(&lab, releases.last().unwrap(), "");
    lab.up_as_planned(&[]);
    assert_all_run(&lab, releases.last().unwrap());
    assert_eq!(lab.etcdctl("get greeting --print-value-only").ok().stdout, "hello\n");
    assert_eq!(lab.snapshots_called("before-upgrade"), releases.len() - 1);

    // A leader that still had the old log would send it to a joiner, entry by entry.
    lab.quorate(&["up", "--replace", "h2"]).ok();
    lab.assert_members(&HOSTS);
}

#[test]
fn one_edit_takes_a_busy_cluster_to_the_newest_and_it_goes_back_minor_by_minor() {
    let lab = Lab::up(3);
    let releases = lab.releases();
    ask_for(&lab, &releases[0], "");
    lab.quorate(&["up"]).ok();
    let writers = [(); 8].map(|()| Writer::start(&lab));
    let assert_whole_on = |release: &str| {
        assert_all_run(&lab, release);
        for writer in &writers {
            writer.assert_none_lost(&lab);
            assert_eq!(writer.failed(), 0);
        }
    };
    ask_for(&lab, releases.last().unwrap(), "");
    lab.quorate(&["up"]).ok();
    assert_whole_on(releases.last().unwrap());

    let allow = ["--allow", "downgrade"];
    for older in releases[1..].iter().rev().skip(1) {
        ask_for(&lab, older, "");
        lab.quorate(&["up"]).exits(3).says("--allow downgrade");
        kill_at(&lab, &allow, "its image becomes", "done: delete the container etcd-previous", 1);
        lab.quorate(&["status"]).exits(1).says(&format!("the downgrade to etcd {} is unfinished", &older[..3]));
        lab.quorate(&["up", "--allow", "downgrade"]).ok();
        assert_whole_on(older);
    }
    lab.assert_members(&HOSTS);
    println!("{} writes were acknowledged", writers.iter().map(Writer::acknowledged).sum::<usize>());
}

#[test]
fn a_cluster_with_an_old_raft_snapshot_and_v2_requests_after_it_goes_up_minor_by_minor() {
    let lab = Lab::up(3);
    let releases = lab.releases().split_off(1);
    ask_for(&lab, &releases[0], "extra_args: {enable-v2: true, snapshot-count: 20}");
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    eventually("each member has a Raft snapshot", || {
        HOSTS.iter().all(|host| !lab.on(*host, "find /var/lib/etcd -name '*.snap'").is_empty())
    });
    let with_v2 = || {
        ask_for(&lab, &releases[0], "extra_args: {enable-v2: true}");
        lab.quorate(&["up"]).ok();
    };
    with_v2();
    lab.get(1, "/v2/keys/flannel", "-X PUT -d value=1");

    if let Some(next) = releases.get(1) {
        ask_for(&lab, next, "");
        lab.quorate(&["up"]).exits(3).says("the v2 store holds keys").says("Nothing was changed");
        // With the v2 API off, only the first member's trial can find them.
        ask_for(&lab, &releases[0], "");
        lab.quorate(&["up"]).ok();
        ask_for(&lab, next, "");
        let failed = lab.quorate(&["up"]).exits(1).says("detected disallowed").says("was rolled back");
        failed.says("`enable-v2: true`").says("its log is kept in");
        lab.shell("grep -q 'detected disallowed' cluster.quorate/logs/*.log").ok();
        lab.quorate(&["status"]).ok().says("unfinished");
        with_v2();
    }
    lab.get(1, "/v2/keys/flannel", "-X DELETE");
    lab.get(2, "/v2/keys/?quorum=true", "");

    for release in &releases[1..] {
        ask_for(&lab, release, "");
        lab.quorate(&["up"]).ok();
        assert_all_run(&lab, release);
    }
    lab.assert_whole(&writer, &HOSTS);
    assert_eq!(writer.failed(), 0);
}
