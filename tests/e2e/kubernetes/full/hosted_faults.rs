//! Self-hosted Pods on IPv6, with an address that the Secret lacks, and after their data is lost.

use base64::Engine;
use serde_json::Value;

use super::parse;
use crate::kubernetes::docker::{detached, docker_run};
use crate::kubernetes::nodes::members;
use crate::support::Lab;

#[test]
fn members_join_once_over_ipv6_and_never_start_without_their_data() {
    let lab = Lab::up(2);
    let address = |host: usize| lab.fact(&format!("H{host}_ADDRESS6"));
    let url = |host, port: u16| format!("https://[{}]:{port}", address(host));
    lab.prepare_node(1);
    lab.push_image("quorate", &["/usr/local/bin/quorate"]);
    let secret = parse(&lab.hosted_secret(&[address(1), address(2)]));
    for (name, data) in secret["data"].as_object().unwrap() {
        let bytes = base64::engine::general_purpose::STANDARD.decode(data.as_str().unwrap()).unwrap();
        let path = format!("/volumes/etcd-tls/{name}");
        lab.hosts().for_each(|host| lab.write_on(host, &path, std::str::from_utf8(&bytes).unwrap()));
    }
    let pods = [
        parse(&lab.hosted_pod("one", "--new-cluster")),
        parse(&lab.hosted_pod("two", &format!("--endpoints {}", url(1, 2379)))),
    ];
    let line = |host: usize, container: &str, address: &str| {
        let pod: &Value = &pods[host - 1];
        docker_run(pod, pod["spec"].pointer(container).unwrap(), "pod", address)
    };
    let run = |host, container| lab.start_on(host, &line(host, container, address(host))).finish();
    let (install, add, etcd) = ("/initContainers/0", "/initContainers/1", "/containers/0");
    let list = || members(&lab.etcdctl_at(&url(1, 2379), "member list"));

    run(1, install).ok();
    lab.on(1, &detached(&line(1, etcd, address(1))));
    lab.await_hosted_voters(&url(1, 2379), 1);
    run(2, install).ok();
    lab.start_on(2, &line(2, add, lab.address(2))).finish().exits(2).says("doesn't list");
    assert_eq!(list(), ["one"]);
    run(2, add).ok();
    run(2, add).ok().says("listed already");
    assert_eq!(list(), ["?", "one"]);
    lab.on(2, &detached(&line(2, etcd, address(2))));
    lab.await_hosted_voters(&url(2, 2379), 2);

    // etcd gets the signal, and ends by it. Docker's own kill would give 137.
    assert_eq!(
        lab.on(2, "docker stop --time 60 pod >/dev/null; docker inspect pod --format '{{.State.ExitCode}}'"),
        "143"
    );
    run(2, add).ok().says("nothing to add");
    lab.on(2, "mv /var/etcd/kube-system/two /kept");
    run(2, add).exits(3);
    run(2, etcd).exits(3);
    lab.on(2, "test ! -e /var/etcd/kube-system/two; mv /kept /var/etcd/kube-system/two");
    lab.on(2, &detached(&line(2, etcd, address(2))));
    lab.await_hosted_voters(&url(2, 2379), 2);

    lab.on(1, "docker rm -f pod; rm -r /var/etcd/kube-system/one");
    run(1, etcd).exits(3).says("has founded its cluster");
    let again = parse(&lab.hosted_pod("one", "--new-cluster"));
    let line = docker_run(&again, again["spec"].pointer(etcd).unwrap(), "pod", address(1));
    lab.start_on(1, &line).finish().exits(3).says("has founded its cluster");
}
