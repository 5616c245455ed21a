//! Adoptions with less to go on: no CA key, no RKE, or no state folder.

mod systemd;

use super::{HOSTS, writer_as_kube_node};
use crate::support::{Lab, Writer, eventually};

#[test]
fn without_the_cas_key_clients_work_until_the_last_step_of_a_rotation() {
    let lab = Lab::up(3);
    lab.found_as_rke(&HOSTS, "ETCD_VERSION", "");
    std::fs::remove_file(lab.path("cluster.rkestate")).unwrap();
    lab.list_as_rke(&HOSTS, "");
    let (writer, ids) = (writer_as_kube_node(&lab), lab.ids(&HOSTS));
    lab.quorate(&["adopt", "--yes"]).ok().says("its key wasn't found").says("cert rotate --rotate-ca");
    lab.assert_whole(&writer, &HOSTS);
    lab.quorate(&["cert", "issue", "app", "--out", "app"]).exits(3).says("--rotate-ca");

    // What `rke up` does to a container that it finds changed.
    lab.on(2, &format!("docker stop etcd; docker rm etcd; {}", lab.rke_run(2, &HOSTS, "ETCD_VERSION", "")));
    eventually("it is healthy", || lab.as_kube_node(&[2], "endpoint health").code == Some(0));
    lab.quorate(&["status"]).says("RKE's container etcd is back on etcd-h2");
    lab.quorate(&["up"]).exits(3).says("quorate adopt");
    lab.quorate(&["adopt", "--yes"]).ok().says("etcd-h2");
    lab.assert_whole(&writer, &HOSTS);

    lab.quorate(&["cert", "rotate", "--rotate-ca"]).ok();
    writer.assert_none_lost(&lab);
    lab.shell("cp cluster.quorate/ca.pem rke/ca.pem; cp rke/ca.pem rke/kube-ca.pem").ok();
    lab.quorate(&["cert", "rotate", "--continue", "reissue"]).ok();
    writer.assert_none_lost(&lab);
    assert_eq!((lab.ids(&HOSTS), writer.failed()), (ids, 0));
    drop(writer);
    lab.quorate(&["cert", "rotate", "--continue", "drop"]).ok();
    lab.as_kube_node(&[1], "get any").exits(1);
    lab.assert_members(&HOSTS);
}

#[test]
fn rkes_schedule_goes_on_with_no_gap() {
    let lab = Lab::up(1);
    lab.found_as_rke(&[1], "ETCD_VERSION", "");
    lab.stand_in_for_rkes_scheduler(1);
    lab.list_as_rke(&[1], "backup_config: {}");
    let output = lab.quorate(&["adopt", "--yes", "-v"]).ok().says("a snapshot every 6h, kept for 72h");
    let at = |text| output.stderr.find(text).unwrap_or_else(|| panic!("no {text:?} in {output}"));
    assert!(at("done: run the scheduler") < at("begin: delete RKE's scheduler"));
    assert_eq!(lab.on(1, "docker ps -aq --filter name=etcd-rolling-snapshots"), "");
    let schedule = || lab.quorate(&["status", "--output", "json"]).ok().json()["schedule"].clone();
    assert_eq!(schedule()["interval_seconds"], 6 * 3600);
    eventually("there is a scheduled snapshot", || schedule()["last_snapshot"].is_object());
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
}

