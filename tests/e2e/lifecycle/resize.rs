//! One cluster through its whole life, under a client that never stops writing.

use crate::support::{Lab, Writer, eventually};

/// With these, a busy machine causes no election, so the test knows which member leads.
const STEADY: &str = "extra_args: {election-timeout: 10000, heartbeat-interval: 200}";

fn list(lab: &Lab, hosts: &[usize]) {
    lab.write_file(&lab.file_with_defaults(hosts, STEADY));
}

/// Returns the steps.
fn resize(lab: &Lab, writer: &Writer, hosts: &[usize], flags: &[&str], untouched: &[usize]) -> Vec<String> {
    let before = lab.incarnations(untouched);
    list(lab, hosts);
    let steps = lab.up_as_planned(flags);
    assert_eq!(lab.incarnations(untouched), before, "a member was restarted by {steps:?}");
    writer.assert_none_lost(lab);
    lab.assert_members(hosts);
    steps
}

#[test]
fn a_cluster_is_founded_resized_and_removed() {
    let lab = Lab::up(3);
    list(&lab, &[1]);
    lab.quorate(&["plan", "--exit-code"]).exits(4).says("+ found");
    assert!(!lab.path("cluster.quorate/state.json").exists(), "plan made a state");
    assert!(lab.read("cluster.quorate/known_hosts").contains(lab.address(1)), "plan pinned no key");
    assert_eq!(
        lab.on(1, "docker images -q; ls -d /etc/quorate /var/lib/etcd 2>/dev/null || true"),
        "",
        "plan left something"
    );
    lab.quorate(&["up"]).ok().says("Back up the state folder").says("quorate etcdctl put");
    eventually("a backup is taken", || lab.quorate(&["snapshot", "list"]).ok().has("scheduled-etcd-h1-"));
    lab.quorate(&["snapshot", "save", "--name", "on-the-first-host", "--to", "hosts"]).ok();
    let writer = Writer::start(&lab);
    let change = |hosts: &[usize], flags: &[&str], untouched: &[usize]| resize(&lab, &writer, hosts, flags, untouched);

    assert_eq!(change(&[1, 2, 3], &[], &[1]), ["join etcd-h2", "join etcd-h3", "schedule etcd-h2", "schedule etcd-h3"]);
    assert_eq!(change(&[3, 1, 2], &[], &[1, 2, 3]), [""; 0]);

    let last = 3;
    list(&lab, &[last]);
    lab.quorate(&["up", "--yes"]).exits(3).says("--allow drop-majority").says("Nothing was changed");
    change(&[last], &["--allow", "drop-majority"], &[last]);
    lab.assert_cleared(&[1, 2]);
    for host in [1, 2] {
        assert_eq!(lab.on(host, "find /var/lib/quorate -type f"), "", "h{host} still has snapshots");
    }
    lab.quorate(&["snapshot", "verify", &format!("etcd-h{last}/on-the-first-host")]).ok();
    drop(writer);

    lab.on(last, "echo mine >/var/lib/etcd/notes; echo mine >/etc/quorate/notes");
    lab.on(last, &format!("docker create --name etcd-mine {}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION")));
    lab.quorate(&["remove"]).exits(3).says("/var/lib/etcd/").says("--yes");
    lab.quorate(&["remove", "--force"]).ok();
    assert_eq!(
        lab.on(last, "cat /var/lib/etcd/notes /etc/quorate/notes; docker rm etcd-mine"),
        "mine\nmine\netcd-mine"
    );
    lab.assert_cleared(&[last]);
    lab.quorate(&["remove", "--yes"]).ok().says("Nothing to remove");
}

mod full {
    use super::*;

    #[test]
    fn five_members_lose_their_leader_swap_one_and_are_founded_anew() {
        let lab = Lab::up(5);
        list(&lab, &[1, 2, 3]);
        lab.quorate(&["up"]).ok();
        let writer = Writer::start(&lab);
        let change = |hosts: &[usize], untouched: &[usize]| resize(&lab, &writer, hosts, &[], untouched);
        assert_eq!(
            change(&[1, 2, 3, 4, 5], &[1, 2, 3]),
            ["join etcd-h4", "join etcd-h5", "schedule etcd-h4", "schedule etcd-h5"]
        );

        let leader = lab.leader();
        let mut rest: Vec<_> = lab.hosts().filter(|host| *host != leader).collect();
        let follower = rest.pop().unwrap();
        let steps = change(&rest, &rest);
        let place = |prefix: &str| steps.iter().position(|step| step.starts_with(prefix)).unwrap();
        assert!(place("lead ") < place(&format!("remove etcd-h{leader}")), "{steps:?}");
        lab.assert_cleared(&[leader, follower]);

        let (old, kept) = (rest[0], [rest[1], rest[2]]);
        let steps = change(&[leader, kept[0], kept[1]], &kept);
        assert_eq!(steps[0], format!("join etcd-h{leader}"), "a healthy member is swapped by adding first");
        lab.assert_cleared(&[old]);

        drop(writer);

        let first_id = lab.statuses()[0]["header"]["cluster_id"].clone();
        lab.quorate(&["remove", "--yes"]).ok();
        lab.list(&[1, 2, 3], "");
        assert_eq!(lab.up_as_planned(&[]), ["found etcd-h1", "found etcd-h2", "found etcd-h3"]);
        lab.assert_members(&[1, 2, 3]);
        assert_ne!(lab.statuses()[0]["header"]["cluster_id"], first_id);
        assert_eq!(lab.etcdctl("get --prefix ''").ok().stdout, "");
    }
}
