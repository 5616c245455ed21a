//! The state folder's CA and certificates, at one moment.

use std::collections::{BTreeMap, BTreeSet};

use quorate_adapters::pki::{self, Authority, Finished, MemberLeaves, Pair, Signer};
use quorate_adapters::util::to_versioned;
use quorate_core::model::{
    Address, Age, CaPhase, Certificates, Code, Diagnostic, Inventory, KeyKind, Node, Pki, ROOT, Secret,
};
use serde::{Deserialize, Serialize};

use super::journal::Held;
use super::{
    ADMIN, ADMIN_KEY, CA, CA_KEY, Credentials, FINISHED, LEDGER, NEXT_CA_KEY, NEXT_FINISHED, OLD_CA_KEY, RESTORE_HINT,
    StateFolder,
};

pub(super) const FORMAT: u32 = 1;

/// What the certificates' own files don't say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub rotation: Option<Rotation>,
    /// The digests of bundles that members once trusted. A host that was away may still have one.
    pub retired: BTreeSet<String>,
    /// The last certificate that each client was given.
    pub clients: BTreeMap<String, String>,
    /// The certificates above a CA of the operator's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub chain: String,
    #[serde(default)]
    pub leaf_key: KeyKind,
    /// Smaller bundles that members had when the state was rebuilt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<String>,
    /// A certificate in which the CA before the last rotation names its successor. Its key was thrown away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endorsement: Option<String>,
}

