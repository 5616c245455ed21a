//! Two operators on one cluster, and an operator with the wrong file or state folder.

use rustix::process::Signal;

use super::scene::{DEAF, MEMBERS, Scene, cases, play};
use crate::support::{Output, Running, eventually};

#[test]
fn operators_keep_out_of_each_others_way() {
    play(cases![the_lock_refuses_others_and_dies_with_its_holder, a_run_whose_lock_was_broken_starts_no_step]);
}

mod full {
    use super::*;

    #[test]
    fn races_and_mix_ups_change_nothing() {
        play(cases![
            a_lock_broken_on_one_host_stops_the_run_on_all,
            a_lock_broken_on_the_busy_host_stops_the_run,
            a_reload_that_freezes_as_it_stops_a_member,
            a_restore_that_freezes_as_it_stops_the_members,
            a_host_with_no_image_is_locked,
            a_frozen_docker_is_given_up,
            two_runs_at_once,
            helpers_deleted_under_a_run,
            the_wrong_cluster,
            a_retired_ca,
        ]);
    }
}

/// A run that holds the lock until it is ended.
fn holder(scene: &Scene) -> Running {
    scene.lab.list(&MEMBERS, DEAF);
    let run = scene.start("up --timeout 1h");
    run.expect("done: start the container");
    scene.lab.list(&MEMBERS, "");
    run
}

fn the_lock_refuses_others_and_dies_with_its_holder(scene: &Scene) {
    let first = holder(scene);
    let name = scene.lab.on(1, "docker inspect quorate-lock --format '{{index .Config.Labels \"quorate.holder\"}}'");
    assert!(name.contains('@') && name.contains("(process "), "{name}");
    for command in ["up", "remove --yes"] {
        let output = scene.sparing(&MEMBERS, || scene.run(command).exits(3));
        output.says(&format!("locked by {name}")).says("--break-lock").says("Nothing was changed");
    }
    first.signal(Signal::KILL);
    scene.lab.await_unlocked();
    scene.run("up").ok();
}

fn a_run_whose_lock_was_broken_starts_no_step(scene: &Scene) {
    let first = holder(scene);
    first.signal(Signal::STOP);
    let output = break_and_wake(scene, first);
    let since = output.stderr.split_once("done: start the container").unwrap().1;
    assert!(since.lines().all(|line| !line.contains("done: ") || line.contains("done: wait")), "{output}");
}

/// Breaks the lock of a run that is frozen, and wakes it.
fn break_and_wake(scene: &Scene, frozen: Running) -> Output {
    let lab = &scene.lab;
    scene.run("up --break-lock").ok().says("broke the lock of").never_says("didn't cut that run off");
    // With no connection left, no call can arrive, wherever the run was frozen.
    for host in MEMBERS {
        let processes = format!("ps -o stat=,comm= -u {} | grep -v ^Z || true", lab.fact("SSH_USER"));
        eventually("the host has cut the run off", || lab.on(host, &processes).is_empty());
    }
    // The run's way into the state folder is gone too.
    lab.shell("! ls -A cluster.quorate | grep '^[.]run-'").ok();
    let state = lab.read("cluster.quorate/state.json");
    let output = scene.sparing(&MEMBERS, || {
        frozen.signal(Signal::CONT);
        frozen.finish().exits(1)
    });
    assert_eq!(lab.read("cluster.quorate/state.json"), state);
    output.says("starts no further step")
}

fn frozen_at_a_stop(scene: &Scene, command: &str) -> Running {
    let run = scene.start(command);
    run.expect("begin: stop the container");
    run.signal(Signal::STOP);
    run
}

fn a_reload_that_freezes_as_it_stops_a_member(scene: &Scene) {
    scene.lab.list(&MEMBERS, "extra_args: {snapshot-count: 5000}");
    let frozen = frozen_at_a_stop(scene, "up");
    scene.lab.list(&MEMBERS, "");
    break_and_wake(scene, frozen);
}

/// The second run starts the same containers again, so their ids don't protect them.
fn a_restore_that_freezes_as_it_stops_the_members(scene: &Scene) {
    scene.run("snapshot save --name frozen").ok();
    break_and_wake(scene, frozen_at_a_stop(scene, "snapshot restore frozen --yes"));
}

fn a_host_with_no_image_is_locked(scene: &Scene) {
    let lab = &scene.lab;
    lab.list(&[1, 2, 3, 4], "");
    scene.run("up").ok();
    let since = lab.on(4, "{ docker rm -f etcd; docker rmi -f $(docker images -q); } >/dev/null; date +%s.%N");
    lab.list(&MEMBERS, "");
    scene.run("up").ok();
    let events = format!("docker events --since {since} --until $(date +%s.%N) --filter event=start");
    assert!(lab.on(4, &events).contains("name=quorate-lock"));
}

fn a_frozen_docker_is_given_up(scene: &Scene) {
    let lab = &scene.lab;
    let signal = |name: &str| MEMBERS.map(|host| lab.on(host, &format!("kill -{name} $(cat /run/lab/dockerd.pid)")));
    lab.list(&MEMBERS, "extra_args: {snapshot-count: 5000}");
    let run = frozen_at_a_stop(scene, "up --timeout 10s");
    signal("STOP");
    run.signal(Signal::CONT);
    let began = std::time::Instant::now();
    let output = run.finish();
    println!("with --timeout 10s, the run ended {:.1?} after Docker froze", began.elapsed());
    signal("CONT");
    output.says("Docker hasn't answered for 10s").exits(1);
    lab.await_unlocked();
    lab.list(&MEMBERS, "");
    scene.run("up").ok();
}

