//! What `version.txt` says: a release of etcd, and which of its two stores holds the keys.

use std::fmt;
use std::str::FromStr;

use quorate_core::model::EtcdVersion;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Etcd2,
    Etcd3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub version: EtcdVersion,
    pub storage: Storage,
}

impl Stamp {
    pub fn new(version: EtcdVersion, storage: Storage) -> Result<Self, &'static str> {
        match storage {
            Storage::Etcd2 if !version.has_v2_api() => Err("etcd has no etcd2 storage from 3.6 on"),
            Storage::Etcd3 if version.major < 3 => Err("etcd has no etcd3 storage before 3.0"),
            _ => Ok(Self { version, storage }),
        }
    }

    /// Reads the file, which people also write by hand.
    pub fn read(bytes: &[u8]) -> Result<Self, &'static str> {
        let text = quorate_adapters::text::decode(bytes);
        if text.contains(['\0', char::REPLACEMENT_CHARACTER]) { Err("it isn't UTF-8 text") } else { text.parse() }
    }
}

impl FromStr for Storage {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "etcd2" => Ok(Self::Etcd2),
            "etcd3" => Ok(Self::Etcd3),
            _ => Err("the storage is neither etcd2 nor etcd3"),
        }
    }
}

impl FromStr for Stamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if text.is_empty() {
            return Err("it is empty");
        }
        if text.contains(['\n', '\r']) {
            return Err("it has more than one line");
        }
        let (version, storage) = text.split_once('/').ok_or("it has no `/` between a version and a storage")?;
        // A version's suffix is ignored, and mustn't hide a second version.
        let version = Some(version.trim()).filter(|version| !version.contains(char::is_whitespace));
        Self::new(version.and_then(EtcdVersion::parse).ok_or("the version isn't three numbers")?, storage.parse()?)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.version, if self.storage == Storage::Etcd2 { "etcd2" } else { "etcd3" })
    }
}

impl serde::Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Stamp {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_file_as_tools_and_people_write_it() {
        let fixture = include_str!("../../../tests/fixtures/format-1/migrate/version.txt");
        for text in [fixture, "3.5.21/etcd3\r\n", "\u{feff} v3.5.21 / ETCD3\n\n", "3.5.21-0/etcd3"] {
            assert_eq!(Stamp::read(text.as_bytes()).unwrap().to_string(), fixture, "{text:?}");
        }
        for text in ["", "3.5.21", "3.5/etcd3", "3.5.21/etcd4", "2.3.8/etcd3", "3.6.0/etcd2", "3.4.1-0 3.5.1/etcd3"] {
            assert!(Stamp::read(text.as_bytes()).is_err(), "{text:?}");
        }
        assert_eq!(Stamp::read(b"3.4.1/etcd3\n3.5.1/etcd3"), Err("it has more than one line"));
        assert_eq!(Stamp::read(b"3.5.21/etcd3\xff"), Err("it isn't UTF-8 text"));
    }

    #[test]
    fn whatever_is_read_is_written_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["3", "2", ".", "/", "etcd2", "etcd3", " ", "\n", "v", "-", "99999999999", "é", "\0"];
        let mut read = 0;
        for _ in 0..5000 {
            let mut parts = vec!["3", ".", "4", ".", "23", "/", "etcd3"];
            for _ in 0..rng.usize(..3) {
                parts.insert(rng.usize(..=parts.len()), rng.choice(pieces).unwrap());
            }
            if let Ok(stamp) = Stamp::read(parts.concat().as_bytes()) {
                assert_eq!(stamp.to_string().parse(), Ok(stamp));
                read += 1;
            }
        }
        assert!((1000..5000).contains(&read));
    }
}
