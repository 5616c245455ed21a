//! The state folder's `known_hosts`: keys learnt on first use, and keys that the operator accepted.

use std::fmt::Write;

use super::known_hosts::{self, Entry, Key, Marker};
use super::{Error, ErrorKind};

/// How messages name the file.
pub const FILE: &str = "known_hosts in the state folder";
const HEADER: &str = "# quorate known_hosts, format ";
const FORMAT: u32 = 1;

/// How a key came to be pinned. An accepted key outranks the user's `known_hosts`; a learnt one yields to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Learnt,
    Accepted,
}

impl Origin {
    fn word(self) -> &'static str {
        self.into()
    }

    pub fn of(entry: &Entry) -> Self {
        if entry.comment == Self::Accepted.word() { Self::Accepted } else { Self::Learnt }
    }
}

#[derive(Debug)]
pub struct Pins {
    text: String,
    entries: Vec<Entry>,
    changed: bool,
}

impl Pins {
    /// Refuses a damaged line: skipping it would make its host unknown, and any key would then be learnt.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let format = text.lines().next().and_then(|line| line.strip_prefix(HEADER)).map(str::trim);
        if let Some(format) = format.filter(|format| format.parse() != Ok(FORMAT)) {
            let message = format!("{FILE} has format {format}, and this Quorate reads format {FORMAT}");
            return Err(Error::new(ErrorKind::HostKey, message).hint("use a newer Quorate"));
        }
        let entries = known_hosts::parse(text);
        let mut parsed = entries.iter().map(|entry| entry.line);
        let meaningful = text.lines().map(str::trim).zip(1..).filter(|(l, _)| !l.is_empty() && !l.starts_with('#'));
        for (_, line) in meaningful {
            if parsed.next() != Some(line) {
                let message = format!("line {line} of {FILE} is damaged");
                return Err(Error::new(ErrorKind::HostKey, message).hint("restore the line, or delete it"));
            }
        }
        Ok(Self { text: text.to_owned(), entries, changed: false })
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// Makes `key` the one pin for `name`, and keeps every other line.
    pub fn set(&mut self, name: &str, key: &Key, origin: Origin) {
        let is_replaced =
            |line| self.entries.iter().any(|e| e.line == line && e.marker == Marker::HostKey && e.hosts == name);
        let mut text = format!("{HEADER}{FORMAT}\n");
        for (kept, _) in self.text.lines().zip(1..).filter(|(l, line)| !l.starts_with(HEADER) && !is_replaced(*line)) {
            text.extend([kept, "\n"]);
        }
        let _ = writeln!(text, "{name} {} {}", key.words(), origin.word());
        *self = Self { entries: known_hosts::parse(&text), text, changed: true };
    }

    pub fn changed_text(&self) -> Option<String> {
        self.changed.then(|| self.text.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_still_opens() {
        let pins = Pins::parse(include_str!("../../tests/fixtures/format-1/known_hosts")).unwrap();
        let [entry] = pins.entries() else { panic!("{pins:?}") };
        assert_eq!((entry.hosts.as_str(), Origin::of(entry)), ("10.213.1.11", Origin::Learnt));
    }
}
