//! A member that freezes while it sends a snapshot.

use rustix::process::Signal;

use crate::snapshots::{LOCAL, fill};
use crate::support::{Lab, eventually};

#[test]
fn the_snapshot_before_an_upgrade_fails_after_the_runs_timeout() {
    let lab = Lab::up(1);
    let file = lab.file(&[1], "");
    let version = |fact| format!("version: {}", lab.fact(fact));
    lab.write_file(&file.replace(&version("ETCD_VERSION"), &version("ETCD_OLDER_MINOR")));
    lab.quorate(&["up"]).ok();
    // More than the connection's buffers hold.
    fill(&lab, 80);
    lab.write_file(&file);

    let run = lab.start(&["up", "--yes", "--timeout", "7s"]);
    eventually("the snapshot is arriving", || {
        let files = std::fs::read_dir(lab.path(LOCAL)).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).any(|file| file.is_file() && file.len() > 0)
    });
    run.signal(Signal::STOP);
    lab.on(1, "kill -STOP $(docker inspect etcd --format '{{.State.Pid}}')");
    run.signal(Signal::CONT);
    let began = std::time::Instant::now();
    run.finish().exits(1).says("can't save a snapshot").says("etcd didn't answer in 7s");
    println!("with --timeout 7s, the run ended {:.1?} after the member froze", began.elapsed());
}
