//! The certificates in a host's key folder.
//!
//! New leaves go into the set that isn't in use, and a symlink is switched once they have been read back. A bundle is
//! named by its digest and a sound one is never written over. So an upload that is cut short harms nothing in use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use quorate_adapters::pki::Credentials;
use quorate_adapters::pki::{self, Facts, MemberLeaves, Pair, Subject};
use quorate_adapters::util::lock;
use quorate_core::model::{
    Address, Age, Diagnostic, Identity, Intent, KeyPaths, Leaves, Lifetime, MemberId, MemberInstance, PEER_NAME,
    Record, Run, Secret,
};

use super::key_folder::{KeyFolder, SIZE_LIMIT, file};
use super::{Host, inventory, split};
use crate::docker::{Entry, Kind};
use crate::state::{Keys, StateFolder};

pub(super) const LEAF_SETS: [&str; 2] = ["keys-a", "keys-b"];

impl KeyFolder {
    /// The folder that etcd's flags lead to.
    pub(super) fn leaf_set(&self) -> &str {
        match self.kind(KeyPaths::LINK) {
            Some(Kind::Link(target)) => target,
            _ => KeyPaths::LINK,
        }
    }

    /// The one that may be written.
    pub(super) fn spare_set(&self) -> &'static str {
        LEAF_SETS[usize::from(self.leaf_set() == LEAF_SETS[0])]
    }

    /// The members that may come to run on this folder's leaves, by its record. A restore that is undone brings one back.
    fn members(&self) -> BTreeSet<MemberId> {
        let Ok(Some(record)) = self.record() else { return BTreeSet::new() };
        let before = match &record.intent {
            Some(Intent::Restore { before: Some(before), .. }) => Some(before.instance.member_id),
            _ => None,
        };
        before.into_iter().chain([record.instance.member_id]).collect()
    }

    pub(super) fn leaf(&self, leaf: &str) -> Option<Pair> {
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
        let client = self.leaf(KeyPaths::CLIENT)?;
        let (own, mut names) = (MemberLeaves { server: self.leaf("server")?, peer: self.leaf("peer")? }, None);
        for leaf in [&client, &own.peer, &own.server] {
            names = Some(pki::names_if_sound(leaf, ca_cert).filter(|_| !keys.is_revoked(&leaf.cert))?);
            let has_live_ca = pki::seconds_left(pki::signer(&leaf.cert, ca_cert)?) > 0;
            let age = if has_live_ca { keys.age(&leaf.cert, lifetime) } else { Age::Expired };
            leaves.age = leaves.age.max(age);
            leaves.are_of_old_ca |= keys.is_of_old_ca(&leaf.cert);
        }
        leaves.lack_peer_name = !pki::has_common_name(&own.peer.cert, PEER_NAME);
        leaves.lack_crl = !matches!(self.inventory(), Ok(Some(_))) || self.token_key().is_none();
        if let Some(finished) = keys.finished().filter(|_| leaves.age != Age::Expired) {
            let is_superseded = finished.members.get(address).is_some_and(|given| *given != own)
                || (!finished.is_admin_borrowed && client != finished.admin);
            leaves.age = if is_superseded { Age::Due } else { Age::Fresh };
        }
        Some((names?, leaves))
    }
}

/// Those of these bundles that the state folder has.
fn known_bundles(keys: &Keys, trusts: &[String]) -> BTreeMap<String, String> {
    keys.bundles().into_iter().filter(|(trust, _)| trusts.contains(trust)).collect()
}

/// What new leaves are made with.
#[derive(Clone, Copy)]
pub struct Issuing<'a> {
    /// Lists them before they leave this machine.
    pub folder: &'a StateFolder,
    pub keys: &'a Keys,
    pub lifetime: Lifetime,
    pub token_key: &'a Secret,
}

