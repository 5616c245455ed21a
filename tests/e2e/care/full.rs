//! A member with other data, a full disk, and a real Prometheus.

use serde_json::Value;

use super::HOSTS;
use crate::support::{Lab, Running, eventually};

#[test]
fn a_member_with_different_data_is_found_and_rebuilt() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put precious AAAA-the-right-value").ok();
    lab.quorate(&["doctor", "-v"]).ok().says("as the others at revision").says("none is scheduled");
    let revision = lab.etcdctl("put other 1 -w json").ok().json()["header"]["revision"].clone();
    lab.etcdctl(&format!("compact {revision} --physical")).ok();
    lab.quorate(&["doctor", "-v"]).ok().says("as the others at revision");

    lab.etcdctl("put precious AAAA-the-right-value").ok();
    lab.etcdctl("endpoint health").ok();
    lab.on(2, "docker stop etcd; perl -pi -e 's/AAAA-the-right/BBBB-the-wrong/g' /var/lib/etcd/*/member/snap/db; docker start etcd");
    eventually("status names it", || lab.quorate(&["status"]).exits(1).has("etcd-h2: its data differs"));
    assert!(lab.etcdctl_on(2, "get precious").contains("wrong"));
    let report = lab.quorate(&["doctor", "--output", "json"]).exits(1).json();
    let failed: Vec<_> = report["checks"].as_array().unwrap().iter().filter(|row| row["ok"] == false).collect();
    assert_eq!(failed.len(), 1, "{report:#}");
    assert_eq!(failed[0]["fix"], "run `quorate up --replace etcd-h2`");

    lab.quorate(&["up", "--replace", "etcd-h2", "--timings"]).ok().says("wait for the member").says("in all");
    lab.quorate(&["doctor"]).ok();
    assert!(lab.etcdctl_on(2, "get precious").contains("right"));
    lab.assert_members(&HOSTS);
}

#[test]
fn a_member_with_no_room_for_a_second_database_is_not_defragmented() {
    let lab = Lab::up(1);
    lab.add_disk(1, "/var/lib/etcd", 600);
    lab.list(&[1], "");
    lab.quorate(&["up"]).ok();
    lab.leave_free(1, "/var/lib/etcd", 177);
    let report = lab.quorate(&["defrag", "--all", "--yes", "--output", "json"]).exits(3).says("too full").json();
    assert_eq!(report["error"]["code"], "no-room", "{report:#}");
    lab.etcdctl("put still works").ok();
}

#[test]
fn prometheus_scrapes_every_member_with_the_exported_files() {
    let lab = Lab::up(3);
    lab.list(&HOSTS, "");
    lab.quorate(&["up"]).ok();
    lab.quorate(&["export", "prometheus", "--dir", "made"]).ok();
    let rest = "global: {scrape_interval: 1s, evaluation_interval: 1s}\nrule_files: [alerts.yml]\n";
    std::fs::write(lab.path("made/prometheus.yml"), lab.read("made/scrape.yml") + rest).unwrap();
    lab.shell("mv made moved; promtool check config moved/prometheus.yml").ok();
    let flags =
        ["--config.file=moved/prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:9090"];
    let _prometheus = Running::start(lab.command("prometheus").args(flags));

    let count = |query: &str| {
        let reply =
            lab.shell(&format!("curl -s --noproxy '*' 127.0.0.1:9090/api/v1/query --data-urlencode 'query={query}'"));
        serde_json::from_str::<Value>(&reply.stdout).ok().and_then(|it| Some(it["data"]["result"].as_array()?.len()))
    };
    eventually("every member is scraped", || count("etcd_server_has_leader == 1") == Some(3));
    let rules = lab.read("moved/alerts.yml");
    for metric in rules.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|word| word.starts_with("etcd_")) {
        eventually(&format!("there is a {metric}"), || count(metric) >= Some(3));
    }
    lab.on(3, "docker stop etcd");
    eventually("an alert is on its way", || count("ALERTS{alertname=\"EtcdMemberDown\"}") == Some(1));
    assert_eq!(count("ALERTS{alertname=\"EtcdQuorumLost\"}"), Some(0));
}
