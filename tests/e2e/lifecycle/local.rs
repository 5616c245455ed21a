//! `--local`, inside a host of the lab.

use crate::support::Lab;

#[test]
fn one_member_runs_on_the_machines_own_docker() {
    let lab = Lab::up(1);
    let copy = "cat >/tmp/quorate; chmod +x /tmp/quorate";
    lab.shell(&format!("ssh -o StrictHostKeyChecking=accept-new lab@{} '{copy}' <\"$QUORATE\"", lab.address(1))).ok();
    let image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_VERSION"));
    // As a user who has Docker but not root, from a different folder each time.
    let local =
        |args: &str| lab.start_on(1, &format!("su lab -c 'cd \"$(mktemp -d)\" && /tmp/quorate {args}'")).finish();

    local("status --local").exits(1).says("quorate --local up");
    local(&format!("plan --local --image {image}")).ok().says("+ found  etcd-local");
    local(&format!("up --local --image {image}")).ok().says("https://127.0.0.1:2379");
    assert_eq!(lab.on(1, "ss -Hltn | grep -oE '[^ ]+:23(79|80)' | sort | xargs"), "127.0.0.1:2379 127.0.0.1:2380");
    local("etcdctl --local put greeting hello").ok();
    local("up --local").ok().says("Nothing to change");
    local("restart --local").ok();
    local("etcdctl --local get greeting").ok().says("hello");
    local("status --local").ok().says("leader");
    local("doctor --local").ok();
    local("logs --local").ok().says("ready to serve");
    local("env --local").ok().says("/.local/state/quorate/local/admin.pem");
    local("remove --local --yes").ok();
    lab.assert_cleared(&[1]);
}
