//! Flags, variables, storage and the other settings that members share.

use quorate_core::model::{Owner, variable};

use super::*;

#[test]
fn flags_keep_their_text_and_lose_their_dashes() {
    let text = with_etcd(
        "extra_args: {--cors: 3.10, -Max_wals: 007, metrics: no, log-outputs: '$(id) x'}\n\
         extra_args_array: {cors: [1e3], host-whitelist: g}",
    );
    let args = clean(&text).settings.args;
    let shown: Vec<_> = args.iter().map(|(name, values)| format!("{name}={}", values.join("|"))).collect();
    assert_eq!(shown, ["cors=3.10|1e3", "host-whitelist=g", "log-outputs=$(id) x", "max-wals=007", "metrics=no"]);
    assert!(warned(&with_etcd("extra_args: {debug: }"), &["has no value"]).settings.args.is_empty());
    refused(&with_etcd("extra_args: {cors: 1, --cors: 2}"), &["spelled two ways"]);
    refused(&with_etcd("extra_args: {name=x: 1}"), &["a flag's name may hold only"]);
}

#[test]
fn options_that_would_break_the_cluster_are_refused_in_every_form() {
    let reserved = "name initial-cluster initial-cluster-state initial-advertise-peer-urls advertise-client-urls \
        listen-peer-urls listen-client-urls force-new-cluster discovery-srv config-file proxy cert-file peer-key-file \
        trusted-ca-file peer-client-cert-file peer-cert-allowed-cn";
    let others = [
        ("auto-tls", "true"),
        ("peer-auto-tls", "1"),
        ("client-cert-auth", "false"),
        ("peer-client-cert-auth", "F"),
        ("strict-reconfig-check", "0"),
        ("cipher-suites", "TLS_AES_128_GCM_SHA256"),
        ("tls-max-version", "TLS1.1"),
    ];
    for (flag, value) in reserved.split(' ').map(|flag| (flag, "x")).chain(others) {
        let variable = variable(flag);
        refused(&with_etcd(&format!("extra_args: {{--{flag}: {value}}}")), &[&format!(":5: `{flag}`")]);
        refused(&with_etcd(&format!("extra_args_array: {{{flag}: [{value}]}}")), &[&format!(":5: `{flag}`")]);
        refused(&with_etcd(&format!("extra_env: [{variable}={value}]")), &[&format!(":5: `{variable}`")]);
    }
    refused(&with_etcd("extra_args: {name: a}"), &["use `nodes[].hostname_override`"]);
    clean(&with_etcd("extra_args: {client-cert-auth: true, pre-vote: false, cipher-suites: TLS_ECDHE_ECDSA_WITH_X}"));
    warned(&with_etcd("extra_env: [ETCD_UNSAFE_NO_FSYNC=true]"), &["a power cut"]);
}

fn on(version: &str, args: &str) -> String {
    with_etcd(&format!("version: '{version}'\nextra_args: {{{args}}}"))
}

#[test]
fn what_etcd_would_refuse_is_refused() {
    for (version, args, error) in [
        ("", "hearbeat-interval: 200", ":6: `hearbeat-interval` is no flag of etcd's"),
        ("3.5.33", "hearbeat-interval: 200", "did you mean `heartbeat-interval`?"),
        ("", "heartbeat-interval: 500", "a fifth of `election-timeout`, which is 1000 by default"),
        ("", "election-timeout: 499", "five times `heartbeat-interval`"),
        ("", "election-timeout: 50001", "is above 50000"),
        ("", "election-timeout: 5s, heartbeat-interval: 500", "milliseconds"),
        ("", "quota-backend-bytes: 64MiB", "a number of bytes with no unit"),
        ("", "snapshot-count: 1e4", "a whole number"),
        ("", "pre-vote: yes", "true or false"),
        ("", "grpc-keepalive-interval: 20", "a time with its unit"),
        ("", "auto-compaction-retention: 3d", "such as 30m"),
        ("", "auto-compaction-mode: revision", "needs a count"),
        ("", "auto-compaction-mode: revision, auto-compaction-retention: 1h", "needs a count"),
        ("", "tls-min-version: TLS1.3, tls-max-version: TLS1.2", "leaves only TLS 1.3"),
        ("", "feature-gates: LeaseCheckpointPersist=true", "which are off"),
        ("3.5.33", "feature-gates: LeaseCheckpoint=true", "came with etcd 3.6.0"),
        ("3.5.33", "logger: capnslog", "give zap"),
        ("3.6.14", "feature-gates: PriorityRequest=true", "NAME=true"),
        ("3.6.14", "corrupt-check-time: 1h, experimental-corrupt-check-time: 1h", "sets what `corrupt-check-time`"),
        ("3.6.99", "enable-v2: true", "was dropped in etcd 3.6"),
    ] {
        refused(&on(version, args), &[error]);
    }
    refused(&with_etcd("extra_env: [ETCD_HEARTBEAT_INTERVAL=500]"), &[":5: `ETCD_HEARTBEAT_INTERVAL` is more"]);
    refused(&with_etcd("extra_env: [ETCD_QUOTA_BACKEND_BYTE=1]"), &["did you mean `ETCD_QUOTA_BACKEND_BYTES`?"]);
    clean(&with_etcd("extra_env: [ETCD_UNSUPPORTED_ARCH=arm64, ETCD_SNAPSHOT_COUNT=]"));
    clean(&on("", "enable-v2: true, heartbeat-interval: 500, election-timeout: 2500, quota-backend-bytes: -1"));
}