impl Host {
    /// Issues new leaves and switches the member to them. A running etcd uses them from its next handshake.
    ///
    /// A record, with who changes it, goes up ahead of them.
    pub async fn write_keys(
        &self,
        Issuing { folder: state_folder, keys, lifetime, token_key }: Issuing<'_>,
        (member, address): (&str, &Address),
        instance: &MemberInstance,
        names: &BTreeSet<Address>,
        record: Option<(&Record, &str)>,
    ) -> Result<(), Diagnostic> {
        let (before, addresses) = tokio::join!(self.key_folder(instance), self.addresses());
        let mut before = before?;
        let record = record.map(|(record, changed_by)| before.add_record(record, changed_by)).transpose()?;
        let set = before.spare_set();
        let mut containers: Vec<_> = lock(&self.memory).listing.members.values().cloned().collect();
        let mut members = before.members();
        members.extend(
            containers.iter().map(|container| container.identity.instance.member_id).chain([instance.member_id]),
        );
        containers.retain(|container| !container.identity.is_foreign());

        let mut entries: Vec<_> =
            record.into_iter().chain([Entry { path: set.to_owned(), kind: Kind::Folder }]).collect();
        let issue =
            |name, names| pki::issue_of_kind(&keys.issuer()?, Subject::User(name), names, lifetime, keys.leaf_kind());
        let all_names = names | &addresses;
        let MemberLeaves { server, peer } = match keys.finished_for(address)? {
            Some(finished) => finished.clone(),
            None => MemberLeaves { server: issue(member, names)?, peer: issue(PEER_NAME, &all_names)? },
        };
        if containers.iter().any(|it| it.identity.has_peer_name) && !pki::has_common_name(&peer.cert, PEER_NAME) {
            return Err(Diagnostic::no_peer_name());
        }
        let client = keys.authority()?.admin(lifetime)?;
        for (leaf, Pair { cert, key }) in [("server", server), ("peer", peer), (KeyPaths::CLIENT, client)] {
            entries.extend([
                file(format!("{set}/{leaf}.pem"), &cert),
                file(format!("{set}/{leaf}-key.pem"), key.expose()),
            ]);
        }
        let mut listed = before.inventory()?.unwrap_or_default();
        listed.merge(keys.inventory());
        listed.merge(&before.unlisted(&[&listed], member, &members));
        listed.merge(&KeyFolder(entries.clone()).list_set(set, member, &members));
        state_folder.add_to_inventory(&listed)?;
        // Hosts that get their keys side by side have listed theirs by the time that this returns, which saves each a
        // second upload.
        self.docker.make_folder(split(&instance.keys_dir).0).await?;
        listed.merge(state_folder.keys()?.inventory());
        entries.extend(inventory::lists(set, &listed, keys)?);
        entries.push(file(format!("{set}/{}", KeyPaths::TOKEN_KEY), token_key.expose()));

        let mut trusts: Vec<_> = containers.iter().map(|container| container.identity.trust.clone()).collect();
        let is_in_use = !containers.is_empty() && before.leaves_if_sound(keys, &trusts, address, lifetime).is_some();
        // A sound bundle may be in use. With no member running, a new owner may need it written again.
        let is_owned =
            !containers.is_empty() && containers.iter().all(|it| it.identity.instance.owner == instance.owner);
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
            self.put(instance, entries).await?;
            self.sync().await?;
            entries = Vec::new();
        }
        entries.push(Entry { path: KeyPaths::LINK.to_owned(), kind: Kind::Link(set.to_owned()) });
        self.put(instance, entries).await
    }

    pub async fn write_trust(&self, credentials: &Credentials, instance: &MemberInstance) -> Result<(), Diagnostic> {
        if self.key_folder(instance).await?.has_bundle(&credentials.trust) {
            return Ok(());
        }
        self.put(instance, vec![file(KeyPaths::trust_name(&credentials.trust), &credentials.ca_cert)]).await
    }

    /// The key folder as the member's container sees it. It makes nothing on the host.
    pub(super) async fn read_through_member(&self, instance: &MemberInstance) -> KeyFolder {
        let view = self.docker.member_folder();
        let entries = tokio::time::timeout(Duration::from_secs(10), view.read(&instance.keys_dir, SIZE_LIMIT)).await;
        KeyFolder(entries.ok().and_then(Result::ok).flatten().unwrap_or_default())
    }

    /// The same, read once, for commands that change nothing.
    pub(super) async fn stored_keys(&self, instance: &MemberInstance) -> &KeyFolder {
        self.stored_keys.get_or_init(|| self.read_through_member(instance)).await
    }

    /// The server's and the peer's certificates, as the member's container sees their files.
    pub async fn stored_leaves(&self, instance: &MemberInstance) -> [Option<Facts>; 2] {
        let folder = self.stored_keys(instance).await;
        ["server", "peer"].map(|leaf| Facts::of(&folder.leaf(leaf)?.cert))
    }

    /// What the member's peer port accepts. One that demands the peers' name refuses the admin, so this takes its own leaf.
    pub async fn peer_credentials(&self, identity: &Identity, credentials: &Credentials) -> Credentials {
        let own =
            if identity.has_peer_name { self.read_through_member(&identity.instance).await.leaf("peer") } else { None };
        Credentials { admin: own.unwrap_or_else(|| credentials.admin.clone()), ..credentials.clone() }
    }
}
