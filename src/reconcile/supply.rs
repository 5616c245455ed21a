//! Checks the certificates that the operator brings, before any host is touched.

use super::{Event, Fleet};
use crate::model::{Code, Origin, Trouble};
use crate::pki::Authority;
use crate::plan::{Rotation, Work};

impl Fleet<'_> {
    /// Keeps what the file or the flags name for the steps that need it. Fails if the goal can't be reached with that.
    pub fn admit_certificates(&self, work: Work) -> Result<(), Trouble> {
        let (spec, folder, file) = (&self.target.spec, &self.target.folder, &self.target.file);
        let Some(state) = folder.state()? else {
            if matches!(work, Work::Converge | Work::Restore) {
                self.supply(Authority::read(spec)?);
            }
            return Ok(());
        };
        if !matches!(work, Work::Converge | Work::Rotate(_)) {
            return Ok(());
        }
        let (keys, spec) = (folder.keys()?, &*spec.with_kept(Some(&state)));
        let pki = keys.standing(&spec.certificates);
        let begins = work == Work::Rotate(Rotation::Begin) && pki.phase.is_none();
        let needs_new_ca = begins || (pki.has_expired && work != Work::Converge);
        // The state folder has a copy of the operator's CA, so a team needn't share the original.
        let is_copied = matches!(spec.certificates.origin, Origin::OwnCa { .. }) && !pki.is_finished && !needs_new_ca;
        let given = Authority::read(spec).or_else(|trouble| if is_copied { Ok(None) } else { Err(trouble) })?;

        let rotate = "`quorate cert rotate --rotate-ca` moves the cluster to it";
        match &given {
            Some(given) if begins && keys.trusts(given) => {
                return Err(Trouble::new(Code::BadCertificate, "the CA that is named is the cluster's own already")
                    .hint(format!("name the new one in {file}, or none, and Quorate makes one")));
            }
            Some(given) if needs_new_ca || keys.trusts(given) => {}
            Some(_) if is_copied => self.operator.tell(Event::Warning(&format!("{file} names another CA; {rotate}"))),
            Some(_) => {
                return Err(Trouble::new(Code::BadCertificate, "the CA that is named isn't the cluster's").hint(rotate));
            }
            None if work == Work::Rotate(Rotation::Leaves) && pki.is_finished && !pki.has_expired => {
                return Err(Trouble::no_ca_key());
            }
            None => {}
        }

        if state.has_peer_name && given.as_ref().is_some_and(Authority::lacks_peer_name) {
            return Err(Trouble::no_peer_name());
        }
        let kind = keys.with(given.as_ref()).leaf_kind();
        if !kind.suits(&spec.settings) {
            let message =
                format!("`cipher-suites` lists no {0} suite, and the members' certificates are {0}", kind.word());
            return Err(Trouble::new(Code::BadFile, message)
                .hint(format!("add TLS_ECDHE_{}_WITH_AES_128_GCM_SHA256 to it in {file}", kind.word())));
        }
        self.supply(given);
        Ok(())
    }
}
