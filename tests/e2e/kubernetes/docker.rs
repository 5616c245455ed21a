//! Runs a Pod's own commands, mounts and environment under Docker, when a test says so.
//!
//! That is quicker than a kubelet, and lets a test choose the moment at which a Pod starts, or keep it from starting.

use std::fmt::Write;

use serde_json::Value;

use super::nodes::MANIFEST;
use crate::support::{Lab, Output, Running};

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// The command that runs one container as `name`. A volume that is no host path is `/volumes/NAME`.
pub fn docker_run(pod: &Value, container: &Value, name: &str, pod_ip: &str) -> String {
    let spec = &pod["spec"];
    assert_eq!(spec["hostNetwork"], true);
    let mut line = format!("docker rm -f {name} &>/dev/null; exec docker run --name {name} --network host");
    if let Some(uid) = spec["securityContext"]["runAsUser"].as_u64() {
        write!(line, " --user {uid}:{} --cap-drop ALL", spec["securityContext"]["runAsGroup"]).unwrap();
    }
    for mount in items(&container["volumeMounts"]) {
        let volume = items(&spec["volumes"]).find(|volume| volume["name"] == mount["name"]).unwrap();
        let source =
            volume["hostPath"]["path"].as_str().map_or(format!("/volumes/{}", text(&mount["name"])), Into::into);
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        write!(line, " -v '{source}:{}:{mode}'", text(&mount["mountPath"])).unwrap();
    }
    let mut words: Vec<_> = items(&container["command"]).map(|word| text(word).to_owned()).collect();
    for variable in items(&container["env"]) {
        assert_eq!(variable["valueFrom"]["fieldRef"]["fieldPath"], "status.podIP");
        let name = text(&variable["name"]);
        write!(line, " -e {name}={pod_ip}").unwrap();
        for word in &mut words {
            *word = word.replace(&format!("$({name})"), pod_ip);
        }
    }
    format!("{line} --entrypoint '{}' {} '{}'", words[0], text(&container["image"]), words[1..].join("' '"))
}

pub fn detached(line: &str) -> String {
    line.replace("docker run", "docker run --detach")
}

impl Lab {
    pub(super) fn run_static_pod(&self, host: usize) {
        let pod: Value = serde_saphyr::from_str(&self.on(host, &format!("cat {MANIFEST}"))).unwrap();
        self.on(host, &detached(&docker_run(&pod, &pod["spec"]["containers"][0], "pod", self.address(host))));
    }

    /// Returns once the join has written its manifest, and waits for the Pod.
    pub(super) fn begin_join(&self, host: usize, flags: &str) -> Running {
        let join = self.start_pod(host, &format!("join --kubeadm-config /kubeadm.yml {flags}"));
        join.expect("waiting for");
        join
    }

    pub(super) fn join_under_docker(&self, host: usize, through: usize) -> Output {
        let join = self.begin_join(host, &format!("--endpoints {}", self.client_url(through)));
        self.run_static_pod(host);
        join.finish()
    }
}
