//! What Podman does in another way than Docker.

use rustix::process::Signal;

use crate::access::kit::{assert_diagnosis, configure_sshd, list_with, put};
use crate::support::{Lab, Writer, eventually};

fn up(hosts: usize) -> Lab {
    Lab::up_with(hosts, &[("LAB_ENGINE", "podman")])
}

fn is_running(lab: &Lab, host: usize) -> bool {
    lab.on(host, "docker inspect etcd --format '{{.State.Running}}'") == "true"
}

#[test]
fn podman_and_docker_share_a_cluster_through_a_power_cut_and_lost_data() {
    let lab = Lab::up_with(3, &[("LAB_ENGINE", "podman,docker")]);
    lab.quorate(&["plan"]).ok();
    assert_eq!(
        lab.on(1, "podman images -q; ls -d /etc/quorate /var/lib/etcd 2>/dev/null || true"),
        "",
        "plan left something"
    );
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);

    lab.host("off", 1);
    lab.host("boot", 1);
    assert!(is_running(&lab, 1), "the member didn't return after a reboot");
    eventually("the cluster is whole", || lab.quorate(&["status"]).code == Some(0));

    lab.on(3, "rm -r /var/lib/etcd/*/member");
    lab.host("off", 3);
    lab.host("boot", 3);
    assert!(!is_running(&lab, 3), "a member started without its data");
    lab.quorate(&["up", "--yes"]).ok();
    writer.assert_none_lost(&lab);
    lab.assert_members(&[1, 2, 3]);
    drop(writer);

    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1, 2, 3]);
}

#[test]
fn a_wiped_host_is_rebuilt_and_a_snapshot_is_restored() {
    let lab = up(3);
    let settings = "uid: 52034\ngid: 52034\ncpus: 0.333333\nmemory: 512Mi";
    lab.list(&[1, 2, 3], settings);
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(&lab);
    lab.host("wipe", 2);
    lab.quorate(&["up", "--yes"]).ok();
    writer.assert_none_lost(&lab);
    drop(writer);

    lab.quorate(&["etcdctl", "put", "key", "saved"]).ok();
    lab.quorate(&["snapshot", "save", "--name", "good", "--to", "hosts"]).ok();
    lab.quorate(&["etcdctl", "put", "key", "later"]).ok();
    lab.quorate(&["snapshot", "restore", "etcd-h1/good", "--yes"]).ok();
    lab.etcdctl("get key").ok().says("saved");
    lab.assert_members(&[1, 2, 3]);

    lab.host("off", 2);
    lab.host("off", 3);
    lab.list(&[1], settings);
    lab.quorate(&["recover", "--yes", "--gone", "h2", "--gone", "h3", "--allow", "drop-majority"]).ok();
    lab.etcdctl("get key").ok().says("saved");
}

#[test]
fn the_lock_dies_with_its_holder() {
    let lab = up(2);
    lab.list(&[1], "");
    lab.quorate(&["up"]).ok();
    // A second member can't join within 5 s of the first's start, so the run is still at work.
    lab.list(&[1, 2], "");
    let run = lab.start(&["up", "-vvv"]);
    run.expect("add a learner");
    run.signal(Signal::STOP);
    lab.quorate(&["up"]).exits(3).says("--break-lock");
    drop(run);
    eventually("the lock is gone", || lab.on(1, "podman ps -aq --filter name=quorate-lock").is_empty());
    lab.quorate(&["up"]).ok();
    lab.assert_members(&[1, 2]);

    let run = lab.start(&["restart", "--yes", "-vvv"]);
    run.expect("begin: restart");
    run.signal(Signal::STOP);
    lab.quorate(&["up", "--break-lock", "--yes"]).ok().says("broke the lock").never_says("didn't cut that run off");
    run.signal(Signal::CONT);
    run.finish().exits(1);
    lab.quorate(&["up"]).ok();
    lab.assert_members(&[1, 2]);
}

