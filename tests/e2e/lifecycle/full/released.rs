//! Work that the last release's program left half done.

use rustix::process::Signal;

use crate::support::Lab;

const HOSTS: [usize; 3] = [1, 2, 3];

/// Kills the last release's program once it has reported this step.
fn cut_short(lab: &Lab, args: &[&str], step: &str) {
    let run = lab.start_released(&[args, &["--yes", "-v"]].concat());
    run.expect(&format!("done: {step}"));
    run.signal(Signal::KILL);
    lab.await_unlocked();
}

#[test]
fn a_restore_and_a_rotation_of_the_last_release_are_carried_on_with_no_extra_restart() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.released(&["up"]).ok();
    lab.released(&["etcdctl", "put", "day", "monday"]).ok();
    lab.released(&["snapshot", "save", "--name", "monday"]).ok();
    lab.released(&["etcdctl", "put", "day", "tuesday"]).ok();

    cut_short(&lab, &["snapshot", "restore", "monday"], "rename etcd to etcd-previous");
    lab.quorate(&["status"]).exits(1).says("is unfinished");
    lab.quorate(&["up"]).ok();
    lab.quorate(&["etcdctl", "get", "day"]).ok().says("monday");
    for host in HOSTS {
        assert_eq!(lab.on(host, "docker logs etcd 2>&1 | grep -c 'starting an etcd server'"), "1", "h{host}");
    }
    lab.assert_members(&HOSTS);

    // The last release can't read what this one has written, so it needs a cluster of its own again.
    lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
    lab.shell("rm -r cluster.quorate").ok();
    lab.released(&["up"]).ok();
    lab.released(&["etcdctl", "put", "day", "friday"]).ok();
    let founded = lab.incarnations(&HOSTS);
    cut_short(&lab, &["cert", "rotate", "--rotate-ca"], "delete the container etcd-previous");
    let left = lab.incarnations(&HOSTS);
    let reloaded: Vec<_> = (0..3).filter(|it| left[*it] != founded[*it]).collect();
    assert!(matches!(reloaded.len(), 1 | 2), "{reloaded:?}");

    lab.quorate(&["cert", "rotate", "--rotate-ca", "--yes"]).ok();
    let carried_on = lab.incarnations(&HOSTS);
    for member in 0..3 {
        assert_eq!(carried_on[member] == left[member], reloaded.contains(&member), "h{}", member + 1);
    }
    lab.quorate(&["cert", "rotate", "--continue", "drop", "--yes"]).ok();
    lab.quorate(&["etcdctl", "get", "day"]).ok().says("friday");
    lab.assert_members(&HOSTS);
}
