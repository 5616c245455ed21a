//! Decides whether the key that a host presents is the right one.
//!
//! The first source that knows the host decides, whatever the type of the key it holds. So a known host can't pass
//! for a new one by presenting another type.

use quorate_adapters::util::shell_word;
use quorate_core::model::HostKeyChecking;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::public::RsaPublicKey;
use russh::keys::{Algorithm, Certificate, PublicKey, PublicKeyOrCertificate};

use super::known_hosts::{Entry, Key, Marker};
use super::route::Hop;
use super::{Error, ErrorKind, pattern};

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

    /// The key, its certificate and that one's authority. The revocation of any of them counts.
    pub fn involved(&self) -> Vec<Key> {
        let certificate = self.certificate.as_ref().and_then(|c| c.to_bytes().ok()).map(Key);
        [Some(self.key.clone()), self.signer(), certificate].into_iter().flatten().collect()
    }

    fn signer(&self) -> Option<Key> {
        PublicKey::from(self.certificate.as_ref()?.signature_key().clone()).to_bytes().ok().map(Key)
    }
}

/// A key, and the file and line that list it.
#[derive(Debug)]
pub struct Listed {
    pub key: Key,
    place: String,
}

/// The keys and certificate authorities that one source lists for a host.
#[derive(Debug, Default)]
pub struct Source {
    pub keys: Vec<Listed>,
    authorities: Vec<Listed>,
}

impl Source {
    pub fn add(&mut self, entry: &Entry, file: &str, name: &str) {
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
        } else if certificate.signature().algorithm() == (Algorithm::Rsa { hash: None }) {
            "is signed with SHA-1".to_owned()
        } else if names.is_empty() {
            "names no host".to_owned()
        } else if !names.iter().any(|name| pattern::matches(name, principal)) {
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
    pub fn new(entry: &Entry, file: &str) -> Self {
        Self { key: entry.key.clone(), place: format!("{file}, line {}", entry.line) }
    }
}

/// All that is known of one hop's key before connecting.
#[derive(Debug, Default)]
pub struct Expected {
    pub revoked: Vec<Listed>,
    /// The fingerprint of the cluster file's `host_key`, and its type where a whole key is given.
    pub in_file: Option<(String, Option<String>)>,
    pub accepted: Source,
    pub known: Source,
    /// Lines that name the host without its port. As in OpenSSH, they can vouch for a key but not speak against one.
    pub portless: Source,
    pub learnt: Source,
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
        let involved = presented.involved();
        if let Some(Listed { key, place }) = self.revoked.iter().find(|revoked| involved.contains(&revoked.key)) {
            return Err(revoked(hop, presented, key, place));
        }
        let public = PublicKey::from_bytes(&presented.key.0).ok();
        let bits = public.as_ref().and_then(|key| key.key_data().rsa()).map(RsaPublicKey::key_size);
        if let Some(bits) = bits.filter(|bits| *bits < hop.least_rsa_bits) {
            let message =
                format!("{hop} presents an RSA host key of {bits} bits, and RequiredRSASize is {}", hop.least_rsa_bits);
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
        for (source, portless) in [(&self.accepted, None), (&self.known, None), (&self.learnt, Some(&self.portless))] {
            if vouches(source) || portless.is_some_and(vouches) {
                return Ok(Verdict::Known);
            }
            let same_type = source.keys.iter().find(|listed| listed.key.key_type() == presented.key.key_type());
            if let Some(Listed { key, place }) = same_type.or(source.keys.first()) {
                let was = key.fingerprint();
                let message = format!("the host key of {hop} has changed: it is {shown}, and was {was} ({place})");
                let advice = "someone may be intercepting the connection; if the host was reinstalled, check";
                return Err(refusal(hop, presented, &message, advice));
            }
        }
        for source in [&self.known, &self.portless] {
            let (Some(Listed { place, .. }), Err(fault)) =
                (source.authorities.first(), source.certifies(presented, &principal, now))
            else {
                continue;
            };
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

pub fn refusal(hop: &Hop, presented: &Presented, message: &str, advice: &str) -> Error {
    let command = format!("quorate trust-host {} {}", shell_word(&hop.label()), presented.key.fingerprint());
    Error::new(ErrorKind::HostKey, message)
        .hint(format!("{advice} this key on the host's console, then run `{command}`"))
}

/// `key` is the one that `place` revokes.
pub fn revoked(hop: &Hop, presented: &Presented, key: &Key, place: &str) -> Error {
    let what = if *key == presented.key { "which" } else { "whose certificate or authority" };
    let message = format!("{hop} presents the host key {}, {what} is revoked ({place})", presented.key.fingerprint());
    Error::new(ErrorKind::HostKey, message).hint("give the host a new key")
}
