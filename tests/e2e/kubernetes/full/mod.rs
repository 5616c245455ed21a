//! These need conda-forge's Kubernetes, or go through many cases.

mod control_plane;
mod external;
mod hosted_faults;
mod kubeadm;
mod kubelet;
mod static_faults;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::Lab;

/// The release whose kubeadm the manifests are compared with.
const KUBERNETES: &str = "1.34.3";

/// One of Kubernetes' programs. They are installed from conda-forge in the lab's cache, once.
fn program(name: &str) -> String {
    let cache = PathBuf::from(std::env::var_os("LAB_CACHE").unwrap_or_else(|| "/var/cache/quorate-lab".into()));
    let lock = std::fs::File::create(cache.join("kubernetes.lock")).unwrap();
    lock.lock().unwrap();
    let prefix = cache.join(format!("kubernetes-{KUBERNETES}"));
    if !prefix.join("bin").join(name).exists() {
        let mut command = Command::new("micromamba");
        command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
        command.arg(&prefix).args(["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES}")));
        assert!(command.status().is_ok_and(|it| it.success()), "these tests need micromamba, to install Kubernetes");
    }
    prefix.join("bin").join(name).display().to_string()
}

impl Lab {
    /// What `quorate pod self-hosted` prints for the cluster `kube`, as YAML. `flags` have spaces between them.
    fn self_hosted(&self, flags: &str) -> String {
        let args = ["pod", "self-hosted", "--cluster", "kube"].into_iter().chain(flags.split_whitespace());
        self.quorate(&args.collect::<Vec<_>>()).ok().stdout
    }

    /// The Pod of the member `name`. `flags` say how it begins.
    fn hosted_pod(&self, name: &str, flags: &str) -> String {
        let (registry, version) = (self.fact("REGISTRY"), self.fact("ETCD_VERSION"));
        self.self_hosted(&format!(
            "--name {name} --quorate-image {registry}/quorate:1 --image {registry}/etcd:v{version} {flags}"
        ))
    }

    /// The Secret for these addresses, with its CA in the folder `pki`.
    fn hosted_secret(&self, addresses: &[&str]) -> String {
        self.self_hosted(&format!("--print-secret --new-cluster --cert-dir pki --address {}", addresses.join(",")))
    }

    #[track_caller]
    fn await_hosted_voters(&self, url: &str, count: usize) {
        let check = || self.quorate(&["pod", "check", "--cert-dir", "pki", "--endpoints", url, "--output", "json"]);
        crate::support::eventually("the self-hosted Pods are healthy", || super::nodes::all_vote(&check(), count));
    }
}

fn parse(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap_or_else(|error| panic!("{error} in {yaml}"))
}
