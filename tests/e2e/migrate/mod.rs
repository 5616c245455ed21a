//! `quorate migrate` with real releases of etcd. It needs the lab's cache, but no hosts.

mod full;
mod rig;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use crate::support::Running;
use rig::{Member, checksums, names};

#[test]
fn goes_to_3_5_and_back_with_every_key_and_lease() {
    let member = Member::new(&[]);
    let data = member.data();
    member.seeded("3.4");
    member.migrate("3.5", "etcd3", &[]).ok().never_says("start etcd");
    let etcd = member.start("3.5");
    etcd.ctl(&["put", "/written-by", "3.5"], "").ok();
    member.migrate("3.4", "etcd3", &[]).exits(3).says("in use by etcd").says("Nothing was changed");
    let contents = etcd.contents_then_stop();

    Running::start(Command::new("chown").args(["-R", "1234:4321"]).arg(&data)).finish().ok();
    std::fs::set_permissions(&data, PermissionsExt::from_mode(0o750)).unwrap();
    let before = checksums(&data);
    let plan = member.migrate("3.4", "etcd3", &["--dry-run", "-o", "json"]).ok().json();
    assert_eq!([&plan["steps"][0]["action"], &plan["steps"][1]["action"]], ["restore", "record"]);
    assert_eq!(checksums(&data), before);

    member.migrate("3.4", "etcd3", &[]).ok();
    assert_eq!(member.stamp(), format!("{}/etcd3", member.release("3.4")));
    assert_eq!(names(&data), ["member", "migrate.backup", "version.txt"]);
    assert_eq!(checksums(&data.join("migrate.backup")), before);
    assert_eq!(data.metadata().unwrap().mode() & 0o7777, 0o750);
    for path in checksums(&data).keys().flat_map(|path| path.ancestors()) {
        let file = data.join(path).metadata().unwrap();
        assert_eq!((file.uid(), file.gid()), (1234, 4321), "{}", path.display());
    }
    let etcd = member.start("3.4");
    assert_eq!(etcd.ctl(&["member", "list"], "").ok().json()["members"][0]["peerURLs"][0], member.peer_url);
    assert!(etcd.contents_then_stop() == contents);
    member.migrate("3.4", "etcd3", &[]).ok().says("already");
}
