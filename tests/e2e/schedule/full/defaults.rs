//! The default schedule, edits that weaken one, and the snapshots of a host that leaves.

use crate::schedule::{FOLDER, status, taken};
use crate::support::{Lab, eventually};

#[test]
fn backups_start_unasked_weaken_only_when_asked_and_leave_with_their_host() {
    let lab = Lab::up(2);
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put greeting plain-to-see").ok();
    let running = lab.incarnations(&[1, 2]);
    let list = |hosts: &[usize], settings: &str| lab.write_file(&lab.file_with_defaults(hosts, settings));
    list(&[1, 2], "");
    let mut steps = lab.up_as_planned(&[]);
    steps.sort();
    assert_eq!(steps, ["schedule etcd-h1", "schedule etcd-h2"]);
    eventually("both hosts have a snapshot", || [1, 2].iter().all(|host| taken(&lab, *host).len() == 1));
    assert_eq!((&status(&lab)["interval_seconds"], lab.incarnations(&[1, 2])), (&43_200.into(), running));

    let recipient = age::pq::Identity::generate().to_public();
    list(&[1, 2], &format!("backup_config: {{retention: 100, age_recipients: [{recipient}]}}"));
    lab.quorate(&["up"]).ok();
    list(&[1, 2], "backup_config: {retention: 100}");
    for command in [&["up", "--yes"][..], &["plan"], &["snapshot", "save"], &["remove", "--yes"]] {
        lab.quorate(command).exits(3).says("age_recipients: []");
    }
    list(&[1, 2], "backup_config: {age_recipients: []}");
    lab.quorate(&["up", "--yes"]).exits(3).says("`retention: 100`").says("Nothing was changed");
    let plain = "backup_config: {retention: 6, age_recipients: []}";
    list(&[1, 2], plain);
    lab.quorate(&["up"]).ok();

    // The second host has the only copy of one snapshot, and what a killed save and a killed scheduler leave.
    lab.quorate(&["snapshot", "save", "--name", "on-both", "--to", "hosts"]).ok();
    lab.quorate(&["snapshot", "save", "--name", "only-here", "--to", "hosts"]).ok();
    lab.on(1, &format!("cd {FOLDER}; rm only-here.db index/only-here.json"));
    let parts = "for part in .incoming/0 .partial-a .partial-b; do cat on-both.db <(head -c 1M /dev/zero) >$part; done";
    lab.on(2, &format!("cd {FOLDER}; {parts}; echo mine >notes"));
    list(&[1], plain);
    lab.quorate(&["up", "--yes"])
        .ok()
        .says("moved the snapshot only-here to etcd-h1")
        .never_says("moved the snapshot sch");
    lab.assert_cleared(&[2]);
    assert_eq!(lab.on(2, &format!("find {FOLDER} -type f")), format!("{FOLDER}/notes"));
    for name in ["etcd-h1/on-both", "etcd-h1/only-here"] {
        lab.quorate(&["snapshot", "verify", name]).ok();
    }

    lab.on(1, &format!("cp {FOLDER}/on-both.db {FOLDER}/.incoming/0"));
    lab.quorate(&["remove", "--yes"]).ok();
    assert_eq!(lab.on(1, &format!("cd {FOLDER}; find .incoming -type f; ls only-here.db")), "only-here.db");
}