impl Ledger {
    pub fn text(&self) -> String {
        to_versioned(FORMAT, self)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Rotation {
    pub phase: CaPhase,
    pub old: String,
    pub new: String,
    /// Whether it was given up, so that the two have changed places.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_aborted: bool,
}

impl Rotation {
    /// Another order would have another digest, and restart the members.
    pub fn both(&self) -> String {
        let (first, second) = if self.is_aborted { (&self.new, &self.old) } else { (&self.old, &self.new) };
        pki::bundle([first.as_str(), second])
    }
}

#[derive(Clone, Debug)]
pub struct Keys {
    pub credentials: Credentials,
    pub(super) ledger: Ledger,
    pub(super) inventory: Inventory,
    signer: Option<Signer>,
    next_signer: Option<Signer>,
    old_key: Option<Secret>,
    /// Whether the signer is one that the run was given, and that the folder has yet to take.
    has_news: bool,
    folder: StateFolder,
}

impl StateFolder {
    pub fn keys(&self) -> Result<Keys, Diagnostic> {
        self.keys_in(&self.hold_for_reading()?)
    }

    pub fn credentials(&self) -> Result<Credentials, Diagnostic> {
        Ok(self.keys()?.credentials)
    }

    pub(super) fn keys_in(&self, held: &Held) -> Result<Keys, Diagnostic> {
        let require = |name| held.read(name)?.ok_or_else(|| self.missing(name));
        let (ca_cert, admin) = (require(CA)?, Pair { cert: require(ADMIN)?, key: Secret::new(require(ADMIN_KEY)?) });
        // A clone that can't open its sealed file has no admin of its own.
        let is_sound = self.is_unsaved() || pki::names_if_sound(&admin, &ca_cert).is_some();
        let trust = pki::fingerprint(&ca_cert).filter(|_| is_sound);
        let trust = trust.ok_or_else(|| {
            let message = format!("{CA}, {ADMIN} and {ADMIN_KEY} in {} don't belong together", self.path().display());
            Diagnostic::new(Code::State, message).hint("put them back from a backup of the state folder")
        })?;
        let ledger = held.read(LEDGER)?.map(|text| self.parse::<Ledger>(LEDGER, FORMAT, &text)).transpose()?;
        let ledger = ledger.unwrap_or_default();
        let expected = ledger.rotation.as_ref().map(|rotation| match rotation.phase {
            CaPhase::Dropping => rotation.new.clone(),
            _ => rotation.both(),
        });
        if expected.is_some_and(|bundle| pki::fingerprint(&bundle).as_ref() != Some(&trust)) {
            let message = format!("{CA} and {LEDGER} in {} are from different times", self.path().display());
            return Err(Diagnostic::new(Code::State, message).hint("put the whole folder back from one backup"));
        }
        let signer = |finished, key| match held.read(finished)? {
            Some(text) => Ok::<_, Diagnostic>(Some(Signer::Finished(self.parse(finished, FORMAT, &text)?))),
            None => Ok(held.read(key)?.map(|key| Signer::Key { key: Secret::new(key), chain: ledger.chain.clone() })),
        };
        let (signer, next_signer) = (signer(FINISHED, CA_KEY)?, signer(NEXT_FINISHED, NEXT_CA_KEY)?);
        let credentials = Credentials { ca_cert, trust, admin };
        let inventory = self.inventory_in(held, &ledger.clients)?;
        let old_key = held.read(OLD_CA_KEY)?.map(Secret::new);
        Ok(Keys { credentials, ledger, inventory, signer, next_signer, old_key, has_news: false, folder: self.clone() })
    }

    pub(super) fn missing(&self, name: &str) -> Diagnostic {
        self.why_no_keys().unwrap_or_else(|| {
            Diagnostic::new(Code::State, format!("{} is missing", self.path().join(name).display())).hint(RESTORE_HINT)
        })
    }
}

impl Keys {
    /// The keys that a folder would have with this authority.
    pub fn in_memory(folder: &StateFolder, authority: &Authority, wishes: &Certificates) -> Result<Self, Diagnostic> {
        let (ca_cert, admin) = (authority.trust.clone(), authority.admin(wishes.leaf_lifetime)?);
        Ok(Self {
            credentials: Credentials { trust: pki::fingerprint(&ca_cert).unwrap_or_default(), ca_cert, admin },
            ledger: Ledger { former: authority.former.clone(), leaf_key: authority.kind, ..Ledger::default() },
            inventory: Inventory::default(),
            signer: Some(authority.signer.clone()),
            next_signer: None,
            old_key: None,
            has_news: false,
            folder: folder.clone(),
        })
    }

    /// The keys once they have taken what a run was given, if that is of the CA that signs and adds anything.
    pub fn with(mut self, given: Option<&Authority>) -> Self {
        let Some(given) = given.filter(|given| pki::is_within(&given.trust, self.issuer_cert())) else { return self };
        let signer = match (&given.signer, &self.signer) {
            (Signer::Key { .. }, Some(Signer::Key { .. })) => return self,
            (Signer::Finished(new), Some(Signer::Finished(old))) => {
                // A member that the file has dropped needs its own until it has left.
                let mut all = Finished { members: old.members.clone(), ..new.clone() };
                all.members.extend(new.members.clone());
                if all == *old {
                    return self;
                }
                Signer::Finished(all)
            }
            (new, _) => new.clone(),
        };
        if matches!(signer, Signer::Finished(_)) {
            self.ledger.leaf_key = given.kind;
        }
        Self { signer: Some(signer), has_news: true, ..self }
    }

    /// Whether members trust all of these CAs, or soon will.
    pub fn trusts(&self, authority: &Authority) -> bool {
        pki::is_within(&authority.trust, &self.credentials.ca_cert)
    }

    pub fn leaf_kind(&self) -> KeyKind {
        self.ledger.leaf_key
    }

    /// The present one, and that of a rotation's new CA.
    pub(super) fn signers(&self) -> impl Iterator<Item = &Signer> {
        self.signer.iter().chain(&self.next_signer)
    }

    /// The members' certificates, if Quorate can't issue them.
    pub fn finished(&self) -> Option<&Finished> {
        match &self.signer {
            Some(Signer::Finished(finished)) => Some(finished),
            _ => None,
        }
    }

    /// The finished certificates of the member at a peer address. `None` if Quorate issues its own.
    pub fn finished_for(&self, address: &Address) -> Result<Option<&MemberLeaves>, Diagnostic> {
        let Some(finished) = self.finished() else { return Ok(None) };
        match finished.members.get(address) {
            Some(leaves) if self.is_revoked(&leaves.server.cert) || self.is_revoked(&leaves.peer.cert) => {
                Err(Diagnostic::no_ca_key()
                    .cause(format!("the certificate for {address} was revoked when its host left")))
            }
            Some(leaves) if [&leaves.server, &leaves.peer].iter().all(|it| pki::seconds_left(&it.cert) > 0) => {
                Ok(Some(leaves))
            }
            Some(_) => Err(Diagnostic::no_ca_key().cause(format!("the certificate for {address} has expired"))),
            None => Err(Diagnostic::no_ca_key().cause(format!("there is none for {address}"))),
        }
    }

    pub fn phase(&self) -> Option<CaPhase> {
        self.ledger.rotation.as_ref().map(|rotation| rotation.phase)
    }

    pub fn is_aborted(&self) -> bool {
        self.ledger.rotation.as_ref().is_some_and(|rotation| rotation.is_aborted)
    }

    /// What signed before a rotation, if it still could.
    pub(super) fn old_authority(&self) -> Option<Authority> {
        let rotation = self.ledger.rotation.as_ref()?;
        let signer = if rotation.phase < CaPhase::Reissuing {
            self.signer.clone()?
        } else {
            Signer::Key { key: self.old_key.clone()?, chain: self.ledger.chain.clone() }
        };
        let authority = Authority { trust: rotation.old.clone(), signer, kind: self.leaf_kind(), former: Vec::new() };
        (pki::seconds_left(&rotation.old) > 0).then_some(authority)
    }

    /// The CA that a rotation replaces.
    pub fn old_ca(&self) -> Option<&str> {
        self.ledger.rotation.as_ref().map(|rotation| rotation.old.as_str())
    }

    /// Whether a rotation is under way, and its new CA didn't sign this certificate.
    pub fn is_of_old_ca(&self, cert: &str) -> bool {
        self.ledger.rotation.as_ref().is_some_and(|rotation| pki::signer(cert, &rotation.new).is_none())
    }

    pub(super) fn issuer_cert(&self) -> &str {
        match &self.ledger.rotation {
            Some(rotation) if rotation.phase < CaPhase::Reissuing => &rotation.old,
            Some(rotation) => &rotation.new,
            None => &self.credentials.ca_cert,
        }
    }

    /// The signer that was read from a file, unless that is missing or holds no whole key.
    fn whole(&self, signer: Option<&Signer>, file: &str) -> Result<Signer, Diagnostic> {
        match signer.ok_or_else(|| self.folder.missing(file))? {
            Signer::Key { key, .. } if pki::key_kind(key).is_none() => {
                let message = format!("{} is cut short or damaged", self.folder.path().join(file).display());
                Err(Diagnostic::new(Code::State, message).hint(RESTORE_HINT))
            }
            signer => Ok(signer.clone()),
        }
    }

    /// How near a leaf is to its renewal.
    pub fn age(&self, cert: &str, lifetime: quorate_core::model::Lifetime) -> Age {
        let ca = pki::signer(cert, &self.credentials.ca_cert).unwrap_or_default();
        pki::age(cert, &pki::lineage(ca, &self.ledger.chain), lifetime)
    }

    /// What the members' leaves come from.
    pub fn authority(&self) -> Result<Authority, Diagnostic> {
        let signer = self.whole(self.signer.as_ref(), CA_KEY)?;
        Ok(Authority { trust: self.issuer_cert().to_owned(), signer, kind: self.leaf_kind(), former: Vec::new() })
    }

    /// The CA that signs the members' leaves, with its key. Only issuing needs that.
    pub fn issuer(&self) -> Result<Pair, Diagnostic> {
        self.authority()?.issuer()
    }

    /// What a rotation leads to, while the old CA still signs.
    pub(super) fn next_authority(&self) -> Result<Option<Authority>, Diagnostic> {
        let Some(rotation) = self.ledger.rotation.as_ref().filter(|it| it.phase < CaPhase::Reissuing) else {
            return Ok(None);
        };
        let signer = self.whole(self.next_signer.as_ref(), NEXT_CA_KEY)?;
        Ok(Some(Authority { trust: rotation.new.clone(), signer, kind: self.leaf_kind(), former: Vec::new() }))
    }

    /// Each bundle that a working member's container may name, by its digest.
    pub fn bundles(&self) -> BTreeMap<String, String> {
        let earlier = self.ledger.rotation.iter().flat_map(|rotation| [rotation.old.clone(), rotation.both()]);
        let first = self.ledger.rotation.iter().filter(|it| it.is_aborted).map(|rotation| rotation.new.clone());
        let earlier = earlier
            .chain(first)
            .chain(self.ledger.former.iter().cloned())
            .filter_map(|bundle| Some((pki::fingerprint(&bundle)?, bundle)));
        let Credentials { ca_cert, trust, .. } = &self.credentials;
        earlier
            .filter(|(digest, _)| !self.ledger.retired.contains(digest))
            .chain([(trust.clone(), ca_cert.clone())])
            .collect()
    }

    /// What the planner needs to know, for a file with these nodes.
    pub fn standing_for(&self, wishes: &Certificates, nodes: &[Node]) -> Pki {
        Pki {
            needed_serials: self.needed_serials(nodes),
            lacks_peer_name: self.lack_peer_name(nodes),
            lacks_root_name: !pki::has_common_name(&self.credentials.admin.cert, ROOT),
            now: jiff::Timestamp::now().as_second(),
            ..self.version_info(wishes)
        }
    }

    /// The part of that which depends on no node.
    pub fn version_info(&self, wishes: &Certificates) -> Pki {
        let Credentials { trust, admin, .. } = &self.credentials;
        let (is_finished, age) = (self.finished().is_some(), self.age(&admin.cert, wishes.leaf_lifetime));
        Pki {
            has_expired: pki::seconds_left(pki::signer(&admin.cert, self.issuer_cert()).unwrap_or(self.issuer_cert()))
                <= 0,
            admin: if is_finished && age == Age::Due { Age::Fresh } else { age },
            is_finished,
            has_news: self.has_news,
            phase: self.phase(),
            is_aborted: self.is_aborted(),
            can_abort: self.old_authority().is_some(),
            earlier: self.bundles().into_keys().filter(|digest| digest != trust).collect(),
            retired: self.ledger.retired.iter().filter(|digest| *digest != trust).cloned().collect(),
            clients_of_old_ca: self.clients_of_old_ca(),
            inventory: self.inventory.clone(),
            ..Pki::default()
        }
    }
}
