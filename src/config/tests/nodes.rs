//! Members, their addresses and their logins.

use quorate_core::model::{Access, HostKeyChecking, Listen, Secret, SecretSource};

use super::*;

fn nodes(count: usize) -> String {
    format!("nodes: [{}]", (1..=count).map(|host| format!("{{address: 192.0.2.{host}}}")).collect::<Vec<_>>().join(","))
}

#[test]
fn an_address_is_enough() {
    let loaded = parse(ONE_NODE.as_bytes(), "clusters/prod.yml").unwrap();
    let node = &loaded.spec.nodes[0];
    assert_eq!((&*loaded.spec.name, &*node.name, loaded.summary), ("prod", "etcd-192.0.2.1", None));
    assert_eq!(node.access, Access { address: "192.0.2.1".to_owned(), ..Access::default() });
    assert_eq!(loaded.spec.settings, quorate_core::model::Settings::default());
}

#[test]
fn names_and_peers_follow_the_address() {
    for (keys, name, target, peer, listen) in [
        ("address: DB_1", "etcd-db_1", "DB_1", "db_1", Listen::Everywhere),
        ("address: '[2001:db8::1]'", "etcd-2001-db8--1", "2001:db8::1", "[2001:db8::1]", Listen::Everywhere),
        ("address: a, internal_address: A, hostname_override: ONE", "etcd-one", "a", "a", Listen::Everywhere),
        ("address: a, internal_address: 192.0.2.1", "etcd-a", "a", "192.0.2.1", Listen::PeerAddress),
    ] {
        let spec = clean(&format!("nodes: [{{{keys}}}]"));
        let node = &spec.nodes[0];
        assert_eq!((&*node.name, &*node.access.address, node.listen), (name, target, listen));
        assert_eq!(spec.settings.peer_url(node), format!("https://{peer}:2380"));
    }
}

#[test]
fn a_slip_never_changes_the_members() {
    for (more, error) in [
        ("  - address: b\n    role: [ectd]", ":4: unknown role `ectd`; did you mean `etcd`?"),
        ("  - address: b\n    role: []", ":4: `role` is an empty list"),
        ("  - address: b\n    roles: [worker]", ":4: unknown key `roles` in `nodes[]`; did you mean `role`?"),
        ("  -\n", "this node has no `address`"),
        ("  - 192.0.2.2", "write `- address: HOST`"),
        ("    address: b", ":3: `nodes[].address` is given twice, on lines 2 and 3"),
        ("    taints:\n    - address: b", ":4: this node is under `taints`"),
        ("nodes: [{address: b}]", ":3: `nodes` is given twice, on lines 1 and 3"),
        ("---\nnodes: [{address: b}]", ":4: `nodes` is in a later YAML document"),
        ("    role: worker", ":1: no node has the etcd role"),
    ] {
        refused(&format!("{ONE_NODE}{more}"), &[error]);
    }
    refused(&format!("{ONE_NODE}  - adress: b"), &[":3: this node has no `address`", "did you mean `address`?"]);
    refused("node: [{address: a}]", &["the file lists no nodes", "did you mean `nodes`?"]);
    for text in ["nodes:\nnetwork: {plugin: none}", "nodes: []"] {
        refused(text, &["the file lists no nodes"]);
    }
}

#[test]
fn members_must_be_distinct_and_reachable() {
    for (second, error) in [
        ("address: A., port: 22", "duplicate address a: the node on line 2"),
        ("address: a, port: 2222", "duplicate peer address a"),
        ("address: b, hostname_override: A", "duplicate member name `etcd-a`"),
        ("address: 127.0.0.1", "can't reach this one at 127.0.0.1"),
        ("address: localhost", "can't reach"),
        ("address: b, internal_address: '::'", "can't reach"),
    ] {
        refused(&format!("nodes:\n- address: a\n- {{{second}}}"), &[error]);
    }
    clean("nodes: [{address: localhost}]");
    let forwarded =
        |n| format!("\n- {{address: localhost, port: 220{n}, internal_address: 192.0.2.{n}, hostname_override: m{n}}}");
    clean(&format!("nodes:{}", [1, 2, 3].map(forwarded).concat()));
}

