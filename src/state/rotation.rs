//! Makes the CA, and takes the state folder from one phase of its rotation to the next.

use quorate_adapters::pki::{self, Authority, Signer};
use quorate_adapters::util::to_versioned;
use quorate_core::model::{CaPhase, Code, Diagnostic, KeyKind, Spec};
use quorate_core::planner::PkiStep;

use super::keys::{FORMAT, Ledger, Rotation};
use super::{
    ADMIN, ADMIN_KEY, CA, CA_KEY, FINISHED, INVENTORY, Keys, LEDGER, NEXT_CA_KEY, NEXT_FINISHED, OLD_CA_KEY, OWN_CA,
    StateFolder, TOKEN_KEY,
};

/// The files that change together.
struct Edit<'a> {
    spec: &'a Spec,
    ledger: Ledger,
    files: Vec<(&'static str, Option<String>)>,
}

impl Edit<'_> {
    fn write(&mut self, name: &'static str, text: &str) {
        self.files.push((name, Some(text.to_owned())));
    }

    /// A later entry for a file wins.
    fn store(&mut self, signer: &Signer, (key_file, finished_file): (&'static str, &'static str)) {
        match signer {
            Signer::Key { key, chain } => {
                let new = pki::bundle(pki::blocks(chain).filter(|ca| !pki::is_within(ca, &self.ledger.chain)));
                self.ledger.chain.push_str(&new);
                self.write(key_file, key.expose());
                self.files.push((finished_file, None));
            }
            Signer::Finished(finished) => self.write(finished_file, &to_versioned(FORMAT, finished)),
        }
    }

    fn renew_admin(&mut self, authority: &Authority) -> Result<(), Diagnostic> {
        let admin = authority.admin(self.spec.certificates.leaf_lifetime)?;
        if let Signer::Finished(finished) = &authority.signer {
            self.ledger.leaf_key = finished.kind();
        }
        self.write(ADMIN, &admin.cert);
        self.write(ADMIN_KEY, admin.key.expose());
        Ok(())
    }

    /// Puts an authority in the place of another CA's.
    fn sign_with(&mut self, authority: &Authority) -> Result<(), Diagnostic> {
        self.files.extend([CA_KEY, NEXT_CA_KEY, NEXT_FINISHED, OLD_CA_KEY].map(|name| (name, None)));
        self.store(&authority.signer, (CA_KEY, FINISHED));
        self.renew_admin(authority)
    }

    /// Ends the use of every bundle but this one.
    fn retire(&mut self, keys: &Keys, kept: &str) {
        self.ledger.retired.extend(keys.bundles().into_keys());
        self.ledger.retired.retain(|digest| pki::fingerprint(kept).as_ref() != Some(digest));
        self.ledger.former.clear();
    }

    /// Lets other clones, and this folder, tell the new CA from one that somebody has slipped into the sealed file.
    fn endorse(&mut self, keys: &Keys, next: &Authority) {
        if !self.spec.operators.is_empty() {
            self.ledger.endorsement = keys.endorse(&next.trust);
            self.write(OWN_CA, &next.trust);
        }
    }

    /// The one that was given, else a new one. Its name differs from the old one's, since some clients try only the
    /// first CA of a name.
    fn next(&self, keys: &Keys, given: Option<&Authority>) -> Result<Authority, Diagnostic> {
        if let Some(given) = given.filter(|given| !keys.trusts(given)) {
            return Ok(given.clone());
        }
        let name = format!("quorate-ca {:08x} {}", quorate_adapters::util::random() >> 96, self.spec.name);
        Ok(Authority::of_key(pki::new_ca_lasting(&name, self.spec.certificates.ca_lifetime)?, keys.leaf_kind()))
    }

    fn make(&mut self, step: PkiStep, keys: &Keys, given: Option<&Authority>) -> Result<(), Diagnostic> {
        let overtaken = || {
            Diagnostic::new(Code::State, "another run has changed the state folder's CA").hint("run the command again")
        };
        match (step, keys.ledger.rotation.clone()) {
            (PkiStep::RenewAdmin, _) if keys.finished().is_some() => return Err(Diagnostic::no_ca_key()),
            (PkiStep::RenewAdmin, _) => self.renew_admin(&keys.authority()?)?,
            (PkiStep::Import, _) => {
                let authority = keys.clone().with(given).authority()?;
                self.store(&authority.signer, (CA_KEY, FINISHED));
                self.renew_admin(&authority)?;
            }
            (PkiStep::Enter(CaPhase::Trusting), None) => {
                let next = self.next(keys, given)?;
                self.endorse(keys, &next);
                let old = keys.credentials.ca_cert.clone();
                let rotation = Rotation { phase: CaPhase::Trusting, old, new: next.trust, is_aborted: false };
                self.write(CA, &rotation.both());
                self.store(&next.signer, (NEXT_CA_KEY, NEXT_FINISHED));
                self.ledger.rotation = Some(rotation);
            }
            (PkiStep::Enter(phase), Some(rotation)) if phase as u8 == rotation.phase as u8 + 1 => {
                match phase {
                    CaPhase::Trusted => self.files.push((OWN_CA, None)),
                    CaPhase::Reissuing => {
                        self.sign_with(&keys.next_authority()?.ok_or_else(overtaken)?)?;
                        self.files.push((OLD_CA_KEY, keys.issuer().ok().map(|ca| ca.key.expose().to_owned())));
                    }
                    CaPhase::Dropping => {
                        self.write(CA, &rotation.new);
                        self.files.push((OLD_CA_KEY, None));
                    }
                    _ => {}
                }
                self.ledger.rotation = Some(Rotation { phase, ..rotation });
            }
            (PkiStep::Abort(phase), Some(Rotation { old, new, is_aborted: false, .. })) => {
                self.sign_with(&keys.old_authority().ok_or_else(overtaken)?)?;
                if phase == CaPhase::Dropping {
                    self.write(CA, &old);
                }
                self.ledger.rotation = Some(Rotation { phase, old: new, new: old, is_aborted: true });
            }
            (PkiStep::Finish, Some(Rotation { phase: CaPhase::Dropping, new, .. })) => {
                self.retire(keys, &new);
                self.files.push((OWN_CA, None));
                self.ledger.clients.retain(|_, cert| pki::signer(cert, &new).is_some());
                self.ledger.rotation = None;
            }
            (PkiStep::ReplaceExpired, _) => {
                // Clients may have been given the CA of a rotation that was under way.
                let begun = keys.next_authority()?.filter(|next| pki::seconds_left(&next.trust) > 0);
                let next = begun.map_or_else(|| self.next(keys, given), Ok)?;
                self.endorse(keys, &next);
                self.retire(keys, &next.trust);
                self.write(CA, &next.trust);
                self.sign_with(&next)?;
                let old = keys.issuer_cert().to_owned();
                self.ledger.rotation =
                    Some(Rotation { phase: CaPhase::Dropping, old, new: next.trust, is_aborted: false });
            }
            (PkiStep::Enter(_) | PkiStep::Abort(_) | PkiStep::Finish, _) => return Err(overtaken()),
        }
        // Members that trust both work again as soon as they have new leaves, even if the old CA has expired.
        let both = self.ledger.rotation.as_ref().and_then(|rotation| pki::fingerprint(&rotation.both()));
        self.ledger.retired.retain(|digest| Some(digest) != both.as_ref());
        Ok(())
    }

    fn commit(mut self, held: super::journal::Held) -> Result<(), Diagnostic> {
        self.write(LEDGER, &self.ledger.text());
        held.commit(self.files.iter().map(|(name, text)| (*name, text.as_deref())))
    }
}

