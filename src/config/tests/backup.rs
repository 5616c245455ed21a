//! Schedules, buckets and the other keys for snapshots.

use quorate_core::model::{Backup, Bucket, Keep, Schedule, SecretSource};

use super::*;

const HOUR: u64 = 3600;

fn config(keys: &str) -> String {
    with_etcd(&format!("backup_config: {{{keys}}}"))
}

fn s3(keys: &str) -> String {
    config(&format!("s3backupconfig: {{{keys}}}"))
}

#[test]
fn daily_and_monthly_snapshots_go_only_when_the_file_says_so() {
    let backup = |keys| clean(&config(keys)).backup;
    let before = backup("keep_daily: 7, keep_monthly: 12").policy();
    assert_eq!((before.keep_daily, before.keep_monthly), (7, 12));
    let refusal = backup("keep_daily: 7").check_retention(before, "cluster.yml").unwrap_err();
    assert!(refusal.hints[0].contains("`keep_monthly: 12`") && refusal.hints[1].contains("`keep_monthly: 1`"));
    for keys in ["keep_daily: 2, keep_monthly: 1", "enabled: false"] {
        assert_eq!(backup(keys).check_retention(before, "cluster.yml"), Ok(()));
    }
}

#[test]
fn metrics_need_a_folder_of_their_own() {
    assert_eq!(clean(&config("metrics_directory: /srv//prom/")).backup.metrics_folder.unwrap(), "/srv/prom");
    for path in ["/var/lib", "/var/lib/etcd/prom", "/etc/quorate", "prom", "'/a:b'"] {
        refused(&config(&format!("metrics_directory: {path}")), &["`metrics_directory` is"]);
    }
}

#[test]
fn a_schedule_records_changes_unless_the_file_says_not_to() {
    assert!(clean(&config("retention: 3")).backup.is_continuous);
    let without = clean(&config("continuous: false")).backup;
    assert_eq!((without.is_continuous, without.schedule), (false, Some(Schedule::DEFAULT)));
}

#[test]
fn schedules_have_rkes_meanings_and_defaults() {
    let age = |hours| Keep::YoungerThanSeconds(hours * HOUR);
    for (keys, expected) in [
        ("uid: 0", Some((12 * HOUR, Keep::Newest(6)))),
        ("snapshot: false", None),
        ("backup_config: {}\ncreation: 0", Some((12 * HOUR, Keep::Newest(6)))),
        ("backup_config: {enabled: false}", None),
        ("backup_config: {enabled: false, retention: 6}\ncreation: 1h", None),
        ("snapshot: true", Some((12 * HOUR, age(72)))),
        ("creation: 1h30m", Some((5400, age(72)))),
        ("creation: .5h\nretention: 168h", Some((1800, age(168)))),
        ("snapshot: true\ncreation: 2500ms\nbackup_config: {enabled: false}", Some((2, age(72)))),
        ("backup_config: {enabled: true}", Some((12 * HOUR, Keep::Newest(6)))),
        ("backup_config: {interval: 90s}", Some((90, Keep::Newest(6)))),
        ("creation: 12h\nbackup_config: {interval_hours: 6, retention: 60}", Some((6 * HOUR, Keep::Newest(60)))),
    ] {
        let spec = clean(&with_etcd(keys));
        assert_eq!(spec.backup.schedule.map(|it| (it.every_seconds, it.keep)), expected, "{keys}");
        assert_eq!(spec.backup.is_off, expected.is_none(), "{keys}");
        assert!(spec.unsupported.is_empty());
    }
    let by_default = Backup { schedule: Some(Schedule::DEFAULT), is_default: true, ..Backup::default() };
    assert_eq!(clean(ONE_NODE).backup, by_default);
}

