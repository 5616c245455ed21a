//! Ctrl-C, once and twice, and what Docker goes on with after the run has ended.

use rustix::process::Signal;

use super::scene::{DEAF, MEMBERS, Scene, cases, play};
use crate::support::{Lab, Output, Running, eventually};

#[test]
fn ctrl_c_stops_a_run_and_the_next_finishes_it() {
    play(cases![once_in_a_reload, twice]);
}

mod full {
    use super::*;

    #[test]
    fn a_join_and_a_slow_stop_are_cut_short_too() {
        play(cases![once_in_a_join, while_a_member_drains]);
    }
}

/// Sends Ctrl-C when a step begins. `edit` writes a new file for each try, since a run may end before the signal.
fn interrupt(scene: &Scene, step: &str, edit: impl Fn(usize)) -> Output {
    let (mut tries, mut output) = (0, Output::default());
    eventually("a run is interrupted", || {
        tries += 1;
        edit(tries);
        let run = scene.start("up");
        run.expect(step);
        run.signal(Signal::INT);
        output = run.finish();
        output.code != Some(0)
    });
    output.exits(1).says("stopped at a safe point").says("run the command again")
}

fn once_in_a_reload(scene: &Scene) {
    let edit = |tries| scene.lab.list(&MEMBERS, &format!("extra_args: {{max-txn-ops: {}}}", 200 + tries));
    interrupt(scene, "begin: stop the container", edit).says("3 of 3 voters are healthy").says("still to do: ");
    for host in MEMBERS {
        assert_eq!(scene.lab.on(host, "docker ps -a --format '{{.Names}} {{.State}}'"), "etcd running");
    }
    scene.lab.etcdctl("endpoint health").ok();
    scene.lab.list(&MEMBERS, "");
    scene.run("up").ok();
}

fn once_in_a_join(scene: &Scene) {
    // The learner can't be heard, so this run can only end by the signal.
    scene.lab.list(&[1, 2, 3, 4], DEAF);
    let output = scene.sparing(&MEMBERS, || interrupt(scene, "etcd-h4: begin: wait for the member", |_| ()));
    output.says("3 of 3 voters are healthy").says("join etcd-h4");
    scene.lab.list(&MEMBERS, "");
    scene.up_sparing(&MEMBERS);
}

fn twice(scene: &Scene) {
    scene.lab.list(&MEMBERS, DEAF);
    let run = scene.start("up --timeout 1h");
    run.expect("done: start the container");
    run.signal(Signal::INT);
    run.expect("Press Ctrl-C again");
    run.signal(Signal::INT);
    run.finish().exits(1).says("Run the command again to finish");

    scene.lab.await_unlocked();
    scene.lab.list(&MEMBERS, "");
    scene.run("up").ok().says("rolling back etcd-h");
}

/// A member with watchers takes seconds to stop. The next run finds it still running, and sees it stop later.
fn while_a_member_drains(scene: &Scene) {
    let lab = &scene.lab;
    let watch = |host| {
        let endpoint = format!("ETCDCTL_ENDPOINTS=https://{}:2379", lab.address(host));
        let script = format!("eval \"$({} env)\"; {endpoint} exec etcdctl watch --prefix /writer/", Lab::QUORATE);
        let watcher = Running::start(lab.command("bash").args(["-c", &script]));
        watcher.expect("PUT");
        watcher
    };
    let _watchers = MEMBERS.map(watch);
    let signals = |host| lab.on(host, "docker logs etcd 2>&1 | grep -c 'received signal' || true");
    let before = MEMBERS.map(signals);

    lab.list(&MEMBERS, "extra_args: {max-txn-ops: 300}");
    let run = scene.start("up");
    run.expect("begin: stop the container");
    eventually("a member is told to stop", || MEMBERS.map(signals) != before);
    run.signal(Signal::KILL);
    lab.await_unlocked();
    lab.list(&MEMBERS, "");
    scene.run("up").ok();
}
