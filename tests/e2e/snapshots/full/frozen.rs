//! A member that freezes while it sends a snapshot.

use rustix::process::Signal;

use crate::snapshots::fill;
use crate::support::Lab;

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
    run.expect("saving before-upgrade");
    run.signal(Signal::STOP);
    lab.on(1, "kill -STOP $(docker inspect etcd --format '{{.State.Pid}}')");
    run.signal(Signal::CONT);
    let began = std::time::Instant::now();
    run.finish().exits(3).says("etcd didn't answer in 7s").says("Nothing was changed");
    println!("with --timeout 7s, the run ended {:.1?} after the member froze", began.elapsed());
}
