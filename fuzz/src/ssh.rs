//! The parsers of OpenSSH's files, and of the state folder's pins.

#[path = "../../src/ssh/config.rs"]
mod config;
#[path = "../../src/ssh/error.rs"]
mod error;
#[path = "../../src/ssh/known_hosts.rs"]
mod known_hosts;
#[path = "../../src/ssh/pattern.rs"]
mod pattern;
#[path = "../../src/ssh/pins.rs"]
mod pins;
#[path = "../../src/ssh/text.rs"]
mod text;

use config::{Config, File, Query};
use error::{Error, ErrorKind};
use known_hosts::{Key, Marker};
use pins::{Origin, Pins};

fn key() -> Key {
    Key(b"\0\0\0\x0bssh-ed25519\0\0\0\x01k".to_vec())
}

/// No text hides a good line that follows it, and each key can be written back.
pub fn known_hosts(bytes: &[u8]) {
    let entries = known_hosts::parse(&format!("{}\nhost {}", String::from_utf8_lossy(bytes), key().words()));
    assert!(entries.last().is_some_and(|entry| entry.covers("host") && entry.key == key()));
    for entry in entries {
        entry.covers("[host.example]:2222");
        assert_eq!(known_hosts::parse(&format!("host {}", entry.key.words()))[0].key, entry.key);
    }
}

/// Pinning a key leaves a file that reads, with that one key for the host and all others kept.
pub fn pins(bytes: &[u8]) {
    let Ok(mut pins) = Pins::parse(&String::from_utf8_lossy(bytes)) else { return };
    let split = |pins: &Pins| -> (Vec<_>, Vec<_>) {
        let entries = pins.entries().iter().map(|entry| (entry.marker, entry.hosts.clone(), entry.key.clone()));
        entries.partition(|(marker, hosts, _)| *marker == Marker::HostKey && hosts == "host")
    };
    let (_, others) = split(&pins);
    pins.set("host", &key(), Origin::Accepted);
    let again = Pins::parse(&pins.changed_text().unwrap()).unwrap();
    assert_eq!(split(&again), (vec![(Marker::HostKey, "host".to_owned(), key())], others));
}

/// Reading ends even if each `Include` names the file itself, and a port is always a port.
pub fn ssh_config(bytes: &[u8]) {
    let file = || File { name: "config".to_owned(), text: String::from_utf8_lossy(bytes).into() };
    let mut config = Config::default();
    config.add(&file(), &mut |argument| (argument == "config").then(file).into_iter().collect());
    let options = config.options(&Query { alias: "host", user: None, local_user: "me" });
    assert!(options.first("port").is_none_or(|port| port.parse::<u16>().is_ok_and(|port| port > 0)));
    options.host_name("host");
    for path in options.all("identityfile") {
        let _ = config::expand_tokens(path, &|token| (token == 'h').then(|| "host".to_owned()));
    }
}