#[test]
fn each_obstacle_has_its_own_message() {
    let lab = up(1);
    lab.on(1, "rm /usr/local/bin/docker");
    configure_sshd(&lab, 1, "AllowStreamLocalForwarding no\n");
    assert_diagnosis(&lab, &[]);
    configure_sshd(&lab, 1, "");

    lab.on(1, "chmod 700 /run/podman");
    assert_diagnosis(&lab, &[&["h1 docker", "no permission to use /run/podman/podman.sock", "SocketGroup"]]);
    lab.host("stop-docker", 1);
    lab.on(1, "chmod 750 /run/podman");
    assert_diagnosis(&lab, &[&["h1 docker", "has Podman", "enable --now podman.socket"]]);
    lab.host("start-docker", 1);

    lab.on(1, "systemctl mask podman-restart.service");
    assert_diagnosis(&lab, &[&["h1 docker", "is masked", "systemctl unmask"]]);
    lab.quorate(&["up"]).exits(3).says("wouldn't return after a reboot").says("Nothing was changed");
    lab.on(1, "systemctl unmask podman-restart.service; touch /usr/bin/dockerd");
    assert_diagnosis(&lab, &[&["h1 docker", "both Docker and Podman", "docker_socket: /run/podman/podman.sock"]]);

    list_with(&lab, &[1], "docker_socket: /run/podman/podman.sock", "");
    lab.quorate(&["up"]).ok();
    assert_eq!(lab.on(1, "systemctl is-enabled podman-restart.service"), "enabled");
}

#[test]
fn the_schedule_runs_through_a_reboot_and_leaves_no_image() {
    let lab = up(1);
    lab.list(&[1], "backup_config: {interval: 1s, retention: 2}");
    lab.quorate(&["up"]).ok();
    lab.host("off", 1);
    lab.host("boot", 1);
    crate::schedule::await_more(&lab, 1, 2);
    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1]);
    assert_eq!(lab.on(1, "podman images -q quorate-scheduler"), "");
}

#[test]
fn a_reboot_starts_the_member_and_not_the_one_that_a_restore_has_prepared() {
    let lab = up(1);
    lab.quorate(&["up"]).ok();
    lab.quorate(&["snapshot", "save", "--name", "old"]).ok();
    lab.quorate(&["etcdctl", "--endpoints", "https://localhost:2379", "put", "key", "later"]).ok();
    lab.on(1, "systemctl disable podman-restart.service");
    assert_eq!(lab.up_as_planned(&[]), ["repair etcd-h1"]);

    let run = lab.start(&["snapshot", "restore", "old", "--yes", "-vvv"]);
    run.expect("done: create the container etcd-next");
    drop(run);
    lab.host("off", 1);
    lab.host("boot", 1);
    assert_eq!(lab.on(1, "podman inspect etcd-next --format '{{.State.Running}}'"), "false");
    lab.quorate(&["up", "--yes"]).ok();
    lab.etcdctl("get key").ok().says("later");
}

#[test]
fn a_member_under_the_other_engine_gets_no_second_container() {
    let lab = Lab::up_with(2, &[("LAB_ENGINE", "podman,docker")]);
    lab.write_file(&lab.file(&[1, 2], "").replace("h1,", "h1, docker_socket: /run/podman/podman.sock,"));
    lab.quorate(&["up"]).ok();
    // Each host is made to look as if its member had been made by the other engine.
    let folder = "/var/lib/containers/storage/overlay-containers";
    lab.on(2, &format!("docker rm -f etcd; mkdir -p {folder}"));
    put(&lab, 2, &format!("{folder}/containers.json"), &lab.on(1, &format!("cat {folder}/containers.json")));
    lab.on(1, "podman rm -f etcd; touch /usr/bin/dockerd; mkdir -p /var/lib/docker/containers/0");
    lab.quorate(&["up", "--yes"]).exits(3).says("one of Docker's containers").says("a container of Podman's");
    lab.on(1, "rm /usr/bin/dockerd");
    lab.on(2, &format!("rm -r {folder}"));
    lab.quorate(&["up", "--yes"]).ok();
    lab.assert_members(&[1, 2]);
}
