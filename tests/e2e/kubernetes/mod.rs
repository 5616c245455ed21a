//! Static and self-hosted Pods, and Kubernetes on a cluster made by `up`.

mod docker;
mod full;
mod nodes;

use crate::support::Lab;

#[test]
fn a_static_pod_founds_a_cluster_and_another_joins_and_leaves() {
    let lab = Lab::up(2);
    lab.hosts().for_each(|host| lab.prepare_node(host));
    lab.pod(1, "init --kubeadm-config /kubeadm.yml").ok();
    lab.run_static_pod(1);
    lab.await_voters(1, 1);
    lab.pod_etcdctl(1, "put greeting hello");

    lab.on(1, "docker kill pod; mv /var/lib/etcd /away");
    lab.start_on(1, "docker start --attach pod").finish().exits(1).says("/var/lib/etcd/member/wal/..");
    lab.pod(1, "init --kubeadm-config /kubeadm.yml").exits(3).says("the member's data is gone");
    lab.on(1, "rm -r /var/lib/etcd; mv /away /var/lib/etcd; docker start pod");
    lab.await_voters(1, 1);

    lab.copy_ca(1, 2);
    lab.join_under_docker(2, 1).ok().says("h2 has joined");
    lab.await_voters(2, 2);
    assert_eq!(lab.pod_etcdctl(2, "get greeting --print-value-only"), "hello");

    lab.pod(1, "leave").ok().says("h1 has left");
    lab.pod(2, "leave").ok().says("last member");
    assert_eq!(lab.on(1, "ls -A /etc/kubernetes/manifests"), "");
    assert_eq!(lab.pod_members(2), ["h2"]);
    assert_eq!(lab.pod_etcdctl(2, "get greeting --print-value-only"), "hello");
}
