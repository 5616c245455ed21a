//! The certificates in a host's key folder.
//!
//! New leaves go into the set that isn't in use, and a symlink is switched once they have been read back. A bundle is
//! named by its digest and a sound one is never written over. So an upload that is cut short harms nothing in use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::key_folder::{KeyFolder, SIZE_LIMIT, file};
use super::{Host, split};
use crate::docker::{Entry, Kind};
use crate::model::{Address, Age, KeyPaths, Leaves, Life, Lifetime, Run, Secret, Trouble};
use crate::pki::{self, Facts, MemberLeaves, Pair, Subject};
use crate::state::{Credentials, Keys};
use crate::util::lock;

const LEAF_SETS: [&str; 2] = ["keys-a", "keys-b"];

impl KeyFolder {
    /// The folder that etcd's flags lead to.
    fn leaf_set(&self) -> &str {
        match self.kind(KeyPaths::LINK) {
            Some(Kind::Link(target)) => target,
            _ => KeyPaths::LINK,
        }
    }

    fn leaf(&self, leaf: &str) -> Option<Pair> {
        let file = |ending: &str| self.text(&format!("{}/{leaf}{ending}.pem", self.leaf_set()));
        Some(Pair { cert: file("")?.to_owned(), key: Secret::new(file("-key")?) })
    }

    fn has_bundle(&self, trust: &str) -> bool {
        self.text(&KeyPaths::trust_name(trust)).and_then(pki::fingerprint).as_deref() == Some(trust)
    }

    /// The server certificate's names, if etcd would find all that it needs here under containers that name these bundles.
    pub fn leaves_if_sound(
        &self,
        keys: &Keys,
        trusts: &[String],
        address: &Address,
        lifetime: Lifetime,
    ) -> Option<(BTreeSet<Address>, Leaves)> {
        let Credentials { ca_cert, trust, .. } = &keys.credentials;
        let mut leaves = Leaves { lack_bundle: !self.has_bundle(trust), ..Leaves::default() };
        let needed = known_bundles(keys, trusts);
        if (needed.is_empty() && leaves.lack_bundle) || !needed.keys().all(|trust| self.has_bundle(trust)) {
            return None;
        }
        // Hosts that an earlier Quorate set up have no client's leaf.
        let (own, mut names) = (MemberLeaves { server: self.leaf("server")?, peer: self.leaf("peer")? }, None);
        for leaf in self.leaf(KeyPaths::CLIENT).iter().chain([&own.peer, &own.server]) {
            names = Some(pki::names_if_sound(leaf, ca_cert)?);
            let has_live_ca = pki::seconds_left(pki::signer(&leaf.cert, ca_cert)?) > 0;
            let age = if has_live_ca { lifetime.age(pki::seconds_left(&leaf.cert)) } else { Age::Expired };
            leaves.age = leaves.age.max(age);
            leaves.are_of_old_ca |= keys.is_of_old_ca(&leaf.cert);
        }
        if let Some(finished) = keys.finished().filter(|_| leaves.age != Age::Expired) {
            let is_superseded = finished.members.get(address).is_some_and(|given| *given != own)
                || (!finished.is_admin_borrowed && self.leaf(KeyPaths::CLIENT).is_some_and(|it| it != finished.admin));
            leaves.age = if is_superseded { Age::Due } else { Age::Fresh };
        }
        Some((names?, leaves))
    }
}

/// Those of these bundles that the state folder has.
fn known_bundles(keys: &Keys, trusts: &[String]) -> BTreeMap<String, String> {
    keys.bundles().into_iter().filter(|(trust, _)| trusts.contains(trust)).collect()
}

impl Host {
    /// Issues new leaves and switches the member to them. A running etcd uses them from its next handshake.
    pub async fn write_keys(
        &self,
        (keys, lifetime): (&Keys, Lifetime),
        (member, address): (&str, &Address),
        life: &Life,
        names: &BTreeSet<Address>,
    ) -> Result<(), Trouble> {
        let (root, name) = split(&life.keys_dir);
        let reading = async {
            let folder = self.docker.make_folder(root).await?;
            KeyFolder::read(&folder, name).await.map(|before| (folder, before))
        };
        let (read, addresses) = tokio::join!(reading, self.addresses());
        let (folder, before) = read?;
        let set = LEAF_SETS[usize::from(before.leaf_set() == LEAF_SETS[0])];

        let mut entries = vec![Entry { path: set.to_owned(), kind: Kind::Folder }];
        let issue =
            |names| pki::issue_of_kind(&keys.issuer()?, Subject::User(member), names, lifetime, keys.leaf_kind());
        let all_names = names | &addresses;
        let MemberLeaves { server, peer } = match keys.finished_for(address)? {
            Some(finished) => finished.clone(),
            None => MemberLeaves { server: issue(names)?, peer: issue(&all_names)? },
        };
        let client = keys.authority()?.admin(lifetime)?;
        for (leaf, Pair { cert, key }) in [("server", server), ("peer", peer), (KeyPaths::CLIENT, client)] {
            entries.extend([
                file(format!("{set}/{leaf}.pem"), &cert),
                file(format!("{set}/{leaf}-key.pem"), key.expose()),
            ]);
        }
        let mut containers: Vec<_> = lock(&self.memory).listing.members.values().cloned().collect();
        containers.retain(|container| !container.identity.is_foreign());
        let mut trusts: Vec<_> = containers.iter().map(|container| container.identity.trust.clone()).collect();
        let is_in_use = !containers.is_empty() && before.leaves_if_sound(keys, &trusts, address, lifetime).is_some();
        // A sound bundle may be in use. With no member running, a new owner may need it written again.
        let is_owned = !containers.is_empty() && containers.iter().all(|it| it.identity.life.owner == life.owner);
        let has_new_owner = !is_owned && containers.iter().all(|it| it.run == Run::Stopped);
        trusts.push(keys.credentials.trust.clone());
        for (trust, bundle) in known_bundles(keys, &trusts) {
            if has_new_owner || !before.has_bundle(&trust) {
                entries.push(file(KeyPaths::trust_name(&trust), &bundle));
            }
        }
        if is_in_use {
            // A host that would refuse the others' new leaves keeps its own.
            self.check_clock().1?;
            self.put(&folder, life, entries).await?;
            self.sync().await;
            entries = Vec::new();
        }
        entries.push(Entry { path: KeyPaths::LINK.to_owned(), kind: Kind::Link(set.to_owned()) });
        self.put(&folder, life, entries).await
    }

    pub async fn write_trust(&self, credentials: &Credentials, life: &Life) -> Result<(), Trouble> {
        let (root, name) = split(&life.keys_dir);
        let folder = self.docker.make_folder(root).await?;
        if KeyFolder::read(&folder, name).await?.has_bundle(&credentials.trust) {
            return Ok(());
        }
        self.put(&folder, life, vec![file(KeyPaths::trust_name(&credentials.trust), &credentials.ca_cert)]).await
    }

    /// The server's and the peer's certificates, as the member's container sees their files. It makes nothing on the host.
    pub async fn stored_leaves(&self, life: &Life) -> [Option<Facts>; 2] {
        let reading = async {
            let view = self.docker.member_folder();
            let entries = tokio::time::timeout(Duration::from_secs(10), view.read(&life.keys_dir, SIZE_LIMIT)).await;
            let folder = KeyFolder(entries.ok().and_then(Result::ok).flatten().unwrap_or_default());
            ["server", "peer"].map(|leaf| Facts::of(&folder.leaf(leaf)?.cert))
        };
        self.leaves.get_or_init(|| reading).await.clone()
    }
}
