//! Flags, variables, storage and the other settings that members share.

use super::*;
use crate::model::{Owner, variable};

#[test]
fn flags_keep_their_text_and_lose_their_dashes() {
    let text = with_etcd("extra_args: {--a: 3.10, -B_c: 007, d: no, e: '$(id) x'}\nextra_args_array: {a: [1e3], f: g}");
    let args = clean(&text).settings.args;
    let shown: Vec<_> = args.iter().map(|(name, values)| format!("{name}={}", values.join("|"))).collect();
    assert_eq!(shown, ["a=3.10|1e3", "b-c=007", "d=no", "e=$(id) x", "f=g"]);
    assert!(warned(&with_etcd("extra_args: {debug: }"), &["has no value"]).settings.args.is_empty());
    refused(&with_etcd("extra_args: {a: 1, --a: 2}"), &["spelled two ways"]);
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

#[test]
fn variables_are_literal() {
    let env = warned(&with_etcd("extra_env: [A=1, 'A=$HOME=b ', B=]"), &["`A` is given twice"]).settings.env;
    assert_eq!((env["A"].expose(), env["B"].expose()), ("$HOME=b ", ""));
    refused(&with_etcd("extra_env: [A]"), &["must be `NAME=value`"]);
    refused(&with_etcd("extra_env: [ETCD_DATA_DIR=/a, ETCD_WAL_DIR=/b]"), &["use `data-dir`", "use `wal-dir`"]);
    refused(&with_etcd("extra_args: {log-level: a}\nextra_env: [ETCD_LOG_LEVEL=a]"), &["`log-level` on line 5"]);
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
    assert_eq!(warned(&with_etcd("uid: 7\ngid: 0"), &["without `gid`"]).settings.owner, Owner::default());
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
