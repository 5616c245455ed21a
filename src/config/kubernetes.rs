//! What an RKE file says about Kubernetes: keys to pass over, and the etcd that each release came with.

use std::collections::BTreeSet;

use quorate_core::model::EtcdVersion;
use schemars::Schema;
use schemars::transform::Transform;
use serde_json::{Value, json};

/// Adds keys, separated by spaces, that may hold anything to a section's schema.
pub struct Ignored(pub &'static str);

pub const TOP_LEVEL: &str = "addon_job_timeout addons addons_include auth authentication authorization cloud_provider \
     cri_dockerd_stream_server_address cri_dockerd_stream_server_port dns enable_cri_dockerd ingress monitoring \
     network rotate_encryption_key upgrade_strategy win_prefix_path";
pub const NODE: &str = "labels nodename taints";
pub const SERVICES: &str = "kube-api kube-controller kubelet kubeproxy scheduler";
pub const ETCD: &str = "win_extra_args win_extra_args_array win_extra_binds win_extra_env";

impl Transform for Ignored {
    fn transform(&mut self, schema: &mut Schema) {
        if let Some(Value::Object(keys)) = schema.get_mut("properties") {
            let ignored = json!({ "description": "For Kubernetes; ignored." });
            keys.extend(self.0.split(' ').map(|key| (key.to_owned(), ignored.clone())));
        }
    }
}

/// One line on what was passed over.
pub fn summary(keys: &BTreeSet<String>, other_nodes: usize) -> Option<String> {
    let mut parts = Vec::new();
    if other_nodes > 0 {
        parts.push(format!("{other_nodes} node{} without the etcd role", if other_nodes == 1 { "" } else { "s" }));
    }
    if !keys.is_empty() {
        parts.push(format!("keys for Kubernetes ({})", keys.iter().cloned().collect::<Vec<_>>().join(", ")));
    }
    (!parts.is_empty()).then(|| format!("Ignoring {}", parts.join(" and ")))
}

/// The minor and patch version of Kubernetes 1.x from which RKE used each tag, oldest first.
const ETCD_TAGS: &[((u32, u32), &str)] = &[
    ((8, 0), "v3.0.17"),
    ((9, 0), "v3.1.12"),
    ((11, 0), "v3.2.18"),
    ((12, 0), "v3.2.24"),
    ((14, 0), "v3.3.10-rancher1"),
    ((16, 0), "v3.3.15-rancher1"),
    ((17, 0), "v3.4.3-rancher1"),
    ((18, 18), "v3.4.15-rancher1"),
    ((19, 0), "v3.4.13-rancher1"),
    ((19, 10), "v3.4.15-rancher1"),
    ((20, 0), "v3.4.14-rancher1"),
    ((20, 6), "v3.4.15-rancher1"),
    ((21, 0), "v3.4.16-rancher1"),
    ((22, 0), "v3.5.0"),
    ((22, 9), "v3.5.3"),
    ((23, 0), "v3.5.2"),
    ((23, 6), "v3.5.3"),
    ((24, 0), "v3.5.4"),
    ((25, 0), "v3.5.6"),
    ((25, 16), "v3.5.9"),
    ((26, 0), "v3.5.6"),
    ((26, 11), "v3.5.9"),
    ((26, 13), "v3.5.10"),
    ((27, 0), "v3.5.7"),
    ((27, 8), "v3.5.9"),
    ((27, 10), "v3.5.10"),
    ((29, 0), "v3.5.12"),
    ((31, 0), "v3.5.15"),
];

/// In place of the first releases of 3.5, which can lose data. Rancher's mirror has only some of the later ones.
const SAFE_3_5: &str = "v3.5.26";

/// The newest patch that the table covers, for RKE's last minor versions.
const LAST_KNOWN: &[(u32, u32)] = &[(28, 14), (29, 9), (30, 5), (31, 1), (32, 2)];

/// The etcd image of an RKE release.
pub struct Implied {
    pub repository: &'static str,
    pub tag: &'static str,
    pub version: EtcdVersion,
    /// False when the release is newer than the table, which then gives an earlier patch's image.
    pub certain: bool,
}

/// Looks up a version such as `v1.28.14-rancher1-1`.
pub fn implied_image(kubernetes_version: &str) -> Option<Implied> {
    let EtcdVersion { major: 1, minor: minor @ ..=32, patch } = EtcdVersion::parse(&kubernetes_version.to_lowercase())?
    else {
        return None;
    };
    let (_, tag) = ETCD_TAGS.iter().rfind(|(since, _)| *since <= (minor, patch))?;
    let loses_data = EtcdVersion::parse(tag).is_some_and(|it| it.minor() == (3, 5) && it.known_defect().is_some());
    let tag = if loses_data { SAFE_3_5 } else { tag };
    let version = EtcdVersion::parse(tag)?;
    let mirrored = version >= EtcdVersion::new(3, 4, 15);
    Some(Implied {
        repository: if mirrored { "rancher/mirrored-coreos-etcd" } else { "rancher/coreos-etcd" },
        tag,
        version,
        certain: !LAST_KNOWN.iter().any(|last| last.0 == minor && last.1 < patch),
    })
}
