//! Changes that were made by hand, and runs that must fail before they change anything.

use crate::support::Lab;

const HOSTS: [usize; 3] = [1, 2, 3];

#[test]
fn drift_is_put_right_and_a_doomed_change_is_not_begun() {
    let lab = Lab::up(3);
    lab.list(&[1], "");
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put precious kept").ok();

    let (started, moved) = (lab.incarnations(&[1]), "extra_binds: [/srv/etcd:/var/lib/etcd]");
    lab.list(&[1], moved);
    lab.quorate(&["up", "--yes"]).exits(3).says("only voter").says("snapshot restore").says("Nothing was changed");
    assert_eq!(lab.incarnations(&[1]), started);
    lab.quorate(&["snapshot", "save", "--name", "moving"]).ok();
    lab.quorate(&["snapshot", "restore", "moving", "--yes"]).ok();
    lab.etcdctl("get precious").ok().says("kept");
    lab.on(1, "test -f /srv/etcd/*/member/snap/db");

    lab.list(&HOSTS, moved);
    lab.on(
        2,
        "printf '#!/bin/sh\\necho Input/output error\\nexit 1\\n' >/usr/local/bin/sync; chmod +x /usr/local/bin/sync",
    );
    lab.quorate(&["up", "--yes"]).exits(1).says("may not be on the disk").says("Input/output error");
    assert_eq!(lab.on(2, "docker ps -aq --filter name=^etcd; find /srv/etcd -type f; rm /usr/local/bin/sync"), "");
    lab.quorate(&["up", "--yes"]).ok();

    lab.on(2, "docker update --memory 900m --memory-swap 900m etcd");
    lab.quorate(&["plan"]).ok().says("memory limit was changed by hand");
    assert!(lab.up_as_planned(&[]).contains(&"reload etcd-h2".to_owned()));
    assert_eq!(lab.on(2, "docker inspect etcd --format '{{.HostConfig.Memory}}'"), "0");

    lab.on(3, "docker update --restart=no etcd");
    let started = lab.incarnations(&HOSTS);
    lab.quorate(&["restart", "--yes"]).ok();
    assert!(lab.incarnations(&HOSTS).iter().zip(&started).all(|(now, before)| now != before));

    lab.list(&[1, 2], moved);
    let script = "mount --bind -o ro cluster.quorate cluster.quorate; exec \"$QUORATE\" up --yes";
    lab.shell(&format!("unshare --mount sh -c '{script}'")).exits(1).says("Read-only").says("Nothing was changed");
    lab.list(&HOSTS, moved);
    lab.assert_members(&HOSTS);
}
