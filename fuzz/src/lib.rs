//! What must hold of each parser, whatever it is given.
//!
//! The parsers are private to Quorate, so their files are compiled here a second time.

#![allow(dead_code, unused_imports, reason = "only the parsers in these files are used")]

// The real crate would bring gRPC, TLS and S3 into the build, and the parsers need only its `text`.
extern crate self as quorate_adapters;

#[path = "../../src/host/addresses.rs"]
mod addresses;
mod changes;
#[path = "../../src/config/mod.rs"]
mod config;
#[path = "../../crates/adapters/src/files.rs"]
mod files;
#[path = "../../crates/adapters/src/etcd/log.rs"]
mod log;
mod migrate;
#[path = "../../crates/adapters/src/secrets.rs"]
mod secrets;
mod snapshot;
mod ssh;
#[path = "../../crates/adapters/src/text.rs"]
mod text;

use std::fmt::{Debug, Display};
use std::str::FromStr;

pub use changes::segment;
use changes::etcd;
pub use migrate::{migrate, v2_store};
use quorate_core::model::{Address, EtcdVersion, Image, Secret};
pub use snapshot::{aws_profile, database, snapshot_name, wal};
pub use ssh::{known_hosts, pins, ssh_config};

/// A file is refused with a reason, or gives members with distinct names. No message can steer a terminal.
pub fn cluster_file(bytes: &[u8]) {
    let problems = match config::parse(bytes, "cluster.yml") {
        Ok(loaded) => {
            let names: std::collections::BTreeSet<_> = loaded.spec.nodes.iter().map(|node| &node.name).collect();
            assert!(!names.is_empty() && names.len() == loaded.spec.nodes.len());
            loaded.warnings
        }
        Err(invalid) => {
            assert!(!invalid.errors.is_empty());
            [invalid.errors, invalid.warnings].concat()
        }
    };
    for problem in problems {
        let shown = format!("{problem} {}", problem.hint.as_deref().unwrap_or_default());
        assert!(!shown.contains(char::is_control), "{shown:?}");
    }
}

/// Images, addresses and versions are stored as text, so what is written must read back the same.
pub fn names(bytes: &[u8]) {
    fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
        let value: T = text.parse().ok()?;
        let written = value.to_string();
        assert!(written.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:/@[]".contains(&byte)), "{written:?}");
        assert_eq!(written.parse().ok().as_ref(), Some(&value));
        Some(value)
    }
    let text = String::from_utf8_lossy(bytes);
    round_trip::<Image>(&text).map(|image| image.version());
    round_trip::<EtcdVersion>(&text);
    if let Some(address) = round_trip::<Address>(&text).or_else(|| Some(Address::of_url(&text)?.0)) {
        assert_eq!(Address::of_url(&address.url(2380)), Some((address, 2380)));
    }
}

/// Whatever a host prints, only a bounded number of IP addresses get into its certificate.
pub fn host_addresses(bytes: &[u8]) {
    let found = addresses::parse(&String::from_utf8_lossy(bytes));
    assert!(found.len() <= addresses::MOST);
    assert!(found.iter().all(|address| matches!(address, Address::Ip(ip) if !ip.is_loopback())));
}

/// A variable's value is hidden wherever it stands in a line, and a reason is short.
pub fn etcd_log(bytes: &[u8]) {
    const VALUE: &str = "Zq9Xv7";
    let text = String::from_utf8_lossy(bytes);
    let env = [("ETCD_TOKEN".to_owned(), Secret::new(VALUE))].into();
    let lines: Vec<_> = text.lines().map(|line| secrets::redact(line.to_owned(), &env)).collect();
    assert!(!lines.iter().any(|line| line.contains("ETCD_TOKEN") && line.contains(VALUE)));
    log::rejected_source(&lines);
    assert!(log::reason(&lines).is_none_or(|reason| reason.chars().count() <= 500));
}
