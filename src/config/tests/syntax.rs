//! Encodings, YAML's many spellings, unknown and repeated keys, and limits.

use std::fmt::Write;

use super::*;
use crate::config::yaml::{MAX_BYTES, MAX_DEPTH};

const PLAIN: &str = "ssh_agent_auth: true\nnodes:\n  - address: 192.0.2.1\n    port: 2222\n    user: ops\n";

#[test]
fn encodings_read_alike() {
    let marked = format!("\u{feff}{PLAIN}");
    let mut files = vec![marked.clone().into_bytes(), PLAIN.replace('\n', "\r\n").into_bytes()];
    files.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
    files.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
    for bytes in files {
        assert_eq!(parse(&bytes, "cluster.yml").unwrap().spec, clean(PLAIN));
    }
}

#[test]
fn other_bytes_are_refused_with_their_line() {
    for bytes in [&b"nodes:\n  - address: a # caf\xe9\n"[..], b"nodes:\n  - address: a\0\n  - address: b\n"] {
        assert_problems("", &parse(bytes, "cluster.yml").unwrap_err().errors, &[":2: the file is not UTF-8"]);
    }
}

#[test]
fn spellings_read_alike() {
    for text in [
        "ssh_agent_auth: yes\nnodes: [{address: 192.0.2.1, port: '2222', user: ops, role: etcd}]",
        "ssh_agent_auth: 'On'\nNodes: [{Address: ' 192.0.2.1 ', port: ' 2222', user: ops, role: [' ETCD ']}]",
        "---\nssh_agent_auth: TRUE\nnodes: [{address: !!str 192.0.2.1, port: 2222, user: ops, role: 'worker, etcd'}]\n---",
        "x-a: &a {user: ops, port: 1}\nssh_agent_auth: y\nnodes: [{port: 2222, <<: *a, address: 192.0.2.1}]",
        "a: &a {user: ops}\nb: &b {user: b, port: 2222}\nssh_agent_auth: y\nnodes: [{<<: [*a, *b], address: 192.0.2.1}]",
        "ssh_agent_auth: true\nnodes: [{address: 192.0.2.1, port: 2222, username: ops}]",
        r#"{"ssh_agent_auth":true,"nodes":[{"address":"192.0.2.1","port":2222,"user":"ops"}]}"#,
    ] {
        assert_eq!(clean(text), clean(PLAIN), "{text}");
    }
}

#[test]
fn unknown_keys_are_refused_with_a_spelling_or_a_place() {
    for (text, error) in [
        (format!("{ONE_NODE}    usr: ops"), ":3: unknown key `usr` in `nodes[]`; did you mean `user`?"),
        (format!("{ONE_NODE}    internalAddress: a"), "did you mean `internal_address`?"),
        (format!("{ONE_NODE}    internal_adress: a"), "did you mean `internal_address`?"),
        (format!("{ONE_NODE}    colour: red"), ":3: unknown key `colour` in `nodes[]`"),
        (format!("{ONE_NODE}user: ops"), "`user` at the top level; it belongs under `nodes[]`"),
        (format!("{ONE_NODE}ssh_host_key_check: strict"), "did you mean `ssh_host_key_checking`?"),
        (format!("{ONE_NODE}backup_confg: {{retention: 9}}"), "did you mean `services.etcd.backup_config`?"),
        (format!("{ONE_NODE}etcd: {{version: 3.5.9}}"), "it belongs under `services`"),
        (format!("{ONE_NODE}system_images: {{ectd: a, newer_plugin: b}}"), "did you mean `etcd`?"),
        (with_etcd("prefix_path: /opt"), "it belongs at the top level"),
        (with_etcd("s3backupconfig: {bucket_name: b}"), "it belongs under `services.etcd.backup_config`"),
        (with_etcd("backup_confg: {retention: 9}"), "did you mean `backup_config`?"),
        (with_etcd("backup_config: {retension: 100}"), "did you mean `retention`?"),
        (with_etcd("backup_config: {age_recipient: age1a}"), "did you mean `age_recipients`?"),
        (with_etcd("backup_config: {s3_backup_config: {}}"), "did you mean `s3backupconfig`?"),
        (with_etcd("quota-backend-bytes: 1"), "flags go under `extra_args`"),
    ] {
        refused(&text, &[error]);
    }
}

#[test]
fn a_key_that_cant_be_meant_for_quorate_gets_only_a_warning() {
    for key in ["docker_root_dir: /a", "netwrok: {}", "kubelet: {}", "services: {kube_api: {}}", "    x-rack: 4"] {
        assert_eq!(warned(&format!("{ONE_NODE}{key}"), &["is ignored"]), clean(ONE_NODE));
    }
}