#[test]
fn the_count_is_judged() {
    clean(&nodes(7));
    warned(&nodes(4), &["4 members is an even count"]);
    warned(&nodes(15), &["more than 7"]);
    refused(&nodes(16), &["the limit is 15"]);
}

#[test]
fn text_that_a_shell_or_a_path_would_act_on_is_refused() {
    for key in ["user", "internal_address", "hostname_override", "docker_socket", "host_key"] {
        for text in ["-oProxyCommand=x", "$(id)", "a b", "a'b", "../a", "a\\nb"] {
            refused(&format!("{ONE_NODE}    {key}: \"{text}\""), &[&format!(":3: `{key}`")]);
        }
    }
    refused("nodes: [{address: 'ops@192.0.2.1'}]", &["the login name goes in `user`"]);
    refused(&format!("{ONE_NODE}ssh_key_path: \"a\\nb\""), &[":3: `ssh_key_path` must be a file's name"]);
}

#[test]
fn key_paths_are_inherited() {
    let spec = clean(
        "ssh_key_path: ~/$(a) b\nssh_cert_path: cert\nssh_host_key_checking: Strict\nbastion_host: {address: j}\n\
         nodes: [{address: a, ssh_key_path: own, docker_socket: 'unix:///run/podman.sock'}]",
    );
    let (node, bastion) = (&spec.nodes[0].access, spec.ssh.bastion.unwrap());
    assert_eq!((node.key_path.clone(), node.cert_path.clone()), (Some("own".into()), Some("cert".into())));
    assert_eq!(node.docker_socket.as_deref(), Some("/run/podman.sock"));
    assert_eq!((bastion.key_path, spec.ssh.host_key_checking), (Some("~/$(a) b".into()), HostKeyChecking::Strict));
    refused(&format!("{ONE_NODE}ssh_host_key_checking: no"), &["not `accept-new` or `strict`"]);
    warned(&format!("{ONE_NODE}bastion_host: {{user: jump}}"), &["reached directly"]);
}

#[test]
fn host_keys_are_lines_or_fingerprints() {
    let key = format!("ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{}", "A".repeat(43));
    let fingerprint = format!("SHA256:{}", "A".repeat(43));
    for (text, read) in
        [(format!("{key} root@a"), &key), (format!("a {key}"), &key), (fingerprint.clone(), &fingerprint)]
    {
        assert_eq!(clean(&format!("{ONE_NODE}    host_key: {text}")).nodes[0].access.host_key.as_ref(), Some(read));
    }
    refused(&format!("{ONE_NODE}    host_key: SHA256:AAAA"), &["`host_key` must be"]);
}

#[test]
fn secrets_are_literal_unless_they_name_a_source() {
    let file = |password: &str| format!("{ONE_NODE}private_registries: [{{user: u, password: {password}}}]");
    for (text, source) in [
        ("' ${HOME}$x'", SecretSource::Inline(Secret::new(" ${HOME}$x"))),
        ("0070", SecretSource::Inline(Secret::new("0070"))),
        ("{env: TOKEN}", SecretSource::Env("TOKEN".to_owned())),
        ("{file: ~/token}", SecretSource::File("~/token".into())),
    ] {
        assert_eq!(clean(&file(text)).registries[0].password, Some(source));
    }
    for text in ["{env: A, file: b}", "{env: $A}", "{env: ''}", "{vault: a}", "[a]"] {
        refused(&file(text), &["must be text, `{env: NAME}` or `{file: PATH}`"]);
    }
    warned(&format!("{ONE_NODE}    ssh_key: ~/.ssh/id"), &["goes in `ssh_key_path`"]);
}
