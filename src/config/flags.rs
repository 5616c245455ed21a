//! The user's own flags and variables for etcd, less those that would break the cluster.

use std::collections::{BTreeMap, BTreeSet};

use quorate_core::model::{Secret, flag_of, go};

use super::file::{At, Etcd, items};
use super::problem::{Report, quoted};
use super::suggest;

/// Flags by name, without dashes.
pub type Args = BTreeMap<String, At<Vec<String>>>;

const MEMBERSHIP: &str = "Quorate manages membership";
const URLS: &str = "Quorate sets the members' URLs";
const TLS: &str = "Quorate manages certificates and requires mutual TLS";
const REMOVE: &str = "remove it";

/// Options that are ours alone: their names, where a final `*` matches anything; why; and what to do.
const RESERVED: &[(&[&str], &str, &str)] = &[
    (&["name"], "Quorate names the members", "use `nodes[].hostname_override`"),
    (
        &["initial-cluster*", "discovery*", "force-new-cluster*"],
        MEMBERSHIP,
        "remove it, and list the members in `nodes`",
    ),
    (
        &["initial-advertise-peer-urls", "listen-peer-urls"],
        URLS,
        "use `nodes[].internal_address` and `services.etcd.peer_port`",
    ),
    (
        &["advertise-client-urls", "listen-client-urls", "listen-client-http-urls"],
        URLS,
        "use `nodes[].internal_address` and `services.etcd.client_port`",
    ),
    (&["config-file"], "etcd would ignore every other flag", "put its settings in `extra_args`"),
    (&["proxy*", "version", "help"], "the container would not run a member", REMOVE),
    (
        &["cert-file", "key-file", "peer-cert-file", "peer-key-file"],
        TLS,
        "remove it; `services.etcd.extra_names` adds names to the certificates",
    ),
    (&["ca-file", "trusted-ca-file", "peer-ca-file", "peer-trusted-ca-file"], TLS, REMOVE),
    (&["client-cert-file", "client-key-file", "peer-client-cert-file", "peer-client-key-file"], TLS, REMOVE),
    (&["peer-cert-allowed-*", "client-cert-allowed-*"], "it could shut out the members or Quorate", REMOVE),
];

/// Switches that must keep one value.
const FIXED: &[(&str, bool, &str)] = &[
    ("client-cert-auth", true, TLS),
    ("peer-client-cert-auth", true, TLS),
    ("auto-tls", false, TLS),
    ("peer-auto-tls", false, TLS),
    ("strict-reconfig-check", true, "etcd would accept changes that lose quorum"),
];

/// `extra_args`, followed by `extra_args_array`.
pub fn args(etcd: &Etcd, report: &mut Report) -> Args {
    let mut args = Args::new();
    for (written, value) in etcd.extra_args.iter().flat_map(|map| map.iter()) {
        let Some(name) = flag_name(written, value.line, report) else { continue };
        if value.is_empty() {
            report
                .warn(value.line, format!("`{name}` has no value, so it is not passed to etcd"))
                .hint("give it one; a switch takes `true`");
        } else if let Some(other) = args.insert(name.clone(), At { line: value.line, value: vec![value.value.clone()] })
        {
            let (first, second) = (other.line.min(value.line), other.line.max(value.line));
            report
                .error(second, format!("`{name}` is spelled two ways, on lines {first} and {second}"))
                .hint("keep one");
        }
    }
    for (name, values) in &args {
        values.iter().for_each(|value| check(name, name, value, values.line, report));
    }
    for (written, values) in etcd.extra_args_array.iter().flat_map(|map| map.iter()) {
        let Some(name) = flag_name(written, values.line, report) else { continue };
        for value in values.iter() {
            check(&name, &name, value, value.line, report);
            let all = args.entry(name.clone()).or_insert(At { line: values.line, value: Vec::new() });
            all.value.push(value.value.clone());
        }
    }
    args
}

/// The flags in `extra_args` that have no value.
pub fn blank(etcd: &Etcd) -> BTreeSet<String> {
    let all = etcd.extra_args.iter().flat_map(|map| map.iter());
    all.filter(|(_, value)| value.is_empty()).map(|(written, _)| spelt(written)).collect()
}

