//! Every operation on every release that the lab has, under a client that writes.

use std::io::Write;

use super::HOSTS;
use crate::support::{Lab, Writer, eventually};

#[test]
fn every_operation_works_on_every_release() {
    let first = Lab::up(4);
    let mut releases = first.releases();
    releases.extend(first.fact("ETCD_DIR_VERSIONS").split(',').filter(|it| !it.is_empty()).map(str::to_owned));
    releases.sort();
    releases.dedup();
    let mut first = Some(first);
    for release in releases.iter().rev() {
        let mut lab = first.take().unwrap_or_else(|| Lab::up(4));
        lab.use_release(release);
        lab.list(&HOSTS, "");
        lab.quorate(&["up"]).ok();
        let writer = Writer::start(&lab);
        lab.assert_runs("ETCD_VERSION", &HOSTS);
        let hosts = change_the_members(&lab, &writer);
        look_after(&lab, &writer, &hosts);
        restore_and_recover(&lab, &writer, &hosts);
        drop(writer);
        lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
        adopt(&lab);
        // The test runner hides what `eprintln!` prints.
        writeln!(std::io::stderr(), "the matrix has covered etcd {release}").unwrap();
    }
}

fn change_the_members(lab: &Lab, writer: &Writer) -> [usize; 3] {
    lab.list(&[1, 2, 3, 4], "");
    assert_eq!(lab.up_as_planned(&[]), ["join etcd-h4"]);
    lab.list(&[2, 3, 4], "");
    lab.quorate(&["up", "--yes"]).ok();
    lab.assert_whole(writer, &[2, 3, 4]);
    [2, 3, 4]
}

fn look_after(lab: &Lab, writer: &Writer, hosts: &[usize]) {
    let before = lab.incarnations(hosts);
    lab.quorate(&["restart"]).ok();
    let restarted = lab.incarnations(hosts);
    assert!(before.iter().zip(&restarted).all(|(before, after)| before != after));

    let serial =
        || lab.on(2, "openssl s_client -connect 127.0.0.1:2379 </dev/null 2>&1 | openssl x509 -noout -serial || true");
    let old = serial();
    lab.quorate(&["cert", "rotate", "--yes"]).ok();
    assert!(old.starts_with("serial=") && serial() != old);

    let put = "head -c 1000000 /dev/zero | tr '\\0' x | etcdctl --command-timeout=30s put big";
    lab.shell(&format!("eval \"$(\"$QUORATE\" env)\"; for _ in $(seq 6); do {put}; done; etcdctl del big")).ok();
    lab.etcdctl(&format!("compact --physical {}", lab.revision())).ok();
    let largest = || lab.statuses().iter().map(|status| status["dbSize"].as_u64().unwrap()).max().unwrap();
    assert!(largest() > 6_000_000);
    // etcd counts pages as free only some commits after the compaction.
    eventually("the pages are free", || lab.statuses().iter().all(|it| it["dbSizeInUse"].as_u64() < Some(1_000_000)));
    lab.quorate(&["defrag", "--yes"]).ok();
    assert!(largest() < 1_000_000);

    assert_eq!(lab.incarnations(hosts), restarted);
    lab.assert_whole(writer, hosts);
    assert_eq!(writer.failed(), 0);
    lab.quorate(&["status"]).ok();
    let has_ended = lab.fact("ETCD_VERSION").starts_with("3.4.");
    for command in ["doctor", "plan"] {
        let output = lab.quorate(&[command]).ok();
        assert!(!has_ended || output.has("etcd 3.4 is past its end of life"), "{output}");
    }
}

fn restore_and_recover(lab: &Lab, writer: &Writer, hosts: &[usize; 3]) {
    writer.pause();
    lab.quorate(&["snapshot", "save", "--name", "kept"]).ok();
    lab.etcdctl("put later 1").ok();
    let revision = lab.revision();
    lab.quorate(&["snapshot", "restore", "kept", "--yes"]).ok();
    assert!(lab.revision() > revision);
    assert_eq!(lab.etcdctl("get later").ok().stdout, "");
    lab.etcdctl(&format!("get later --rev {revision}")).says("compacted");
    lab.quorate(&["status"]).ok();
    writer.resume();
    lab.assert_whole(writer, hosts);

    // The leader's log has every write, and it takes none once the others are gone.
    let (survivor, revision) = (lab.leader(), lab.revision());
    for host in hosts.iter().filter(|host| **host != survivor) {
        lab.host("wipe", *host);
    }
    lab.quorate(&["recover", "--yes"]).ok();
    assert!(lab.revision() > revision);
    lab.assert_whole(writer, hosts);
}

fn adopt(lab: &Lab) {
    let hosts = [2, 3, 4];
    lab.found_as_rke(&hosts, "ETCD_VERSION", "");
    let writer = Writer::with(lab, &["rke"]);
    eventually("a write is acknowledged", || writer.acknowledged() > 0);
    lab.quorate(&["adopt", "--yes"]).ok();
    lab.assert_runs("ETCD_VERSION", &hosts);
    lab.assert_whole(&writer, &hosts);
}

/// Kubernetes' images of 3.5 have no etcdutl, and the tools before 3.4.27 can't raise a revision.
#[test]
fn restore_and_recover_raise_the_revision_with_whatever_tool_the_image_has() {
    let mut lab = Lab::up(1).with_old_releases();
    let releases = ["ETCD_3_1", "ETCD_3_2", "ETCD_3_3", "ETCD_VERSION"].map(|key| lab.fact(key).to_owned());
    let (image, bare) = (format!("{}:v{}", lab.fact("REPOSITORY"), releases[3]), "bare.test/etcd");
    lab.on(
        1,
        &format!(
            "docker create --name whole {image}; docker export whole >/whole.tar; docker rm whole
             tar -f /whole.tar --delete usr/local/bin/etcdutl; docker import /whole.tar {bare}:v{}",
            releases[3]
        ),
    );
    for release in &releases {
        lab.use_release(release);
        let repository = if *release == releases[3] { bare } else { lab.fact("REPOSITORY") };
        lab.write_file(&lab.file(&[1], "").replace(lab.fact("REPOSITORY"), repository));
        lab.quorate(&["up"]).ok();
        lab.etcdctl("put kept 1").ok();
        lab.quorate(&["snapshot", "save", "--name", release]).ok();
        lab.etcdctl("put kept 2").ok();
        let before = lab.revision();
        lab.quorate(&["snapshot", "restore", release, "--yes"]).ok();
        let restored = lab.revision();
        lab.on(1, "docker kill etcd");
        lab.quorate(&["recover", "--yes"]).ok();
        assert!(before < restored && restored < lab.revision(), "{release}");
        assert_eq!(lab.etcdctl("get kept --print-value-only").ok().stdout, "1\n");
        // etcdutl checks every page of a database that has been through both.
        lab.quorate(&["snapshot", "save", "--name", &format!("after-{release}")]).ok();
        lab.shell(&format!("etcdutl snapshot status cluster.quorate/snapshots/after-{release}.db")).ok();
        lab.quorate(&["remove", "--yes", "--no-snapshot"]).ok();
    }
}
