//! Roads over several versions, and what goes wrong on them.

mod matrix;
mod newest;

use rustix::process::Signal;

use super::HOSTS;
use crate::support::{Lab, Writer, eventually};

/// The lab has other patches than the recommended ones.
fn steps(lab: &Lab) -> String {
    format!("upgrade_images: [{}, {}, {}]", lab.fact("ETCD_3_2"), lab.fact("ETCD_3_3"), lab.fact("ETCD_OLDER_MINOR"))
}

fn found(lab: &Lab, fact: &str, hosts: &[usize], settings: &str) -> Writer {
    lab.ask_for(fact, hosts, settings);
    lab.quorate(&["up"]).ok();
    let writer = Writer::start(lab);
    writer.assert_none_lost(lab);
    writer
}

/// Kills a run once it has printed `text` so many times after it printed `after`.
fn kill_at(lab: &Lab, flags: &[&str], after: &str, text: &str, times: usize) {
    let run = lab.start(&[&["up", "-v"], flags].concat());
    let has_come = |stderr: &str| stderr.split_once(after).is_some_and(|(_, rest)| rest.matches(text).count() >= times);
    assert!(run.until(|output| has_come(&output.stderr)), "it never came to {text:?}: {}", run.finish());
    run.signal(Signal::KILL);
    assert_eq!(run.finish().code, None);
    lab.await_unlocked();
}

#[test]
fn one_run_goes_from_3_2_to_3_5() {
    let lab = Lab::up(4).with_old_releases();
    let writer = found(&lab, "ETCD_3_2", &HOSTS, "extra_args: {log-output: stderr}");
    let (id, before) = (lab.cluster_id(), lab.incarnations(&HOSTS));
    let refuses = |hosts: &[usize], settings: &str, code: i32, text: &str| {
        lab.list(hosts, settings);
        lab.quorate(&["up"]).exits(code).says(text).says("Nothing was changed");
    };
    let settings = format!("{}\nextra_args: {{log-outputs: stderr}}", steps(&lab));
    refuses(&[1, 2, 3, 4], &settings, 3, "has no learners");
    refuses(&HOSTS, &settings.replace("outputs", "output"), 2, "rename it to `log-outputs`");
    refuses(&HOSTS, "extra_args: {log-outputs: stderr}", 1, "`upgrade_images` in");
    lab.get(1, "/v2/keys/flannel", "-X PUT -d value=1");
    refuses(&HOSTS, &settings, 3, "`enable-v2`");
    lab.get(1, "/v2/keys/flannel", "-X DELETE");
    assert_eq!(lab.incarnations(&HOSTS), before);

    lab.list(&HOSTS, &settings);
    let count =
        |steps: &[String]| ["snapshot ", "reload "].map(|word| steps.iter().filter(|it| it.starts_with(word)).count());
    assert_eq!(count(&lab.quorate(&["plan", "--output", "json"]).ok().steps()), [3, 9]);
    assert_eq!(count(&lab.quorate(&["up", "--output", "json"]).ok().steps()), [3, 9]);
    lab.assert_runs("ETCD_VERSION", &HOSTS);
    lab.assert_whole(&writer, &HOSTS);
    assert_eq!((lab.cluster_id(), writer.failed(), lab.snapshots_called("before-upgrade")), (id, 0, 3));
    println!("{} writes were acknowledged", writer.acknowledged());

    lab.ask_for("ETCD_3_3", &HOSTS, "");
    lab.quorate(&["up", "--allow", "downgrade"]).exits(3).says("then 3.3.");
}

