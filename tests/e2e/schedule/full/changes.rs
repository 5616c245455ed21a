//! Recorded changes through power cuts, an outage of the bucket, a full disk, and the loss of every host.

#[allow(dead_code, reason = "the agent's own tests use the rest")]
#[path = "../../../../crates/agent/tests/recording/etcd.rs"]
mod etcd;
#[path = "../../../../crates/agent/tests/recording/load.rs"]
mod load;

use std::os::fd::AsFd;
use std::time::Duration;

use age::secrecy::ExposeSecret;
use etcd::{Release, keys_at, turn_auth_on};
use etcd_client::Client;
use jiff::{SignedDuration, Timestamp};
use load::{Load, assert_is_revision};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tokio::runtime::{Builder, Runtime};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::schedule::changes::await_recorded;
use crate::schedule::{FOLDER, await_error, status};
use crate::support::{Lab, Running, S3, eventually};

/// A runtime whose threads are in the lab's network, and a client of each member on it.
fn clients(lab: &Lab) -> (Runtime, Vec<Client>) {
    let inside = Running::start(lab.command("sh").args(["-c", "echo $$ >operator.pid; echo ready; read -r _"]));
    inside.expect("ready");
    let network = std::fs::File::open(format!("/proc/{}/ns/net", lab.read("operator.pid").trim())).unwrap();
    let enter = move || move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    let runtime = Builder::new_multi_thread().worker_threads(1).on_thread_start(enter).enable_all().build().unwrap();
    let [ca, cert, key] = ["ca", "admin", "admin-key"].map(|name| lab.read(&format!("cluster.quorate/{name}.pem")));
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)).identity(Identity::from_pem(cert, key));
    let connect = async |host| {
        let endpoint = Endpoint::from_shared(format!("https://{}:2379", lab.address(host))).unwrap();
        let endpoint =
            endpoint.connect_timeout(Duration::from_secs(2)).http2_keep_alive_interval(Duration::from_secs(5));
        let channel = endpoint.tls_config(tls.clone()).unwrap().connect_lazy();
        Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.unwrap()
    };
    let clients = lab.hosts().map(|host| runtime.block_on(connect(host))).collect();
    (runtime, clients)
}

