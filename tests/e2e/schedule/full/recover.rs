//! `recover` weighs the recorded changes against the members that survive.

use age::secrecy::ExposeSecret;

use crate::schedule::status;
use crate::support::{Lab, S3, eventually};

fn put_and_await_upload(lab: &Lab, host: usize, key: &str) {
    let put = lab.shell(&format!(
        "eval \"$(\"$QUORATE\" env)\"; ETCDCTL_ENDPOINTS={} etcdctl --command-timeout=30s put {key} 1 -w json",
        lab.client_url(host)
    ));
    let revision = put.ok().json()["header"]["revision"].as_u64();
    eventually("it is uploaded", || status(lab)["recording"]["uploaded_revision"].as_u64() >= revision);
}

#[track_caller]
fn assert_keys(lab: &Lab, expected: &str) {
    let keys = lab.etcdctl("get --prefix / --keys-only").ok().stdout;
    assert_eq!(keys.split_whitespace().collect::<Vec<_>>().join(" "), expected);
}

#[test]
fn the_recorded_changes_win_only_over_a_survivor_that_has_less() {
    let (lab, identity) = (Lab::up(3), age::pq::Identity::generate());
    std::fs::write(lab.path("identity"), identity.to_string().expose_secret()).unwrap();
    let s3 = S3::start(&lab);
    let settings = format!("backup_config: {{age_recipients: [{}], {}}}", identity.to_public(), s3.config(""));
    lab.list(&[1, 2, 3], &settings);
    lab.quorate(&["up"]).ok();
    let wipe = |hosts: &[usize]| hosts.iter().for_each(|host| lab.host("wipe", *host));

    // The survivor has all of it, though it doesn't run to say so. No key is needed.
    put_and_await_upload(&lab, 1, "/a");
    lab.on(1, "docker stop etcd");
    wipe(&[2, 3]);
    lab.quorate(&["recover", "--yes"]).ok().says("if they go further").says("from recovered-");
    assert_keys(&lab, "/a");

    put_and_await_upload(&lab, 1, "/b");
    lab.host("cut --peers", 1);
    eventually("the others have a leader", || lab.quorate(&["status"]).has("degraded"));
    put_and_await_upload(&lab, 2, "/c");
    wipe(&[2, 3]);
    lab.host("heal", 1);
    lab.quorate(&["recover", "--yes"]).exits(1).says("--identity").says("`--from`").says("old data was put back");
    lab.quorate(&["recover", "--yes", "--identity", "identity"]).ok().says("from revision-");
    assert_keys(&lab, "/a /b /c");

    put_and_await_upload(&lab, 1, "/d");
    wipe(&[1, 2, 3]);
    let recovered = lab.quorate(&["recover", "--yes", "--identity", "identity"]).ok();
    recovered.says("founds it anew from the recorded changes");
    assert_keys(&lab, "/a /b /c /d");
}