#[test]
fn a_release_that_is_newer_than_the_table_gets_a_warning() {
    warned(&on("3.7.99", "not-yet-invented: 1"), &["no flag that Quorate knows"]);
    warned(&on("3.8.0", "heartbeat-interval: 500"), &["more than a fifth"]);
}

#[test]
fn variables_are_literal() {
    let env = warned(&with_etcd("extra_env: [A=1, 'A=$HOME=b ', B=]"), &["`A` is given twice"]).settings.env;
    assert_eq!((env["A"].expose(), env["B"].expose()), ("$HOME=b ", ""));
    refused(&with_etcd("extra_env: [A]"), &["must be `NAME=value`"]);
    refused(&with_etcd("extra_env: [ETCD_DATA_DIR=/a, ETCD_WAL_DIR=/b]"), &["use `data-dir`", "use `wal-dir`"]);
    refused(&with_etcd("extra_args: {cors: a}\nextra_env: [ETCD_CORS=a]"), &["`cors` on line 5"]);
    warned(&with_etcd("extra_env: [ETCDCTL_API=3, ETCDCTL_CERT=/a]"), &["`ETCDCTL_CERT`"]);
}

fn storage(binds: &str, args: &str) -> String {
    with_etcd(&format!("extra_binds: [{binds}]\nextra_args: {{{args}}}"))
}

#[test]
fn data_folders_are_followed_to_the_host() {
    for (binds, args, data, wal) in [
        ("", "", "/p/var/lib/etcd", None),
        ("", "data-dir: /var/lib/rancher/etcd/", "/p/var/lib/etcd", None),
        ("", "data-dir: /var/lib/etcd//a/./b", "/p/var/lib/etcd/a/b", None),
        ("", "wal-dir: /var/lib/rancher/etcd/member/wal", "/p/var/lib/etcd", None),
        ("/ssd/:/var/lib/rancher/etcd/:z", "", "/ssd", None),
        ("/ssd:/var/lib/etcd", "wal-dir: /var/lib/rancher/etcd/w", "/ssd", Some("/ssd/w")),
        ("/a:/d, /b:/d/e, /c:/d/ef", "data-dir: /d/e/f, wal-dir: /d/efg", "/b/f", Some("/a/efg")),
        ("/my $(disk):/d, logs:/l, /etc:/host:ro", "data-dir: /d", "/my $(disk)", None),
    ] {
        let settings = clean(&(storage(binds, args) + "prefix_path: /p/")).settings;
        let storage = settings.storage;
        assert_eq!((&*storage.keys_root, &*storage.data_root), ("/p/etc/quorate", data), "{binds} {args}");
        assert_eq!((storage.wal_root.as_deref(), settings.args.len()), (wal, 0));
    }
}

