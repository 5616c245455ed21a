//! Parses `known_hosts` text. It needs only `pattern`, base64 and aws-lc-rs, so a fuzz target can include it.

use aws_lc_rs::{digest, hmac};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};

use super::pattern;

/// A public key in SSH's wire form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub Vec<u8>);

impl Key {
    /// Reads the two words of `ssh-ed25519 AAAA…`, which must agree on the type.
    pub fn parse(key_type: &str, base64: &str) -> Option<Self> {
        Some(Self(STANDARD.decode(base64).ok()?)).filter(|key| !key_type.is_empty() && key.key_type() == key_type)
    }

    /// The type that the key's bytes start with, such as `ssh-ed25519`.
    pub fn key_type(&self) -> &str {
        let name = self.0.split_first_chunk().and_then(|(length, rest)| {
            let length = usize::try_from(u32::from_be_bytes(*length)).ok()?;
            std::str::from_utf8(rest.get(..length)?).ok()
        });
        name.unwrap_or_default()
    }

    pub fn fingerprint(&self) -> String {
        format!("SHA256:{}", STANDARD_NO_PAD.encode(digest::digest(&digest::SHA256, &self.0)))
    }

    /// The key as `known_hosts` writes it.
    pub fn words(&self) -> String {
        format!("{} {}", self.key_type(), STANDARD.encode(&self.0))
    }
}

/// What a line says of its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    HostKey,
    Authority,
    Revoked,
}

/// One line that holds a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Counted from 1.
    pub line: usize,
    pub marker: Marker,
    /// Patterns with commas between them, or one hashed name.
    pub hosts: String,
    pub key: Key,
    /// The first word after the key.
    pub comment: String,
}

impl Entry {
    /// Whether the line is about `name`, which is in lower case: `host` or `[host]:port`.
    pub fn covers(&self, name: &str) -> bool {
        match self.hosts.strip_prefix('|') {
            Some(hashed) => hash_matches(hashed, name).is_some(),
            None => pattern::list_matches(self.hosts.split(','), name),
        }
    }
}

fn hash_matches(hashed: &str, name: &str) -> Option<()> {
    let (salt, hash) = hashed.strip_prefix("1|")?.split_once('|')?;
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &STANDARD.decode(salt).ok()?);
    hmac::verify(&key, name.as_bytes(), &STANDARD.decode(hash).ok()?).ok()
}

/// Reads a file, skipping comments and lines that make no sense, as OpenSSH does.
pub fn parse(text: &str) -> Vec<Entry> {
    text.lines().zip(1..).filter_map(|(text, line)| parse_line(text, line)).collect()
}

fn parse_line(text: &str, line: usize) -> Option<Entry> {
    let mut words = text.split_ascii_whitespace();
    let (marker, hosts) = match words.next()? {
        "@cert-authority" => (Marker::Authority, words.next()?),
        "@revoked" => (Marker::Revoked, words.next()?),
        word if word.starts_with(['#', '@']) => return None,
        word => (Marker::HostKey, word),
    };
    let key = Key::parse(words.next()?, words.next()?)?;
    Some(Entry { line, marker, hosts: hosts.to_owned(), key, comment: words.next().unwrap_or_default().to_owned() })
}