/// As when the other operator can't reach the host that the run is working on.
fn a_lock_broken_on_one_host_stops_the_run_on_all(scene: &Scene) {
    break_one_lock(scene, |busy| busy % 3 + 1);
}

/// The run is calling that host's Docker all the time, so it doesn't ask for the lock: it must have been told.
fn a_lock_broken_on_the_busy_host_stops_the_run(scene: &Scene) {
    break_one_lock(scene, |busy| busy);
}

fn break_one_lock(scene: &Scene, victim: fn(usize) -> usize) {
    let lab = &scene.lab;
    let first = holder(scene);
    let busy = MEMBERS.into_iter().find(|host| !lab.on(*host, "docker ps -aq --filter name=etcd-previous").is_empty());
    let busy = busy.unwrap();
    lab.on(victim(busy), "docker kill quorate-lock");
    // This ends the wait, and the run would now roll the member back.
    lab.on(busy, "docker stop etcd");
    first.finish().exits(1).says("starts no further step").never_says("done: delete the container");
    scene.run("up").ok();
}

fn two_runs_at_once(scene: &Scene) {
    for hosts in [&[1, 2, 3, 4][..], &MEMBERS] {
        scene.lab.list(hosts, "");
        let outputs = [scene.start("up"), scene.start("up")].map(Running::finish);
        let both = format!("{}\n{}", outputs[0], outputs[1]);
        assert!(outputs.iter().any(|output| output.code == Some(0)), "{both}");
        assert!(outputs.iter().all(|it| it.code == Some(0) || (it.code == Some(3) && it.has("locked by"))), "{both}");
        assert_eq!(outputs.iter().filter(|output| output.has("done: save the state")).count(), 1, "{both}");
        scene.assert_whole(hosts);
    }
}

/// Another run's sweep or `docker container prune` can take a helper. That must not read as a host with no data.
fn helpers_deleted_under_a_run(scene: &Scene) {
    let lab = &scene.lab;
    let ids = lab.member_ids(1);
    lab.on(3, "docker rm -f etcd");
    let run = scene.start("up");
    run.expect("etcd-h3: begin: fetch the image");
    run.signal(Signal::STOP);
    lab.on(3, "docker ps -aq --filter name=quorate-helper | xargs -r docker rm -f || true");
    run.signal(Signal::CONT);
    run.finish().ok().never_says("its data is gone").never_says("its keys are missing");

    // The step uses a helper that it has just seen, and doesn't ask for it first.
    lab.list(&[1, 2, 3, 4], "");
    let run = scene.start("up");
    run.expect("etcd-h4: begin: write the keys");
    run.signal(Signal::STOP);
    lab.on(4, "docker rm -f $(docker ps -aq --filter name=quorate-helper)");
    run.signal(Signal::CONT);
    run.finish().ok();
    lab.list(&MEMBERS, "");
    scene.run("up").ok();
    assert_eq!(lab.member_ids(1), ids);
}

fn the_wrong_cluster(scene: &Scene) {
    let lab = &scene.lab;
    let write = |name: &str, hosts: &[usize]| std::fs::write(lab.path(name), lab.file(hosts, "")).unwrap();
    write("other.yml", &[4]);
    scene.run("up --config other.yml").ok();
    write("mixed.yml", &[1, 2, 3, 4]);
    write("theirs.yml", &[4]);
    for (flags, reason) in [
        ("--config mixed.yml --state-dir cluster.quorate", "hosts of another cluster"),
        ("--config theirs.yml --state-dir cluster.quorate", "hosts of another cluster"),
        ("--state-dir other.quorate", "hosts of another cluster"),
        ("--state-dir empty.quorate", "a cluster that the state folder doesn't know"),
    ] {
        for command in ["up --allow drop-majority --new-cluster", "remove"] {
            let output = scene.sparing(&[1, 2, 3, 4], || scene.run(&format!("{command} {flags}")).exits(3));
            output.says(reason).says("Nothing was changed");
        }
    }
    assert!(!lab.path("empty.quorate/ca.pem").exists());
    scene.run("remove --config other.yml").ok();
}

/// The folder names this cluster, but has a CA that the members don't trust.
fn a_retired_ca(scene: &Scene) {
    let lab = &scene.lab;
    std::fs::write(lab.path("donor.yml"), lab.file(&[4], "")).unwrap();
    scene.run("up --config donor.yml").ok();
    lab.shell("cp -a cluster.quorate stale.quorate; cp donor.quorate/*.pem stale.quorate/").ok();
    scene.run("remove --config donor.yml").ok();
    for command in ["up", "remove --yes"] {
        let output = scene.sparing(&MEMBERS, || scene.run(&format!("{command} --state-dir stale.quorate")).exits(3));
        output.says("the state folder's CA isn't the cluster's").says("Nothing was changed");
    }
}