#[test]
fn unsafe_data_folders_are_refused() {
    for (binds, args, error) in [
        ("", "data-dir: /data", ":6: `data-dir` is `/data`, which no bind covers"),
        ("", "wal-dir: /var/lib/etcd2", "no bind covers"),
        ("", "data-dir: data", "not an absolute path"),
        ("", "data-dir: /var/lib/etcd/../..", "holds `..`"),
        ("", "data-dir: \"/var/lib/etcd/a\\nb\"", "a line break"),
        ("", "data-dir: '/var/lib/etcd/a,b'", "holds `:` or `,`"),
        ("", "wal-dir: /var/lib/etcd", "the same host folder"),
        ("/a:/d:ro", "data-dir: /d", ":5: etcd's `data-dir` can't be in a read-only bind"),
        ("volume:/var/lib/etcd", "", "a named volume"),
        ("/:/var/lib/etcd", "", "the system folder `/`"),
        ("/:/host", "data-dir: /host/var/lib", "the system folder `/var/lib`"),
        ("/proc/1:/d", "wal-dir: /d", "the system folder"),
        ("/etc/quorate:/var/lib/etcd", "", "the folder for keys"),
        ("/a:/var/lib/etcd, /b:/var/lib/rancher/etcd", "", "both move etcd's data"),
        ("/a:/var/lib/rancher/etcd/member/wal", "", "set `wal-dir`"),
        ("/a:/d, /b:/d/", "", "the same container path"),
        ("/a:/etc/quorate", "", "would hide the member's keys"),
        ("/a:/", "", "would hide the whole image"),
        ("./a:/d", "", "not an absolute path"),
        ("/a", "", "two or three parts"),
        ("/a:/d:readonly", "", "an option"),
    ] {
        refused(&storage(binds, args), &[error]);
    }
    refused(&format!("{ONE_NODE}prefix_path: opt"), &[":3: `prefix_path`"]);
}

#[test]
fn the_owner_needs_both_ids() {
    assert_eq!(clean(&with_etcd("uid: 7\ngid: '8'")).settings.owner, Owner { uid: 7, gid: 8 });
    assert_eq!(clean(&with_etcd("uid: 0\ngid: 0")).settings.owner, Owner::default());
    for keys in ["uid: 1000", "uid: 1000\ngid: 0", "gid: 1000"] {
        refused(&with_etcd(keys), &["or etcd would run as root"]);
    }
}

#[test]
fn ports_and_names_are_checked() {
    let keys =
        "client_port: 1\npeer_port: 2\nmetrics_urls: 'HTTP://0.0.0.0:3/, https://[::1]:4'\nextra_names: [LB, lb]";
    let settings = clean(&with_etcd(keys)).settings;
    assert_eq!((settings.client_port, settings.peer_port, settings.extra_names.len()), (1, 2, 1));
    assert_eq!(settings.metrics_urls.as_deref(), Some("http://0.0.0.0:3,https://[::1]:4"));
    for (keys, error) in [
        ("client_port: 2380", "are both 2380"),
        ("metrics_urls: http://0.0.0.0:2379", "uses the client or peer port"),
        ("metrics_urls: http://a.example:1", "listens only on IPs"),
        ("metrics_urls: 2381", "is not an HTTP or HTTPS URL"),
        ("metrics_urls: http://0.0.0.0:1\nextra_env: [ETCD_LISTEN_METRICS_URLS=x]", "already set"),
        ("extra_names: [a b]", "not an IP address or a DNS name"),
    ] {
        refused(&with_etcd(keys), &[error]);
    }
}

#[test]
fn limits_take_units() {
    for (cpus, memory, nanos, bytes) in [
        ("1.5", "512m", Some(1_500_000_000), Some(512 << 20)),
        ("500m", "1.5 GiB", Some(500_000_000), Some(3 << 29)),
        ("0", "0", None, None),
    ] {
        let settings = clean(&with_etcd(&format!("cpus: {cpus}\nmemory: {memory}"))).settings;
        assert_eq!((settings.nano_cpus, settings.memory), (nanos, bytes));
    }
    for keys in ["cpus: -1", "cpus: 0.001", "cpus: .nan", "memory: 512", "memory: 4x", "memory: 99999999999t"] {
        refused(&with_etcd(keys), &[":5:"]);
    }
}

#[test]
fn lifetimes_are_read_and_a_slip_is_caught() {
    let read = clean(&format!("{ONE_NODE}certificates: {{ca_lifetime: 20y, leaf_lifetime: 90d}}")).certificates;
    assert_eq!((read.ca_lifetime.0, read.leaf_lifetime.0), (7305 * 86_400, 90 * 86_400));
    warned(&format!("{ONE_NODE}certificates: {{leaf_lifetime: 2h}}"), &["less than a day"]);
    for value in ["6m", "90", "soon"] {
        refused(&format!("{ONE_NODE}certificates: {{leaf_lifetime: {value}}}"), &["is not a lifetime"]);
    }
}
