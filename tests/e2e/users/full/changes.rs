//! Clients through restores, a drop, an upgrade and a change of every member.

use crate::schedule::await_more;
use crate::support::{Lab, Running, eventually};
use crate::users::{APP, HOSTS, KUBE, WEB, client_command};

#[test]
fn a_restore_brings_the_snapshots_users_in_line_and_the_agent_goes_on() {
    const OFTEN: &str = "backup_config: {interval: 1s, retention: 2}";
    let lab = Lab::up(1);
    lab.list(&[1], OFTEN);
    lab.run("up").ok();
    lab.run("snapshot save --name open").ok();
    lab.list_clients(&[1], OFTEN, &["{name: old, admin: true}", "{name: app, write: /}", WEB]);
    lab.run("up").ok();
    lab.run("snapshot save --name other-users").ok();
    await_more(&lab, 1, 2);

    std::fs::write(lab.path("password"), "another").unwrap();
    lab.list_clients(&[1], OFTEN, &[APP, WEB, KUBE]);
    lab.run("up --yes").ok();
    assert_eq!(["app", "web", "kube"].map(|name| lab.export_client(name)), [true; 3]);
    for snapshot in ["other-users", "open"] {
        lab.run(&format!("snapshot restore {snapshot} --yes")).ok();
        lab.assert_access();
        assert_eq!(lab.etcdctl("user list").ok().stdout, "app\nkube\nroot\nweb\n");
        lab.run("etcdctl user list").ok().says("kube");
        await_more(&lab, 1, 2);
    }

    // No missing password holds a restore up, and none is guessed.
    lab.shell("mv password away").ok();
    lab.run("up").exits(2).says("password of the client web").says("Nothing was changed");
    lab.run("snapshot restore other-users --yes").exits(1).says("the data is restored").says("password of the client");
    lab.shell("mv away password").ok();
    lab.run("up --yes").ok();
    lab.assert_access();
}

#[test]
fn a_dropped_client_keeps_only_its_open_watch_and_a_restart_ends_that() {
    let lab = Lab::up(1);
    lab.list_clients(&[1], "", &[APP]);
    lab.run("up").ok();
    lab.export_client("app");
    let watcher = Running::start(lab.command("bash").args(["-c", &client_command("app", "watch /app/key --rev 1")]));
    lab.etcdctl("put /app/key before").ok();
    watcher.expect("before");

    lab.list_clients(&[1], "", &[]);
    lab.run("up --yes").ok().says("goes on receiving");
    lab.as_exported("app", "--command-timeout 2s get /app/key").says("deadline exceeded").never_says("before");
    lab.etcdctl("put /app/key dropped").ok();
    watcher.expect("dropped");

    lab.run("restart").ok();
    lab.etcdctl("put /app/key restarted").ok();
    eventually("its next connection is refused", || lab.on(1, "docker logs etcd 2>&1 | tail -20").contains("revoked"));
    watcher.signal(rustix::process::Signal::KILL);
    watcher.finish().never_says("restarted");
}

#[test]
fn an_upgrade_that_needs_authentication_off_turns_it_on_again() {
    let mut lab = Lab::up(1);
    let newer = lab.fact("ETCD_VERSION").to_owned();
    lab.use_release(&lab.releases()[0]);
    lab.list_clients(&[1], "", &[APP, WEB, KUBE]);
    lab.run("up").ok();
    assert_eq!(["app", "web", "kube"].map(|name| lab.export_client(name)), [true; 3]);
    lab.use_release(&newer);
    lab.list_clients(&[1], "", &[APP, WEB, KUBE]);
    lab.run("up").exits(3).says("auth disable");
    lab.run("etcdctl auth disable").ok();
    lab.run("status").ok().says("authentication is off");
    lab.run("up").ok();
    lab.assert_access();
    // The later steps need nothing of the operator.
    let releases = lab.releases();
    lab.use_release(releases.last().unwrap());
    lab.list_clients(&[1], &format!("upgrade_images: [{}]", releases.join(", ")), &[APP, WEB, KUBE]);
    lab.run("up").ok();
    lab.assert_access();
}

#[test]
fn a_stable_address_is_in_the_certificates_and_outlasts_a_swap() {
    let lab = Lab::up(4);
    lab.list(&HOSTS, "");
    lab.run("up").ok();
    let (started, address) = (lab.incarnations(&HOSTS), lab.fact("OPERATOR_ADDRESS"));
    lab.list_clients(&HOSTS, "", &[APP]);
    lab.run("up").ok();
    lab.export_client("app");
    let forward = |host| {
        let ends = ["TCP-LISTEN:12379,fork,reuseaddr".to_owned(), format!("TCP:{}:2379", lab.address(host))];
        Running::start(lab.command("socat").args(ends))
    };
    let (stable, balancer) = (format!("stable_address: {address}:12379"), forward(1));
    lab.list_clients(&HOSTS, &stable, &[APP]);
    lab.run("export client app --dir app").ok().says("only after `quorate up`");
    lab.run("up").ok().says("Rewrote the endpoints");
    assert_eq!(lab.read("app/endpoints.txt"), format!("https://{address}:12379\n"));
    lab.as_exported("app", "put /app/key first").ok();
    assert_eq!(lab.incarnations(&HOSTS), started);

    lab.list_clients(&[2, 3, 4], &stable, &[APP]);
    lab.run("up --yes").ok().says("Point the stable address").never_says("Rewrote");
    drop(balancer);
    let _balancer = forward(4);
    lab.as_exported("app", "get /app/key").ok().says("first");
}
