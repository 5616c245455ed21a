//! The `operators` key.

use super::*;

const SSH: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHsKLqeplhpW+uObz5dvMgjz1OxfM/XXUB+VHtZ6isGN";
const AGE: &str = "age1t7rxyev2z3rw82stdlrrepyc39nvn86l5078zqkf5uasdy86jp6svpy7pa";

fn with(entries: &str) -> String {
    format!("{ONE_NODE}operators: [{entries}]\n")
}

#[test]
fn snapshots_are_encrypted_to_the_operators_unless_the_file_names_recipients() {
    let file = with(&format!("{{name: kim, key: '{SSH} kim@laptop'}}, {{name: ci, key: {AGE}}}"));
    let spec = clean(&file);
    assert_eq!((&*spec.operators[0].key, spec.backup.recipients), (SSH, vec![AGE.to_owned(), SSH.to_owned()]));
    let named = |list| format!("{file}services: {{etcd: {{backup_config: {{age_recipients: [{list}]}}}}}}\n");
    assert_eq!(clean(&named(AGE)).backup.recipients, [AGE]);
    assert_eq!(clean(&named("")).backup.recipients, [""; 0]);
}

#[test]
fn an_entry_that_cant_work_is_refused_and_a_private_key_is_not_shown() {
    refused(&with("{name: kim}"), &["needs a `name` and a `key`"]);
    refused(&with(&format!("{{name: kim, key: {}}}", &SSH[..60])), &["is not a public key"]);
    refused(&with(&format!("{{name: a, key: {SSH}}}, {{name: b, key: {SSH} again}}")), &["the name or the key of"]);
    let quantum = age::pq::Identity::generate().to_public();
    refused(&with(&format!("{{name: a, key: {SSH}}}, {{name: b, key: {quantum}}}")), &["post-quantum and classic"]);
    let private = with("{name: kim, key: AGE-SECRET-KEY-1QQQQ}");
    refused(&private, &["is a private key"]);
    assert!(!format!("{:?}", parse(private.as_bytes(), "cluster.yml")).contains("1QQQQ"));
}

#[test]
fn the_digest_is_the_same_on_windows() {
    let windows = format!("\u{feff}{}", ONE_NODE.replace('\n', "\r\n"));
    assert_eq!(loaded(&windows).digest, loaded(ONE_NODE).digest);
    assert_ne!(loaded(&format!("{ONE_NODE}cluster_name: a\n")).digest, loaded(ONE_NODE).digest);
}
