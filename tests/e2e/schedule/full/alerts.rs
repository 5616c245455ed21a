//! Prometheus' own tool runs the exported alerts on the metrics that a scheduler writes.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{Lab, S3, eventually};

const FILE: &str = "/srv/metrics/quorate.prom";
const DAY: i64 = 86_400;

/// Checks which alerts fire once these metrics have stood still for an hour, this many seconds after they were written.
#[track_caller]
fn assert_firing(lab: &Lab, metrics: &str, later: i64, expected: &[&str]) {
    // The tool's clock starts at 0.
    let shift = 3600 - Timestamp::now().as_second() - later;
    let series = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        let value = value.parse::<i64>().unwrap() + if series.contains("_timestamp_") { shift } else { 0 };
        json!({"series": series, "values": format!("{value}+0x60")})
    });
    let firing = expected.iter().map(|name| json!({"labels": format!("{{alertname=\"{name}\"}}"), "value": 1}));
    let test = json!({
        "interval": "1m",
        "input_series": series.collect::<Value>(),
        "promql_expr_test": [{
            "expr": "group by (alertname) (ALERTS{alertstate=\"firing\"})",
            "eval_time": "1h",
            "exp_samples": firing.collect::<Value>(),
        }],
    });
    std::fs::write(lab.path("out/test.yml"), json!({"rule_files": ["alerts.yml"], "tests": [test]}).to_string())
        .unwrap();
    lab.shell("promtool test rules out/test.yml").ok();
}

#[test]
fn old_backups_ending_certificates_and_corruption_raise_alerts() {
    let lab = Lab::up(1);
    let s3 = S3::start(&lab);
    let settings = format!("backup_config: {{metrics_directory: /srv/metrics, {}}}", s3.config(""));
    lab.write_file(&(lab.file(&[1], &settings) + "certificates: {leaf_lifetime: 90d}\n"));
    lab.quorate(&["up"]).ok();
    lab.quorate(&["export", "prometheus", "--dir", "out"]).ok();
    let read = || lab.on(1, &format!("cat {FILE} || true")) + "\n";
    eventually("each time is known", || read().lines().filter(|line| line.ends_with("} 0")).count() == 1);
    let metrics = read();
    std::fs::write(lab.path("out/metrics"), &metrics).unwrap();
    lab.shell("promtool check rules out/alerts.yml; promtool check metrics <out/metrics").ok();

    let mut expected = Vec::new();
    for (later, more) in [
        (0, &[][..]),
        (3600, &["EtcdChangesNotRecorded", "EtcdChangesNotUploaded"]),
        (DAY * 3 / 4, &["EtcdSnapshotOverdue"]),
        (2 * DAY, &["EtcdBucketOverdue"]),
        (70 * DAY, &["EtcdCertificateExpiring"]),
        (85 * DAY, &["EtcdCertificateNearlyExpired"]),
    ] {
        expected.extend(more);
        assert_firing(&lab, &metrics, later, &expected);
    }

    lab.quorate(&["cert", "issue", "tool", "--no-common-name", "--out", "tool"]).ok();
    let alarm = r#"{"action": "ACTIVATE", "alarm": "CORRUPT"}"#;
    let curl = "curl -sSf --noproxy '*' --cacert tool/ca.pem --cert tool/tool.pem --key tool/tool-key.pem";
    lab.shell(&format!("{curl} -d '{alarm}' {}/v3/maintenance/alarm", lab.client_url(1))).ok();
    eventually("the alarm is noticed", || {
        read().lines().any(|line| line.contains("suspected{") && line.ends_with(" 1"))
    });
    assert_firing(&lab, &read(), 0, &["EtcdCorruptionSuspected"]);
}
