//! The state folder's CA and certificates, at one moment.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::journal::Held;
use super::{ADMIN, ADMIN_KEY, CA, CA_KEY, Credentials, LEDGER, NEXT_CA_KEY, RESTORE_HINT, StateFolder};
use crate::model::{CaPhase, Certificates, Code, Pki, Secret, Trouble};
use crate::pki::{self, Pair};
use crate::util::to_versioned;

const FORMAT: u32 = 1;

/// What the certificates' own files don't say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub rotation: Option<Rotation>,
    /// The digests of bundles that members once trusted. A host that was away may still have one.
    pub retired: BTreeSet<String>,
    /// The last certificate that each client was given.
    pub clients: BTreeMap<String, String>,
}

impl Ledger {
    pub fn text(&self) -> String {
        to_versioned(FORMAT, self)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rotation {
    pub phase: CaPhase,
    pub old: String,
    pub new: String,
}

impl Rotation {
    pub fn both(&self) -> String {
        pki::bundle([self.old.as_str(), &self.new])
    }
}

#[derive(Clone, Debug)]
pub struct Keys {
    pub credentials: Credentials,
    pub(super) ledger: Ledger,
    ca_key: Option<Secret>,
    next_ca_key: Option<Secret>,
    folder: StateFolder,
}

impl StateFolder {
    pub fn keys(&self) -> Result<Keys, Trouble> {
        self.keys_in(&self.hold_for_reading()?)
    }

    pub fn credentials(&self) -> Result<Credentials, Trouble> {
        Ok(self.keys()?.credentials)
    }

    pub(super) fn keys_in(&self, held: &Held) -> Result<Keys, Trouble> {
        let require = |name| held.read(name)?.ok_or_else(|| self.missing(name));
        let (ca_cert, admin) = (require(CA)?, Pair { cert: require(ADMIN)?, key: Secret::new(require(ADMIN_KEY)?) });
        let trust = pki::fingerprint(&ca_cert).filter(|_| pki::names_if_sound(&admin, &ca_cert).is_some());
        let trust = trust.ok_or_else(|| {
            let message = format!("{CA}, {ADMIN} and {ADMIN_KEY} in {} don't belong together", self.path().display());
            Trouble::new(Code::State, message).hint("put them back from a backup of the state folder")
        })?;
        let ledger = held.read(LEDGER)?.map(|text| self.parse::<Ledger>(LEDGER, FORMAT, &text)).transpose()?;
        let ledger = ledger.unwrap_or_default();
        let expected = ledger.rotation.as_ref().map(|rotation| match rotation.phase {
            CaPhase::Dropping => rotation.new.clone(),
            _ => rotation.both(),
        });
        if expected.is_some_and(|bundle| pki::fingerprint(&bundle).as_ref() != Some(&trust)) {
            let message = format!("{CA} and {LEDGER} in {} are from different times", self.path().display());
            return Err(Trouble::new(Code::State, message).hint("put the whole folder back from one backup"));
        }
        Ok(Keys {
            credentials: Credentials { ca_cert, trust, admin },
            ledger,
            ca_key: held.read(CA_KEY)?.map(Secret::new),
            next_ca_key: held.read(NEXT_CA_KEY)?.map(Secret::new),
            folder: self.clone(),
        })
    }

    pub(super) fn missing(&self, name: &str) -> Trouble {
        Trouble::new(Code::State, format!("{} is missing", self.path().join(name).display())).hint(RESTORE_HINT)
    }
}

impl Keys {
    pub fn phase(&self) -> Option<CaPhase> {
        self.ledger.rotation.as_ref().map(|rotation| rotation.phase)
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

    /// The CA that signs the members' leaves, with its key. Only issuing needs that.
    pub fn issuer(&self) -> Result<Pair, Trouble> {
        let key = self.ca_key.clone().ok_or_else(|| self.folder.missing(CA_KEY))?;
        Ok(Pair { cert: self.issuer_cert().to_owned(), key })
    }

    /// The CA that a rotation leads to, while the old one still signs.
    pub(super) fn next_issuer(&self) -> Result<Option<Pair>, Trouble> {
        let Some(rotation) = self.ledger.rotation.as_ref().filter(|it| it.phase < CaPhase::Reissuing) else {
            return Ok(None);
        };
        let key = self.next_ca_key.clone().ok_or_else(|| self.folder.missing(NEXT_CA_KEY))?;
        Ok(Some(Pair { cert: rotation.new.clone(), key }))
    }

    /// Each bundle that a working member's container may name, by its digest.
    pub fn bundles(&self) -> BTreeMap<String, String> {
        let earlier = self.ledger.rotation.iter().flat_map(|rotation| [rotation.old.clone(), rotation.both()]);
        let earlier = earlier.filter_map(|bundle| Some((pki::fingerprint(&bundle)?, bundle)));
        let Credentials { ca_cert, trust, .. } = &self.credentials;
        earlier
            .filter(|(digest, _)| !self.ledger.retired.contains(digest))
            .chain([(trust.clone(), ca_cert.clone())])
            .collect()
    }

    /// What the planner needs to know.
    pub fn standing(&self, wishes: &Certificates) -> Pki {
        let Credentials { trust, admin, .. } = &self.credentials;
        Pki {
            has_expired: pki::seconds_left(self.issuer_cert()) <= 0,
            admin: wishes.leaf_lifetime.age(pki::seconds_left(&admin.cert)),
            phase: self.phase(),
            earlier: self.bundles().into_keys().filter(|digest| digest != trust).collect(),
            retired: self.ledger.retired.iter().filter(|digest| *digest != trust).cloned().collect(),
        }
    }
}
