//! `quorate pod` where it needs no cluster: the files that it reads, and what it prints and writes.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

const CONFIG: &str = "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.11}
nodeRegistration: {name: one}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
certificatesDir: @/pki
kubernetesVersion: v1.33.1
etcd:
  local:
    dataDir: @/data
    # Nothing may be tried on this machine's own ports.
    extraArgs:
    - {name: listen-client-urls, value: 'https://192.0.2.11:2379'}
    - {name: listen-metrics-urls, value: 'http://192.0.2.11:2381'}
";
const INIT: &str = "pod init --kubeadm-config kubeadm.yml --manifest-dir manifests";
const HOSTED: &str = "pod self-hosted --cluster kube --name kube-0 --quorate-image a.test/quorate:1";

/// A working folder. `@` in a file is its path.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new(config: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("kubeadm.yml", config);
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text.replace('@', self.0.path().to_str().unwrap())).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// Returns stdout and stderr.
    #[track_caller]
    fn run(&self, line: &str, code: i32) -> (String, String) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
        let output = command.args(line.split(' ')).current_dir(&self.0).env_clear().output().unwrap();
        assert_eq!(output.status.code(), Some(code), "{line}: {output:?}");
        (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    #[track_caller]
    fn object(&self, line: &str) -> Value {
        serde_saphyr::from_str(&self.run(line, 0).0).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, code: i32, reason: &str) {
        let (stdout, stderr) = self.run(line, code);
        assert!(stdout.is_empty() && stderr.contains(reason), "{line}: {stderr}");
    }

    fn files(&self) -> Vec<String> {
        let pattern = format!("{}/**/*", glob::Pattern::escape(self.0.path().to_str().unwrap()));
        let relative = |path: PathBuf| path.strip_prefix(&self.0).unwrap().display().to_string();
        glob::glob(&pattern).unwrap().flatten().map(relative).collect()
    }
}

