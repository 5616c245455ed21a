//! A disk that holds both a member's data and its snapshots.

use crate::snapshots::{fill, listed};
use crate::support::{Lab, Writer, eventually};

const DISK: &str = "/srv/small";

#[test]
fn no_snapshot_takes_the_room_that_a_member_needs() {
    let lab = Lab::up(1);
    lab.add_disk(1, DISK, 900);
    let file = |enabled: bool| {
        lab.file(&[1], &format!("backup_config: {{enabled: {enabled}}}")) + &format!("prefix_path: {DISK}\n")
    };
    lab.write_file(&file(false));
    lab.quorate(&["up"]).ok();
    fill(&lab, 30);
    let writer = Writer::start(&lab);
    let (running, files) = (lab.incarnations(&[1]), format!("find {DISK}/var/lib/quorate -type f 2>/dev/null || true"));

    // The snapshot and the reserve would fit, but then the member couldn't write a second database.
    for free in [40, 300] {
        lab.leave_free(1, DISK, free);
        let refusal = lab.quorate(&["snapshot", "save", "--name", &format!("in-{free}"), "--to", "hosts"]).exits(3);
        refusal.says("etcd-h1: the disk of /srv/small/var/lib/quorate/snapshots is too full").never_says("copying");
        assert_eq!(lab.on(1, &files), "");
    }
    lab.write_file(&file(true));
    lab.quorate(&["up"]).ok();
    eventually("the scheduler refuses", || {
        lab.on(1, "docker logs quorate-snapshots 2>&1").contains("to leave etcd room")
    });
    assert_eq!(lab.on(1, &files), "");

    lab.leave_free(1, DISK, 500);
    lab.quorate(&["snapshot", "save", "--name", "fits", "--to", "hosts"]).ok();
    assert!(listed(&lab).contains(&"etcd-h1/fits".to_owned()));
    writer.assert_none_lost(&lab);
    assert_eq!(lab.incarnations(&[1]), running);
}
