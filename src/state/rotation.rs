//! Makes the CA, and takes the state folder from one phase of its rotation to the next.

use std::collections::BTreeSet;

use super::keys::{Ledger, Rotation};
use super::{ADMIN, ADMIN_KEY, CA, CA_KEY, Keys, LEDGER, NEXT_CA_KEY, StateFolder};
use crate::model::{CaPhase, Certificates, Code, Trouble};
use crate::pki::{self, Pair, Subject};
use crate::plan::PkiStep;

/// With etcd's own authentication on, the common name is the user.
fn new_admin(ca: &Pair, wishes: &Certificates) -> Result<Pair, Trouble> {
    pki::issue_lasting(ca, Subject::User("root"), &BTreeSet::new(), wishes.leaf_lifetime)
}

/// Its name differs from the old one's, since some clients try only the first CA of a name.
fn next_ca(cluster_name: &str, wishes: &Certificates) -> Result<Pair, Trouble> {
    let name = format!("quorate-ca {:08x} {cluster_name}", crate::util::random() >> 96);
    pki::new_ca_lasting(&name, wishes.ca_lifetime)
}

/// The files that change together.
struct Edit {
    ledger: Ledger,
    files: Vec<(&'static str, Option<String>)>,
}

impl Edit {
    fn write(&mut self, name: &'static str, text: &str) {
        self.files.push((name, Some(text.to_owned())));
    }

    fn renew_admin(&mut self, ca: &Pair, wishes: &Certificates) -> Result<(), Trouble> {
        let admin = new_admin(ca, wishes)?;
        self.write(ADMIN, &admin.cert);
        self.write(ADMIN_KEY, admin.key.expose());
        Ok(())
    }

    fn sign_with(&mut self, ca: &Pair, wishes: &Certificates) -> Result<(), Trouble> {
        self.write(CA_KEY, ca.key.expose());
        self.files.push((NEXT_CA_KEY, None));
        self.renew_admin(ca, wishes)
    }

    /// Ends the use of every bundle but this one.
    fn retire(&mut self, keys: &Keys, kept: &str) {
        self.ledger.retired.extend(keys.bundles().into_keys());
        self.ledger.retired.retain(|digest| pki::fingerprint(kept).as_ref() != Some(digest));
    }

    fn make(&mut self, step: PkiStep, keys: &Keys, cluster_name: &str, wishes: &Certificates) -> Result<(), Trouble> {
        let overtaken =
            || Trouble::new(Code::State, "another run has changed the state folder's CA").hint("run the command again");
        match (step, keys.ledger.rotation.clone()) {
            (PkiStep::RenewAdmin, _) => self.renew_admin(&keys.issuer()?, wishes)?,
            (PkiStep::Enter(CaPhase::Trusting), None) => {
                let next = next_ca(cluster_name, wishes)?;
                let rotation =
                    Rotation { phase: CaPhase::Trusting, old: keys.credentials.ca_cert.clone(), new: next.cert };
                self.write(CA, &rotation.both());
                self.write(NEXT_CA_KEY, next.key.expose());
                self.ledger.rotation = Some(rotation);
            }
            (PkiStep::Enter(phase), Some(rotation)) if phase as u8 == rotation.phase as u8 + 1 => {
                match phase {
                    CaPhase::Reissuing => self.sign_with(&keys.next_issuer()?.ok_or_else(overtaken)?, wishes)?,
                    CaPhase::Dropping => self.write(CA, &rotation.new),
                    _ => {}
                }
                self.ledger.rotation = Some(Rotation { phase, ..rotation });
            }
            (PkiStep::Finish, Some(Rotation { phase: CaPhase::Dropping, new, .. })) => {
                self.retire(keys, &new);
                self.ledger.clients.retain(|_, cert| pki::signer(cert, &new).is_some());
                self.ledger.rotation = None;
            }
            (PkiStep::ReplaceExpired, _) => {
                // Clients may have been given the CA of a rotation that was under way.
                let begun = keys.next_issuer()?.filter(|next| pki::seconds_left(&next.cert) > 0);
                let next = begun.map_or_else(|| next_ca(cluster_name, wishes), Ok)?;
                self.retire(keys, &next.cert);
                self.write(CA, &next.cert);
                self.sign_with(&next, wishes)?;
                let old = keys.issuer_cert().to_owned();
                self.ledger.rotation = Some(Rotation { phase: CaPhase::Dropping, old, new: next.cert });
            }
            (PkiStep::Enter(_) | PkiStep::Finish, _) => return Err(overtaken()),
        }
        // Members that trust both work again as soon as they have new leaves, even if the old CA has expired.
        let both = self.ledger.rotation.as_ref().and_then(|rotation| pki::fingerprint(&rotation.both()));
        self.ledger.retired.retain(|digest| Some(digest) != both.as_ref());
        Ok(())
    }
}

impl StateFolder {
    /// Makes the CA and the admin's certificate. They count only once a state has been saved.
    pub fn make_pki(&self, cluster_name: &str, wishes: &Certificates) -> Result<(), Trouble> {
        let ca = pki::new_ca_lasting(&format!("quorate-ca {cluster_name}"), wishes.ca_lifetime)?;
        let mut edit = Edit { ledger: Ledger::default(), files: vec![(LEDGER, None)] };
        edit.write(CA, &ca.cert);
        edit.sign_with(&ca, wishes)?;
        self.hold()?.commit(edit.files.iter().map(|(name, text)| (*name, text.as_deref())))
    }

    pub fn change_pki(&self, step: PkiStep, cluster_name: &str, wishes: &Certificates) -> Result<(), Trouble> {
        let held = self.hold()?;
        let keys = self.keys_in(&held)?;
        let mut edit = Edit { ledger: keys.ledger.clone(), files: Vec::new() };
        edit.make(step, &keys, cluster_name, wishes)?;
        edit.write(LEDGER, &edit.ledger.text());
        held.commit(edit.files.iter().map(|(name, text)| (*name, text.as_deref())))
    }
}
