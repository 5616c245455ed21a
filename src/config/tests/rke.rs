//! What files written for RKE hold.

use super::*;

#[test]
fn empty_values_mean_unset() {
    let text = r#"
nodes:
- {address: 192.0.2.1, port: "", internal_address: "", role: [etcd], ssh_key: "", ssh_key_path: , labels: {}, taints: []}
services:
  etcd: {image: "", extra_args: {}, extra_env: [], external_urls: [], key: "", uid: 0, snapshot: null, backup_config: {}}
  scheduler: {image: "", extra_args: {}}
system_images: {etcd: , alpine: ""}
bastion_host: {address: "", port: "", user: "", ignore_proxy_env_vars: false}
restore: {restore: false, snapshot_name: ""}
rotate_certificates: null
private_registries: []
cluster_name: ""
prefix_path: ""
addon_job_timeout: 0
"#;
    assert_eq!(clean(text), clean(ONE_NODE));
    assert_eq!(loaded(text).summary, None);
}

#[test]
fn kubernetes_is_passed_over_in_one_line() {
    let text = format!(
        "{ONE_NODE}    nodeName: a\n  - {{address: b, role: [worker], user: '$odd'}}\nauth: {{strategy: x509}}\n\
         services: {{kubelet: {{a: 1, a: 2}}}}\nsystem_images: {{kubedns_image: a}}"
    );
    assert_eq!(clean(&text), clean(ONE_NODE));
    assert_eq!(
        loaded(&text).summary.unwrap(),
        "Ignoring 1 node without the etcd role and keys for Kubernetes (auth, kubelet, nodename, system_images)"
    );
}

#[test]
fn a_second_registry_list_replaces_the_first() {
    let text = format!("{ONE_NODE}private_registries: [{{url: a}}]\nprivate_registries:\n- url: b\n  username: u");
    let spec = warned(&text, &["on lines 3 and 4; the later one wins", "no `password`"]);
    assert_eq!((spec.registries.len(), &*spec.registries[0].url), (1, "b"));
    assert_eq!(spec.registries[0].user.as_deref(), Some("u"));
}

#[test]
fn a_second_services_keeps_the_first_ones_keys() {
    let text = with_etcd("creation: 2h") + "services: {kubelet: {a: b}}";
    assert_eq!(warned(&text, &["the two are merged"]).backup.schedule.unwrap().every_seconds, 7200);
}

#[test]
fn requests_that_cant_be_met_are_valid_but_unsupported() {
    for text in [
        format!("{ONE_NODE}rotate_certificates: {{}}"),
        format!("{ONE_NODE}restore: {{restore: true}}"),
        format!("{ONE_NODE}private_registries: [{{ecr_credential_plugin: {{aws_access_key_id: a}}}}]"),
    ] {
        assert_eq!(warned(&text, &["`quorate up` will refuse this file"]).unsupported.len(), 1, "{text}");
    }
}

#[test]
fn keys_without_effect_get_a_warning() {
    for text in [
        format!("{ONE_NODE}ignore_docker_version: true"),
        format!("{ONE_NODE}    ssh_agent_auth: true"),
        format!("{ONE_NODE}bastion_host: {{address: j, ignore_proxy_env_vars: true}}"),
        format!("{ONE_NODE}restore: {{snapshot_name: a}}"),
        with_etcd("ca_cert: a"),
        with_etcd("backup_config: {enabled: false, safe_timestamp: true}"),
    ] {
        warned(&text, &["has no effect"]);
    }
}

#[test]
fn an_external_etcd_leaves_nothing_to_manage() {
    let text = "nodes: [{address: a, role: [worker]}]\nservices: {etcd: {external_urls: ['https://b:2379'], path: /}}";
    refused(text, &[":2: `external_urls` points at an external etcd"]);
}