#[test]
fn an_edit_that_would_prune_more_must_say_so() {
    for (before, after, keeps) in [
        ("backup_config: {retention: 100}", "uid: 0", Some("`retention: 100` in services.etcd.backup_config")),
        ("backup_config: {retention: 100}", "snapshot: true", Some("`retention: 100` in")),
        ("backup_config: {retention: 100, interval: 1m}", "uid: 0", Some("`retention: 100` in")),
        ("retention: 720h", "backup_config: {timeout: 60}", Some("`retention: 720h` in services.etcd")),
        ("retention: 720h", "snapshot: true", Some("`retention: 720h` in")),
        ("snapshot: true", "snapshot: true\nbackup_config: {interval: 1h}", Some("`retention: 72h` in")),
        ("backup_config: {interval: 168h, retention: 8}", "backup_config: {retention: 8}", Some("`interval: 168h` in")),
        ("backup_config: {retention: 100}", "backup_config: {retention: 6}", None),
        ("backup_config: {retention: 100}", "snapshot: false", None),
        ("backup_config: {retention: 2}", "uid: 0", None),
        ("retention: 720h", "retention: 720h\nbackup_config: {timeout: 60}", None),
        ("retention: 720h", "retention: 24h", None),
        ("snapshot: true", "uid: 0", None),
        ("uid: 0", "backup_config: {interval: 1h}", None),
    ] {
        let [old, new] = [before, after].map(|keys| clean(&with_etcd(keys)).backup);
        let refusal = new.check_retention(old.policy(), "a.yml").err();
        assert_eq!(refusal.is_some(), keeps.is_some(), "{before} to {after}: {refusal:?}");
        assert!(
            refusal.zip(keeps).is_none_or(|(refusal, keeps)| refusal.hints[0].contains(keeps)),
            "{before} to {after}"
        );
    }
}

#[test]
fn only_an_empty_list_of_recipients_ends_encryption() {
    for (keys, ends) in [("timeout: 60", false), ("age_recipients: ", false), ("age_recipients: []", true)] {
        assert_eq!(clean(&config(keys)).backup.check_encryption(true, "a.yml").is_ok(), ends, "{keys}");
    }
}

#[test]
fn a_schedule_that_loses_gets_a_warning() {
    for keys in ["backup_config: {retention: 6}", "creation: 6h"] {
        let text = with_etcd(&format!("snapshot: false\n{keys}"));
        assert_eq!(warned(&text, &["no effect while `snapshot` is false"]).backup.schedule, None);
    }
    warned(&with_etcd("creation: 1h\nbackup_config: {interval: 2h}"), &[":5: `creation` has no effect"]);
    warned(&with_etcd("retention: 1h\nbackup_config: {retention: 2}"), &[":5: `retention` has no effect"]);
}

#[test]
fn a_key_added_to_backup_config_leaves_the_older_keys_in_force() {
    for (older, added, every, keep) in [
        ("retention: 720h", "timeout: 60", 12, Keep::YoungerThanSeconds(720 * HOUR)),
        ("retention: 720h", "interval_hours: 1", 1, Keep::YoungerThanSeconds(720 * HOUR)),
        ("creation: 1h", "directory: /srv/a", 1, Keep::YoungerThanSeconds(72 * HOUR)),
        ("creation: 1h", "retention: 9", 1, Keep::Newest(9)),
        // Six reach further back than the age does.
        ("retention: 72h", "interval_hours: 48", 48, Keep::Newest(6)),
    ] {
        let schedule = clean(&with_etcd(&format!("{older}\nbackup_config: {{{added}}}"))).backup.schedule.unwrap();
        assert_eq!((schedule.every_seconds, schedule.keep), (every * HOUR, keep), "{older}, {added}");
    }
}

#[test]
fn a_retention_of_zero_is_refused() {
    refused(&config("retention: 0"), &["`services.etcd.backup_config.retention` must be a whole number from 1"]);
    refused(&with_etcd("retention: 0"), &[":5: `retention` is 0"]);
}

#[test]
fn durations_are_checked() {
    refused(&with_etcd("creation: 1d\nretention: 6"), &[":5: `creation`", ":6: `retention`"]);
    refused(&config("interval_hours: 6h"), &["a whole number"]);
    refused(&config("interval: 1h, interval_hours: 1"), &["both set"]);
    for (text, fault) in [
        ("0s", "less than"),
        ("999ms", "less than"),
        ("9999999h", "too long"),
        ("-1h", "not a"),
        ("1..2h", "not a"),
        ("h", "not a"),
    ] {
        refused(&config(&format!("interval: {text}")), &[fault]);
    }
}

