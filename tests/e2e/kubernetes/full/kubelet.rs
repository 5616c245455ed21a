//! Both kinds of Pod under real kubelets with containerd, on h1 to h3. The API server's own etcd is on h4.

use serde_json::json;

use super::control_plane::ControlPlane;
use super::{parse, program};
use crate::kubernetes::nodes::{MANIFEST, members};
use crate::support::{Lab, eventually};

const NODES: [usize; 3] = [1, 2, 3];
/// Of a host's folders, only Docker's isn't on an overlay.
const ROOT: &str = "/var/lib/docker/kubernetes";

/// The kubelet insists on the kernel's log and on some of its settings. Those are the machine's and stay as they are,
/// so it is shown plain files.
const KERNEL_STAND_INS: &str = "ln -s null /dev/kmsg
    for pair in kernel/{panic=10,panic_on_oops=1,keys/root_maxkeys=1000000,keys/root_maxbytes=25000000} \\
        vm/{overcommit_memory=1,panic_on_oom=0}; do
        file=$(mktemp -p /run); echo ${pair#*=} >$file; mount --bind $file /proc/sys/${pair%=*}
    done";

/// Shows the nodes' logs if the test fails.
struct Logs<'a>(&'a Lab);

impl Drop for Logs<'_> {
    fn drop(&mut self) {
        for host in NODES.into_iter().filter(|_| std::thread::panicking()) {
            let tail = "tail -n 15 /var/log/{containerd,kubelet}.log /var/log/pods/*/*/*.log | cut -c -400";
            eprintln!("h{host}: {}", self.0.start_on(host, tail).finish());
        }
    }
}

fn start_kubernetes(lab: &Lab) -> ControlPlane<'_> {
    lab.list(&[4], "");
    lab.quorate(&["up"]).ok();
    let (plane, registry) = (ControlPlane::start(lab, &[]), lab.fact("REGISTRY"));
    let pause = lab.push_image("pause", &["/usr/bin/tini", "--", "/usr/bin/sleep", "infinity"]);
    let containerd = format!(
        "version = 2\nroot = '{ROOT}/containerd'\nstate = '/run/cri'\n[grpc]\naddress = '/run/cri/containerd.sock'\n\
         [plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{pause}'\n\
         disable_apparmor = true\nrestrict_oom_score_adj = true\n\
         registry.mirrors.'{registry}'.endpoint = ['http://{registry}']\n"
    );
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/cri/containerd.sock",
        "staticPodPath": "/etc/kubernetes/manifests",
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false,
        "enforceNodeAllocatable": [],
        "failSwapOn": false,
        "localStorageCapacityIsolation": false,
        "makeIPTablesUtilChains": false,
        "evictionHard": { "memory.available": "1Mi" },
        "imageGCHighThresholdPercent": 100,
        "enableServer": false,
    });
    for host in NODES {
        lab.prepare_node(host);
        lab.copy_to(host, program("kubelet"), "/usr/local/bin/kubelet");
        lab.copy_to(host, lab.path(ControlPlane::KUBECONFIG), "/kubeconfig");
        lab.write_on(host, "/containerd.toml", &containerd);
        lab.write_on(host, "/kubelet.json", &kubelet.to_string());
        start_kubelet(lab, host);
    }
    plane
}

fn start_kubelet(lab: &Lab, host: usize) {
    let address = lab.address(host);
    lab.on(host, KERNEL_STAND_INS);
    lab.on(host, "mkdir -p /etc/kubernetes/manifests");
    lab.on(host, "setsid --fork containerd --config /containerd.toml </dev/null &>>/var/log/containerd.log");
    eventually("containerd listens", || lab.on(host, "ls /run/cri 2>&1 || true").contains("containerd.sock"));
    let flags =
        format!("--config /kubelet.json --kubeconfig /kubeconfig --root-dir {ROOT}/kubelet --node-ip {address}");
    lab.on(host, &format!("setsid --fork kubelet {flags} </dev/null &>>/var/log/kubelet.log"));
}

fn cut_all_power(lab: &Lab) {
    for host in NODES {
        lab.host("off", host);
    }
    for host in NODES {
        lab.host("boot", host);
        start_kubelet(lab, host);
    }
}

fn etcd_processes(lab: &Lab, host: usize) -> usize {
    lab.on(host, "ps -C etcd -o stat= | grep -v Z || true").lines().count()
}

