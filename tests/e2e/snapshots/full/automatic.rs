//! The bucket's part in a restore, a recovery and a removal.

use super::list_with;
use crate::support::{Lab, S3};

#[test]
fn snapshots_before_risky_steps_reach_the_bucket_and_none_is_taken_blind() {
    let lab = Lab::up(1);
    let mut s3 = S3::start(&lab);
    list_with(&lab, &[1], &[&s3.config("prod")]);
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put day monday").ok();
    let saved = lab.quorate(&["snapshot", "save", "--name", "monday", "--to", "s3,hosts", "-o", "json"]).ok().json();
    let locations = saved["copies"].as_array().unwrap().iter().map(|copy| copy["location"].as_str().unwrap());
    let locations: Vec<_> = locations.collect();
    assert!(locations.len() == 2 && locations[0] == "s3://backups/prod/monday.db.zst", "{locations:?}");
    for location in &locations {
        lab.quorate(&["snapshot", "verify", location]).ok().says("monday is whole");
    }
    lab.etcdctl("put day tuesday").ok();

    s3.stop();
    let running = lab.incarnations(&[1]);
    lab.quorate(&["remove", "--yes"]).exits(1).says("can't be copied to the bucket").says("Nothing was changed");
    assert_eq!(lab.incarnations(&[1]), running);
    let report = lab.quorate(&["snapshot", "list", "-o", "json"]).exits(1).json();
    assert_eq!((&report["error"]["code"], &report["snapshots"][0]["place"]), (&"snapshot".into(), &"etcd-h1".into()));
    lab.on(1, "docker stop etcd");
    lab.quorate(&["recover", "--yes"]).exits(3).says("s3://backups/prod").says("--from").says("Nothing was changed");
    lab.quorate(&["recover", "--yes", "--from", "etcd-h1"]).ok().says("local folder alone");
    lab.etcdctl("get day").ok().says("tuesday");
    s3.resume();

    // The location is of another folder than the file's, and the snapshot before the restore goes to the file's.
    list_with(&lab, &[1], &[&s3.config("later")]);
    lab.quorate(&["snapshot", "restore", locations[0], "--yes"]).ok().says("copied it to s3://backups/later");
    lab.etcdctl("get day").ok().says("monday");
    lab.etcdctl("put day wednesday").ok();
    lab.quorate(&["remove", "--yes"]).ok();
    for (label, day) in [("before-restore", "tuesday"), ("before-remove", "wednesday")] {
        let key = s3.keys().into_iter().find(|key| key.starts_with(&format!("later/{label}-"))).unwrap();
        s3.curl(&key, &["-o", "copy.db.zst"]).ok();
        lab.shell(&format!("zstd -qdf copy.db.zst; grep -q {day} copy.db; \"$QUORATE\" snapshot verify copy.db.zst"))
            .ok();
    }
}
