//! The operator's own CA, certificates that were signed elsewhere, and etcd's own authentication.

use crate::support::{Lab, Writer, eventually};

const NEW: &str = "openssl req -x509 -nodes -days 400";

#[test]
fn an_intermediate_signs_for_the_cluster_and_another_ca_replaces_it() {
    let lab = Lab::up(1);
    lab.shell(&format!(
        "{NEW} -newkey rsa:2048 -keyout root-key.pem -out root.pem -subj /O=Example/CN=root
         {NEW} -newkey rsa:2048 -keyout mid-key.pem -out mid.pem -subj '/C=DE/O=Example/OU=a/OU=b/CN=etcd CA' -CA root.pem -CAkey root-key.pem
         {NEW} -newkey rsa:2048 -keyout app-key.pem -out app.pem -subj /CN=app -CA root.pem -CAkey root-key.pem -addext basicConstraints=CA:FALSE
         openssl ecparam -name secp521r1 -genkey -out next-key.pem; {NEW} -key next-key.pem -out next.pem -subj /CN=next
         cat mid.pem root.pem | sed 's/$/\\r/' >chain.pem"
    ))
    .ok();
    lab.list_with_certificates(&[1], "", "ca_file: chain.pem, ca_key: {file: app-key.pem}");
    lab.quorate(&["up"]).exits(2).says("holds no certificate that belongs to `ca_key`");
    lab.list_with_certificates(&[1], "", "ca_file: app.pem, ca_key: {file: app-key.pem}");
    lab.quorate(&["up"]).exits(2).says("app.pem");
    assert_eq!(lab.on(1, "docker images -q"), "");

    lab.list_with_certificates(&[1], "", "ca_file: chain.pem, ca_key: {file: mid-key.pem}");
    lab.quorate(&["up"]).ok();
    lab.cert("issue app --out old").ok();
    lab.assert_admits("old", "old");
    let address = lab.address(1);
    lab.shell(&format!("curl -fsS --noproxy '*' --cacert root.pem --cert old/app.pem --key old/app-key.pem https://{address}:2379/health"))
        .ok();
    assert!(!lab.greeting(1, 2379, ".").contains("etcdserver"), "it admits what the root has signed");

    lab.list_with_certificates(&[1], "", "ca_file: next.pem, ca_key: {file: next-key.pem}");
    lab.quorate(&["up"]).ok().says("names another CA");
    lab.cert("rotate --rotate-ca").ok();
    lab.cert("forget app").ok();
    assert!(!lab.admits(1, 2379, "old"));
    lab.cert("rotate --continue drop").ok();
    lab.cert("check").ok().says("CN=next").never_says("etcd CA");
    lab.assert_members(&[1]);
}

#[test]
fn finished_certificates_are_requested_checked_used_and_renewed() {
    let lab = Lab::up(2);
    let sign = |extensions: &str| {
        let script = format!(
            "cd cluster_certs; for request in *-csr.pem; do
               openssl x509 -req -in $request -CA kube-ca.pem -CAkey ../ca-key.pem -days 300 {extensions} -out ${{request%-csr.pem}}.pem
             done"
        );
        lab.shell(&script).ok();
    };
    lab.list(&[1], "");
    lab.cert("generate-csr").ok().says("kube-node-csr.pem");
    lab.shell(&format!("{NEW} -newkey rsa:2048 -keyout ca-key.pem -out cluster_certs/kube-ca.pem -subj /CN=outside"))
        .ok();
    lab.quorate(&["up", "--custom-certs"]).exits(2).says("kube-node.pem can't be read");
    sign("");
    lab.quorate(&["up", "--custom-certs"]).exits(2).says("kube-etcd-");
    assert_eq!(lab.on(1, "docker images -q"), "");
    sign("-copy_extensions copy");
    lab.quorate(&["up", "--custom-certs"]).ok();
    let (writer, started, serial) = (Writer::start(&lab), lab.incarnations(&[1]), lab.served_serial(1, 2379));

    lab.list(&[1, 2], "");
    lab.quorate(&["up", "--yes"]).exits(3).says(&format!("there is none for {}", lab.address(2)));
    let key = lab.read("cluster_certs/kube-node-key.pem");
    lab.cert("generate-csr").ok();
    assert_eq!(lab.read("cluster_certs/kube-node-key.pem"), key);
    sign("-copy_extensions copy");
    lab.quorate(&["up", "--custom-certs", "--cert-dir", "cluster_certs"]).ok();
    assert_ne!(lab.served_serial(1, 2379), serial);
    assert_eq!(lab.incarnations(&[1]), started);
    lab.assert_whole(&writer, &[1, 2]);

    lab.shell("rm cluster_certs/kube-etcd-*-csr.pem").ok();
    sign("-copy_extensions copy");
    lab.quorate(&["up", "--custom-certs"]).ok();
    assert_eq!(lab.on(2, "cat /etc/quorate/*/keys/client.pem"), lab.read("cluster_certs/kube-node.pem").trim_end());

    // The requests ask for the peers' name, and etcd checks no signature on a revocation list.
    lab.copy_leaf(2, "server", "dropped");
    lab.copy_leaf(2, "client", "admin");
    assert!(lab.admits(1, 2380, "dropped") && !lab.admits(1, 2380, "admin"));
    lab.list(&[1], "");
    lab.quorate(&["up", "--yes"]).ok().says("has held the admin's too");
    assert!(!lab.admits(1, 2379, "dropped") && lab.admits(1, 2379, "admin"));
    lab.list(&[1, 2], "");
    lab.quorate(&["up", "--yes"]).exits(3).says("was revoked when its host left");
}

#[test]
fn every_command_works_with_etcds_own_authentication_on() {
    let lab = Lab::up(3);
    let settings = "backup_config: {interval: 5s, retention: 2}";
    lab.list(&[1, 2], "");
    lab.quorate(&["up"]).ok();
    for command in ["user add root --no-password", "role add root", "user grant-role root root", "auth enable"] {
        lab.etcdctl(command).ok();
    }
    let writer = Writer::start(&lab);
    lab.cert("issue app --out app").ok();
    lab.as_client("app", "app", "get any").exits(1).says("permission denied");

    lab.list(&[1, 2, 3], "extra_args: {max-txn-ops: 200}");
    for command in
        ["up", "status", "etcdctl put a b", "snapshot save --name kept", "cert rotate", "defrag --all", "doctor"]
    {
        lab.quorate(&command.split(' ').collect::<Vec<_>>()).ok();
    }
    lab.list(&[3], "extra_args: {max-txn-ops: 200}");
    lab.quorate(&["up", "--yes", "--allow", "drop-majority"]).ok();
    lab.assert_whole(&writer, &[3]);
    drop(writer);

    lab.shell("mv cluster.quorate lost").ok();
    lab.quorate(&["status"]).ok();
    lab.quorate(&["adopt", "--yes"]).ok();
    lab.cert("rotate --rotate-ca").ok();
    lab.cert("rotate --continue drop").ok();
    lab.list(&[3], settings);
    lab.quorate(&["--snapshot-dir", "lost/snapshots", "snapshot", "restore", "kept", "--yes"]).ok();
    lab.etcdctl("auth status").ok().says("true");
    lab.quorate(&["up"]).ok();
    let schedule = || lab.quorate(&["status", "--output", "json"]).ok().json()["schedule"].clone();
    eventually("there is a scheduled snapshot", || schedule()["last_snapshot"].is_object());
    lab.quorate(&["remove", "--yes"]).ok();
}
