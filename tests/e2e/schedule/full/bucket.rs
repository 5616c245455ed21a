//! Copies in a bucket, and the bucket's keys.

use age::secrecy::ExposeSecret;

use crate::schedule::{await_error, await_more, scheduler, status, taken};
use crate::support::{Lab, Output, S3, eventually};

const WRONG_KEY: &str = "not-the-secret-key";

/// The names of the scheduled snapshots in the bucket's folder.
fn uploaded(s3: &S3) -> Vec<String> {
    let names = s3.keys().into_iter().filter_map(|key| Some(key.strip_prefix("a folder/")?.to_owned()));
    names.filter(|name| name.starts_with("scheduled-etcd-h")).collect()
}

/// The time in a scheduled snapshot's name.
fn time(name: &str) -> jiff::civil::DateTime {
    jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", name.rsplit('-').next().unwrap().split('.').next().unwrap())
        .unwrap()
}

#[track_caller]
fn discreet(output: Output) -> Output {
    output.never_says(S3::SECRET_KEY).never_says(S3::ACCESS_KEY).never_says(WRONG_KEY)
}

#[test]
fn a_bucket_that_refuses_or_is_down_costs_no_scheduler_and_no_snapshot() {
    let lab = Lab::up(1);
    let mut s3 = S3::start(&lab);
    let good = format!("backup_config: {{interval: 2s, retention: 2, {}}}", s3.config("a folder"));
    let wrong = good.replace(S3::SECRET_KEY, WRONG_KEY);
    let refused = || {
        let output = discreet(lab.quorate(&["up", "-vvv", "--output", "json"])).exits(1).says("keys were refused");
        let error = &output.json()["error"];
        assert!(error["code"] == "schedule" && error["changed"] == false, "{output}");
    };
    lab.list(&[1], &wrong);
    refused();
    lab.assert_cleared(&[1]);

    lab.list(&[1], &good);
    discreet(lab.quorate(&["up", "--yes", "-vvv"])).ok();
    let (first, etcd) = (scheduler(&lab, 1), lab.incarnations(&[1]));
    eventually("a snapshot is uploaded", || !uploaded(&s3).is_empty());
    lab.list(&[1], &format!("{wrong}\nextra_args: {{snapshot-count: 5000}}"));
    refused();
    assert_eq!((scheduler(&lab, 1), lab.incarnations(&[1])), (first.clone(), etcd));

    // Keys that this machine can't read are no reason to touch a scheduler that has them.
    lab.list(&[1], &good.replace(&format!("\"{}\"", S3::SECRET_KEY), "{env: NOT_SET}"));
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);

    s3.stop();
    await_error(&lab, "can't reach");
    await_more(&lab, 1, 2);
    let output = discreet(lab.quorate(&["status"])).says("etcd-h1: the last upload failed").says("Last in the bucket");
    output.says("can't be checked from here");
    assert_eq!(lab.up_as_planned(&[]), [""; 0]);
    let during_outage = taken(&lab, 1).pop();
    s3.resume();
    eventually("uploads go on", || uploaded(&s3).pop() >= during_outage);
    eventually("the error is gone", || status(&lab)["errors"] == serde_json::json!([]));
    assert_eq!(scheduler(&lab, 1), first);

    let visible = "docker inspect quorate-snapshots; docker logs quorate-snapshots; ps axeww; \
                   docker history --no-trunc $(docker images -q quorate-scheduler); grep -ra '' /var/lib/quorate/*/index";
    discreet(lab.start_on(1, &format!("{visible} || true")).finish()).ok().says("uploaded scheduled-etcd-h1-");
}

#[test]
fn the_bucket_gets_one_encrypted_copy_an_interval_and_loses_only_its_own() {
    let lab = Lab::up(2);
    let s3 = S3::start(&lab);
    let identity = age::pq::Identity::generate();
    std::fs::write(lab.path("identity"), identity.to_string().expose_secret()).unwrap();

    // A plain snapshot from before the recipients were set must stay on its host.
    lab.list(&[1, 2], "backup_config: {interval_hours: 1}");
    lab.quorate(&["up"]).ok();
    eventually("both hosts have a snapshot", || [1, 2].iter().all(|host| !taken(&lab, *host).is_empty()));
    lab.etcdctl("put greeting in-the-clear").ok();
    let settings = |interval: &str, retention: u32| {
        let (recipient, bucket) = (identity.to_public(), s3.config("a folder"));
        format!(
            "backup_config: {{interval: {interval}, retention: {retention}, age_recipients: [{recipient}], {bucket}}}"
        )
    };
    lab.list(&[1, 2], &settings("1h", 50));
    lab.quorate(&["up", "--yes"]).ok();
    eventually("a snapshot is uploaded", || !uploaded(&s3).is_empty());
    let first = uploaded(&s3).remove(0);
    assert!(first.contains(".db.zst.age") && first.contains(&format!("-h{}-", lab.leader())), "{first}");
    s3.curl(&format!("a folder/{first}"), &["-o", "copy.db.zst.age"]).ok();
    lab.shell("grep -c in-the-clear copy.db.zst.age").exits(1);
    lab.quorate(&["snapshot", "verify", "./copy.db.zst.age", "--identity", "identity"]).ok();

    lab.quorate(&["snapshot", "save", "--name", "manual"]).ok();
    s3.curl("a folder/scheduled-by-hand.db", &["-T", "identity"]).ok();
    lab.list(&[1, 2], &settings("6s", 50));
    lab.quorate(&["up", "--yes"]).ok();
    eventually("four more are uploaded", || uploaded(&s3).len() >= 5);
    let mut times: Vec<_> = uploaded(&s3).iter().map(|name| time(name)).collect();
    times.sort();
    assert!(times.windows(2).all(|pair| pair[1].duration_since(pair[0]).as_secs() >= 3), "{:?}", uploaded(&s3));

    let (leader, follower) = (lab.leader(), 3 - lab.leader());
    let by = |host: usize| uploaded(&s3).iter().filter(|name| name.contains(&format!("-h{host}-"))).count();
    lab.on(leader, "docker stop quorate-snapshots");
    let before = by(follower);
    eventually("the follower steps in", || by(follower) > before);

    lab.list(&[follower], &settings("2s", 2));
    lab.quorate(&["up", "--yes"]).ok();
    eventually("the snapshots of the member that left are gone", || (by(leader), by(follower)) == (0, 2));
    lab.assert_cleared(&[leader]);
    assert_eq!(taken(&lab, leader), [""; 0]);
    let keys = s3.keys();
    for kept in ["a folder/manual.db.zst.age", "a folder/scheduled-by-hand.db"] {
        assert!(keys.iter().any(|key| key == kept), "{keys:?}");
    }
}
