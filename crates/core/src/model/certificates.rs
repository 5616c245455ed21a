//! How long certificates last, and where a cluster's stand.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What the file says of certificates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificates {
    pub ca_lifetime: Lifetime,
    pub leaf_lifetime: Lifetime,
    pub origin: Origin,
}

impl Default for Certificates {
    fn default() -> Self {
        Self { ca_lifetime: Lifetime::CA, leaf_lifetime: Lifetime::LEAF, origin: Origin::Made }
    }
}

/// Where a new CA comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Made,
    /// The operator's CA or intermediate, with which Quorate signs.
    OwnCa {
        cert: PathBuf,
        key: super::SecretSource,
    },
    /// A folder of certificates that are signed already, under RKE's names.
    Finished(PathBuf),
}

/// The kind of key in a member's leaves. Before TLS 1.3, each cipher suite is for one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
#[serde(rename_all = "snake_case")]
pub enum KeyKind {
    #[default]
    Ecdsa,
    Rsa,
}

impl KeyKind {
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// What a new cluster gets.
    pub fn for_settings(settings: &super::Settings) -> Self {
        if Self::Ecdsa.suits(settings) { Self::Ecdsa } else { Self::Rsa }
    }

    pub fn suits(self, settings: &super::Settings) -> bool {
        settings.value("cipher-suites").is_none_or(|suites| suites.contains(&format!("_{}_", self.word())))
    }
}

/// How long a certificate lasts, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime(pub i64);

impl Lifetime {
    pub const DAY: i64 = 24 * 3600;
    const YEAR: i64 = 365 * Self::DAY + Self::DAY / 4;
    pub const CA: Self = Self(10 * Self::YEAR);
    pub const LEAF: Self = Self(5 * Self::YEAR);

    /// The age of a leaf with this much time left. One that has just been given this lifetime is never due.
    pub fn age(self, seconds_left: i64) -> Age {
        match seconds_left {
            ..=0 => Age::Expired,
            left if left <= self.0 / 2 => Age::Due,
            _ => Age::Fresh,
        }
    }
}

impl FromStr for Lifetime {
    type Err = &'static str;

    /// There is no `m`: whoever meant months and got minutes would lose the cluster.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let units = [('y', Self::YEAR), ('d', Self::DAY), ('h', 3600), ('s', 1)];
        let seconds = units
            .into_iter()
            .find_map(|(unit, length)| Some(i64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * length));
        let seconds = seconds.filter(|seconds| (5..=100 * Self::YEAR).contains(seconds));
        seconds.map(Self).ok_or("give a whole number of y, d, h or s, from 5s to 100y, such as 2y or 90d")
    }
}

/// How near a certificate is to its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    #[default]
    Fresh,
    /// It is time to renew it.
    Due,
    Expired,
}

/// What is known of a host's sound set of keys, besides its names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Leaves {
    /// That of the oldest. A leaf expires with its CA.
    pub age: Age,
    /// Whether the CA that a rotation replaces signed them.
    pub are_of_old_ca: bool,
    /// Whether the host lacks the bundle that a new container would name.
    pub lack_bundle: bool,
    /// Whether the peer's leaf has another common name than [`PEER_NAME`](super::PEER_NAME).
    pub lack_peer_name: bool,
    /// Whether the revocation list, or the key for tokens, is missing or cut short.
    pub lack_crl: bool,
}

/// Where the state folder's certificates stand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a finding of its own")]
pub struct Pki {
    /// Whether the CA that signs the members' leaves has expired.
    pub has_expired: bool,
    pub admin: Age,
    /// Whether the members' certificates were given to Quorate, which has no key to issue others.
    pub is_finished: bool,
    /// Whether the run has certificates, or a key, of this CA that the state folder has yet to take.
    pub has_news: bool,
    pub phase: Option<CaPhase>,
    /// Whether the rotation was given up. Its two CAs have then changed places, and it leads back to the first.
    pub is_aborted: bool,
    /// Whether the CA that a rotation replaces could sign again.
    pub can_abort: bool,
    /// The sealed file, if it is in a git checkout whose last commit lacks these CAs.
    pub uncommitted: Option<String>,
    /// The digests of this rotation's earlier bundles. A member with one of these still works with the rest.
    pub earlier: BTreeSet<String>,
    /// The digests of bundles that are done with. A member with one of these refuses the rest.
    pub retired: BTreeSet<String>,
    /// The clients that the end of the rotation would lock out.
    pub clients_of_old_ca: Vec<String>,
    pub inventory: super::Inventory,
    /// The serial numbers that must never be revoked, since Quorate can't replace their certificates.
    pub needed_serials: BTreeSet<String>,
    /// Whether one of the file's nodes has a finished certificate without [`PEER_NAME`](super::PEER_NAME).
    pub lacks_peer_name: bool,
    /// Whether the admin's certificate has another common name than [`ROOT`](super::ROOT).
    pub lacks_root_name: bool,
    /// When this was found, in seconds since 1970.
    pub now: i64,
}

/// How far the CA's rotation has come. Within a phase, every member accepts every leaf that may be in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
#[serde(rename_all = "snake_case")]
pub enum CaPhase {
    /// Members are restarted to trust both CAs.
    Trusting,
    /// Clients must come to trust both.
    Trusted,
    /// Members get leaves from the new CA.
    Reissuing,
    /// Clients must get theirs.
    Reissued,
    /// Members are restarted to trust only the new CA.
    Dropping,
}

impl CaPhase {
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// Whether it is the clients' turn, so that only the operator can end it.
    pub fn is_pause(self) -> bool {
        matches!(self, Self::Trusted | Self::Reissued)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lifetime_has_one_unit_that_cant_be_mistaken() {
        for (text, seconds) in [("5s", 5), ("12h", 43_200), ("90d", 7_776_000), ("4y", 1461 * Lifetime::DAY)] {
            assert_eq!(text.parse(), Ok(Lifetime(seconds)));
        }
        for text in ["", "90", "6m", "1.5y", "-1d", "0d", "4s", "101y", "d", "1y1d", "4294967295y", "９d"] {
            assert!(text.parse::<Lifetime>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_leaf_is_due_from_half_its_life() {
        let ages = |lifetime: Lifetime, days: [i64; 4]| days.map(|days| lifetime.age(days * Lifetime::DAY));
        let expected = [Age::Fresh, Age::Due, Age::Due, Age::Expired];
        assert_eq!(ages(Lifetime::LEAF, [914, 913, 1, 0]), expected);
        assert_eq!(ages(Lifetime(10 * Lifetime::DAY), [6, 5, 1, -1]), expected);
    }
}
