//! The slower cases, and those on other versions of Docker.

mod catch_up;
mod reload;

use rustix::process::Signal;

use super::bad_changes::rolled_back;
use super::lost_data::lose_two_of_three;
use super::scene::{DEAF, MEMBERS, Scene, cases, play};
use crate::support::Lab;

#[test]
fn lost_data_stays_lost_on_docker_20() {
    lose_two_of_three(&Lab::up_with(3, &[("LAB_SUITE", "bookworm")]));
}

#[test]
fn lost_data_stays_lost_on_docker_28() {
    lose_two_of_three(&Lab::up_with(3, &[("LAB_SUITE", "forky")]));
}

#[test]
fn slow_repairs_and_rollbacks_end_well() {
    play(cases![
        a_new_host_that_is_dropped_after_a_kill,
        a_reinstalled_host,
        a_new_owner_and_data_folder,
        a_member_that_runs_but_never_answers,
        a_joiner_that_is_cut_from_its_peers,
    ]);
}

#[test]
fn a_host_that_is_dropped_after_a_removal_was_killed_at_its_end_is_swept() {
    let lab = crate::support::Lab::up(2);
    lab.list(&[1, 2], "");
    lab.quorate(&["up"]).ok();
    let run = lab.start(&["remove", "--yes", "-v"]);
    run.expect("done: set the state aside");
    run.signal(Signal::KILL);
    run.finish();
    lab.await_unlocked();
    lab.list(&[1], "");
    lab.quorate(&["remove", "--yes"]).ok();
    lab.assert_cleared(&[1, 2]);
    assert!(!lab.path("cluster.quorate/visits.json").exists());
}

/// The state has never heard of the host.
fn a_new_host_that_is_dropped_after_a_kill(scene: &Scene) {
    scene.lab.list(&[1, 2, 3, 4], "");
    let run = scene.start("up");
    run.expect("done: fetch the image");
    run.signal(Signal::KILL);
    run.finish();
    assert!(scene.lab.on(4, "docker ps -a --format '{{.Names}}'").contains("quorate-helper"));
    scene.lab.list(&MEMBERS, "");
    scene.up_sparing(&MEMBERS);
    assert!(!scene.lab.path("cluster.quorate/visits.json").exists());
}

fn a_reinstalled_host(scene: &Scene) {
    scene.lab.on(2, "docker stop etcd; rm -r /var/lib/etcd /etc/quorate; docker rm etcd");
    scene.up_sparing(&[1, 3]).says("removing etcd-h2: its data is gone");
}

fn a_new_owner_and_data_folder(scene: &Scene) {
    let lab = &scene.lab;
    lab.list(&MEMBERS, "uid: 1500\ngid: 1600\nextra_binds: [/srv/etcd:/srv/etcd]\nextra_args: {data-dir: /srv/etcd}");
    scene.run("up").ok().says("its folders or their owner changed");
    scene.assert_whole(&MEMBERS);
    for host in MEMBERS {
        assert_eq!(lab.on(host, "stat -c %u:%g /srv/etcd/*/member/snap/db"), "1500:1600");
        assert_eq!(lab.on(host, "find /var/lib/etcd -type f"), "");
    }
    lab.list(&MEMBERS, "");
    scene.run("up").ok();
    for host in MEMBERS {
        assert_eq!(lab.on(host, "find /srv/etcd -type f"), "");
    }
}

fn a_member_that_runs_but_never_answers(scene: &Scene) {
    let output = rolled_back(scene, &scene.lab.file(&MEMBERS, DEAF), "up --timeout 15s");
    output.says("no progress for 15s").says("etcd's log: ").says("was rolled back, and went no further");
}

fn a_joiner_that_is_cut_from_its_peers(scene: &Scene) {
    let (lab, file) = (&scene.lab, scene.lab.file(&[1, 2, 3, 4], ""));
    lab.host("cut --peers", 4);
    lab.write_file(&file);
    scene.run("up").exits(3).says("etcd-h4 can't reach").says("Nothing was changed");
    let output = scene.sparing(&MEMBERS, || rolled_back(scene, &file, "up --disable-port-check --timeout 15s"));
    output.says("can't join etcd-h4").says("its join failed");
    lab.host("heal", 4);
}
