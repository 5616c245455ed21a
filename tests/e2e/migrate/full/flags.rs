//! What `validate` says of etcd's flags, held against each real release.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use super::member;
use crate::migrate::rig::{Member, free_address};
use crate::support::{Output, Running};

fn etcd(member: &Member, release: &str) -> Command {
    let mut command = Command::new(member.bin.join(format!("etcd-{release}")));
    command.env_clear().current_dir(member.root.path());
    command
}

fn validate(folder: &Path, release: &str, args: &str) -> Output {
    let file =
        format!("nodes: [{{address: 192.0.2.1}}]\nservices: {{etcd: {{version: {release}, extra_args: {{{args}}}}}}}");
    std::fs::write(folder.join("cluster.yml"), file).unwrap();
    Running::start(Command::new(env!("CARGO_BIN_EXE_quorate")).arg("validate").current_dir(folder)).finish()
}

/// The flags in our table, and those that any release's help names.
fn every_flag(member: &Member) -> BTreeSet<String> {
    let table = include_str!("../../../../crates/core/src/model/minors/flags.rs").split("    flag(\"").skip(1);
    let mut names: BTreeSet<_> = table.map(|row| row.split('"').next().unwrap().to_owned()).collect();
    for release in member.releases() {
        let help = Running::start(etcd(member, &release).arg("--help")).finish();
        let lines = help.stdout.lines().chain(help.stderr.lines()).filter_map(|line| line.trim().strip_prefix("--"));
        names.extend(lines.map(|line| line.split([' ', '=', '\t', ')']).next().unwrap().to_owned()));
    }
    names
}

#[test]
fn the_table_has_each_releases_flags_and_their_types() {
    let member = member();
    let names = every_flag(&member);
    assert!(names.len() > 150);
    let args = names.iter().map(|name| format!("{name}: '?'")).collect::<Vec<_>>().join(", ");
    let mut differences = Vec::new();
    for release in member.releases() {
        let ours = validate(member.root.path(), &release, &args).exits(2);
        let says = |name: &str, phrases: &[&str]| phrases.iter().any(|phrase| ours.has(&format!("`{name}` {phrase}")));
        let is_ours =
            |name: &str| says(name, &["can't be set", "can only be"]) || ["data-dir", "wal-dir"].contains(&name);
        // A value of `?` gets another error for this one.
        let is_unchecked = |name: &str| name == "cipher-suites";
        // etcd alone checks these.
        let has_own_form = |name: &str| ["listen-metrics-urls", "cors", "v2-deprecation"].contains(&name);
        for name in names.iter().filter(|name| !is_ours(name) && !is_unchecked(name)) {
            // With `--version`, etcd reads its flags and starts nothing.
            let theirs = Running::start(etcd(&member, &release).args([&format!("--{name}=?"), "--version"])).finish();
            let is_lacking = says(name, &["is no flag", "came with", "was dropped"]);
            let is_mistyped = theirs.has("invalid value \"?\"") || theirs.has("invalid boolean value");
            if theirs.has("flag provided but not defined") != is_lacking
                || (is_mistyped && !has_own_form(name) && !says(name, &["has a value that"]))
            {
                differences.push(format!("{release} {name}"));
            }
        }
    }
    assert_eq!(differences, [""; 0]);
}

#[test]
fn validate_takes_the_values_that_etcd_starts_with_and_no_others() {
    let member = member();
    for release in member.releases().into_iter().filter(|release| release.as_str() >= "3.4") {
        for (number, case) in [
            "heartbeat-interval=201",
            "heartbeat-interval=200 election-timeout=1_000 quota-backend-bytes=0x4000000 log-level=WARN",
            "election-timeout=50001",
            "quota-backend-bytes=64MiB",
            "auto-compaction-retention=3d",
            "auto-compaction-mode=hourly",
            "log-level=loud",
            "logger=capnslog",
            "tls-min-version=TLS1.3 cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
            "experimental-enable-lease-checkpoint-persist=true",
            "feature-gates=LeaseCheckpointPersist=true",
            "feature-gates=PriorityRequest=true",
            "feature-gates=InitialCorruptCheck=true experimental-initial-corrupt-check=true",
            "corrupt-check-time=1h experimental-corrupt-check-time=1h",
        ]
        .into_iter()
        .enumerate()
        {
            let mut command = etcd(&member, &release);
            let [client, peer] = [(); 2].map(|()| format!("http://{}", free_address()));
            command.arg("--data-dir").arg(member.root.path().join(format!("{release}-{number}")));
            command.args([
                "--listen-client-urls",
                &client,
                "--advertise-client-urls",
                &client,
                "--listen-peer-urls",
                &peer,
            ]);
            let server = Running::start(command.args(case.split(' ').map(|flag| format!("--{flag}"))));
            // A warning, so it shows at any level, and the last thing that a sound start logs.
            let starts = server.until(|output| output.has("simple token is not cryptographically signed"));
            drop(server);
            let args = case.split(' ').map(|flag| flag.replacen('=', ": ", 1)).collect::<Vec<_>>().join(", ");
            let ours = validate(member.root.path(), &release, &args);
            assert_eq!(ours.code == Some(0), starts, "{release} with {case}: {ours}");
        }
    }
}
