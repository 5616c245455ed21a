//! Decides whether the key that a host presents is the right one.
//!
//! The first source that knows the host decides, whatever the type of the key it holds. So a known host can't pass
//! for a new one by presenting another type.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Certificate, PublicKey, PublicKeyOrCertificate};

use super::known_hosts::{self, Entry, Key, Marker};
use super::pins::{self, Origin, Pins};
use super::route::Hop;
use super::{Error, ErrorKind, Notices, local, lock, pattern, text};
use crate::model::HostKeyChecking;

/// A key that a host has proved it holds.
#[derive(Clone, Debug)]
pub struct Presented {
    pub key: Key,
    pub certificate: Option<Certificate>,
}

impl Presented {
    pub fn new(shown: &PublicKeyOrCertificate) -> Option<Self> {
        let (key, certificate) = match shown {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.clone(), None),
            PublicKeyOrCertificate::Certificate(c) => (PublicKey::from(c.public_key().clone()), Some(c.clone())),
        };
        Some(Self { key: Key(key.to_bytes().ok()?), certificate })
    }

    fn signer(&self) -> Option<Key> {
        PublicKey::from(self.certificate.as_ref()?.signature_key().clone()).to_bytes().ok().map(Key)
    }
}

/// A key, and the file and line that list it.
#[derive(Debug)]
struct Listed {
    key: Key,
    place: String,
}

/// The keys and certificate authorities that one source lists for a host.
#[derive(Debug, Default)]
struct Source {
    keys: Vec<Listed>,
    authorities: Vec<Listed>,
}

impl Source {
    fn add(&mut self, entry: &Entry, file: &str, name: &str) {
        let list = match entry.marker {
            Marker::HostKey => &mut self.keys,
            Marker::Authority => &mut self.authorities,
            Marker::Revoked => return,
        };
        if entry.covers(name) {
            list.push(Listed::new(entry, file));
        }
    }

    fn lists(&self, presented: &Presented) -> bool {
        self.keys.iter().any(|listed| listed.key == presented.key)
    }

    /// Checks the host's certificate. The error completes "the host …".
    fn certifies(&self, presented: &Presented, principal: &str, now: u64) -> Result<(), String> {
        let (Some(certificate), Some(signer)) = (&presented.certificate, presented.signer()) else {
            return Err("has no certificate".to_owned());
        };
        let names = certificate.valid_principals();
        let fault = if !self.authorities.iter().any(|listed| listed.key == signer) {
            format!("is signed by another authority, {}", signer.fingerprint())
        } else if certificate.verify_signature().is_err() {
            "has a bad signature".to_owned()
        } else if certificate.cert_type() != CertType::Host {
            "is a user certificate".to_owned()
        } else if now < certificate.valid_after() {
            "is not valid yet".to_owned()
        } else if now >= certificate.valid_before() {
            "has expired".to_owned()
        } else if !names.is_empty() && !names.iter().any(|name| pattern::matches(name, principal)) {
            format!("names {} and not {principal}", names.join(", "))
        } else if !certificate.critical_options().is_empty() {
            "has critical options".to_owned()
        } else {
            return Ok(());
        };
        Err(format!("has a certificate that {fault}"))
    }
}

impl Listed {
    fn new(entry: &Entry, file: &str) -> Self {
        Self { key: entry.key.clone(), place: format!("{file}, line {}", entry.line) }
    }
}

/// All that is known of one hop's key before connecting.
#[derive(Debug, Default)]
pub struct Expected {
    revoked: Vec<Listed>,
    /// The fingerprint of the cluster file's `host_key`, and its type where a whole key is given.
    in_file: Option<(String, Option<String>)>,
    accepted: Source,
    known: Source,
    /// Lines that name the host without its port. As in OpenSSH, they can vouch for a key but not speak against one.
    portless: Source,
    learnt: Source,
}

/// A key that may be used.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Known,
    New,
}

impl Expected {
    /// The key types to ask the host for first.
    pub fn key_types(&self) -> Vec<&str> {
        let listed = [&self.accepted, &self.known, &self.learnt, &self.portless].into_iter().flat_map(|s| &s.keys);
        let in_file = self.in_file.as_ref().and_then(|(_, key_type)| key_type.as_deref());
        in_file.into_iter().chain(listed.map(|listed| listed.key.key_type())).collect()
    }

    pub fn wants_certificate(&self) -> bool {
        let has_authority = !(self.known.authorities.is_empty() && self.portless.authorities.is_empty());
        has_authority && self.in_file.is_none() && self.accepted.keys.is_empty()
    }