#[test]
fn an_upgrade_that_is_killed_at_each_step_is_finished() {
    let lab = Lab::up(3).with_old_releases();
    let writer = found(&lab, "ETCD_3_1", &HOSTS, "");
    let id = lab.cluster_id();
    lab.list(&HOSTS, &steps(&lab));
    // In turn: the first member is stopped, the second is between its containers, the last has just been started, and
    // the first is on trial.
    for (fact, text, times) in [
        ("ETCD_3_2", "done: stop the container", 1),
        ("ETCD_3_3", "done: rename etcd to", 2),
        ("ETCD_OLDER_MINOR", "done: start the container", 3),
        ("ETCD_VERSION", "begin: wait for the member", 1),
    ] {
        let hop = format!("its image becomes {}:v{}", lab.fact("REPOSITORY"), lab.fact(fact));
        kill_at(&lab, &[], &hop, text, times);
    }
    lab.quorate(&["up"]).ok();
    lab.assert_runs("ETCD_VERSION", &HOSTS);
    lab.assert_whole(&writer, &HOSTS);
    assert_eq!(lab.cluster_id(), id);
}

#[test]
fn a_downgrade_that_is_killed_loses_no_write() {
    let lab = Lab::up(3).with_old_releases();
    let writer = found(&lab, "ETCD_OLDER_MINOR", &HOSTS, "");
    let allow = ["--allow", "downgrade"];
    lab.ask_for("ETCD_3_3", &HOSTS, "");
    kill_at(&lab, &allow, "the old cluster ends", "begin: fill the data folders", 1);
    // The old members come back, and take writes that the first snapshot lacks.
    lab.quorate(&["up"]).exits(1).says("its container is stopped").says("--allow downgrade");
    writer.assert_none_lost(&lab);
    kill_at(&lab, &allow, "switch it to the data of", "done: rename etcd to", 1);
    lab.quorate(&["up"]).ok();
    lab.assert_runs("ETCD_3_3", &HOSTS);
    lab.assert_whole(&writer, &HOSTS);

    for fact in ["ETCD_3_2", "ETCD_3_1"] {
        lab.ask_for(fact, &HOSTS, "");
        lab.quorate(&["up", "--allow", "downgrade"]).ok();
        lab.assert_runs(fact, &HOSTS);
        writer.assert_none_lost(&lab);
    }
}

#[test]
fn a_member_that_fails_is_put_back_and_so_are_the_others_on_request() {
    let lab = Lab::up(3);
    let writer = found(&lab, "ETCD_OLDER_MINOR", &HOSTS, "");
    // 3.4 isn't given the flag, and only 3.5 itself knows which values it takes.
    lab.list(&HOSTS, "extra_args: {v2-deprecation: never}");
    lab.quorate(&["up"]).exits(1).says("v2-deprecation").says("was rolled back");
    lab.assert_runs("ETCD_OLDER_MINOR", &HOSTS);

    lab.list(&HOSTS, "");
    for command in ["user add root:unused", "user grant-role root root", "auth enable"] {
        lab.etcdctl(command).ok();
    }
    lab.quorate(&["up"]).exits(3).says("authentication is on").says("Nothing was changed");
    lab.etcdctl("auth disable --user root:unused").ok();

    kill_at(&lab, &[], "its image becomes", "done: delete the container etcd-previous", 1);
    lab.ask_for("ETCD_OLDER_MINOR", &HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.assert_runs("ETCD_OLDER_MINOR", &HOSTS);
    lab.assert_whole(&writer, &HOSTS);
}

#[test]
fn a_lone_member_that_is_put_back_too_late_goes_forward_again() {
    let lab = Lab::up(1);
    let slow = "extra_args: {heartbeat-interval: 1000, election-timeout: 5000}";
    let writer = found(&lab, "ETCD_OLDER_MINOR", &[1], slow);
    lab.list(&[1], slow);
    kill_at(&lab, &[], "its image becomes", "begin: wait for the member", 1);
    eventually("it serves", || lab.start_on(1, "docker exec etcd etcdctl endpoint health").finish().code == Some(0));
    lab.assert_runs("ETCD_VERSION", &[1]);
    lab.on(1, "docker inspect etcd-previous; docker stop etcd");

    lab.quorate(&["up"]).ok().says("so it goes forward again");
    lab.assert_runs("ETCD_VERSION", &[1]);
    lab.assert_whole(&writer, &[1]);
}