fn command(pod: &Value) -> Vec<&str> {
    pod["spec"]["containers"][0]["command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

#[test]
fn init_writes_what_a_dry_run_prints_and_a_second_run_changes_nothing() {
    let desk = Desk::new(CONFIG);
    let printed = desk.run(&format!("{INIT} --dry-run"), 0).0;
    assert_eq!(desk.files(), ["kubeadm.yml"]);
    assert_eq!(desk.object(&format!("{INIT} --output json"))["outcome"], "written");
    assert_eq!(desk.read("manifests/etcd.yaml"), printed);
    let files: Vec<_> = desk.files().into_iter().filter(|name| desk.path(name).is_file()).collect();
    assert_eq!(files.len(), 12, "{files:?}");
    let mode = |name: &str| desk.path(name).metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["data", "manifests/etcd.yaml", "pki/etcd/ca.key", "pki/etcd/peer.key"].map(mode),
        [0o700, 0o600, 0o600, 0o600]
    );

    let contents = || files.iter().map(|name| desk.read(name)).collect::<Vec<_>>();
    let before = contents();
    assert_eq!(desk.object(&format!("{INIT} --output json"))["outcome"], "unchanged");
    desk.refuses(&format!("{INIT} --advertise-address 192.0.2.12"), 2, "server.crt doesn't list 192.0.2.12");
    assert_eq!(contents(), before);
}

#[test]
fn an_upgrade_keeps_a_later_image_a_joiners_start_and_the_data() {
    let desk = Desk::new(CONFIG);
    let joiner = desk.run(&format!("{} --dry-run --image a.test/etcd:3.6.9-0", INIT.replace("init", "join")), 0).0;
    desk.write("manifests/etcd.yaml", &joiner);
    desk.write("data/member/wal/0.wal", "");
    let pod = desk.object(&format!("{INIT} --dry-run"));
    assert_eq!(pod["spec"]["containers"][0]["image"], "registry.k8s.io/etcd:3.6.9-0");
    assert!(command(&pod).contains(&"--initial-cluster-state=existing"));
    desk.refuses(INIT, 2, "ca.crt is missing");
    desk.write("kubeadm.yml", &CONFIG.replace("@/data", "@/other"));
    desk.refuses(INIT, 3, "the member's log is in");
}

#[test]
fn a_first_member_that_has_lost_its_data_is_never_founded_again_unasked() {
    let desk = Desk::new(CONFIG);
    desk.run(INIT, 0);
    let pod: Value = serde_saphyr::from_str(&desk.read("manifests/etcd.yaml")).unwrap();
    let ca = command(&pod).into_iter().find_map(|word| word.strip_prefix("--peer-trusted-ca-file=")).unwrap();
    assert_eq!(std::fs::read_to_string(ca).unwrap(), desk.read("pki/etcd/ca.crt"));

    std::fs::remove_dir_all(desk.path("data")).unwrap();
    desk.refuses(INIT, 3, "the member's data is gone");
    assert!(std::fs::read(ca).is_err());
    std::fs::remove_file(desk.path("manifests/etcd.yaml")).unwrap();
    desk.run(INIT, 0);
    assert!(std::fs::read(ca).is_ok());
}

#[test]
fn extra_arguments_come_last_in_their_order_and_a_sorted_manifest_stays_as_it_is() {
    let more =
        "    - {name: max-wals, value: '9'}\n    - {name: cors, value: b}\n    - {name: max-wals, value: '10'}\n";
    let desk = Desk::new(&format!("{CONFIG}{more}"));
    desk.run(INIT, 0);
    let mut pod: Value = serde_saphyr::from_str(&desk.read("manifests/etcd.yaml")).unwrap();
    let mut words = command(&pod);
    assert!(words.ends_with(&["--max-wals=9", "--cors=b", "--max-wals=10"]) && words[1..words.len() - 5].is_sorted());

    // As kubeadm 1.34.3 writes it.
    let plain = format!("--peer-trusted-ca-file={}", desk.path("pki/etcd/ca.crt").display());
    *words.iter_mut().find(|word| word.starts_with("--peer-trusted")).unwrap() = &plain;
    words[1..].sort_by_key(|word| word.split('=').next());
    pod["spec"]["containers"][0]["command"] = json!(words);
    desk.write("manifests/etcd.yaml", &pod.to_string());
    let (stdout, stderr) = desk.run(INIT, 0);
    assert!(stdout.contains("up to date") && stderr.contains("founds an empty cluster"), "{stdout}{stderr}");
}

#[test]
fn deleting_the_quota_of_a_large_database_is_refused() {
    let desk = Desk::new(&format!("{CONFIG}    - {{name: quota-backend-bytes, value: '8589934592'}}\n"));
    desk.run(INIT, 0);
    desk.write("data/member/snap/db", "");
    std::fs::File::create(desk.path("data/member/snap/db")).unwrap().set_len(3 << 30).unwrap();
    desk.run(INIT, 0);
    desk.write("kubeadm.yml", CONFIG);
    desk.refuses(INIT, 3, "quota is 2147483648 bytes, and the database has 3221225472");
}

#[test]
fn keys_of_the_cluster_file_that_no_pod_honours_are_refused() {
    let desk = Desk::new("");
    for (keys, name) in [
        ("services: {etcd: {backup_config: {enabled: true}}}", "`backup_config`"),
        ("services: {etcd: {retention: 720h}}", "`backup_config`"),
        ("certificates: {leaf_lifetime: 90d}", "`certificates`"),
        ("services: {etcd: {image_archive: etcd.tar}}", "`image_archive`"),
        ("private_registries: [{url: a.test, user: a, password: b}]", "`private_registries`"),
    ] {
        desk.write("cluster.yml", &format!("nodes: [{{address: 192.0.2.11}}]\n{keys}"));
        for command in ["init", "join"] {
            desk.refuses(&format!("pod {command} --dry-run --manifest-dir none"), 2, name);
        }
    }
    desk.write("cluster.yml", "nodes: [{address: 192.0.2.11}]\nservices: {etcd: {backup_config: {enabled: false}}}");
    desk.run("pod init --dry-run --manifest-dir none", 0);
}

#[test]
fn a_bad_config_or_patch_is_named_and_changes_nothing() {
    for (from, to, reason) in [
        ("  local:", "  external: {endpoints: []}\n  local:", "`etcd.external` is set"),
        ("v1beta4", "v1beta2", "kubeadm config migrate"),
        ("Configuration", "Thing", "has no ClusterConfiguration"),
        ("Init", "Cluster", "more than one"),
        ("@/data", "data", "`etcd.local.dataDir` must be an absolute path"),
        ("192.0.2.11}", "one}", "`localAPIEndpoint.advertiseAddress` must be an IP address"),
        ("name: one", "name: 'a,b'", "can't be a node's name"),
        ("{name: one}", "{name: one", "invalid YAML"),
        ("'https://192.0.2.11:2379'", "5", "`etcd.local.extraArgs[0].value` must be text"),
        ("name: listen-client-urls", "name: --a", "no flag's name"),
        ("name: listen-client-urls", "name: log-output", "rename it to `log-outputs`"),
        ("name: listen-client-urls", "name: listen-clent-urls", "did you mean `listen-client-urls`?"),
        ("name: listen-client-urls", "name: quota-backend-bytes", "a number of bytes"),
        ("    dataDir", "    datadir", "`etcd.local.datadir` is no key"),
        ("name: listen-client-urls", "name: data-dir", "on no host path"),
        ("    dataDir", "    imageTag: latest\n    dataDir", "--etcd-version"),
        ("    dataDir", "    imageTag: 3.3.10\n    dataDir", "3.4 or later"),
        ("etcd:", "featureGates: {RootlessControlPlane: true}\netcd:", "--run-as"),
    ] {
        let desk = Desk::new(&CONFIG.replace(from, to));
        desk.refuses(INIT, 2, reason);
        assert_eq!(desk.files(), ["kubeadm.yml"]);
    }
    for (name, text, reason) in [
        ("etcd+other.yaml", "{}", "no known type"),
        ("etcd+json.yaml", "{}", "list of operations"),
        ("etcd+json.yaml", "[{op: remove, path: /spec/none}]", "/spec/none"),
        ("etcd.yaml", "spec: {containers: [{image: a}]}", "needs its `name`"),
        ("etcd.yaml", "spec: {hostNetwork: 5}", "etcd.yaml: the result is no Pod"),
        ("etcd+merge.yaml", "spec: {containers: [{name: etcd}]}", "replaces the whole container"),
    ] {
        let desk = Desk::new(CONFIG);
        desk.write(&format!("patches/{name}"), text);
        desk.refuses(&format!("{INIT} --patches patches"), 2, reason);
        assert_eq!(desk.files().len(), 3);
    }
}

#[test]
fn files_from_windows_read_like_clean_ones_and_what_is_ignored_is_said() {
    let desk = Desk::new(CONFIG);
    let (line, patch) = (format!("{INIT} --dry-run --patches patches"), "spec:\n  hostPID: true\n  hostPid: true\n");
    desk.write("patches/etcd.yaml", patch);
    desk.write("patches/etcd.yml", patch);
    let clean = desk.run(&line, 0);
    assert!(clean.0.contains("hostPID: true") && clean.1.contains("`spec.hostPid`") && clean.1.contains("etcd.yml"));
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    desk.write("kubeadm.yml", &windows(CONFIG));
    let utf16: Vec<_> = windows(patch).encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(desk.path("patches/etcd.yaml"), utf16).unwrap();
    assert_eq!(desk.run(&line, 0), clean);
}

#[test]
fn a_node_of_the_cluster_file_brings_its_settings() {
    let desk = Desk::new("");
    desk.write(
        "cluster.yml",
        "nodes: [{address: 192.0.2.11}, {address: '2001:db8::12', hostname_override: two}]\nservices:\n  etcd:\n    \
         version: 3.7.1\n    uid: 7\n    gid: 8\n    client_port: 12379\n    extra_args: {log-outputs: /log/$(A)}\n    \
         extra_env: [A=$(B)]\n    extra_binds: ['/mnt/etcd:/var/lib/etcd', '/srv/log:/log:ro']\n",
    );
    desk.refuses("pod init --dry-run --manifest-dir none --node three", 2, "etcd-two");
    let pod = desk.object("pod init --dry-run --manifest-dir none --node two");
    for flag in [
        "--name=etcd-two",
        "--data-dir=/mnt/etcd",
        "--listen-client-urls=https://[::1]:12379,https://[2001:db8::12]:12379",
        "--listen-metrics-urls=http://[::1]:2381",
        "--feature-gates=InitialCorruptCheck=true",
        "--log-outputs=/log/$$(A)",
    ] {
        assert!(command(&pod).contains(&flag), "{flag} in {pod}");
    }
    let (spec, etcd) = (&pod["spec"], &pod["spec"]["containers"][0]);
    assert_eq!(etcd["env"], json!([{ "name": "A", "value": "$$(B)" }]));
    assert_eq!(etcd["volumeMounts"][3], json!({ "name": "bind-2", "mountPath": "/log", "readOnly": true }));
    assert_eq!(
        etcd["securityContext"],
        json!({ "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } })
    );
    assert_eq!([&spec["securityContext"]["runAsUser"], &spec["securityContext"]["runAsGroup"]], [7, 8]);
}

#[test]
fn a_bad_kubeconfig_is_named_and_its_secrets_are_not() {
    let desk = Desk::new(CONFIG);
    desk.run(INIT, 0);
    let kubeconfig = "current-context: a\ncontexts: [{name: a, context: {cluster: b, user: c}}]\n\
                      clusters: [{name: b, cluster: {server: 'https://127.0.0.1:0', certificate-authority: pki/etcd/ca.crt}}]\n\
                      users: [{name: c, user: {token: HIDDEN}}]\n";
    for (from, to, reason) in [
        ("context: a", "context: z", "names none of the file's contexts"),
        ("https", "http", "must be a URL"),
        ("pki/etcd/ca.crt", "none", "can't be read"),
        ("token: HIDDEN", "exec: {command: HIDDEN}", "runs no plugin"),
        ("token: HIDDEN", "client-certificate-data: HIDDEN!", "isn't base64"),
        ("HIDDEN}", "HIDDEN", "invalid YAML"),
    ] {
        desk.write("kubeconfig", &kubeconfig.replace(from, to));
        let stderr = desk.run("pod check --cert-dir pki --manifest-dir none --kubeconfig kubeconfig", 2).1;
        assert!(stderr.contains(reason) && !stderr.contains("HIDDEN"), "{stderr}");
    }
}

#[test]
fn self_hosted_pods() {
    let desk = Desk::new("");
    let joiner = "--endpoints 192.0.2.11,192.0.2.12 --namespace data --requests cpu=1 --limits memory=1Gi \
                  --node-selector disk=ssd --toleration a=b:NoSchedule --toleration c --extra-arg cors=$(A) \
                  --owner a.test/v1/EtcdCluster/kube/1234";
    insta::assert_snapshot!(desk.run(&format!("{HOSTED} {joiner}"), 0).0);
    let token = || {
        let pod = desk.object(&format!("{HOSTED} --new-cluster"));
        assert_eq!(pod["spec"]["initContainers"].as_array().unwrap().len(), 1);
        assert!(command(&pod).contains(&"--initial-cluster-state=new"));
        command(&pod).iter().find_map(|word| word.strip_prefix("--initial-cluster-token=")).unwrap().to_owned()
    };
    assert_ne!(token(), token());
    desk.refuses(HOSTED, 2, "--new-cluster");
    for (flags, reason) in [
        ("--endpoints a", "cannot be used with"),
        ("--namespace ../a", "lower-case letters"),
        ("--requests cpu=lots", "give an amount"),
        ("--toleration a:Never", "NoSchedule"),
        ("--owner kube", "EtcdCluster/NAME/UID"),
        ("--extra-arg force-new-cluster=true", "no flag that --extra-arg can set"),
    ] {
        desk.refuses(&format!("{HOSTED} --new-cluster {flags}"), 2, reason);
    }
}

#[test]
fn a_secret_keeps_its_ca_and_never_holds_that_key() {
    let (desk, line) =
        (Desk::new(""), "pod self-hosted --cluster kube --print-secret --cert-dir pki --address 192.0.2.11");
    desk.refuses(line, 2, "`--new-cluster` makes the CA");
    let (first, second) = (desk.object(&format!("{line} --new-cluster")), desk.object(line));
    assert_eq!(first["metadata"]["name"], "kube-tls");
    let keys: Vec<_> = first["data"].as_object().unwrap().keys().collect();
    assert_eq!(keys, ["ca.crt", "client.crt", "client.key", "peer.crt", "peer.key", "server.crt", "server.key"]);
    assert_eq!(first["data"]["ca.crt"], second["data"]["ca.crt"]);
}

#[test]
fn every_flag_is_documented() {
    let docs = include_str!("../docs/commands.md");
    for command in ["pod init", "pod join", "pod leave", "pod check", "pod self-hosted", "export kubeadm"] {
        let help = Desk::new("").run(&format!("{command} -h"), 0).0;
        assert!(help.contains("Example:") && docs.contains(&format!("`{command}`")), "{command}");
        for flag in help.split([' ', ',', '.', '\n']).filter(|word| word.starts_with("--")) {
            assert!(docs.contains(flag), "docs/commands.md lacks {command} {flag}");
        }
    }
}
