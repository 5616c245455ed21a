//! Gathers what the cluster file, `known_hosts`, its command and the pins say of a host's key, and records new pins.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use russh::keys::PublicKey;
use tokio::process::Command;

use super::config::expand_tokens;
use super::known_hosts::{self, Entry, Key, Marker};
use super::pins::{self, Origin, Pins};
use super::route::Hop;
use super::verify::{Expected, Listed, Presented, refusal};
use super::{Error, ErrorKind, Notices, local, lock, text};

const COMMAND_TIME: Duration = Duration::from_secs(60);

/// Reads `SHA256:…`, with or without padding.
pub fn parse_fingerprint(text: &str) -> Option<String> {
    let hash = text.trim().strip_prefix("SHA256:")?.trim_end_matches('=');
    let is_base64 = hash.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+' || byte == b'/');
    (hash.len() == 43 && is_base64).then(|| format!("SHA256:{hash}"))
}

/// Reads a fingerprint, a public key line, or a line as `ssh-keyscan` prints it.
fn parse_host_key(text: &str) -> Option<(String, Option<String>)> {
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    match words.iter().zip(words.iter().skip(1)).find_map(|(key_type, base64)| Key::parse(key_type, base64)) {
        Some(key) => Some((key.fingerprint(), Some(key.key_type().to_owned()))),
        None => Some((parse_fingerprint(text)?, None)),
    }
}

/// What a hop's `KnownHostsCommand` prints. Like `ssh`, this asks once for the order of key types and once about the key
/// that was shown, and a command that fails refuses the host.
async fn run_known_hosts_command(hop: &Hop, presented: Option<&Key>) -> Result<Vec<Entry>, Error> {
    let of_key = |part: fn(&Key) -> String| Some(presented.map_or_else(|| "NONE".to_owned(), part));
    let value_of = |token| match token {
        'H' => Some(hop.key_name()),
        'I' => Some(if presented.is_some() { "HOSTNAME" } else { "ORDER" }.to_owned()),
        'f' => of_key(Key::fingerprint),
        't' => of_key(|key| key.key_type().to_owned()),
        _ => of_key(|key| STANDARD.encode(&key.0)),
    };
    let mut words = hop.known_hosts_command.iter().flat_map(|word| expand_tokens(word, &value_of));
    let Some(program) = words.next() else { return Ok(Vec::new()) };
    let running = Command::new(&program).args(words).stdin(Stdio::null()).kill_on_drop(true).output();
    let why = match tokio::time::timeout(COMMAND_TIME, running).await {
        Ok(Ok(output)) if output.status.success() => {
            return Ok(known_hosts::parse(&String::from_utf8_lossy(&output.stdout)));
        }
        Ok(Ok(output)) => {
            text::last_line(&String::from_utf8_lossy(&output.stderr)).unwrap_or_else(|| output.status.to_string())
        }
        Ok(Err(error)) => text::describe(&error),
        Err(_) => format!("no answer in {}s", COMMAND_TIME.as_secs()),
    };
    Err(Error::new(ErrorKind::HostKey, format!("the KnownHostsCommand of {hop}, {program}, failed: {why}"))
        .hint("put that command right, or take the option out of ssh_config"))
}

/// The run's pins, and the `known_hosts` files that it has read.
pub struct HostKeys {
    pins: Result<Mutex<Pins>, Error>,
    files: Mutex<HashMap<PathBuf, Arc<[Entry]>>>,
}

impl HostKeys {
    pub fn new(pins: &str) -> Self {
        Self { pins: Pins::parse(pins).map(Mutex::new), files: Mutex::default() }
    }

    /// `presented` is the key that the host has shown, once it has.
    pub async fn expected(&self, hop: &Hop, presented: Option<&Key>, notices: &Notices) -> Result<Expected, Error> {
        let (name, principal) = (hop.key_name(), hop.principal());
        let mut expected = Expected::default();
        if let Some(text) = &hop.access.host_key {
            let message = format!("the host_key of {hop} is neither a public key nor a SHA256 fingerprint");
            expected.in_file = Some(parse_host_key(text).ok_or_else(|| Error::new(ErrorKind::HostKey, message))?);
        }
        let files = hop.known_hosts.iter().map(|path| (path.display().to_string(), self.file(path, notices)));
        let printed = ("KnownHostsCommand".to_owned(), run_known_hosts_command(hop, presented).await?.into());
        for (file, entries) in files.chain([printed]) {
            for entry in entries.iter() {
                expected.revoked.extend((entry.marker == Marker::Revoked).then(|| Listed::new(entry, &file)));
                expected.known.add(entry, &file, &name);
                if name != principal {
                    expected.portless.add(entry, &file, &principal);
                }
            }
        }
        for entry in lock(self.pins.as_ref().map_err(Error::clone)?).entries() {
            expected.revoked.extend((entry.marker == Marker::Revoked).then(|| Listed::new(entry, pins::FILE)));
            match Origin::of(entry) {
                Origin::Accepted => expected.accepted.add(entry, pins::FILE, &name),
                Origin::Learnt => expected.learnt.add(entry, pins::FILE, &name),
            }
        }
        // A key that was cut short is a bad line, not a different key.
        expected.known.keys.retain(|listed| PublicKey::from_bytes(&listed.key.0).is_ok());
        Ok(expected)
    }

    fn file(&self, path: &Path, notices: &Notices) -> Arc<[Entry]> {
        let read = || {
            let file = local::read_file(path).map_err(|problem| notices.add(problem)).ok().flatten();
            file.map(|file| known_hosts::parse(&file.text)).unwrap_or_default().into()
        };
        Arc::clone(lock(&self.files).entry(path.to_owned()).or_insert_with(read))
    }

    /// Pins a new host's key. Another connection may have pinned one since this one began, and then they must agree.
    pub fn learn(&self, hop: &Hop, presented: &Presented, notices: &Notices) -> Result<(), Error> {
        let (name, fingerprint) = (hop.key_name(), presented.key.fingerprint());
        let mut pins = lock(self.pins.as_ref().map_err(Error::clone)?);
        match pins.entries().iter().find(|entry| entry.marker == Marker::HostKey && entry.hosts == name) {
            Some(entry) if entry.key == presented.key => {}
            Some(entry) => {
                let message = format!("{hop} presented two host keys, {} and {fingerprint}", entry.key.fingerprint());
                return Err(refusal(hop, presented, &message, "check"));
            }
            None => {
                pins.set(&name, &presented.key, Origin::Learnt);
                notices.add(format!("learnt the host key of {hop}: {fingerprint}"));
            }
        }
        Ok(())
    }

    pub fn accept(&self, hop: &Hop, key: &Key) -> Result<(), Error> {
        lock(self.pins.as_ref().map_err(Error::clone)?).set(&hop.key_name(), key, Origin::Accepted);
        Ok(())
    }

    pub fn changed_pins(&self) -> Option<String> {
        lock(self.pins.as_ref().ok()?).changed_text()
    }
}