#[test]
fn a_container_that_was_started_by_hand_is_adopted() {
    let lab = Lab::up(2);
    let address = lab.address(1);
    lab.shell(&format!(
        "mkdir own; cd own; new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 400'
         $new -keyout ca-key.pem -out ca.pem -subj /CN=own-ca
         $new -keyout admin-key.pem -out admin.pem -subj /CN=node -CA ca.pem -CAkey ca-key.pem \
           -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address},DNS:db.example.test"
    ))
    .ok();
    let files = ["ca", "admin", "admin-key"]
        .map(|it| format!("cat >{it}.pem <<END\n{}END\n", lab.read(&format!("own/{it}.pem"))));
    let tls = ["", "PEER_"].map(|side| {
        format!(
            "-e ETCD_{side}TRUSTED_CA_FILE=/tls/ca.pem -e ETCD_{side}CERT_FILE=/tls/admin.pem \
             -e ETCD_{side}KEY_FILE=/tls/admin-key.pem -e ETCD_{side}CLIENT_CERT_AUTH=true"
        )
    });
    let image = format!("{}:v{}", lab.fact("REPOSITORY"), lab.fact("ETCD_OLDER_PATCH"));
    lab.on(
        1,
        &format!(
            "mkdir -p '/srv/my data' /srv/tls; chown 1200:1200 '/srv/my data'; cd /srv/tls; {}
             docker run -d --name etcd --user 1200:1200 -v '/srv/my data:/data' -v /srv/tls:/tls:ro \
             --network host -e ETCD_SNAPSHOT_COUNT=777 {} {image} /usr/local/bin/etcd -name first --data-dir /data/db \
             --listen-client-urls https://{address}:2379 --advertise-client-urls https://{address}:2379 \
             --listen-peer-urls https://{address}:2380 --initial-advertise-peer-urls https://{address}:2380 \
             --initial-cluster first=https://{address}:2380 --quota-backend-bytes 3000000000",
            files.concat(),
            tls.join(" ")
        ),
    );
    let writer = Writer::with(&lab, &["own"]);
    eventually("a write is acknowledged", || writer.acknowledged() > 0);

    lab.list_as_rke(&[1], "");
    lab.quorate(&["adopt", "--yes"]).exits(3).says("--ca-key").says("Nothing was changed");
    lab.quorate(&["adopt", "--yes", "--ca-key", "own/admin-key.pem"]).exits(2).says("isn't the key of the members' CA");
    lab.on(1, &format!("docker create --name etcd-previous {image} /usr/local/bin/etcd"));
    lab.quorate(&["adopt", "--yes", "--ca-key", "own/ca-key.pem"]).exits(3).says("docker rename");
    lab.on(1, "docker rm etcd-previous");
    lab.quorate(&["adopt", "--yes", "--ca-key", "own/ca-key.pem"])
        .ok()
        .says("renamed from first")
        .says("db.example.test");
    let command = lab.etcd_command(1);
    let narrow = [
        format!("client-urls=https://{address}:2379,https://127.0.0.1:2379 "),
        format!("listen-peer-urls=https://{address}:2380 "),
    ];
    for kept in [&image, "777", "--quota-backend-bytes=3000000000", &narrow[0], &narrow[1]] {
        assert!(command.contains(kept), "{kept} isn't in {command}");
    }
    assert_eq!(lab.on(1, "docker inspect etcd --format '{{.Config.User}}'"), "1200:1200");
    lab.list_as_rke(&[1, 2], "");
    lab.quorate(&["up"]).ok();
    lab.assert_whole(&writer, &[1, 2]);
    lab.quorate(&["remove", "--yes"]).ok();
    assert_eq!(lab.on(1, "find '/srv/my data' /srv/tls -type f | wc -l"), "3");
}

#[test]
fn a_lost_state_folder_is_rebuilt_from_the_hosts() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.quorate(&["cert", "issue", "admin", "--out", "app"]).ok();
    let (writer, started) = (Writer::with(&lab, &["app"]), lab.incarnations(&HOSTS));
    lab.shell("mv cluster.quorate lost").ok();

    lab.quorate(&["status"]).ok().says("3 voters").says("quorate adopt");
    lab.quorate(&["logs", "etcd-h2", "--tail", "500"]).ok().says("raft");
    assert!(!lab.path("cluster.quorate/state.json").exists());
    lab.quorate(&["up"]).exits(3).says("quorate adopt");
    lab.quorate(&["adopt", "--yes"]).ok().says("changes nothing on them").says("--rotate-ca");
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    assert_eq!(lab.incarnations(&HOSTS), started);

    // A copy of the key turns up.
    lab.quorate(&["cert", "rotate"]).exits(3);
    lab.quorate(&["adopt", "--ca-key", "lost/ca-key.pem"]).ok().says("quorate plan");
    lab.quorate(&["cert", "rotate"]).ok();
    lab.assert_whole(&writer, &HOSTS);

    // It is lost again, key and all, with a host down.
    lab.shell("rm -r cluster.quorate").ok();
    lab.host("off", 3);
    lab.quorate(&["status"]).exits(1).says("degraded");
    lab.host("boot", 3);
    eventually("it is back", || lab.quorate(&["status"]).code == Some(0));
    lab.quorate(&["adopt", "--yes"]).ok();
    lab.quorate(&["cert", "rotate", "--rotate-ca"]).ok();
    lab.shell("cp cluster.quorate/ca.pem app/").ok();
    lab.quorate(&["cert", "rotate", "--continue", "reissue"]).ok();
    writer.assert_none_lost(&lab);
    assert_eq!(writer.failed(), 0);
    drop(writer);
    lab.quorate(&["cert", "rotate", "--continue", "drop"]).ok();
    lab.assert_members(&HOSTS);
}

#[test]
fn an_adopted_folder_with_no_record_counts_only_if_its_log_is_the_members() {
    let lab = Lab::up(2);
    lab.found_as_rke(&[1, 2], "ETCD_VERSION", "");
    lab.list_as_rke(&[1, 2], "");
    lab.quorate(&["adopt", "--yes"]).ok();
    let ids = lab.ids(&[1, 2]);
    lab.on(2, "docker rm -f etcd; rm -r /etc/quorate");
    lab.quorate(&["up"]).ok();
    assert_eq!(lab.ids(&[2]), ids);

    lab.on(2, "docker rm -f etcd; rm -r /etc/quorate /var/lib/etcd/member");
    lab.found_as_rke(&[2], "ETCD_VERSION", "--initial-cluster-token=other");
    lab.on(2, "docker rename etcd theirs");
    lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
    lab.assert_cleared(&[1]);
    assert_eq!(lab.on(2, "ls /var/lib/etcd/member"), "snap\nwal");
}
