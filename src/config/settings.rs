//! Reads what every member has in common: ports, names, limits and owner, with flags and storage.

use quorate_core::model::{Address, Owner, Settings, variable};

use super::file::{At, ClusterFile, Etcd, items, line};
use super::problem::{Report, quoted};
use super::{clients, flags, login, storage};

const METRICS_FLAG: &str = "listen-metrics-urls";

pub fn read(file: &ClusterFile, etcd: &Etcd, members: usize, report: &mut Report) -> Settings {
    let defaults = Settings::default();
    let mut args = flags::args(etcd, report);
    let env = flags::env(etcd, &args, report);
    let storage = storage::read(file, etcd, &mut args, report);

    let client_port = etcd.client_port.as_deref().copied().unwrap_or(defaults.client_port);
    let peer_port = etcd.peer_port.as_deref().copied().unwrap_or(defaults.peer_port);
    if client_port == peer_port {
        let line = line(&etcd.client_port).max(line(&etcd.peer_port));
        report.error(line, format!("`client_port` and `peer_port` are both {peer_port}")).hint("change one");
    }
    let metrics_urls = metrics_urls(etcd, [client_port, peer_port], members, report);
    let as_flag = args.get(METRICS_FLAG).map(|flag| flag.line);
    let as_variable = env.get(&variable(METRICS_FLAG)).map(|variable| variable.line);
    if let Some(line) = as_flag.or(as_variable).filter(|_| metrics_urls.is_some()) {
        report.error(line, format!("`{METRICS_FLAG}` is already set by `metrics_urls`")).hint("keep one");
    }

    let stable_address = etcd.stable_address.as_ref().and_then(|it| clients::stable_address(it, client_port, report));
    let names = items(&etcd.extra_names).iter().filter_map(|name| login::address("extra_names[]", name, report));
    let extra_names = names.chain(stable_address.iter().map(|(address, _)| address.clone())).collect();
    Settings {
        lapsing_args: std::collections::BTreeMap::new(),
        lapsing_env: std::collections::BTreeMap::new(),
        listeners: defaults.listeners,
        args: args.into_iter().map(|(name, values)| (name, values.value)).collect(),
        blank_args: flags::blank(etcd),
        env: env.into_iter().map(|(name, value)| (name, value.value)).collect(),
        binds: items(&etcd.extra_binds).iter().map(|bind| bind.value.clone()).collect(),
        storage,
        client_port,
        peer_port,
        metrics_urls,
        extra_names,
        stable_address,
        has_passwords: items(&file.clients).iter().any(|client| client.password.is_some()),
        owner: owner(etcd, report),
        nano_cpus: etcd.cpus.as_ref().and_then(|cpus| nano_cpus(cpus, report)),
        memory: etcd.memory.as_ref().and_then(|size| memory(size, report)),
    }
}

fn owner(etcd: &Etcd, report: &mut Report) -> Owner {
    let (line, set, unset) = match (&etcd.uid, &etcd.gid) {
        (Some(uid), Some(gid)) => return Owner { uid: uid.value, gid: gid.value },
        (None, None) => return Owner::default(),
        (Some(uid), None) => (uid.line, "uid", "gid"),
        (None, Some(gid)) => (gid.line, "gid", "uid"),
    };
    report
        .error(line, format!("`{set}` needs a `{unset}` other than 0, or etcd would run as root"))
        .hint("set both, or remove both to run as root");
    Owner::default()
}

fn metrics_urls(etcd: &Etcd, taken: [u16; 2], members: usize, report: &mut Report) -> Option<String> {
    let mut urls = Vec::new();
    for entry in items(&etcd.metrics_urls) {
        for written in entry.split(',') {
            let url = written.trim().trim_end_matches('/').to_ascii_lowercase();
            let scheme = ["http://", "https://"].into_iter().find(|scheme| url.starts_with(scheme));
            let fault = match (scheme, Address::of_url(&url)) {
                (_, Some((_, port))) if taken.contains(&port) => "uses the client or peer port",
                (_, Some((Address::Name(name), _))) if name != "localhost" => {
                    "has a name, and etcd listens only on IPs"
                }
                (Some(scheme), Some((address, port @ 1..))) => {
                    if members > 1 && matches!(address, Address::Ip(ip) if !ip.is_loopback() && !ip.is_unspecified()) {
                        report
                            .warn(entry.line, format!("every member will listen on {address}, or fail to start"))
                            .hint("use 0.0.0.0 or 127.0.0.1, which every host has");
                    }
                    urls.push(address.url(port).replacen("https://", scheme, 1));
                    continue;
                }
                _ => "is not an HTTP or HTTPS URL with a port",
            };
            report
                .error(entry.line, format!("{} in `metrics_urls` {fault}", quoted(written.trim())))
                .hint("write it like http://0.0.0.0:2381");
        }
    }
    (!urls.is_empty()).then(|| urls.join(","))
}

/// A decimal number times `unit`, rounded down.
fn scaled(number: &str, unit: i64) -> Option<i64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = i128::from(format!("{whole}{fraction}").parse::<u64>().ok()?);
    let divisor = 10_i128.checked_pow(fraction.len().try_into().ok()?)?;
    (digits * i128::from(unit) / divisor).try_into().ok()
}

fn nano_cpus(cpus: &At<String>, report: &mut Report) -> Option<i64> {
    let nanos = cpus.strip_suffix('m').map_or_else(|| scaled(cpus, 1_000_000_000), |millis| scaled(millis, 1_000_000));
    match nanos {
        Some(0) => return None,
        // The least that Docker accepts.
        Some(10_000_000..) => return nanos,
        _ => {}
    }
    report
        .error(cpus.line, format!("`cpus` is {}, not a number of cores from 0.01 up", quoted(cpus)))
        .hint("write it like 2 or 0.5");
    None
}

/// Units are powers of 1024 however they are spelled, as in `docker run --memory`.
fn memory(size: &At<String>, report: &mut Report) -> Option<i64> {
    let text = size.to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let shift = match unit {
        "" | "b" => Some(0),
        "k" | "kb" | "ki" | "kib" => Some(10),
        "m" | "mb" | "mi" | "mib" => Some(20),
        "g" | "gb" | "gi" | "gib" => Some(30),
        "t" | "tb" | "ti" | "tib" => Some(40),
        _ => None,
    };
    match shift.and_then(|shift| scaled(number.trim(), 1 << shift)) {
        Some(0) => return None,
        // The least that Docker accepts.
        Some(bytes) if bytes >= 6 << 20 => return Some(bytes),
        _ => {}
    }
    report
        .error(size.line, format!("`memory` is {}, not a size from 6m up", quoted(size)))
        .hint("write it with a unit, like 512m or 4g");
    None
}
