//! The certificates that a cluster has given out, and which of them are revoked.
//!
//! The state folder and every host have a copy. Entries are only added and a revocation is final, so any copies merge
//! without conflict, and an old state folder can't bring a certificate back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{MemberId, Secret};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    /// By serial number, in hex.
    pub certificates: BTreeMap<String, Certificate>,
}

/// One certificate, as far as revoking it needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// The client's name, or the member's.
    pub name: String,
    /// The members whose host has held it. A client's has none.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub members: BTreeSet<MemberId>,
    /// In seconds since 1970.
    pub expires: i64,
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub revoked: bool,
    /// Whether it names no user, so that its client must log in with a password.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub lacks_common_name: bool,
}

impl Certificate {
    pub fn is_of_client(&self, name: &str) -> bool {
        self.members.is_empty() && self.name == name
    }
}

impl Inventory {
    pub fn add(&mut self, serial: &str, new: &Certificate) {
        if let Some(known) = self.certificates.get_mut(serial) {
            known.members.extend(&new.members);
            known.revoked |= new.revoked;
            known.lacks_common_name |= new.lacks_common_name;
        } else {
            self.certificates.insert(serial.to_owned(), new.clone());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.certificates.iter().for_each(|(serial, certificate)| self.add(serial, certificate));
    }

    /// Whether merging the other would add nothing.
    pub fn includes(&self, other: &Self) -> bool {
        other.certificates.iter().all(|(serial, new)| {
            let known = self.certificates.get(serial);
            known.is_some_and(|known| known.revoked >= new.revoked && known.members.is_superset(&new.members))
        })
    }

    pub fn revoked(&self) -> impl Iterator<Item = (&String, &Certificate)> {
        self.certificates.iter().filter(|(_, certificate)| certificate.revoked)
    }

    pub fn is_revoked(&self, serial: &str) -> bool {
        self.certificates.get(serial).is_some_and(|certificate| certificate.revoked)
    }

    /// Whether the other revokes a certificate that this one doesn't.
    pub fn lacks_revocations_of(&self, other: &Self) -> bool {
        other.revoked().any(|(serial, _)| !self.is_revoked(serial))
    }

    /// Revokes each certificate that fits, given its serial number too.
    pub fn revoke(&mut self, fits: impl Fn(&str, &Certificate) -> bool) {
        for (serial, certificate) in &mut self.certificates {
            certificate.revoked |= fits(serial, certificate);
        }
    }
}

/// What a host's key folder has that the rest of the cluster must share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyFiles {
    /// The host's copy, from which its revocation list was made.
    pub inventory: Inventory,
    /// The certificates that lie there, which an older release put on no list.
    pub leaves: Inventory,
    /// The key that signs etcd's tokens.
    pub token_key: Option<Secret>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inventory(entries: &[(&str, u64, bool)]) -> Inventory {
        let mut all = Inventory::default();
        for (serial, member, revoked) in entries {
            let members = [MemberId(*member)].into();
            all.add(serial, &Certificate { name: "etcd-a".into(), members, revoked: *revoked, ..Default::default() });
        }
        all
    }

    #[test]
    fn copies_merge_alike_in_either_order_and_keep_each_revocation() {
        let (a, b) = (inventory(&[("01", 1, true), ("02", 1, false)]), inventory(&[("01", 2, false), ("03", 2, true)]));
        let (mut ab, mut ba) = (a.clone(), b.clone());
        ab.merge(&b);
        ba.merge(&a);
        assert_eq!(ab, ba);
        assert!(ab.revoked().map(|(serial, _)| serial).eq(["01", "03"]));
        assert_eq!(ab.certificates["01"].members.len(), 2);
        assert!(ab.includes(&a) && ab.includes(&b) && !a.includes(&b) && !b.includes(&a));
        assert!(a.lacks_revocations_of(&b) && !ab.lacks_revocations_of(&b));
    }
}
