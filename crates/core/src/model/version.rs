//! etcd's versions, and what differs between them.

use std::fmt;

/// A minor version, such as 3.5.
pub type Minor = (u32, u32);

/// A release of etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EtcdVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

impl EtcdVersion {
    /// What a new cluster runs when its file names no version.
    pub const DEFAULT: Self = Self::new(3, 6, 15);

    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch }
    }

    /// Reads `3.5.21`, `v3.5.21` or a tag such as `v3.3.10-rancher1`.
    pub fn parse(text: &str) -> Option<Self> {
        let release = text.strip_prefix('v').unwrap_or(text).split(['-', '+', '_']).next()?;
        let mut numbers = release.split('.').map(|number| number.parse().ok());
        let version = Self::new(numbers.next()??, numbers.next()??, numbers.next()??);
        numbers.next().is_none().then_some(version)
    }

    pub fn minor(self) -> Minor {
        (self.major, self.minor)
    }

    /// Older versions ignore the learner field and add a voter.
    pub fn has_learners(self) -> bool {
        self.minor() >= (3, 4)
    }

    /// Older versions add a member only while every voter is connected.
    pub fn adds_with_a_voter_down(self) -> bool {
        match self.minor() {
            (3, 5) => self.patch >= 30,
            (3, 6) => self.patch >= 11,
            minor => minor > (3, 6),
        }
    }
}

impl std::str::FromStr for EtcdVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("not a version such as 3.5.33")
    }
}

super::stored_as_text!(EtcdVersion);

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_tags() {
        assert_eq!(EtcdVersion::parse("v3.3.10-rancher1"), Some(EtcdVersion::new(3, 3, 10)));
        assert_eq!(EtcdVersion::parse("3.5.21-0"), Some(EtcdVersion::new(3, 5, 21)));
        for text in ["latest", "3.5", "3.5.1.2", ""] {
            assert_eq!(EtcdVersion::parse(text), None, "{text}");
        }
    }
}