/// `line` is the start of a version. With authentication, the changes are encrypted too.
fn all_comes_back_from_the_bucket(line: &str, has_auth: bool) {
    let releases = Release::all(env!("CARGO_MANIFEST_DIR").as_ref());
    let release = releases.iter().rfind(|it| it.version.starts_with(line)).unwrap();
    let (mut lab, identity) = (Lab::up(3), age::pq::Identity::generate());
    lab.use_release(&release.version);
    std::fs::write(lab.path("identity"), identity.to_string().expose_secret()).unwrap();
    let mut s3 = S3::start(&lab);
    let recipients = if has_auth { identity.to_public().to_string() } else { String::new() };
    let settings = format!("backup_config: {{age_recipients: [{recipients}], {}}}", s3.config("etcd"));
    lab.list(&[1, 2, 3], &settings);
    lab.quorate(&["up"]).ok();
    let (inside, mut clients) = clients(&lab);
    if has_auth {
        // Users aren't recorded, so the first snapshots must have them.
        inside.block_on(turn_auth_on(&mut clients[0]));
        lab.quorate(&["snapshot", "save", "--name", "with-users"]).ok();
    }
    let (load, first) = (inside.block_on(async { Load::start(&clients) }), lab.revision() + 1);
    let write_on = || inside.block_on(load.await_more(150));
    eventually("changes are uploaded", || status(&lab)["recording"]["uploaded_revision"].as_u64() > Some(first));

    let leader = lab.leader();
    lab.host("off", leader);
    write_on();
    s3.stop();
    lab.host("boot", leader);
    await_error(&lab, "upload of changes");
    lab.host("off", leader % 3 + 1);
    write_on();
    lab.host("boot", leader % 3 + 1);
    s3.resume();
    write_on();

    let (mut random, last) = (fastrand::Rng::with_seed(23), inside.block_on(etcd::revision(&clients[0])));
    let revisions: Vec<_> = (0..50).map(|_| random.u64(first..=last)).collect();
    let expected: Vec<_> = revisions.iter().map(|at| inside.block_on(keys_at(&clients[0], *at))).collect();
    eventually("the bucket has caught up", || status(&lab)["recording"]["uploaded_revision"].as_u64() > Some(last));
    write_on();
    std::thread::scope(|scope| {
        for (host, lab) in lab.hosts().map(|host| (host, &lab)) {
            scope.spawn(move || lab.host("off", host));
        }
    });
    let (destroyed, acknowledged) = (Timestamp::now(), load.acknowledged());
    drop((load, inside));
    lab.host("wipe", 1);
    lab.shell("rm -r cluster.quorate").ok();
    lab.list(&[1], &settings.replace(&format!("[{recipients}]"), "[]"));

    let save = |point: &[&str]| {
        let flags = ["snapshot", "save", "--to=local", "--name=it", "--identity=identity", "--output=json"];
        lab.shell("rm -f cluster.quorate/snapshots/it.db*").ok();
        let revision = lab.quorate(&[&flags, point].concat()).ok().json()["revision"].as_u64().unwrap();
        (revision, lab.path("cluster.quorate/snapshots/it.db"))
    };
    let (latest, outside) = (save(&["--at=latest"]).0, Runtime::new().unwrap());
    let lost = acknowledged.iter().filter(|(revision, _)| *revision > latest).map(|(_, time)| *time).min();
    let lost = lost.map_or(SignedDuration::ZERO, |time| destroyed.duration_since(time));
    assert!(lost.as_secs() < 10, "{lost:#} are lost");
    for (revision, expected) in revisions.into_iter().zip(expected) {
        let (_, path) = save(&["--revision", &revision.to_string()]);
        outside.block_on(assert_is_revision(release, (&path, has_auth), revision, &expected));
    }
    let restore = lab.quorate(&["snapshot", "restore", "--at", "latest", "--identity", "identity", "--yes"]);
    restore.ok().says(&format!("(revision {latest},"));
    assert!(lab.revision() > latest + 100_000_000);
    println!("etcd {}, authentication {has_auth}: 50 of {first} to {last} are equal, {lost:#} lost", release.version);
}

#[test]
fn all_comes_back_on_3_5() {
    all_comes_back_from_the_bucket("3.5", false);
}

#[test]
fn all_comes_back_with_authentication_on_3_5() {
    all_comes_back_from_the_bucket("3.5", true);
}

#[test]
fn all_comes_back_on_the_newest() {
    all_comes_back_from_the_bucket("3", false);
}

#[test]
fn all_comes_back_with_authentication_on_the_newest() {
    all_comes_back_from_the_bucket("3", true);
}

#[test]
fn changes_keep_to_their_share_of_a_disk_and_stop_before_it_is_full() {
    let lab = Lab::up(1);
    lab.on(1, &format!("mkdir -p {FOLDER}; mount -t tmpfs -o size=400m tmpfs {FOLDER}"));
    lab.list(&[1], "backup_config: {interval_hours: 1}");
    lab.quorate(&["up"]).ok();
    await_recorded(&lab);
    let megabytes = |script: &str| lab.on(1, script).parse::<u64>().unwrap();
    lab.on(1, &format!("head -c 110m /dev/zero >{FOLDER}/other"));
    // Compacting and defragmenting keep the database small, so that a snapshot still has room.
    let write = "eval \"$(\"$QUORATE\" env)\"; for _ in {1..4}; do head -c 1m /dev/urandom | etcdctl put /large; done";
    for _ in 0..12 {
        lab.shell(write).ok();
        await_recorded(&lab);
        lab.etcdctl(&format!("compact --physical {}", lab.revision())).ok();
        lab.etcdctl("defrag").ok();
        assert!(megabytes(&format!("df -m --output=avail {FOLDER} | tail -1 | tr -d ' '")) >= 256);
    }
    assert!(lab.on(1, "docker logs quorate-snapshots 2>&1").contains("deleted the changes up to revision"));
    lab.quorate(&["snapshot", "save", "--at", "latest"]).ok();

    lab.on(1, &format!("head -c 100m /dev/zero >>{FOLDER}/other"));
    await_error(&lab, "recording needs");
    lab.on(1, &format!("rm {FOLDER}/other"));
    lab.etcdctl("put /later 1").ok();
    await_recorded(&lab);
}
