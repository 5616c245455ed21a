//! Disks that are too small, or not mounted.

use crate::support::Lab;

const ROOT: &str = "/var/lib/etcd";
const HOSTS: [usize; 3] = [1, 2, 3];

#[test]
fn nothing_is_written_where_there_is_no_room_or_no_disk() {
    let lab = Lab::up(4);
    lab.add_disk(2, ROOT, 450);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put precious kept").ok();
    lab.quorate(&["snapshot", "save", "--name", "early"]).ok();
    let started = lab.incarnations(&HOSTS);
    let refused = |args: &[&str], host: usize, folder: &str| {
        let output = lab.quorate(&[args, &["--yes", "--output", "json"]].concat()).exits(3);
        assert_eq!(output.json()["error"]["code"], "no-room", "{output}");
        output.says(&format!("etcd-h{host} ({}): the disk of {folder} is too full", lab.address(host)));
    };

    lab.add_disk(4, ROOT, 100);
    lab.list(&[1, 2, 4], "");
    refused(&["plan"], 4, ROOT);
    refused(&["up"], 4, ROOT);
    lab.assert_cleared(&[4]);

    lab.add_disk(3, "/srv", 100);
    lab.list(&HOSTS, "extra_binds: [/srv/etcd:/var/lib/etcd]");
    refused(&["up"], 3, "/srv/etcd");
    lab.list(&HOSTS, "extra_args: {wal-dir: /srv/wal}\nextra_binds: [/srv/wal:/srv/wal]");
    refused(&["up"], 3, "/srv/wal");
    refused(&["snapshot", "restore", "early"], 3, "/srv/wal");

    lab.list(&HOSTS, "");
    lab.leave_free(2, ROOT, 200);
    refused(&["up", "--replace", "etcd-h2"], 2, ROOT);
    refused(&["defrag", "--all"], 2, ROOT);
    refused(&["snapshot", "restore", "early"], 2, ROOT);
    lab.leave_free(2, ROOT, 450);
    assert_eq!(lab.incarnations(&HOSTS), started);
    lab.assert_members(&HOSTS);

    let first = lab.on(2, &format!("echo {ROOT}/*"));
    lab.unmount_disk(2, ROOT);
    for args in [&["up", "--yes"][..], &["snapshot", "restore", "early", "--yes"]] {
        lab.quorate(args).exits(3).says(&format!("mount the disk of {ROOT}")).says("Nothing was changed");
    }
    assert_eq!(lab.on(2, &format!("find {ROOT} -type f")), "");
    lab.mount_disk(2, ROOT);
    assert_eq!(lab.up_as_planned(&[]), ["repair etcd-h2"]);
    assert_eq!(lab.on(2, &format!("echo {ROOT}/*")), first);

    lab.unmount_disk(2, ROOT);
    lab.quorate(&["up", "--yes", "--replace", "etcd-h2"]).ok();
    lab.assert_members(&HOSTS);
    let second = lab.on(2, &format!("ls -d {ROOT}/* | grep -vxF {first}"));
    lab.on(2, "docker stop etcd");
    lab.mount_disk(2, ROOT);
    lab.quorate(&["remove", "--yes"])
        .ok()
        .says(&format!("keeps data in {second}"))
        .never_says(&format!("keeps data in {first}"));
    lab.assert_cleared(&HOSTS);
}
