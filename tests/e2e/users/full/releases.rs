//! Clients' access on every release that the lab has.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::json;

use crate::support::{Lab, Running};
use crate::users::{APP, KUBE, PASSWORD, WEB};

#[test]
fn each_client_keeps_to_its_prefixes_on_every_release() {
    let mut lab = Lab::up(1);
    for release in lab.releases() {
        lab.use_release(&release);
        lab.list_clients(&[1], "", &[APP, WEB, KUBE]);
        lab.run("up").ok();
        assert_eq!(["app", "web", "kube"].map(|name| lab.export_client(name)), [true; 3]);
        lab.assert_access();
        nobody_passes_as_another(&lab);

        let login = lab.post(1, "auth/authenticate", &[], &json!({ "name": "web", "password": PASSWORD }));
        let token = serde_json::from_str::<serde_json::Value>(&login).unwrap()["token"].as_str().unwrap().to_owned();
        let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap();
        let expires = serde_json::from_slice::<serde_json::Value>(&claims).unwrap()["exp"].as_i64().unwrap();
        assert!(expires > jiff::Timestamp::now().as_second() + 365 * 24 * 3600, "the token expires within a year");
        let header = format!("Authorization: {token}");
        let read = || lab.post(1, "kv/range", &["-H", &header], &json!({ "key": "L3dlYi9rZXk=" }));
        lab.run("up").ok().says("Nothing to change");
        assert!(read().contains("kvs"), "an `up` with no change has ended a token");

        logins_change(&lab);
        assert!(!read().contains("kvs"));
        lab.run("remove --yes --no-snapshot").ok();
        lab.shell("rm -r app web kube password").ok();
        // The test runner hides what `eprintln!` prints.
        writeln!(std::io::stderr(), "clients keep to their prefixes on etcd {release}").unwrap();
    }
}

fn nobody_passes_as_another(lab: &Lab) {
    for name in ["root", "ROOT", "etcd-h1", "quorate peer"] {
        lab.quorate(&["export", "client", name]).exits(2);
        lab.quorate(&["cert", "issue", name, "--out", "never"]).exits(2);
    }
    // With no token and no `Accept`, the gateway's own certificate would say who is calling.
    for flags in [&[][..], &["-H", "Accept:"]] {
        let reply = lab.post(1, "kv/range", flags, &json!({ "key": "L3dlYi9rZXk=" }));
        assert!(reply.contains("user name is empty") || reply.contains("permission denied"), "{reply}");
    }
    for name in ["app", "web", "kube"] {
        let greets = |port: u16| {
            let mut curl = lab.command("curl");
            let flags =
                format!("-sS --noproxy * --cacert app/ca.pem --cert {name}/{name}.pem --key {name}/{name}-key.pem");
            curl.args(flags.split(' ')).arg(format!("https://{}:{port}/version", lab.address(1)));
            Running::start(&mut curl).finish().has("etcdserver")
        };
        assert_eq!([2379, 2380].map(greets), [true, false], "{name}");
    }
}

/// A new password, a user that was made by hand with none, a grant by hand, and a client that gives its password up.
fn logins_change(lab: &Lab) {
    const LATE: &str = "{name: late, write: /late/, password: {file: password}}";
    lab.etcdctl("user add late --no-password").ok();
    lab.etcdctl("role grant-permission quorate:client:app readwrite --prefix ''").ok();
    std::fs::write(lab.path("password"), "another").unwrap();
    lab.list_clients(&[1], "", &[APP, WEB, KUBE, LATE]);
    lab.run("status").ok().says("isn't as the file asks: app, late");
    lab.run("up").ok();
    lab.as_exported("web", "get /web/key").says("authentication failed");
    assert!(!lab.export_client("web") && lab.export_client("late"));
    lab.assert_access();
    lab.as_exported("late", "put /late/key x").ok();

    lab.list_clients(&[1], "", &[APP, WEB, KUBE, "{name: late, read: /late/}"]);
    assert_eq!(lab.up_as_planned(&[]), ["revoke late"]);
    lab.as_exported("late", "get /late/key").says("authentication failed");
    assert!(lab.export_client("late"));
    lab.as_exported("late", "get /late/key").ok();
    lab.as_exported("late", "put /late/key y").exits(1).says("permission denied");
    lab.shell("rm -r late").ok();
}
