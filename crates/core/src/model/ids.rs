//! The ids of clusters and members, and the digest that names settings and CAs.

use std::fmt;
use std::str::FromStr;

use sha1::Sha1;
use sha2::{Digest, Sha256};

macro_rules! hex_id {
    ($(#[$doc:meta])* $name:ident, $format:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl FromStr for $name {
            type Err = std::num::ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                u64::from_str_radix(text, 16).map(Self)
            }
        }

        super::stored_as_text!($name);
    };
}

hex_id!(
    /// Quorate's own random id for a cluster, made before any host is touched.
    ClusterId,
    "{:016x}"
);
hex_id!(
    /// etcd's id for a cluster, as etcdctl prints it.
    EtcdClusterId,
    "{:x}"
);
hex_id!(
    /// etcd's id for a member, as etcdctl prints it.
    MemberId,
    "{:x}"
);

impl MemberId {
    /// The id that etcd gives a founding member. Knowing it early lets a record name its member from the start.
    pub fn of_founder(peer_url: &str, token: &str) -> Self {
        let sum = Sha1::digest(format!("{peer_url}{token}"));
        Self(sum.iter().take(8).fold(0, |id, byte| id << 8 | u64::from(*byte)))
    }
}

/// The first 128 bits of a SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_founder_gets_the_id_that_etcd_gives_it() {
        // What an etcd started with no flags calls itself.
        assert_eq!(MemberId::of_founder("http://localhost:2380", "etcd-cluster").to_string(), "8e9e05c52164694d");
    }
}
