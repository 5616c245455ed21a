//! Lab hosts as Kubernetes nodes, with Quorate on them.

use std::path::Path;
use std::process::Command;

use crate::support::{Lab, Output, Running, eventually};

pub const MANIFEST: &str = "/etc/kubernetes/manifests/etcd.yaml";

impl Lab {
    /// Copies a file of this machine to a host, as a program.
    pub(super) fn copy_to(&self, host: usize, source: impl AsRef<Path>, target: &str) {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
        command.arg("on").arg(self.path("")).arg(format!("h{host}"));
        command.args(["install", "-D", "/dev/stdin", target]).stdin(std::fs::File::open(source).unwrap());
        assert!(command.status().unwrap().success(), "can't copy {target} to h{host}");
    }

    pub(super) fn write_on(&self, host: usize, target: &str, text: &str) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        self.copy_to(host, &file, target);
    }

    /// Gives a host Quorate and `/kubeadm.yml`.
    pub(super) fn prepare_node(&self, host: usize) {
        self.copy_to(host, Self::QUORATE, "/usr/local/bin/quorate");
        self.configure_node(host, self.address(host), self.fact("ETCD_VERSION"), "");
    }

    /// `args` are the items of `extraArgs`, in flow style.
    pub(super) fn configure_node(&self, host: usize, address: &str, version: &str, args: &str) {
        let text = format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\n\
             localAPIEndpoint: {{advertiseAddress: '{address}'}}\n---\n\
             apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
             etcd: {{local: {{imageRepository: '{}', imageTag: v{version}, extraArgs: [{args}]}}}}\n",
            self.fact("REGISTRY")
        );
        self.write_on(host, "/kubeadm.yml", &text);
    }

    pub(super) fn copy_ca(&self, from: usize, to: usize) {
        for path in ["/etc/kubernetes/pki/etcd/ca.crt", "/etc/kubernetes/pki/etcd/ca.key"] {
            self.write_on(to, path, &self.on(from, &format!("cat {path}")));
        }
    }

    pub fn client_url(&self, host: usize) -> String {
        format!("https://{}:2379", self.address(host))
    }

    pub(super) fn peer_url(&self, host: usize) -> String {
        format!("https://{}:2380", self.address(host))
    }

    /// Starts `quorate pod` on a host, with its process id in `/run/quorate.pid`. `args` are read by a shell.
    pub(super) fn start_pod(&self, host: usize, args: &str) -> Running {
        self.start_on(host, &format!("echo $$ >/run/quorate.pid; exec quorate pod {args}"))
    }

    #[track_caller]
    pub(super) fn pod(&self, host: usize, args: &str) -> Output {
        self.start_pod(host, args).finish()
    }

    /// Waits until the cluster of a host's static Pod is healthy, with this many voters and no learner.
    #[track_caller]
    pub(super) fn await_voters(&self, host: usize, count: usize) {
        eventually("the static Pods are healthy", || all_vote(&self.pod(host, "check --output json"), count));
    }

    /// Runs the real etcdctl as the operator against one member, with the client certificate in the folder `pki`.
    #[track_caller]
    pub(super) fn etcdctl_at(&self, url: &str, args: &str) -> String {
        let tls =
            "--cacert pki/etcd/ca.crt --cert pki/etcd/healthcheck-client.crt --key pki/etcd/healthcheck-client.key";
        let line = format!("etcdctl --dial-timeout=20s --command-timeout=30s --endpoints '{url}' {tls} {args}");
        self.shell(&line).ok().stdout.trim_end().to_owned()
    }

    /// The same against a host's static Pod, with that host's certificate.
    #[track_caller]
    pub(super) fn pod_etcdctl(&self, host: usize, args: &str) -> String {
        std::fs::create_dir_all(self.path("pki/etcd")).unwrap();
        for name in ["ca.crt", "healthcheck-client.crt", "healthcheck-client.key"] {
            let text = self.on(host, &format!("cat /etc/kubernetes/pki/etcd/{name}"));
            std::fs::write(self.path("pki/etcd").join(name), text).unwrap();
        }
        self.etcdctl_at(&self.client_url(host), args)
    }

    pub(super) fn pod_members(&self, host: usize) -> Vec<String> {
        members(&self.pod_etcdctl(host, "member list"))
    }

    /// Makes an image of h1's programs and their libraries, and pushes it to the lab's registry.
    pub(super) fn push_image(&self, name: &str, entry_point: &[&str]) -> String {
        let programs = entry_point.iter().filter(|word| word.starts_with('/')).copied().collect::<Vec<_>>().join(" ");
        let entry_point = serde_json::json!(entry_point);
        let image = format!("{}/{name}:1", self.fact("REGISTRY"));
        self.on(
            1,
            &format!(
                "tar -ch {programs} $(ldd {programs} | grep -o '/[^ ]* ' | sort -u) 2>/dev/null |
                     docker import --change 'ENTRYPOINT {entry_point}' - {image}
                 docker push {image}"
            ),
        );
        image
    }
}

/// The sorted names in etcdctl's member list. A learner's has `?` after it.
pub fn members(list: &str) -> Vec<String> {
    let name = |line: &str| line.split(", ").nth(2).unwrap().to_owned() + if line.ends_with("true") { "?" } else { "" };
    let mut names: Vec<_> = list.lines().map(name).collect();
    names.sort();
    names
}

/// Whether `pod check` has found a healthy cluster of just this many voters.
pub fn all_vote(check: &Output, count: usize) -> bool {
    check.code == Some(0)
        && ["endpoints", "members"].iter().all(|key| check.json()[key].as_array().unwrap().len() == count)
}
