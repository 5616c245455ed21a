//! The files beside a host's leaves that all hosts share: the list of certificates, the revocation list that is made from
//! it, and the key for etcd's tokens.
//!
//! etcd refuses every connection while its revocation list is cut short. So these files are part of the set of leaves,
//! and change with the same switch of a symlink.

use std::collections::BTreeSet;

use quorate_adapters::pki;
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Code, Diagnostic, Inventory, KeyFiles, KeyPaths, MemberId, MemberInstance, Secret};

use super::Host;
use super::certs::LEAF_SETS;
use super::key_folder::{KeyFolder, file};
use crate::docker::{Entry, Kind};
use crate::state::{INVENTORY_FORMAT, Keys, token_key};

const INVENTORY: &str = "certificates.json";

impl KeyFolder {
    fn in_use(&self, name: &str) -> String {
        format!("{}/{name}", self.leaf_set())
    }

    /// The host's list of certificates, if it is whole and its revocation list says the same.
    pub(super) fn inventory(&self) -> Result<Option<Inventory>, Diagnostic> {
        let text = self.text(&self.in_use(INVENTORY)).unwrap_or_default();
        let inventory = match from_versioned::<Inventory>(INVENTORY_FORMAT, text.as_bytes()) {
            Ok(inventory) => inventory,
            Err(Unreadable::Damaged(_)) => return Ok(None),
            Err(Unreadable::Newer(format)) => {
                let message = format!("its list of certificates has format {format}");
                return Err(Diagnostic::new(Code::NewerFormat, message).hint("upgrade Quorate"));
            }
        };
        let Some(Kind::File(list)) = self.kind(&self.in_use(KeyPaths::CRL)) else { return Ok(None) };
        let revoked = inventory.revoked().map(|(serial, _)| serial.clone()).collect();
        Ok((pki::revoked_serials(list) == Some(revoked)).then_some(inventory))
    }

    pub(super) fn token_key(&self) -> Option<Secret> {
        token_key(self.text(&self.in_use(KeyPaths::TOKEN_KEY))?)
    }

    /// The certificates of a set, as those of these members.
    ///
    /// A client's certificate that Quorate didn't issue is left out: others may use it too, as RKE's API servers do.
    pub(super) fn list_set(&self, set: &str, name: &str, members: &BTreeSet<MemberId>) -> Inventory {
        let cert = |leaf: &str| self.text(&format!("{set}/{leaf}.pem"));
        let client = cert(KeyPaths::CLIENT).filter(|cert| pki::has_common_name(cert, "root"));
        let mut leaves = Inventory::default();
        for cert in [cert("server"), cert("peer"), client].into_iter().flatten() {
            pki::list(&mut leaves, cert, name, members);
        }
        leaves
    }

    /// The certificates of both sets that are on none of these lists.
    pub(super) fn unlisted(&self, lists: &[&Inventory], name: &str, members: &BTreeSet<MemberId>) -> Inventory {
        let mut leaves = Inventory::default();
        for set in &LEAF_SETS {
            leaves.merge(&self.list_set(set, name, members));
        }
        leaves.certificates.retain(|serial, _| lists.iter().all(|list| !list.certificates.contains_key(serial)));
        leaves
    }

    /// `name` and `member` are of the host's present instance.
    pub(super) fn key_files(&self, keys: &Keys, name: &str, member: Option<MemberId>) -> Result<KeyFiles, Diagnostic> {
        let (inventory, mut leaves) = (self.inventory()?.unwrap_or_default(), Inventory::default());
        if let Some(members) = member.map(|id| BTreeSet::from([id])) {
            leaves = self.unlisted(&[&inventory, keys.inventory()], name, &members);
            // Whoever they were issued for, those in use must not be revoked while this member is listed.
            leaves.merge(&self.list_set(self.leaf_set(), name, &members));
        }
        Ok(KeyFiles { inventory, leaves, token_key: self.token_key() })
    }
}

/// The list of certificates and the revocation list, as files of a set.
pub(super) fn lists(set: &str, inventory: &Inventory, keys: &Keys) -> Result<[Entry; 2], Diagnostic> {
    let crl = pki::revocation_list(inventory, keys.issuer().ok().as_ref())?;
    Ok([
        file(format!("{set}/{INVENTORY}"), &to_versioned(INVENTORY_FORMAT, inventory)),
        Entry { path: format!("{set}/{}", KeyPaths::CRL), kind: Kind::File(crl) },
    ])
}

impl Host {
    /// Adds the state folder's list of certificates to the host's. A running etcd obeys it from its next handshake.
    pub async fn write_inventory(&self, keys: &Keys, instance: &MemberInstance) -> Result<(), Diagnostic> {
        let before = self.key_folder(instance).await?;
        let (old, set) = (format!("{}/", before.leaf_set()), before.spare_set());
        let mut inventory = before.inventory()?.unwrap_or_default();
        inventory.merge(keys.inventory());

        let mut entries = vec![Entry { path: set.to_owned(), kind: Kind::Folder }];
        entries.extend(before.0.iter().filter_map(|Entry { path, kind }| {
            let name = path.strip_prefix(&old).filter(|name| ![INVENTORY, KeyPaths::CRL, ""].contains(name))?;
            Some(Entry { path: format!("{set}/{name}"), kind: kind.clone() })
        }));
        entries.extend(lists(set, &inventory, keys)?);
        self.put(instance, entries).await?;
        self.sync().await?;
        self.put(instance, vec![Entry { path: KeyPaths::LINK.to_owned(), kind: Kind::Link(set.to_owned()) }]).await
    }

    /// The list that the member's container sees, if it is whole. It makes nothing on the host.
    pub async fn stored_inventory(&self, instance: &MemberInstance) -> Option<Inventory> {
        self.stored_keys(instance).await.inventory().ok().flatten()
    }
}
