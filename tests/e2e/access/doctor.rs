//! `doctor` finds what would stop `up`, and says how to fix it.

use super::kit::{alter_docker, assert_diagnosis, image, list_with, serve};
use crate::support::Lab;

#[test]
fn doctor_lists_each_check_with_its_fix() {
    let lab = Lab::up(2);
    lab.list(&[1, 2], "");
    let report = lab.quorate(&["doctor", "--output", "json"]).ok().json();
    let rows = report["checks"].as_array().unwrap().iter().filter(|row| row["member"] == "etcd-h2");
    let checks: Vec<_> = rows.map(|row| row["check"].as_str().unwrap()).collect();
    assert_eq!(checks, ["login", "docker", "forwarding", "image", "ports", "peers", "clock", "data"]);

    images(&lab);
    clocks(&lab);
    peers(&lab);
    occupants(&lab);
    assert!(!lab.path("cluster.quorate/state.json").exists());
}

fn images(lab: &Lab) {
    // With these, the look at a host that lacks the image makes two helpers at once.
    lab.on(1, "mkdir -p /etc/quorate /var/lib/etcd");
    let list = |name: &str| lab.write_file(&lab.file(&[1], "").replace(lab.fact("REPOSITORY"), name));
    list(&format!("{}/absent", lab.fact("REGISTRY")));
    assert_diagnosis(lab, &[&["h1 image", "can't pull", "check the image's name"]]);

    // A program for a VAX, which no emulator on the machine will claim.
    let header = r#"print "\x7fELF", pack("C4 x8 v2 V x104", 2, 1, 1, 0, 2, 75, 1)"#;
    let import = format!("tar -c usr | docker import - vax/etcd:v{}", lab.fact("ETCD_VERSION"));
    let files = format!("mkdir -p usr/local/bin; perl -e '{header}' | tee usr/local/bin/etcd >usr/local/bin/etcdctl");
    lab.on(1, &format!("cd /tmp; {files}; chmod +x usr/local/bin/*; {import}"));
    list("vax/etcd");
    assert_diagnosis(lab, &[&["h1 image", "another CPU architecture"]]);
    lab.quorate(&["up"]).exits(1).says("another CPU architecture").says("Nothing was changed");
    lab.assert_cleared(&[1]);
}

fn clocks(lab: &Lab) {
    let shift = |socket: &str, hours: i32| {
        let date = format!("my @at = split q( ), gmtime(time + {hours} * 3600); $at[2] = sprintf q(%02d), $at[2]");
        alter_docker(lab, 1, socket, &format!(r"{date}; s/^Date: [^\r]*/Date: $at[0], @at[2,1,4,3] GMT/m"));
        list_with(lab, &[1], &format!("docker_socket: {socket}"), "");
    };
    shift("/run/ahead.sock", 3);
    lab.quorate(&["doctor", "-v"]).says("ahead of this machine's").says("NTP");
    shift("/run/behind.sock", -100);
    assert_diagnosis(lab, &[&["h1 clock", "behind this machine's", "NTP"]]);
    lab.quorate(&["up"]).exits(3).says("behind this machine's");
}

fn peers(lab: &Lab) {
    lab.list(&[1, 2], "peer_port: 2390");
    lab.host("cut --peers", 2);
    let path = |from, to| format!("etcd-h{from} can't reach etcd-h{to} at {} port 2390", lab.address(to));
    assert_diagnosis(lab, &[&["h1 peers", &path(1, 2), "open TCP port 2390"], &["h2 peers", &path(2, 1)]]);
    lab.host("heal", 2);

    // An `internal_address` that is another machine's.
    list_with(lab, &[1], &format!("internal_address: {}", lab.fact("H2_INTERNAL")), "");
    assert_diagnosis(lab, &[&["h1 ports", lab.fact("H2_INTERNAL"), "internal_address"]]);
}

fn occupants(lab: &Lab) {
    lab.list(&[1, 2], "metrics_urls: ['http://0.0.0.0:2381']");
    for (host, port) in [(1, 2379), (2, 2381)] {
        serve(lab, host, &format!("socat TCP-LISTEN:{port},fork EXEC:true"), &format!("ss -Hltn | grep :{port}"));
    }
    lab.on(1, &format!("docker create --name etcd {} /none", image(lab)));
    lab.on(2, "mkdir -p /var/lib/etcd/member/{snap,wal}; echo data >/var/lib/etcd/member/snap/db");
    let expected: [&[&str]; 4] = [
        &["h1 ports", "port 2379 is in use", "ss -ltnp"],
        &["h1 data", "container etcd", "docker rm"],
        &["h2 ports", "port 2381 is in use"],
        &["h2 data", "/var/lib/etcd", "move"],
    ];
    assert_diagnosis(lab, &expected);
    lab.quorate(&["doctor"]).exits(1).says("FAIL").says("4 checks failed");
    lab.quorate(&["up"]).exits(3).says("port 2379 is in use").says("another etcd");
    assert_eq!(lab.on(2, "cat /var/lib/etcd/member/snap/db"), "data");
}