#[test]
fn static_pods_form_a_cluster_upgrade_survive_a_power_cut_and_shrink() {
    let lab = Lab::up(4);
    let (_logs, plane) = (Logs(&lab), start_kubernetes(&lab));
    let ready = || plane.kubectl("get pods --selector component=etcd --no-headers").stdout.matches("1/1").count();
    let (older, newer) = (lab.fact("ETCD_OLDER_PATCH"), lab.fact("ETCD_VERSION"));
    lab.configure_node(1, lab.address(1), older, "");
    lab.pod(1, "init --kubeadm-config /kubeadm.yml").ok();
    lab.await_voters(1, 1);
    lab.pod_etcdctl(1, "put greeting hello");

    // h2 has only a joiner's file, and finds both the members and their settings through the API server.
    let settings = lab.on(2, "sed '1,/^---/d' /kubeadm.yml");
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "kubeadm-config" },
                      "data": { "ClusterConfiguration": settings } });
    plane.create(&map.to_string()).ok();
    lab.write_on(2, "/join.yml", "apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\n");
    eventually("h1's Pod is mirrored", || plane.kubectl("get pod etcd-h1").code == Some(0));
    lab.copy_ca(1, 2);
    let flags = format!("--kubeadm-config /join.yml --advertise-address {} --kubeconfig /kubeconfig", lab.address(2));
    lab.pod(2, &format!("join {flags}")).ok();

    // h3 is a node of cluster.yml, and its etcd isn't root.
    lab.write_on(3, "/cluster.yml", &lab.file(&NODES, "uid: 52034\ngid: 52035"));
    lab.copy_ca(1, 3);
    lab.pod(3, &format!("join --config /cluster.yml --endpoints {}", lab.client_url(1))).ok();
    assert_eq!(lab.on(3, "echo $(ps -C etcd -o uid=,gid=)"), "52034 52035");
    assert_eq!(lab.pod_members(3), ["etcd-h3", "h1", "h2"]);

    lab.configure_node(1, lab.address(1), newer, "");
    lab.pod(1, "init --kubeadm-config /kubeadm.yml").ok().never_says("hasn't restarted");
    lab.pod(1, "check --kubeconfig /kubeconfig").ok().says(newer).never_says(older);
    eventually("every Pod passes its probes", || ready() == 3);

    cut_all_power(&lab);
    lab.await_voters(1, 3);
    assert_eq!(lab.pod_etcdctl(3, "get greeting --print-value-only"), "hello");

    lab.pod(1, "leave --kubeconfig /kubeconfig").ok();
    lab.pod(3, "leave --config /cluster.yml").ok();
    lab.pod(2, "leave").ok().says("last member");
    assert_eq!(lab.pod_members(2), ["h2"]);
    assert_eq!(lab.pod_etcdctl(2, "get greeting --print-value-only"), "hello");
    for host in [1, 3] {
        lab.on(host, &format!("test ! -e {MANIFEST}"));
        eventually("the leaver has stopped", || etcd_processes(&lab, host) == 0);
    }
}

#[test]
fn self_hosted_pods_form_a_cluster_survive_a_power_cut_and_shrink_and_a_second_copy_waits() {
    let lab = Lab::up(4);
    let (_logs, plane) = (Logs(&lab), start_kubernetes(&lab));
    lab.push_image("quorate", &["/usr/local/bin/quorate"]);
    // In place of a scheduler.
    let assign = |pod: &str, name: &str, host: usize| {
        let mut pod = parse(pod);
        (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (json!(name), json!(format!("h{host}")));
        plane.create(&pod.to_string()).ok();
    };
    let log = |host, pod: &str| lab.on(host, &format!("cat /var/log/pods/kube-system_{pod}_*/*/*.log 2>&1 || true"));
    let first = lab.client_url(1);
    plane.create(&lab.hosted_secret(&NODES.map(|host| lab.address(host)))).ok();
    assign(&lab.hosted_pod("kube-1", "--new-cluster"), "kube-1", 1);
    lab.await_hosted_voters(&first, 1);
    lab.etcdctl_at(&first, "put greeting hello");
    let joiner = |name| lab.hosted_pod(name, &format!("--endpoints {first}"));
    assign(&joiner("kube-2"), "kube-2", 2);
    assign(&joiner("kube-3"), "kube-3", 3);
    lab.await_hosted_voters(&first, 3);
    let list = lab.etcdctl_at(&first, "member list");
    assert_eq!(members(&list), ["kube-1", "kube-2", "kube-3"]);

    cut_all_power(&lab);
    lab.await_hosted_voters(&first, 3);
    assert_eq!(lab.etcdctl_at(&first, "member list"), list);
    assert!(log(2, "kube-2").contains("nothing to add"));

    assign(&joiner("kube-3"), "copy", 3);
    eventually("the copy waits", || log(3, "copy").contains("waiting for the etcd that holds /var/lock/etcd.lock"));
    assert_eq!(etcd_processes(&lab, 3), 1);
    lab.start_on(3, "flock --nonblock /var/lock/etcd.lock true").finish().exits(1);
    plane.kubectl("delete pod kube-3 --wait=false").ok();
    eventually("the copy takes over", || log(3, "copy").contains("ready to serve client requests"));
    lab.await_hosted_voters(&first, 3);
    assert_eq!(lab.etcdctl_at(&first, "member list"), list);

    for (host, pod) in [(1, "kube-1"), (3, "copy")] {
        let (url, second) = (lab.peer_url(host), lab.client_url(2));
        lab.quorate(&["pod", "leave", "--cert-dir", "pki", "--endpoints", &second, "--peer-url", &url]).ok();
        plane.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    }
    assert_eq!(members(&lab.etcdctl_at(&lab.client_url(2), "member list")), ["kube-2"]);
    assert_eq!(lab.etcdctl_at(&lab.client_url(2), "get greeting --print-value-only"), "hello");
}
