//! The move of a cluster that the last release founded to the newest definition.

use super::HOSTS;
use crate::support::{Lab, Writer};

#[test]
fn a_cluster_of_the_last_release_moves_under_a_writer_and_keeps_its_clients() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.released(&["up"]).ok();
    lab.released(&["cert", "issue", "app", "--out", "app"]).ok();
    lab.released(&["export", "prometheus", "--dir", "metrics"]).ok();
    let (started, writer) = (lab.incarnations(&HOSTS), Writer::start(&lab));

    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    for command in ["status", "doctor"] {
        lab.quorate(&[command]).says("definition 1").says("quorate up --upgrade-definition");
    }
    lab.cert("revoke prometheus").exits(1).says("quorate up --upgrade-definition");
    lab.cert("forget prometheus").ok().says("may still accept");
    lab.quorate(&["export", "prometheus"]).exits(2).says("--upgrade-definition");
    assert_eq!(lab.incarnations(&HOSTS), started);
    assert!(lab.admits(1, 2380, "app"));

    let steps = lab.up_as_planned(&["--upgrade-definition"]);
    assert_eq!(steps.iter().filter(|step| step.starts_with("reload ")).count(), 3, "{steps:?}");
    lab.assert_admits("app", "app");
    lab.shell("cp metrics/prometheus.pem metrics/app.pem; cp metrics/prometheus-key.pem metrics/app-key.pem").ok();
    for host in HOSTS {
        assert!(lab.admits(host, 2379, "app") && !lab.admits(host, 2380, "app"), "h{host}");
        assert!(!lab.admits(host, 2379, "metrics"), "h{host}");
    }
    lab.quorate(&["status"]).ok().never_says("definition");
    lab.quorate(&["export", "prometheus", "--dir", "metrics"]).ok();
    assert!(!lab.path("metrics/prometheus-key.pem").exists());
    assert_eq!(lab.up_as_planned(&["--upgrade-definition"]), [""; 0]);
    writer.assert_none_lost(&lab);
    lab.released(&["up"]).exits(3).says("upgrade Quorate");

    // With its state rebuilt from the hosts, it is still as it should be.
    let started = lab.incarnations(&HOSTS);
    lab.shell("mv cluster.quorate lost").ok();
    lab.quorate(&["adopt", "--yes", "--ca-key", "lost/ca-key.pem"]).ok();
    assert_eq!((lab.up_as_planned(&[]), lab.incarnations(&HOSTS)), (Vec::new(), started));
    assert_eq!(lab.read("cluster.quorate/jwt.key"), lab.read("lost/jwt.key"));
    lab.cert("revoke app").ok();
    assert!(!lab.admits(2, 2379, "app") && !lab.admits(2, 2379, "metrics"));
}
