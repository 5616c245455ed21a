//! The state folder's copy of the list of certificates, and of the key that signs etcd's tokens.

use std::collections::BTreeSet;

use quorate_adapters::pki::{self, Facts, MemberLeaves, Signer};
use quorate_adapters::util::{random, to_versioned};
use quorate_core::model::{Diagnostic, Inventory, Node, PEER_NAME, Secret};

use super::journal::Held;
use super::{INVENTORY, Keys, StateFolder, TOKEN_KEY};

/// Of the list, in the state folder and on hosts alike.
pub const INVENTORY_FORMAT: u32 = 1;

/// The key in a file's text, unless that was cut short. It is 256 random bits in hex, which etcd takes as they are.
pub fn token_key(text: &str) -> Option<Secret> {
    (text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| Secret::new(text))
}

impl StateFolder {
    /// The stored list, with the clients' last certificates: an older release put those on no list.
    pub(super) fn inventory_in<'c>(
        &self,
        held: &Held,
        clients: impl IntoIterator<Item = (&'c String, &'c String)>,
    ) -> Result<Inventory, Diagnostic> {
        let stored = held.read(INVENTORY)?.map(|text| self.parse::<Inventory>(INVENTORY, INVENTORY_FORMAT, &text));
        let mut inventory = stored.transpose()?.unwrap_or_default();
        clients.into_iter().for_each(|(name, cert)| pki::list(&mut inventory, cert, name, &BTreeSet::new()));
        Ok(inventory)
    }

    /// Adds what the stored list lacks of this one.
    pub fn add_to_inventory(&self, news: &Inventory) -> Result<(), Diagnostic> {
        let held = self.hold()?;
        let mut inventory = self.inventory_in(&held, [])?;
        if inventory.includes(news) {
            return Ok(());
        }
        inventory.merge(news);
        self.write(INVENTORY, &to_versioned(INVENTORY_FORMAT, &inventory))
    }

    /// The key for etcd's tokens: the one that hosts have, else the folder's, else a new one. The folder keeps it.
    pub fn keep_token_key(&self, on_hosts: Option<&Secret>) -> Result<Secret, Diagnostic> {
        let _held = self.hold()?;
        let stored = self.read(TOKEN_KEY)?.and_then(|text| token_key(text.trim()));
        let new = || Secret::new(format!("{:032x}{:032x}", random(), random()));
        let key = on_hosts.or(stored.as_ref()).cloned().unwrap_or_else(new);
        if stored.as_ref() != Some(&key) {
            self.write(TOKEN_KEY, key.expose())?;
        }
        Ok(key)
    }
}

impl Keys {
    pub fn inventory(&self) -> &Inventory {
        &self.inventory
    }

    pub fn is_revoked(&self, cert: &str) -> bool {
        self.inventory.revoked().next().is_some()
            && Facts::of(cert).is_some_and(|facts| self.inventory.is_revoked(&facts.serial))
    }

    /// The finished certificates of these nodes, under the present CA and the next.
    fn finished_of<'k>(&'k self, nodes: &'k [Node]) -> impl Iterator<Item = &'k MemberLeaves> {
        let finished = self.signers().filter_map(|signer| match signer {
            Signer::Finished(finished) => Some(finished),
            Signer::Key { .. } => None,
        });
        finished.flat_map(|finished| nodes.iter().filter_map(|node| finished.members.get(&node.peer_address)))
    }

    /// Whether one of these nodes has a finished certificate that a peer port which demands the peers' name would refuse.
    pub fn lack_peer_name(&self, nodes: &[Node]) -> bool {
        self.finished_of(nodes).any(|leaves| !pki::has_common_name(&leaves.peer.cert, PEER_NAME))
    }

    /// The serial numbers that the cluster can't do without, since Quorate has no way to replace their certificates.
    ///
    /// etcd looks for every certificate of a chain on its list, whoever signed it, so those of CAs count too.
    pub fn needed_serials(&self, nodes: &[Node]) -> BTreeSet<String> {
        let finished = self.finished_of(nodes).flat_map(|leaves| [&leaves.server.cert, &leaves.peer.cert]);
        let all = finished.chain([&self.credentials.admin.cert, &self.credentials.ca_cert, &self.ledger.chain]);
        all.flat_map(|text| pki::blocks(text)).filter_map(|cert| Some(Facts::of(cert)?.serial)).collect()
    }
}
