//! S3, with encryption, and each way that a bucket can be wrong.

use super::list_with;
use crate::snapshots::{LOCAL, listed};
use crate::support::{Lab, S3};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/snapshots");

#[test]
fn an_encrypted_copy_in_a_bucket_outlives_the_hosts_and_the_state() {
    let lab = Lab::up(1);
    let s3 = S3::start(&lab);
    let recipient = lab.shell("age-keygen -o key.txt; age-keygen -o other.txt; age-keygen -y key.txt").ok().stdout;
    list_with(&lab, &[1], &[&s3.config("prod/etcd"), &format!("age_recipients: [{}]", recipient.trim())]);
    lab.quorate(&["up"]).ok();
    lab.etcdctl("put greeting plain-to-see").ok();
    let name = "2026-01-02T03:04:05+01:00 é";
    let saved = lab.quorate(&["snapshot", "save", "--name", name, "-o", "json"]).ok().json();
    assert_eq!(s3.keys(), [format!("prod/etcd/{name}.db.zst.age"), format!("prod/etcd/index/{name}.json")]);
    lab.quorate(&["snapshot", "save", "--name", "b", "--to", "s3,hosts"]).ok();
    assert_eq!(listed(&lab), ["etcd-h1/b", &format!("local/{name}"), &format!("s3/{name}"), "s3/b"]);
    lab.quorate(&["snapshot", "save", "--name", "b"]).exits(2).says("s3://backups/prod/etcd already has");

    // What the manual says to do with standard tools alone.
    s3.curl("prod/etcd/b.db.zst.age", &["-o", "b.db.zst.age"]).ok();
    lab.shell("grep -c plain-to-see b.db.zst.age").exits(1);
    lab.shell(
        "age -d -i key.txt b.db.zst.age | zstd -d -o b.db; grep -q plain-to-see b.db; etcdutl snapshot restore b.db --data-dir b",
    )
    .ok();

    lab.host("wipe", 1);
    std::fs::remove_dir_all(lab.path("cluster.quorate")).unwrap();
    assert_eq!(listed(&lab), [&format!("s3/{name}"), "s3/b"]);
    lab.quorate(&["snapshot", "verify", name]).exits(2).says("no key was given");
    lab.quorate(&["snapshot", "verify", name, "--identity", "other.txt"]).exits(2).says("another key");
    let verified = lab.quorate(&["snapshot", "verify", name, "--identity", "key.txt", "-o", "json"]).ok().json();
    assert_eq!((&verified["sha256"], &verified["taken"]), (&saved["sha256"], &saved["taken"]));
    lab.shell("QUORATE_AGE_IDENTITY=key.txt \"$QUORATE\" snapshot verify b.db.zst.age").ok();
    assert_eq!(lab.shell(&format!("ls -A {LOCAL}")).ok().stdout, ".gitignore\n");
}

#[test]
fn each_fault_of_a_bucket_is_named_and_costs_no_snapshot() {
    let lab = Lab::up(1);
    let mut s3 = S3::start(&lab);
    lab.quorate(&["up"]).ok();
    let sound = s3.config("");
    let fails = |config: &str, words: &str| {
        list_with(&lab, &[1], &[config]);
        let output = lab.quorate(&["snapshot", "save", "--to", "s3", "-o", "json"]).exits(1).says(words);
        let report = output.never_says(S3::SECRET_KEY).never_says("wrong-secret").json();
        assert_eq!((&report["error"]["code"], &report["copies"][0]["place"]), (&"snapshot".into(), &"local".into()));
        lab.quorate(&["snapshot", "verify", report["name"].as_str().unwrap()]).ok().says(words);
    };
    let without = |keys: &[&str]| {
        let mut settings: serde_json::Map<_, _> = serde_json::from_str(sound.split_once(' ').unwrap().1).unwrap();
        settings.retain(|key, _| !keys.contains(&key.as_str()));
        format!("s3backupconfig: {}", serde_json::json!(settings))
    };
    fails(&sound.replace(S3::SECRET_KEY, "wrong-secret"), "the keys were refused (SignatureDoesNotMatch)");
    fails(&sound.replace(S3::ACCESS_KEY, "NOBODY"), "the keys were refused (InvalidAccessKeyId)");
    fails(&sound.replace(S3::BUCKET, "absent"), "there is no such bucket");
    fails(&without(&["custom_ca"]), "a CA that isn't trusted");
    fails(&without(&["access_key", "secret_key"]), "there are no keys");
    assert_eq!(s3.keys(), [""; 0]);

    let (access, secret) = (S3::ACCESS_KEY, S3::SECRET_KEY);
    let save = "\"$QUORATE\" snapshot save --name";
    lab.shell(&format!("AWS_ACCESS_KEY_ID={access} AWS_SECRET_ACCESS_KEY={secret} {save} variables")).ok();
    let profile = format!("[work]\naws_access_key_id = {access}\naws_secret_access_key = {secret}");
    lab.shell(&format!("mkdir ~/.aws; echo '{profile}' >~/.aws/credentials; AWS_PROFILE=work {save} profile")).ok();

    lab.list(&[1], "");
    let flags = format!(
        "--s3 -s3-endpoint {} --s3-endpoint-ca s3-ca.pem --access-key {access} --secret-key {secret} \
         --bucket-name backups --region '' --folder /rke/",
        s3.endpoint
    );
    lab.shell(&format!("\"$QUORATE\" etcd snapshot-save --name flags {flags}")).ok().says(":/var/lib/quorate");
    let keys =
        ["index/profile.json", "index/variables.json", "profile.db.zst", "rke/flags.db.zst", "rke/index/flags.json"];
    assert_eq!(s3.keys(), [&keys[..], &["variables.db.zst"]].concat());

    let pack = format!("mkdir backup; cp {FIXTURES}/etcdctl.db backup/old; zip -q old.zip backup/old");
    lab.shell(&pack).ok();
    s3.curl("rke/2024-10-01T10:00:00Z_etcd.zip", &["-T", "old.zip"]).ok();
    list_with(&lab, &[1], &[&s3.config("rke")]);
    assert!(listed(&lab).contains(&"s3/2024-10-01T10:00:00Z_etcd".to_owned()));
    lab.quorate(&["snapshot", "verify", "2024-10-01T10:00:00Z_etcd"]).ok().says("revision 63");

    s3.stop();
    fails(&sound, "can't reach");
    lab.quorate(&["snapshot", "list"]).exits(1).says("snapshots may be missing").says("flags");
}