#[test]
fn a_bucket_serves_without_a_schedule() {
    let keys = "endpoint: 'HTTPS://S3.example:9000/', bucket_name: b, folder: /a b//c/, region: eu, \
                access_key: {env: A}, secret_key: {file: s}";
    let expected = Bucket {
        proxy: None,
        endpoint: "s3.example:9000".into(),
        name: "b".into(),
        region: Some("eu".into()),
        folder: "a b/c".into(),
        keys: Some((SecretSource::Env("A".into()), SecretSource::File("s".into()))),
        ca: None,
    };
    for text in [s3(keys) + "    snapshot: false", config(&format!("enabled: false, s3backupconfig: {{{keys}}}"))] {
        let backup = clean(&text).backup;
        assert_eq!((backup.schedule, backup.bucket.as_ref()), (None, Some(&expected)));
    }
}

#[test]
fn buckets_are_checked() {
    for (endpoint, read) in
        [("192.0.2.1", "192.0.2.1"), ("2001:db8::1", "[2001:db8::1]"), ("[::1]:9", "[::1]:9"), ("[::1]", "[::1]")]
    {
        assert_eq!(
            clean(&s3(&format!("endpoint: '{endpoint}', bucket_name: b"))).backup.bucket.unwrap().endpoint,
            read
        );
    }
    for endpoint in ["a/b", "a:0", "a:b", "a b", "u:p@a", "ftp://a"] {
        refused(&s3(&format!("endpoint: '{endpoint}', bucket_name: b")), &["not a host"]);
    }
    refused(&s3("endpoint: a"), &["has no `bucket_name`"]);
    refused(&s3("endpoint: 'http://a', bucket_name: b"), &["only over HTTPS"]);
    refused(&s3("endpoint: a, bucket_name: b/c"), &["not a name"]);
    for (keys, fault) in [("folder: a/../b", "no `..`"), ("access_key: a", "only one"), ("custom_ca: ca.pem", "in PEM")]
    {
        refused(&s3(&format!("endpoint: a, bucket_name: b, {keys}")), &[fault]);
    }
}

#[test]
fn a_custom_ca_is_certificates_alone() {
    let made = rcgen::generate_simple_self_signed(["s3.example".to_owned()]).unwrap();
    let with_ca = |pem: &str| s3(&format!("endpoint: a, bucket_name: b, custom_ca: {pem:?}"));
    assert_eq!(clean(&with_ca(&made.cert.pem())).backup.bucket.unwrap().ca, Some(made.cert.pem()));
    refused(&with_ca(&(made.cert.pem() + &made.signing_key.serialize_pem())), &["nothing else"]);
}

#[test]
#[expect(deprecated, reason = "most age keys in use are classic ones")]
fn recipients_are_public_keys_and_a_private_one_is_never_shown() {
    use age::secrecy::ExposeSecret;

    let identity = age::x25519::Identity::generate();
    let public = identity.to_public().to_string();
    assert_eq!(clean(&config(&format!("age_recipients: [{public}, {public}]"))).backup.recipients, [&*public]);
    refused(&config(&format!("age_recipients: {}", &public[..30])), &["not an age public key"]);
    let quantum = age::pq::Identity::generate().to_public().to_string();
    assert_eq!(clean(&config(&format!("age_recipients: {quantum}"))).backup.recipients, [&*quantum]);
    refused(&config(&format!("age_recipients: [{quantum}, {public}]")), &["both post-quantum and classic"]);
    let text = config(&format!("age_recipients: {}", identity.to_string().expose_secret()));
    refused(&text, &["is a private key"]);
    assert!(!format!("{:?}", parse(text.as_bytes(), "a.yml")).contains("AGE-SECRET"));
}

#[test]
fn snapshots_have_a_folder_of_their_own() {
    let folder = |text: &str| clean(text).backup.host_folder;
    assert_eq!(folder(&format!("{ONE_NODE}prefix_path: /opt/x/")), "/opt/x/var/lib/quorate/snapshots");
    assert_eq!(folder(&(config("directory: /srv//a b/") + "prefix_path: /opt")), "/srv/a b");
    for (path, fault) in [
        ("a", "not an absolute"),
        ("/", "system"),
        ("/a:b", "holds `:`"),
        ("/etc/quorate/s", "for keys"),
        ("/var/lib/etcd/s", "etcd's data"),
    ] {
        refused(&config(&format!("directory: '{path}'")), &[fault]);
    }
    refused(&config("image: 'A B'"), &["not an image reference"]);
}
