//! Revocation on both ports, of clients and of hosts, and tokens that outlive their members.

use super::HOSTS;
use crate::support::{Lab, Running, Writer};

impl Lab {
    /// Copies one of a host's leaves into a folder, as the client `app`.
    pub(super) fn copy_leaf(&self, host: usize, leaf: &str, folder: &str) {
        std::fs::create_dir_all(self.path(folder)).unwrap();
        for ending in [".pem", "-key.pem"] {
            let text = self.on(host, &format!("cat /etc/quorate/*/keys/{leaf}{ending}"));
            std::fs::write(self.path(format!("{folder}/app{ending}")), text).unwrap();
        }
    }

    /// Asks etcd's JSON gateway on a host, as the client `app` from the folder `gateway`.
    fn ask_gateway(&self, host: usize, path: &str, token: &str, body: &str) -> String {
        let tls = "--cacert gateway/ca.pem --cert gateway/app.pem --key gateway/app-key.pem";
        let url = format!("https://{}:2379/v3/{path}", self.address(host));
        self.shell(&format!("curl -sS --noproxy '*' {tls} -H 'Authorization: {token}' -d '{body}' {url}")).ok().stdout
    }
}

#[test]
fn clients_and_dropped_hosts_are_shut_out_with_no_restart() {
    let lab = Lab::up(4);
    lab.list(&[1, 2, 3, 4], "");
    lab.quorate(&["up"]).ok();
    lab.shell("cp -a cluster.quorate stale.quorate").ok();
    let (started, writer) = (lab.incarnations(&HOSTS), Writer::start(&lab));

    // The older copy of the state folder never sees these leaves, and their host is dead by the time it drops it.
    lab.copy_leaf(4, "client", "first");
    lab.cert("rotate").ok();
    lab.copy_leaf(4, "client", "root");
    lab.copy_leaf(4, "peer", "peer");
    assert!(lab.admits(1, 2379, "first") && lab.admits(1, 2379, "root") && lab.admits(1, 2380, "peer"));
    lab.host("off", 4);
    lab.list(&HOSTS, "");
    lab.quorate(&["up", "--yes", "--state-dir", "stale.quorate"]).ok();
    for host in HOSTS {
        assert!(!lab.admits(host, 2379, "first") && !lab.admits(host, 2379, "root"), "h{host}");
        assert!(!lab.admits(host, 2379, "peer") && !lab.admits(host, 2380, "peer"), "h{host}");
    }
    let revoked = lab.cert("check --state-dir stale.quorate --output json").ok().json()["revoked"].clone();
    assert_eq!(revoked.as_array().unwrap().iter().filter(|it| it["name"] == "etcd-h4").count(), 6, "{revoked}");
    lab.quorate(&["up"]).ok();

    lab.cert("issue app --out app").ok();
    let watch = format!("{} watch open", super::super::client_command("app", "app"));
    let watcher = Running::start(lab.command("bash").args(["-c", &format!("{watch} --rev 1")]));
    lab.etcdctl("put open before").ok();
    watcher.expect("before");
    lab.on(3, "mv /etc/quorate /etc/away; touch /etc/quorate");
    lab.cert("revoke app").exits(1).says("etcd-h3").says("may still accept");
    lab.on(3, "rm /etc/quorate; mv /etc/away /etc/quorate");
    assert_eq!(HOSTS.map(|host| lab.admits(host, 2379, "app")), [false, false, true]);
    lab.quorate(&["status"]).says("still accepts a revoked certificate");
    lab.quorate(&["up"]).ok();
    assert!(!lab.admits(3, 2379, "app"));
    lab.etcdctl("put open after").ok();
    watcher.expect("after");

    // With a list that is cut short, etcd refuses everybody.
    lab.on(2, "truncate -s 20 /etc/quorate/*/keys/crl.der");
    assert_eq!(lab.quorate(&["up", "--output", "json"]).ok().steps(), ["repair etcd-h2"]);
    assert!(!lab.admits(2, 2379, "app"));
    assert_eq!(lab.incarnations(&HOSTS), started);
    writer.assert_none_lost(&lab);
}

#[test]
fn a_token_outlives_restarts_replacement_and_restore() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.cert("issue app --out gateway --no-common-name").ok();
    for command in ["user add root:secret", "user grant-role root root", "auth enable"] {
        lab.etcdctl(command).ok();
    }
    let reply = lab.ask_gateway(1, "auth/authenticate", "", r#"{"name": "root", "password": "secret"}"#);
    let token = serde_json::from_str::<serde_json::Value>(&reply).unwrap()["token"].as_str().unwrap().to_owned();
    assert_eq!(token.split('.').count(), 3, "it is no JWT");
    let reads = |host, token: &str| lab.ask_gateway(host, "kv/range", token, r#"{"key": "YQ=="}"#).contains("revision");
    assert!(!reads(1, "forged"));
    lab.quorate(&["snapshot", "save", "--name", "kept"]).ok();
    for command in ["restart", "up --yes --replace etcd-h2", "snapshot restore kept --yes"] {
        lab.quorate(&command.split(' ').collect::<Vec<_>>()).ok();
        assert_eq!(HOSTS.map(|host| reads(host, &token)), [true; 3], "after {command}");
    }
}

#[test]
fn each_release_starts_with_its_checks_and_obeys_its_list() {
    let lab = Lab::up(1);
    let more = lab.fact("ETCD_DIR_VERSIONS").split(',').filter(|version| !version.is_empty());
    for version in [lab.fact("ETCD_OLDER_MINOR"), lab.fact("ETCD_OLDER_PATCH")].into_iter().chain(more) {
        lab.write_file(&lab.file(&[1], "").replace(lab.fact("ETCD_VERSION"), version));
        lab.quorate(&["up"]).ok();
        let log = lab.on(1, "docker logs etcd 2>&1");
        assert!(log.contains("6h0m0s") && !log.contains("simple token is not"), "{version}: {log}");
        lab.cert(&format!("issue app --out {version}")).ok();
        assert!(lab.admits(1, 2379, version) && !lab.admits(1, 2380, version), "{version}");
        lab.cert("revoke app").ok();
        assert!(!lab.admits(1, 2379, version), "{version}");
        lab.quorate(&["restart"]).ok();
        let log = lab.on(1, "docker logs etcd 2>&1");
        assert!(log.contains("initial corruption check") || log.contains("initial hash checking"), "{version}: {log}");
        lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
    }
}