#[test]
fn a_repeated_key_wins_and_repeated_maps_merge() {
    let text = format!("{ONE_NODE}    user: a\n    user: b");
    let spec = warned(&text, &[":4: `nodes[].user` is given twice, on lines 3 and 4; the later one wins"]);
    assert_eq!(spec.nodes[0].access.user.as_deref(), Some("b"));

    let text = with_etcd("extra_args: {cors: 1, max-wals: 1}\nextra_args: {max-wals: 2}");
    let args =
        warned(&text, &["extra_args.max-wals` is given twice, on lines 5 and 6", "the two are merged"]).settings.args;
    assert_eq!((&args["cors"][0][..], &args["max-wals"][0][..]), ("1", "2"));
}

#[test]
fn every_problem_is_reported_at_once() {
    let text =
        "nodes:\n  - address: a b\n    port: ssh\n    user: [a]\n    role: etdc\nssh_agent_auth: maybe\nservices: 3";
    refused(text, &[":2: `address`", ":3: `nodes[].port`", ":4: `nodes[].user`", ":5: unknown role", ":6:", ":7:"]);
}

#[test]
fn values_of_the_wrong_shape_are_refused() {
    for (keys, error) in [
        ("client_port: 65536", "from 1 to 65535"),
        ("uid: -1", "a whole number"),
        ("uid: 0100", "no leading zero"),
        ("extra_args: [--debug]", "must be a map"),
        ("extra_args: {a: [1]}", "one value, not a list"),
        ("extra_env: {A: b}", "must be a list"),
        ("image: !vault abc", "has a YAML tag"),
        ("<<: text", "`<<` must be given a map"),
    ] {
        refused(&with_etcd(keys), &[error]);
    }
}

#[test]
fn files_that_are_not_one_yaml_map_are_refused() {
    refused("# nothing\n", &["cluster.yml: the file is empty"]);
    refused("- address: a", &[":1: the file must be a map"]);
    refused("nodes:\n\t- address: a", &[":2: invalid YAML"]);
    refused("cluster_name:\u{a0}a\nnodes: []", &["line 1 has a no-break space"]);
    refused("nodes: *missing", &[":1: invalid YAML"]);
    refused("nodes: &a [*a]", &["inside its own anchor"]);
    warned(&format!("{ONE_NODE}---\nkind: Pod"), &[":4: only the file's first YAML document"]);
}

#[test]
fn echoed_text_is_escaped() {
    refused("nodes: [{address: \"a\\e[2J\\u202e\"}]", &["`a\\u{1b}[2J\\u{202e}`"]);
    refused(&format!("{ONE_NODE}cluster_name: \"a\\nb\""), &[":3: `cluster_name` must be one line"]);
}

#[test]
fn size_and_nesting_are_limited() {
    refused(&"#".repeat(MAX_BYTES + 1), &["limit of 8 MiB"]);
    let nested = |depth| format!("{ONE_NODE}network: &n {}{}\n", "[".repeat(depth), "]".repeat(depth));
    clean(&nested(MAX_DEPTH - 1));
    for text in [nested(MAX_DEPTH), nested(100_000), nested(MAX_DEPTH - 1) + "dns: [*n]"] {
        refused(&text, &["limit of 64 levels"]);
    }
}

#[test]
fn aliases_are_limited_by_what_they_expand_to() {
    let mut bomb = "x-0: &a0 [a]\n".to_owned();
    for level in 1..30 {
        writeln!(bomb, "x-{level}: &a{level} [*a{0}, *a{0}, *a{0}]", level - 1).unwrap();
    }
    refused(&bomb, &["limit of 500000 keys and values"]);
    refused(&format!("x-a: &a {}\nx-b: [{}]", "a".repeat(64_000), "*a,".repeat(1000)), &["limit of 500000"]);
}

#[test]
fn five_thousand_nodes_are_read() {
    let mut text = "x-node: &node {user: ops, labels: {zone: a}}\nnodes:\n".to_owned();
    for index in 0..5000 {
        let role = if index % 1000 == 999 { "etcd" } else { "worker" };
        writeln!(text, "  - <<: *node\n    address: n{index}.example\n    role: [{role}]").unwrap();
    }
    let loaded = loaded(&text);
    assert_eq!((loaded.spec.nodes.len(), loaded.warnings.len()), (5, 0));
    assert!(loaded.summary.unwrap().contains("4995 nodes"));
}