pub fn spelt(written: &str) -> String {
    written.trim_start_matches('-').to_ascii_lowercase().replace('_', "-")
}

/// Whether a file could set this option.
pub fn is_allowed(flag: &str, value: &str) -> bool {
    let mut report = Report::new("");
    check(flag, flag, value, 0, &mut report);
    report.into_invalid().errors.is_empty()
}

fn flag_name(written: &str, line: usize, report: &mut Report) -> Option<String> {
    let name = spelt(written);
    if !suggest::is_name(&name) {
        report.error(line, "a flag's name may hold only letters, digits and `-`").hint("write it as `name: value`");
        return None;
    }
    Some(name)
}

pub fn env(etcd: &Etcd, args: &Args, report: &mut Report) -> BTreeMap<String, At<Secret>> {
    let mut env = BTreeMap::new();
    for entry in items(&etcd.extra_env) {
        let line = entry.line;
        let pair = entry.0.expose().split_once('=').map(|(name, value)| (name.trim(), value));
        let Some((name, value)) = pair.filter(|(name, value)| suggest::is_name(name) && !value.contains('\0')) else {
            report.error(line, "each entry of `extra_env` must be `NAME=value`");
            continue;
        };
        if let Some(flag) = flag_of(name) {
            if flag == "data-dir" || flag == "wal-dir" {
                report.error(line, format!("`{name}` can't be set here")).hint(format!("use `{flag}` in `extra_args`"));
            } else if let Some(other) = args.get(&flag) {
                report
                    .error(
                        line,
                        format!("`{name}` repeats the flag `{flag}` on line {}, which etcd refuses", other.line),
                    )
                    .hint("keep one");
            } else {
                check(&flag, name, value, line, report);
            }
        } else if matches!(name, "ETCDCTL_ENDPOINTS" | "ETCDCTL_CACERT" | "ETCDCTL_CERT" | "ETCDCTL_KEY") {
            report
                .warn(line, format!("`{name}` is one of the variables that point etcdctl at its member"))
                .hint("remove it, and Quorate sets it");
        }
        if let Some(first) = env.insert(name.to_owned(), At { line, value: Secret::new(value) }) {
            let twice = format!("{} is given twice, on lines {} and {line}", quoted(name), first.line);
            report.warn(line, format!("{twice}; the later one wins")).hint("remove one of them");
        }
    }
    env
}

/// Checks one option, written as `shown`. Its value may be a secret.
fn check(flag: &str, shown: &str, value: &str, line: usize, report: &mut Report) {
    let matches = |pattern: &&str| pattern.strip_suffix('*').map_or(flag == *pattern, |start| flag.starts_with(start));
    let switch = go::switch(value);
    if let Some((_, why, fix)) = RESERVED.iter().find(|(names, ..)| names.iter().any(matches)) {
        report.error(line, format!("`{shown}` can't be set: {why}")).hint(fix);
    } else if let Some((_, fixed, why)) = FIXED.iter().find(|(name, fixed, _)| *name == flag && switch != Some(*fixed))
    {
        report.error(line, format!("`{shown}` can only be `{fixed}`: {why}")).hint(REMOVE);
    } else if value.contains('\0') {
        report.error(line, format!("the value of `{shown}` holds a NUL character"));
    } else if flag == "cipher-suites" && !value.contains("_ECDSA_") && !value.contains("_RSA_") {
        report
            .error(line, format!("`{shown}` lists no ECDSA or RSA suite, so no certificate would suit it"))
            .hint("add TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, or remove the list");
    } else if flag == "tls-max-version" && matches!(value, "TLS1.0" | "TLS1.1") {
        report.error(line, format!("`{shown}` is too low: Quorate speaks TLS 1.2 and 1.3")).hint(REMOVE);
    } else if flag == "unsafe-no-fsync" && switch != Some(false) {
        report.warn(line, format!("with `{shown}`, a power cut loses committed writes and can corrupt the data"));
    }
}
