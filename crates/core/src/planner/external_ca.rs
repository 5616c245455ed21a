//! Judges the CA or the certificates that the operator brings, before any host is touched.

use super::{Goal, Operation, Rotation};
use crate::model::{Code, Diagnostic, KeyKind, Origin, Pki, Spec, State};

/// What is known of the CA or the certificates that the file or a flag names.
#[derive(Clone, Copy)]
pub struct Given {
    /// Whether the members trust that CA now.
    pub is_trusted: bool,
    pub lacks_peer_name: bool,
}

/// Whether an operation has any use for them.
pub fn is_read(operation: Operation, state: Option<&State>) -> bool {
    match operation {
        Operation::Converge => true,
        Operation::Restore => state.is_none(),
        Operation::Rotate(_) => state.is_some(),
        _ => false,
    }
}

/// Fails if a cluster that exists can't reach the goal with them. It may come with a warning.
///
/// `leaf_kind` is the kind of key that the members would have.
pub fn admit(
    Goal { operation, file, .. }: &Goal,
    spec: &Spec,
    (state, pki): (&State, &Pki),
    given: Result<Option<Given>, Diagnostic>,
    leaf_kind: KeyKind,
) -> Result<Option<String>, Diagnostic> {
    let begins = *operation == Operation::Rotate(Rotation::Begin) && pki.phase.is_none();
    let needs_new_ca = begins || (pki.has_expired && *operation != Operation::Converge);
    // The state folder has a copy of the operator's CA, so a team needn't share the original.
    let is_copied = matches!(spec.certificates.origin, Origin::OwnCa { .. }) && !pki.is_finished && !needs_new_ca;
    let given = given.or_else(|diagnostic| if is_copied { Ok(None) } else { Err(diagnostic) })?;

    let rotate = "`quorate cert rotate --rotate-ca` moves the cluster to it";
    let warning = match given {
        Some(given) if begins && given.is_trusted => {
            return Err(Diagnostic::new(Code::BadCertificate, "the CA that is named is the cluster's own already")
                .hint(format!("name the new one in {file}, or none, and Quorate makes one")));
        }
        Some(given) if needs_new_ca || given.is_trusted => None,
        Some(_) if is_copied => Some(format!("{file} names another CA; {rotate}")),
        Some(_) => {
            return Err(Diagnostic::new(Code::BadCertificate, "the CA that is named isn't the cluster's").hint(rotate));
        }
        None if *operation == Operation::Rotate(Rotation::Leaves) && pki.is_finished && !pki.has_expired => {
            return Err(Diagnostic::no_ca_key());
        }
        None => None,
    };
    if state.has_peer_name && given.is_some_and(|given| given.lacks_peer_name) {
        return Err(Diagnostic::no_peer_name());
    }
    if !leaf_kind.suits(&spec.settings) {
        let message =
            format!("`cipher-suites` lists no {0} suite, and the members' certificates are {0}", leaf_kind.word());
        return Err(Diagnostic::new(Code::BadFile, message)
            .hint(format!("add TLS_ECDHE_{}_WITH_AES_128_GCM_SHA256 to it in {file}", leaf_kind.word())));
    }
    Ok(warning)
}
