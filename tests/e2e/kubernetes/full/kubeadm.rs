//! Our manifests and certificates, held against the real kubeadm's.

use std::process::Command;

use serde_json::Value;

use super::{KUBERNETES, parse, program};
use crate::support::{Lab, Output, Running};

/// A folder with a config. Commands run there, in a network of their own that has a default route and no way out.
struct Desk(tempfile::TempDir);

impl Desk {
    /// `node` and `cluster` are more lines for the two documents. `@` in them is the folder.
    fn new(version: &str, node: &str, cluster: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        let release =
            if cluster.contains("kubernetesVersion") { "" } else { &format!("kubernetesVersion: v{KUBERNETES}") };
        let text = format!(
            "apiVersion: kubeadm.k8s.io/{version}\nkind: InitConfiguration\n\
             nodeRegistration: {{name: Node1, criSocket: 'unix:///none'}}\n{node}\n---\n\
             apiVersion: kubeadm.k8s.io/{version}\nkind: ClusterConfiguration\n{release}\n{cluster}\n"
        );
        desk.write("kubeadm.yml", &text.replace('@', desk.0.path().to_str().unwrap()));
        desk
    }

    fn patched(files: &[(&str, &str)]) -> Self {
        let desk = Self::new("v1beta4", "patches: {directory: '@/patches'}", "");
        for (name, text) in files {
            desk.write(&format!("patches/{name}"), text);
        }
        desk
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    fn run(&self, script: &str) -> Output {
        let network = "ip link add eth0 type veth peer name eth1; ip address add 192.0.2.11/24 dev eth0
                       ip link set eth0 up; ip link set eth1 up; ip route add default via 192.0.2.1";
        let mut command = Command::new("unshare");
        command.args(["--net", "bash", "-ec", &format!("{network}\n{script}")]).current_dir(&self.0);
        Running::start(command.env("KUBEADM", program("kubeadm")).env("QUORATE", Lab::QUORATE)).finish()
    }

    /// Each field in which ours differs from kubeadm's, as `-theirs` and `+ours`.
    fn differences(&self) -> Vec<String> {
        let script = "mkdir dry; KUBEADM_INIT_DRYRUN_DIR=$PWD/dry $KUBEADM init phase etcd local --dry-run";
        self.run(&format!("{script} --config kubeadm.yml")).ok();
        let mut theirs = parse(&std::fs::read_to_string(self.0.path().join("dry/etcd.yaml")).unwrap());
        assert_eq!(theirs.as_object_mut().unwrap().remove("status"), Some(serde_json::json!({})));
        let line = "$QUORATE pod init --kubeadm-config kubeadm.yml --manifest-dir none --dry-run";
        let mut found = Vec::new();
        let mut ours = parse(&self.run(line).ok().stdout);
        for pod in [&mut theirs, &mut ours] {
            // This kubeadm still sorts the extra arguments in among its own, and has no guard against lost data.
            let containers = pod["spec"]["containers"].as_array_mut().unwrap();
            let command = &mut containers.iter_mut().find(|it| it["name"] == "etcd").unwrap()["command"];
            let mut words: Vec<_> =
                command.as_array().unwrap().iter().map(|it| unguarded(it.as_str().unwrap())).collect();
            words.sort();
            *command = words.into();
        }
        compare("", &theirs, &ours, &mut found);
        found
    }

    #[track_caller]
    fn agrees(&self) {
        assert_eq!(self.differences(), [""; 0]);
    }
}

fn unguarded(word: &str) -> String {
    word.rsplit_once("/..").map_or(word.to_owned(), |(_, path)| format!("--peer-trusted-ca-file={path}"))
}

fn compare(key: &str, theirs: &Value, ours: &Value, found: &mut Vec<String>) {
    match (theirs, ours) {
        _ if theirs == ours => {}
        (Value::Object(one), Value::Object(other)) => {
            let keys: std::collections::BTreeSet<_> = one.keys().chain(other.keys()).collect();
            for key in keys {
                compare(key, &theirs[key], &ours[key], found);
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            one.iter().zip(other).for_each(|(theirs, ours)| compare(key, theirs, ours, found));
        }
        (Value::Array(one), Value::Array(other)) => {
            found.extend(one.iter().filter(|it| !other.contains(it)).map(|it| format!("-{it}")));
            found.extend(other.iter().filter(|it| !one.contains(it)).map(|it| format!("+{it}")));
            found.push(format!("{key}: {} items for {}", other.len(), one.len()));
        }
        _ => found.push(format!("{key}: {ours} for {theirs}")),
    }
}

#[test]
fn manifests_agree_for_both_families_and_both_config_versions() {
    for version in ["v1beta3", "v1beta4"] {
        for address in ["192.0.2.12", "2001:db8::12", "0.0.0.0"] {
            Desk::new(version, &format!("localAPIEndpoint: {{advertiseAddress: '{address}'}}"), "").agrees();
        }
    }
    Desk::new("v1beta4", "", "kubernetesVersion: v1.33.1\nimageRepository: registry.example.test/k8s").agrees();
    Desk::new("v1beta4", "timeouts: {controlPlaneComponentHealthCheck: 1m35s}", "").agrees();
    Desk::new("v1beta3", "", "apiServer: {timeoutForControlPlane: 10m}").agrees();
}

#[test]
fn manifests_agree_for_extra_arguments() {
    let old = "certificatesDir: /srv/my pki\netcd: {local: {dataDir: /srv/etcd, imageTag: 3.5.21-0, imageRepository: a.test/b,\n  \
               extraArgs: {snapshot-count: '5', quota-backend-bytes: '8589934592', listen-metrics-urls: 'http://0.0.0.0:9379'}}}";
    Desk::new("v1beta3", "", old).agrees();
    let new = "etcd:\n  local:\n    extraArgs:\n\
               \x20   - {name: log-outputs, value: stderr}\n    - {name: log-outputs, value: /a b}\n\
               \x20   - {name: feature-gates, value: LeaseCheckpoint=true}\n    - {name: cors, value: ''}\n\
               \x20   - {name: auto-compaction-retention, value: $(KEEP)}\n\
               \x20   - {name: listen-metrics-urls, value: 'https://[::1]:9379,http://127.0.0.1:1'}\n\
               \x20   - {name: advertise-client-urls, value: 'https://etcd.example.test:2379'}\n\
               \x20   - {name: initial-cluster, value: 'node1=https://192.0.2.11:2380,node2=https://192.0.2.12:2380'}\n\
               \x20   extraEnvs:\n    - {name: KEEP, value: 'yes'}\n\
               \x20   - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}";
    Desk::new("v1beta4", "", new).agrees();
}

#[test]
fn manifests_agree_for_each_type_of_patch_and_their_order() {
    let strategic = "metadata: {labels: {tier: null, team: a}, finalizers: [a.test/b]}
spec:
  hostPID: yes
  tolerations: [{operator: Exists}]
  containers:
  - name: etcd
    resources: {requests: {cpu: 2}, limits: {memory: 1Gi}}
    env: [{name: B, value: b}, {name: A, value: a}]
    ports: [{containerPort: 2381, hostPort: 2381}, {containerPort: 2379}]
    volumeMounts: [{mountPath: /more, name: more}]
    startupProbe: {$patch: replace, tcpSocket: {port: 2379}}
  - {name: beside, image: a.test/b:1, resources: {}}
  volumes:
  - {name: etcd-data, hostPath: {path: /mnt/etcd}}
  - {name: more, secret: {secretName: a, defaultMode: 0644}}
---
spec:
  containers:
  - name: etcd
    env: [{name: B, $patch: delete}, {name: C, value: c}]
    livenessProbe: null
  volumes:
  - {name: more, $retainKeys: [name, emptyDir], emptyDir: {}}
";
    let order = r#"{"spec": {"$setElementOrder/volumes": [{"name": "etcd-data"}, {"name": "etcd-certs"}]}}"#;
    let merge = "metadata: {annotations: {a: b}}\nspec: {priority: null, dnsConfig: {nameservers: [192.0.2.53]}}";
    let json = r#"[{"op": "add", "path": "/spec/containers/0/command/-", "value": "--log-level=warn"},
                   {"op": "remove", "path": "/spec/containers/0/command/17"},
                   {"op": "test", "path": "/metadata/name", "value": "etcd"},
                   {"op": "copy", "from": "/metadata/name", "path": "/metadata/labels/a~1b"}]"#;
    for file in
        [("etcd.yaml", strategic), ("etcd+strategic.json", order), ("etcd+merge.yaml", merge), ("etcd+json.json", json)]
    {
        Desk::patched(&[file]).agrees();
    }
    let label = |name: &str| format!("spec: {{containers: [{{name: etcd, env: [{{name: {name}, value: a}}]}}]}}");
    Desk::patched(&[
        ("etcd.yaml", &label("A")),
        ("etcd10.yaml", &label("B")),
        ("etcd2+strategic.yaml", &label("C")),
        ("etcd+strategic.yaml", &label("D")),
        ("etcd1/etcd.yaml", &label("E")),
        ("etcd3+json.yaml", "- {op: replace, path: /spec/containers/0/env/0/value, value: last}"),
        ("etcd4.yml", &label("WRONG_EXTENSION")),
        ("etcd5.yaml", ""),
        ("kube-apiserver.yaml", &label("OTHER_TARGET")),
    ])
    .agrees();
}

#[test]
fn the_differences_are_the_documented_ones() {
    let differences = |cluster: &str| Desk::new("v1beta4", "", cluster).differences().join("\n");
    assert_eq!(
        differences("etcd: {local: {imageTag: 3.4.23-0}}"),
        r#"+"--pre-vote=true"
command: 21 items for 20
path: "/health?exclude=NOSPACE" for "/livez"
path: "/health?exclude=NOSPACE" for "/readyz"
path: "/health?exclude=NOSPACE" for "/readyz""#
    );
    assert_eq!(
        differences("etcd: {local: {extraEnvs: [{name: ETCD_SNAPSHOT_COUNT, value: '5'}]}}"),
        "-\"--snapshot-count=10000\"\ncommand: 19 items for 20"
    );
    assert_eq!(
        differences("etcd: {local: {extraArgs: [{name: name, value: other}]}}"),
        r#"command: "--initial-cluster=other=https://192.0.2.11:2380" for "--initial-cluster=node1=https://192.0.2.11:2380""#
    );
    let half = Desk::patched(&[("etcd.yaml", "spec: {containers: [{name: etcd, resources: {requests: {cpu: 0.5}}}]}")]);
    assert_eq!(half.differences(), [r#"cpu: "0.5" for "500m""#]);
}

#[test]
fn each_takes_the_others_certificates() {
    let config =
        "certificatesDir: '@/pki'\netcd: {local: {dataDir: '@/data', serverCertSANs: ['*.a.test', 192.0.2.99]}}";
    let init = "$QUORATE pod init --kubeadm-config kubeadm.yml --manifest-dir manifests";
    let phases = "for it in etcd-ca etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
                      $KUBEADM init phase certs $it --config kubeadm.yml
                  done";
    let kept = Desk::new("v1beta4", "", config).run(&format!("{init}; {phases}")).ok().never_says("Generating");
    assert_eq!(kept.stdout.matches("Using existing").count(), 5, "{kept}");

    let desk = Desk::new("v1beta4", "", config);
    desk.run(&format!("{phases}; cp -r pki before; {init}; diff -r before pki")).ok().never_says("issued");
    desk.run(&format!("rm pki/etcd/peer.*; {init}; {phases}")).ok().says("issued").never_says("Generating");
}
