//! Settings and kinds of Docker, and pulls that go wrong.

use serde_json::json;

use super::containerd_store;
use crate::access::kit::{alter_docker, assert_diagnosis, configure_docker, home, image, list_with, put, serve};
use crate::support::Lab;

#[test]
fn a_new_container_follows_the_log_driver_and_gets_many_open_files() {
    let lab = Lab::up(1);
    let log = || lab.on(1, "docker inspect etcd --format '{{.HostConfig.LogConfig}}'");
    lab.quorate(&["up"]).ok();
    assert_eq!(log(), "{json-file map[max-file:5 max-size:20m]}");

    let few = json!({"nofile": {"Name": "nofile", "Soft": 1024, "Hard": 1024}});
    configure_docker(&lab, 1, &json!({"log-driver": "local", "default-ulimits": few}));
    assert_eq!(lab.quorate(&["up", "--output", "json"]).ok().steps(), [""; 0]);
    lab.list(&[1], "extra_args: {snapshot-count: 5000}");
    lab.quorate(&["up", "--yes"]).ok();
    assert_eq!(log(), "{local map[]}");
    lab.quorate(&["logs", "etcd-h1"]).ok().says("etcd-h1");
    let limit = lab.on(1, "awk '/open files/ { print $4 }' /proc/$(pgrep -x etcd)/limits");
    assert!(limit.parse::<u32>().unwrap() >= 4096, "etcd may open {limit} files");
}

#[test]
fn a_docker_that_hides_the_host_is_named_before_anything_changes() {
    let lab = Lab::up(1);
    let refused = |words: &str| {
        assert!(crate::access::kit::failed_checks(&lab)[0].contains(words), "{words}");
        lab.quorate(&["up", "--yes"]).exits(3).says(words).says("Nothing was changed");
        lab.assert_cleared(&[1]);
    };
    // Neither can be installed in the lab. Each change keeps the answer's length.
    for (name, change) in
        [("snap", "s{/var/lib/docker}{/var/snap/docke}"), ("rootless", "s/name=seccomp,p/name=rootless,/")]
    {
        alter_docker(&lab, 1, &format!("/run/{name}.sock"), change);
        list_with(&lab, &[1], &format!("docker_socket: /run/{name}.sock"), "");
        refused(name);
    }
    lab.list(&[1], "");
    configure_docker(&lab, 1, &json!({"userns-remap": "lab"}));
    refused("userns-remap");
}

#[test]
fn flatcar_needs_no_prefix_and_rkes_data_there_is_noticed() {
    let lab = Lab::up(1);
    alter_docker(&lab, 1, "/run/flatcar.sock", r#"s/("OperatingSystem":")Debian /$1Flatcar/"#);
    lab.write_file(&lab.file_with_defaults(&[1], "").replace("h1,", "h1, docker_socket: /run/flatcar.sock,"));
    lab.on(1, "mount --bind -o ro /usr /usr; mkdir -p /opt/rke/var/lib/etcd/member/snap");
    lab.quorate(&["up"]).exits(3).says("/opt/rke/var/lib/etcd/member holds the data of another etcd");
    lab.on(1, "rm -r /opt/rke");
    lab.quorate(&["up"]).ok();
    lab.assert_members(&[1]);
}

#[test]
fn a_pull_that_stalls_or_is_limited_says_so() {
    let lab = Lab::up_with(1, &[("LAB_SUITE", "forky")]);
    configure_docker(&lab, 1, &containerd_store());
    let registry = |port: u16, script: &str| {
        put(&lab, 1, &format!("/registry-{port}"), script);
        let command = format!("socat TCP-LISTEN:{port},fork EXEC:'sh /registry-{port}'");
        serve(&lab, 1, &command, &format!("ss -Hltn | grep :{port}"));
        lab.write_file(&lab.file(&[1], "").replace(lab.fact("REGISTRY"), &format!("127.0.0.1:{port}")));
    };
    registry(5001, &format!("socat - TCP:{} | {{ stdbuf -o0 head -c 2000000; sleep 1000; }}", lab.fact("REGISTRY")));
    lab.quorate(&["up", "--timeout", "5"]).exits(1).says("can't pull").says("no progress for 5s");

    registry(
        5002,
        r"head -c 1 >/dev/null; printf 'HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n\r\n'; sleep 1",
    );
    assert_diagnosis(&lab, &[&["h1 image", "limits pulls", "docker login"]]);
}

#[test]
fn an_image_that_is_named_by_digest_comes_from_an_archive() {
    let lab = Lab::up_with(3, &[("LAB_ENGINE", "docker,docker,podman")]);
    let by_digest = lab.on(
        1,
        &format!("docker pull -q {0} >/dev/null; docker inspect {0} -f '{{{{index .RepoDigests 0}}}}'", image(&lab)),
    );
    lab.on(1, &format!("docker save {by_digest} >/etcd.tar"));
    std::fs::copy(home(&lab, "../h1/disk/root/etcd.tar"), lab.path("etcd.tar")).unwrap();
    let file = lab.file(&[2, 3], "image_archive: etcd.tar");
    let lines = file.lines().filter(|line| !line.contains("image_repository:"));
    let named = lines
        .map(|line| if line.contains("version:") { format!("    image: {by_digest}\n") } else { format!("{line}\n") });
    lab.write_file(&named.collect::<String>());
    lab.quorate(&["up"]).ok();
    std::fs::remove_file(lab.path("etcd.tar")).unwrap();
    lab.write_file(&(lab.read("cluster.yml") + "    extra_args: {snapshot-count: 5000}\n"));
    lab.quorate(&["up", "--yes"]).ok();
    lab.assert_members(&[2, 3]);
}
