//! A member whose data was altered on disk, and etcd's alarm for that.

use crate::schedule::{await_error, await_more, taken};
use crate::snapshots::{LOCAL, ON_HOST};
use crate::support::{Lab, eventually};

/// etcd's own check would keep the altered member from starting.
const SETTINGS: &str =
    "backup_config: {interval: 2s, retention: 2}\nextra_args: {experimental-initial-corrupt-check: false}";

fn alter(lab: &Lab, host: usize, value: &str) {
    let edit = format!("perl -pi -e 's/AAAA-right/{value}-wrong/g' /var/lib/etcd/*/member/snap/db");
    lab.on(host, &format!("docker stop quorate-snapshots etcd; {edit}; docker start etcd quorate-snapshots"));
    assert!(lab.etcdctl_on(host, "get precious").contains("wrong"));
}

/// Raises or disarms the alarm, as the leader does when its periodic check fails.
fn alarm(lab: &Lab, action: &str) {
    let keys = "--cacert $ETCDCTL_CACERT --cert $ETCDCTL_CERT --key $ETCDCTL_KEY";
    let request = format!(r#"-d '{{"action": "{action}", "memberID": 1, "alarm": "CORRUPT"}}'"#);
    let url = format!("https://{}:2379/v3/maintenance/alarm", lab.address(1));
    lab.shell(&format!("eval \"$(\"$QUORATE\" env)\"; curl -sS --fail-with-body --noproxy '*' {keys} {request} {url}"))
        .ok();
}

#[test]
fn a_snapshot_has_the_majoritys_data_and_nothing_is_pruned_while_any_differs() {
    let lab = Lab::up(3);
    lab.list(&[1, 2, 3], SETTINGS);
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put precious AAAA-right").ok();
    await_more(&lab, 1, 3);

    alarm(&lab, "ACTIVATE");
    lab.quorate(&["snapshot", "save"]).exits(1).says("CORRUPT alarm");
    let log = |host| lab.on(host, "docker logs --tail 1 quorate-snapshots 2>&1");
    eventually("the scheduler refuses", || log(1).contains("CORRUPT alarm"));
    let kept = taken(&lab, 1);
    await_error(&lab, "CORRUPT alarm");
    assert!(kept.len() == 2 && taken(&lab, 1) == kept, "{kept:?}");
    alarm(&lab, "DEACTIVATE");
    await_more(&lab, 1, 1);

    // The member that a save would choose first.
    let leader = lab.leader();
    let (bad, good) = (lab.hosts().find(|it| *it != leader).unwrap(), lab.hosts().rfind(|it| *it != leader).unwrap());
    alter(&lab, bad, "BBBB");
    for name in ["a", "b", "c"] {
        let saved = lab.quorate(&["snapshot", "save", "--name", name]).ok();
        saved.says(&format!("etcd-h{bad}'s data differs")).says(&format!("from etcd-h{good}:"));
        lab.shell(&format!("grep -q AAAA-right {LOCAL}/{name}.db")).ok();
    }
    eventually("its own scheduler refuses", || log(bad).contains("no majority shares the member's data"));
    await_more(&lab, good, 1);
    let kept = taken(&lab, good);
    await_more(&lab, good, 3);
    assert!(taken(&lab, good).starts_with(&kept), "{kept:?} were pruned");
    assert_eq!(lab.on(bad, &format!("grep -rl BBBB-wrong {ON_HOST} || true")), "");

    alter(&lab, good, "CCCC");
    lab.quorate(&["snapshot", "save", "--name", "d"]).exits(1).says("no majority agrees");
    assert!(!lab.path(format!("{LOCAL}/d.db")).exists());
    eventually("no scheduler takes one", || log(leader).contains("no majority shares the member's data"));
}