    /// The cluster file's fingerprint, when that leaves the key's type open.
    pub fn bare_fingerprint(&self) -> Option<&str> {
        self.in_file.as_ref().filter(|(_, key_type)| key_type.is_none()).map(|(fingerprint, _)| fingerprint.as_str())
    }

    /// The checks that `trust-host` can't override. `true` means that the cluster file names this key.
    pub fn check_binding(&self, hop: &Hop, presented: &Presented) -> Result<bool, Error> {
        let fingerprint = presented.key.fingerprint();
        let certificate = presented.certificate.as_ref().and_then(|c| c.to_bytes().ok()).map(Key);
        let involved = [Some(presented.key.clone()), presented.signer(), certificate];
        if let Some(Listed { key, place }) =
            self.revoked.iter().find(|r| involved.iter().flatten().any(|k| *k == r.key))
        {
            let what = if *key == presented.key { "which" } else { "whose certificate or authority" };
            let message = format!("{hop} presents the host key {fingerprint}, {what} is revoked ({place})");
            return Err(Error::new(ErrorKind::HostKey, message).hint("give the host a new key"));
        }
        match &self.in_file {
            Some((wanted, _)) if *wanted != fingerprint => {
                let message = format!("{hop} presents the host key {fingerprint}, but its host_key is {wanted}");
                let hint = "if the host was reinstalled, check the new key on its console, then edit host_key in the \
                            cluster file";
                Err(Error::new(ErrorKind::HostKey, message).hint(hint))
            }
            in_file => Ok(in_file.is_some()),
        }
    }

    /// Judges a key at `now`, in seconds since 1970.
    pub fn check(&self, hop: &Hop, presented: &Presented, now: u64) -> Result<Verdict, Error> {
        if self.check_binding(hop, presented)? {
            return Ok(Verdict::Known);
        }
        let principal = hop.principal();
        let vouches = |source: &Source| source.lists(presented) || source.certifies(presented, &principal, now).is_ok();
        let shown = format!("{} ({})", presented.key.fingerprint(), presented.key.key_type());
        for source in [&self.accepted, &self.known, &self.portless, &self.learnt] {
            if vouches(source) {
                return Ok(Verdict::Known);
            }
            let same_type = source.keys.iter().find(|listed| listed.key.key_type() == presented.key.key_type());
            if let Some(Listed { key, place }) = same_type.or(source.keys.first())
                && !std::ptr::eq(source, &raw const self.portless)
            {
                let was = key.fingerprint();
                let message = format!("the host key of {hop} has changed: it is {shown}, and was {was} ({place})");
                return Err(refusal(
                    hop,
                    presented,
                    &message,
                    "someone may be intercepting the connection; if the host was reinstalled, check",
                ));
            }
        }
        if let (Some(Listed { place, .. }), Err(fault)) =
            (self.known.authorities.first(), self.known.certifies(presented, &principal, now))
        {
            let message = format!("{hop} comes under a certificate authority ({place}), but its key {shown} {fault}");
            return Err(refusal(hop, presented, &message, "give the host a valid certificate, or check"));
        }
        if hop.checking == HostKeyChecking::Strict {
            let message = format!("the host key of {hop} is unknown, and checking is strict: it is {shown}");
            return Err(refusal(hop, presented, &message, "check"));
        }
        Ok(Verdict::New)
    }
}

fn refusal(hop: &Hop, presented: &Presented, message: &str, advice: &str) -> Error {
    let command = format!("quorate trust-host {} {}", text::quote(&hop.label()), presented.key.fingerprint());
    Error::new(ErrorKind::HostKey, message)
        .hint(format!("{advice} this key on the host's console, then run `{command}`"))
}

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

/// The run's pins, and the `known_hosts` files that it has read.
pub struct HostKeys {
    pins: Result<Mutex<Pins>, Error>,
    files: Mutex<HashMap<PathBuf, Arc<[Entry]>>>,
}

impl HostKeys {
    pub fn new(pins: &str) -> Self {
        Self { pins: Pins::parse(pins).map(Mutex::new), files: Mutex::default() }
    }

    pub fn expected(&self, hop: &Hop, notices: &Notices) -> Result<Expected, Error> {
        let (name, principal) = (hop.key_name(), hop.principal());
        let mut expected = Expected::default();
        if let Some(text) = &hop.access.host_key {
            let message = format!("the host_key of {hop} is neither a public key nor a SHA256 fingerprint");
            expected.in_file = Some(parse_host_key(text).ok_or_else(|| Error::new(ErrorKind::HostKey, message))?);
        }
        for path in &hop.known_hosts {
            let file = path.display().to_string();
            for entry in self.file(path, notices).iter() {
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
