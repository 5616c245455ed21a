//! Says whether the hosts have a reason to trust the CAs in a sealed file. Anybody can seal a CA of their own.

use std::collections::BTreeSet;
use std::fmt::Display;

use quorate_adapters::pki::{self, Facts, Subject};
use quorate_core::model::{Code, Diagnostic, Lifetime};

use crate::state::{Keys, OWN_CA, StateFolder};

/// No client's name has a space, so no other certificate of the CA says this.
fn successor(cas: &str) -> String {
    format!("successor {}", pki::fingerprint(cas).unwrap_or_default())
}

pub(super) fn older(file: impl Display) -> Diagnostic {
    Diagnostic::new(Code::RetiredCa, format!("{file} is older than a rotation of the CA"))
        .hint("bring it up to date, as with `git pull`")
        .hint("if the later one was never committed, delete it in the clone that rotated the CA, and run `quorate seal` there")
}

impl Keys {
    /// A certificate in which the present CA names the next. `None` without its key.
    pub(in crate::state) fn endorse(&self, next: &str) -> Option<String> {
        Some(pki::issue_client(&self.issuer().ok()?, Subject::Label(&successor(next)), Lifetime::LEAF).ok()?.cert)
    }

    /// The CAs that one of these has named as its successors.
    fn endorsed_by(&self, trusted: &str) -> Option<&str> {
        let (new, endorsement) = (&self.ledger.rotation.as_ref()?.new, self.ledger.endorsement.as_ref()?);
        pki::signer(endorsement, trusted)?;
        Facts::of(endorsement)?.subject.contains(&successor(new)).then_some(new)
    }
}

impl StateFolder {
    /// Fails unless the folder's CAs are the cluster's, or its next ones.
    ///
    /// `on_hosts` has the bundle that each host is to trust, and `retired` the digests that they are done with.
    pub fn check_cas(
        &self,
        file: impl Display,
        (on_hosts, retired): (&[&str], &BTreeSet<String>),
        allow_new_ca: bool,
    ) -> Result<(), Diagnostic> {
        let (keys, own) = (self.keys()?, self.read(OWN_CA)?.unwrap_or_default());
        let (cas, trust) = (&keys.credentials.ca_cert, &keys.credentials.trust);
        if retired.contains(trust) && !pki::blocks(cas).any(|ca| pki::is_within(ca, &own)) {
            return Err(older(file));
        }
        let trusted = pki::bundle(on_hosts.iter().copied());
        let vouched = pki::bundle([trusted.as_str(), &own, keys.endorsed_by(&trusted).unwrap_or_default()]);
        let unknown = pki::blocks(cas).find(|ca| !pki::is_within(ca, &vouched)).filter(|_| !on_hosts.is_empty());
        if let Some(ca) = unknown.filter(|_| !allow_new_ca) {
            let subject = Facts::of(ca).map(|facts| facts.subject).unwrap_or_default();
            return Err(Diagnostic::new(
                Code::UntrustedCa,
                format!("{file} has a CA that the hosts have no reason to trust"),
            )
            .cause(format!("no host has {subject:?}, and their CA hasn't named it as its successor"))
            .hint("if the CA was rotated since, run `git pull`; else see in `git log` who changed the file")
            .hint("if an operator began a rotation without the old CA's key, run `quorate up --allow new-ca`"));
        }
        let bundles = keys.bundles();
        let is_known = |digest: String| bundles.contains_key(&digest) || keys.ledger.retired.contains(&digest);
        if on_hosts.iter().filter_map(|bundle| pki::fingerprint(bundle)).all(is_known) {
            Ok(())
        } else {
            Err(older(file))
        }
    }
}
