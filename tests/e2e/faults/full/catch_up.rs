//! A learner that takes many timeouts to catch up, over a slow link.

use std::time::{Duration, Instant};

use crate::faults::scene::Scene;
use crate::support::Lab;

/// Members with this drop the start of their log at once, so they feed a learner with a snapshot.
const SETTINGS: &str = "extra_args: {snapshot-count: 20}";
const ALL: [usize; 4] = [1, 2, 3, 4];

#[test]
fn catching_up_outlasts_the_timeout_while_it_progresses() {
    let scene = Scene::on(Lab::up(4), "");
    let lab = &scene.lab;
    lab.shell(
        "eval \"$(\"$QUORATE\" env)\"
         for key in $(seq 400); do head -c 75000 /dev/urandom | base64 -w0 | etcdctl --command-timeout=30s put /bulk/$key; done",
    )
    .ok();
    lab.on(4, &format!("docker pull {}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION")));
    // The operator is on the lab's switch, where each host has a port. At this rate the 40 MB need 40 s or more.
    lab.shell("PATH=$PATH:/usr/sbin; tc qdisc add dev h4 root tbf rate 8mbit burst 32kb latency 50ms").ok();

    let join = |command: &str| {
        let run = scene.start(command);
        run.expect("etcd-h4: done: start the container");
        let began = Instant::now();
        let output = run.finish().ok().says("it is catching up");
        assert!(began.elapsed() > Duration::from_secs(30), "the link wasn't slow: {output}");
        scene.assert_whole(&ALL);
        lab.on(4, "docker logs etcd 2>&1").contains("received and saved database snapshot")
    };
    // etcd may drop a clogged connection after 5 s and a lost proposal after 7 s, and stands still meanwhile.
    lab.list(&ALL, "");
    assert!(!join("up --timeout 15s"), "the first join is fed from the log");
    lab.list(&ALL, SETTINGS);
    scene.run("up").ok();
    assert!(join("up --timeout 15s --replace etcd-h4"), "the second join is fed with a snapshot");
}
