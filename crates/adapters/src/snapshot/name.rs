//! A snapshot's name, and the names of the files that may hold it.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Leaves room for an ending within the 255 bytes that file systems allow.
const LONGEST: usize = 200;
/// Ours, compressed and encrypted or not; RKE's; and what `age` makes of any file. The longer come first.
const ENDINGS: [&str; 7] = [".db.zst.age", ".db.age", ".zip.age", ".db.zst", ".db", ".zip", ".age"];

/// Safe as one part of a path or of an object's key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl Name {
    /// Such as `before-restore-20260102T030405Z`. What can't be in a name is left out of `prefix`.
    pub fn timed(prefix: &str, time: Timestamp) -> Self {
        let words = prefix.split(|it: char| !it.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        let prefix: String = words.flat_map(|word| word.chars().chain(['-'])).take(LONGEST / 2).collect();
        Self(format!("{prefix}{}", time.strftime("%Y%m%dT%H%M%SZ")))
    }

    /// The name of the snapshot in a file, if the file has one of the usual endings.
    pub fn of_file(file: &str) -> Option<Self> {
        ENDINGS.iter().find_map(|ending| file.strip_suffix(ending))?.parse().ok()
    }

    /// Every file that may hold the snapshot. RKE's oldest have no ending.
    pub fn files(&self) -> Vec<String> {
        ENDINGS.iter().chain(&[""]).map(|ending| format!("{self}{ending}")).collect()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() || text.len() > LONGEST {
            Err("a snapshot's name has 1 to 200 bytes")
        } else if text.contains(['/', '\\']) || text.contains("..") || text.contains(char::is_control) {
            Err("a snapshot's name has no slash, `..` or control character")
        } else if text.starts_with('.') || text.trim() != text {
            Err("a snapshot's name doesn't start with a dot, or start or end with a space")
        } else {
            Ok(Self(text.to_owned()))
        }
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