impl StateFolder {
    /// Takes the given CA or makes one, with the admin's certificate. They count only once a state has been saved.
    pub fn make_pki(&self, spec: &Spec, given: Option<&Authority>) -> Result<(), Diagnostic> {
        let made = || {
            let ca = pki::new_ca_lasting(&format!("quorate-ca {}", spec.name), spec.certificates.ca_lifetime)?;
            Ok::<_, Diagnostic>(Authority::of_key(ca, KeyKind::for_settings(&spec.settings)))
        };
        let authority = given.cloned().map_or_else(made, Ok)?;
        let ledger = Ledger { leaf_key: authority.kind, former: authority.former.clone(), ..Ledger::default() };
        let mut edit = Edit { spec, ledger, files: vec![(INVENTORY, None), (TOKEN_KEY, None)] };
        edit.write(CA, &authority.trust);
        edit.sign_with(&authority)?;
        edit.commit(self.hold()?)
    }

    pub fn change_pki(&self, step: PkiStep, spec: &Spec, given: Option<&Authority>) -> Result<(), Diagnostic> {
        let held = self.hold()?;
        let keys = self.keys_in(&held)?;
        let mut edit = Edit { spec, ledger: keys.ledger.clone(), files: Vec::new() };
        edit.make(step, &keys, given)?;
        edit.commit(held)
    }
}
