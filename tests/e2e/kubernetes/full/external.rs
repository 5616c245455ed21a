//! A real API server on a cluster made by `up`.

use super::control_plane::ControlPlane;
use crate::schedule::await_recorded;
use crate::support::{Lab, eventually};

fn put(plane: &ControlPlane, name: &str) {
    eventually("the API server takes a write", || {
        let output = plane.kubectl(&format!("create configmap {name} --from-literal key={name}"));
        output.code == Some(0) || output.has("already exists")
    });
}

#[track_caller]
fn assert_kept(plane: &ControlPlane, names: &str) {
    let list = || plane.kubectl("get configmaps --output 'jsonpath={.items[*].data.key}'");
    eventually(&format!("the API server lists just {names}"), || list().stdout == names);
}

#[test]
fn an_api_server_keeps_its_objects_through_a_swap_a_restart_and_a_restore_and_accepts_both_kinds_of_pod() {
    let lab = Lab::up(4);
    lab.list(&[1, 2, 3], "");
    lab.quorate(&["up"]).ok();
    let mut plane = ControlPlane::start(&lab, &[]);
    let uid = |plane: &ControlPlane| plane.kubectl("get configmap a --output 'jsonpath={.metadata.uid}'").ok().stdout;
    put(&plane, "a");
    let first = uid(&plane);

    lab.list(&[2, 3, 4], "");
    lab.quorate(&["up", "--yes"]).ok();
    put(&plane, "b");
    assert_kept(&plane, "a b");

    lab.quorate(&["restart"]).ok();
    put(&plane, "c");
    assert_kept(&plane, "a b c");

    lab.quorate(&["snapshot", "save", "--name", "three"]).ok();
    put(&plane, "d");
    assert_kept(&plane, "a b c d");
    lab.quorate(&["snapshot", "restore", "three", "--yes"]).ok();
    put(&plane, "e");
    assert_kept(&plane, "a b c e");

    let export = lab.quorate(&["export", "kubeadm", "--dir", "kube/pki", "--output", "json"]).ok().json();
    assert_eq!(export["issued"], false);
    assert_eq!(export["external"]["endpoints"], serde_json::json!([2, 3, 4].map(|host| lab.client_url(host))));
    plane.restart();
    assert_kept(&plane, "a b c e");
    assert_eq!(uid(&plane), first);

    let fixed = lab.quorate(&["pod", "init", "--node", "h2", "--run-as", "1001:1001", "--dry-run"]).ok().stdout;
    plane.create(&fixed.replace("hostNetwork", "hostnetwork")).exits(1).says("unknown field");
    plane.create(&fixed).ok();
    plane.create(&lab.hosted_secret(&[lab.address(1)])).ok();
    plane.create(&lab.hosted_pod("kube-0", "--new-cluster")).ok();
    let everything = format!(
        "--endpoints {} --requests cpu=0.5,memory=1Gi --limits memory=2Gi --node-selector disk=ssd,on=yes \
         --toleration a=b:NoSchedule --toleration c --owner v1/ConfigMap/a/{first} --extra-arg log-level=warn",
        lab.client_url(1)
    );
    plane.create(&lab.hosted_pod("kube-1", &everything)).ok();
}

#[test]
fn an_api_server_works_as_a_listed_client() {
    const API_SERVER: &str = "{name: kube-apiserver, admin: true}";
    let lab = Lab::up(4);
    lab.list_clients(&[1, 2, 3], "", &["{name: kube-apiserver, write: /registry/}"]);
    lab.quorate(&["up"]).ok();
    lab.quorate(&["export", "kubeadm"]).exits(2).says("admin: true");
    lab.list_clients(&[1, 2, 3], "", &[API_SERVER]);
    lab.quorate(&["up"]).ok();
    let plane = ControlPlane::start(&lab, &["--etcd-compaction-interval=2s"]);
    put(&plane, "a");
    eventually("it compacts", || lab.etcdctl("get any --rev 2").has("has been compacted"));

    lab.list_clients(&[2, 3, 4], "", &[API_SERVER, "{name: app, write: /app/}"]);
    lab.quorate(&["up", "--yes"]).ok();
    assert!(lab.read("kube/pki/etcd-external.yaml").contains(&lab.client_url(4)));
    put(&plane, "b");
    lab.quorate(&["restart"]).ok();
    put(&plane, "c");
    assert_kept(&plane, "a b c");
    lab.export_client("app");
    lab.as_exported("app", "get --prefix /registry/").exits(1).says("permission denied");
}

#[test]
fn a_deleted_namespace_comes_back_by_prefix() {
    let lab = Lab::up(1);
    lab.list_clients(&[1], "backup_config: {interval_hours: 1}", &["{name: kube-apiserver, admin: true}"]);
    lab.quorate(&["up"]).ok();
    let plane = ControlPlane::start(&lab, &["--etcd-compaction-interval=2s"]);
    let _controller = plane.start_namespace_controller();
    plane.kubectl("create namespace shop").ok();
    for object in [
        "configmap prices --from-literal tea=3",
        "secret generic db --from-literal key=1",
        "deployment web --image web",
    ] {
        plane.kubectl(&format!("--namespace shop create {object}")).ok();
    }
    let template = "{range .items[*]}{.metadata.uid} {.data} {.spec}{end}";
    let objects =
        || plane.kubectl(&format!("-n shop get configmaps,secrets,deployments -o 'jsonpath={template}'")).stdout;
    let (before, time) = (objects(), await_recorded(&lab));
    assert!(before.contains("tea"), "{before}");

    plane.kubectl("delete namespace shop").ok();
    assert_eq!(objects(), "");
    put(&plane, "later");
    let log = lab.quorate(&["keys", "log", "--prefix", "/registry/namespaces/shop", "--since", &time, "-o", "json"]);
    let good = log.ok().json()["changes"][0]["revision"].as_u64().unwrap() - 1;
    eventually("it is compacted", || lab.etcdctl(&format!("get any --rev {good}")).has("has been compacted"));

    let prefixes = ["namespaces/shop", "configmaps/shop/", "secrets/shop/", "deployments/shop/"];
    let prefixes = prefixes.map(|it| format!("--prefix /registry/{it}")).join(" ");
    let restored = lab.shell(&format!("\"$QUORATE\" keys restore {prefixes} --revision {good} --yes"));
    restored.ok().says("the recorded changes").says("Added 4 keys");
    eventually("the API server has the objects", || objects() == before);
    plane.kubectl("get namespace shop").ok().says("Active");
    plane.kubectl("--namespace shop create configmap more").ok();
    assert_kept(&plane, "later");
}
