//! Checking, issuing and rotating certificates.

mod full;

use serde_json::Value;

use crate::support::{Lab, Output};

impl Lab {
    /// `args` are split at spaces.
    #[track_caller]
    fn cert(&self, args: &str) -> Output {
        self.quorate(&std::iter::once("cert").chain(args.split(' ')).collect::<Vec<_>>())
    }

    /// Writes a `cluster.yml` with these settings of etcd, and these keys in `certificates`.
    fn list_with_certificates(&self, hosts: &[usize], settings: &str, certificates: &str) {
        self.write_file(&format!("{}certificates: {{{certificates}}}\n", self.file(hosts, settings)));
    }

    /// Runs the real etcdctl with the CA and endpoints from one folder, and the client `app` from another.
    #[track_caller]
    fn as_client(&self, ca: &str, client: &str, args: &str) -> Output {
        self.shell(&format!("{} {args}", client_command(ca, client)))
    }

    #[track_caller]
    fn assert_admits(&self, ca: &str, client: &str) {
        self.as_client(ca, client, "--dial-timeout 20s --command-timeout 30s endpoint health").ok();
    }

    /// The serial that a port of a host serves, as OpenSSL sees it.
    fn served_serial(&self, host: usize, port: u16) -> String {
        let connect = format!("openssl s_client -connect 127.0.0.1:{port} </dev/null 2>/dev/null || true");
        let serial = self.on(host, &format!("{{ {connect}; }} | openssl x509 -noout -serial"));
        serial.strip_prefix("serial=").unwrap().to_lowercase()
    }

    /// Whether a port of a host answers the client `app` from a folder.
    fn admits(&self, host: usize, port: u16, client: &str) -> bool {
        // The peer port refuses a certificate whose names don't include the address that it comes from.
        let [cert, key] = [".pem", "-key.pem"].map(|ending| self.read(&format!("{client}/app{ending}")));
        let script = format!(
            "cat >/run/app.pem <<'END'\n{cert}\n{key}\nEND\nprintf 'GET /version HTTP/1.0\\r\\n\\r\\n' \
             | openssl s_client -quiet -connect 127.0.0.1:{port} -cert /run/app.pem 2>&1 || true"
        );
        self.on(host, &script).contains("etcdserver")
    }

    /// What a port of a host says to the client `app` from a folder.
    fn greeting(&self, host: usize, port: u16, client: &str) -> String {
        let address = self.address(host);
        // Under TLS 1.3 a refusal comes after the handshake, and the request may meet a closed connection first.
        let flags =
            format!("-quiet -tls1_2 -connect {address}:{port} -cert {client}/app.pem -key {client}/app-key.pem");
        self.shell(&format!("printf 'GET /version HTTP/1.0\\r\\n\\r\\n' | openssl s_client {flags} 2>&1 || true"))
            .stdout
    }
}

fn client_command(ca: &str, client: &str) -> String {
    format!(
        "exec etcdctl --endpoints \"$(cat {ca}/endpoints.txt)\" --cacert {ca}/ca.pem --cert {client}/app.pem \
         --key {client}/app-key.pem"
    )
}

/// A field of each certificate of a kind, in a report of `cert check`.
fn fields(report: &Value, kind: &str, field: &str) -> Vec<Value> {
    let rows = report["certificates"].as_array().unwrap().iter();
    rows.filter(|row| row["kind"] == kind).map(|row| row[field].clone()).collect()
}

#[test]
fn certificates_are_checked_issued_renewed_and_rotated() {
    let lab = Lab::up(1);
    lab.list_with_certificates(&[1], "", "leaf_lifetime: 20d");
    lab.quorate(&["up"]).ok();
    let started = lab.incarnations(&[1]);
    lab.quorate(&["status"]).ok().says("a certificate of etcd-h1 expires at").says("the admin certificate expires");
    let report = lab.cert("check --output json").exits(1).json();
    assert_eq!(fields(&report, "server", "serial"), [lab.served_serial(1, 2379)]);
    assert_eq!(fields(&report, "peer", "serial"), [lab.served_serial(1, 2380)]);
    assert_eq!(fields(&report, "peer", "served"), [true]);
    assert_eq!(fields(&report, "server", "state"), ["expiring"]);
    assert_eq!(fields(&report, "ca", "days_left"), [3652]);
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    for is_new in [true, false] {
        assert_eq!(lab.quorate(&["export", "kubeadm", "--output", "json"]).ok().json()["issued"], is_new);
    }
    // It has all of its days only within the second of its issue.
    let left = fields(&lab.cert("check --output json").json(), "client", "days_left");
    assert!(left == [19] || left == [20], "{left:?}");
    lab.cert("forget kube-apiserver-etcd-client").ok();

    lab.list(&[1], "");
    assert_eq!(lab.up_as_planned(&[]), ["renew etcd-h1", "renew admin"]);
    assert_eq!(fields(&lab.cert("check --output json").ok().json(), "server", "days_left"), [1826]);
    lab.quorate(&["status"]).ok().never_says("expires");

    lab.cert("issue app --out old").ok();
    lab.cert("issue brief --out old --lifetime 10d --no-common-name").ok();
    lab.shell("openssl x509 -in old/brief.pem -noout -subject").ok().says("brief").never_says("CN");
    lab.cert("check").exits(1).says("the client brief expires");
    lab.cert("forget brief").ok();
    lab.cert("check").ok().says("CN=app");

    let serial = lab.served_serial(1, 2379);
    lab.cert("rotate").ok().says("new certificates and keys");
    assert_ne!(lab.served_serial(1, 2379), serial);
    assert_eq!(lab.incarnations(&[1]), started);
    lab.assert_admits("old", "old");

    assert!(lab.admits(1, 2379, "old") && !lab.admits(1, 2380, "old"));
    lab.shell("cp -a old older").ok();
    lab.cert("issue app --out old").ok();
    lab.cert("revoke app").ok().says("Revoked 2 certificates of app");
    assert!(!lab.admits(1, 2379, "old") && !lab.admits(1, 2379, "older"));
    lab.cert("check").ok().says("REVOKED").never_says("CN=app");
    lab.cert("revoke nobody").exits(2).says("is on record");
    lab.cert("issue app --out old").ok();
    lab.assert_admits("old", "old");
    assert_eq!(lab.incarnations(&[1]), started);
    lab.quorate(&["export", "prometheus", "--dir", "metrics"]).ok();
    assert_eq!(lab.shell("ls -A metrics").ok().stdout, "alerts.yml\nscrape.yml\n");

    lab.cert("rotate --rotate-ca").ok().says("need a new certificate: app").says("--continue reissue");
    lab.cert("rotate --continue drop --yes").exits(3).says("would lock out these clients: app");
    lab.assert_admits("old", "old");
    lab.cert("issue app --out new").ok();
    lab.cert("rotate --continue drop").ok().says("The CA is replaced");
    lab.assert_admits("new", "new");
    assert!(lab.greeting(1, 2379, "old").contains("alert unknown ca"));
}
