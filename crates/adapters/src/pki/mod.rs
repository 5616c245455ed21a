//! Makes and checks certificates. The keys that it makes are ECDSA P-256, or for members that need it RSA.

mod authority;
mod crl;
mod facts;
mod issuer_name;
mod verify;

use std::collections::BTreeSet;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType,
};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

pub use authority::{
    Authority, Finished, LARGEST_FILE, MemberLeaves, RKE_CA, RKE_CLIENT, Signer, ca_of, private_key, read_key,
    read_text, rke_name,
};
pub use crl::{revocation_list, revoked_serials};
pub use facts::{
    Facts, age, blocks, bundle, fingerprint, has_common_name, is_within, lineage, list, seconds_left, signer,
};
pub use verify::check_leaf;

use quorate_core::model::{Address, Code, Diagnostic, KeyKind, Lifetime, Secret};

/// Certificates are valid from this long ago, so that a clock that is ahead does no harm.
pub const BACKDATE: Duration = Duration::days(1);

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pair {
    pub cert: String,
    pub key: Secret,
}

/// What a client needs to reach the cluster.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The CAs to trust.
    pub ca_cert: String,
    /// Their digest.
    pub trust: String,
    pub admin: Pair,
}

/// Whom a certificate is for.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    /// The common name, which etcd's own authentication takes for a user.
    User(&'a str),
    /// A name that is only for people.
    Label(&'a str),
}

impl<'a> Subject<'a> {
    pub fn name(self) -> &'a str {
        let (Self::User(name) | Self::Label(name)) = self;
        name
    }
}

/// Makes a self-signed CA with the usual lifetime.
pub fn new_ca(name: &str) -> Result<Pair, Diagnostic> {
    new_ca_lasting(name, Lifetime::CA)
}

pub fn new_ca_lasting(name: &str, lifetime: Lifetime) -> Result<Pair, Diagnostic> {
    let mut params = params(Subject::User(name), lifetime);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
    let key = generate(KeyKind::Ecdsa)?;
    Ok(Pair { cert: params.self_signed(&key).map_err(failed)?.pem(), key: Secret::new(key.serialize_pem()) })
}

/// Issues a leaf with the usual lifetime and kind of key.
pub fn issue(ca: &Pair, common_name: &str, names: &BTreeSet<Address>) -> Result<Pair, Diagnostic> {
    issue_of_kind(ca, Subject::User(common_name), names, Lifetime::LEAF, KeyKind::Ecdsa)
}

pub fn issue_client(ca: &Pair, subject: Subject, lifetime: Lifetime) -> Result<Pair, Diagnostic> {
    issue_of_kind(ca, subject, &BTreeSet::new(), lifetime, KeyKind::Ecdsa)
}

pub fn new_key(kind: KeyKind) -> Result<Secret, Diagnostic> {
    Ok(Secret::new(generate(kind)?.serialize_pem()))
}

fn generate(kind: KeyKind) -> Result<KeyPair, Diagnostic> {
    let algorithm = match kind {
        KeyKind::Ecdsa => &rcgen::PKCS_ECDSA_P256_SHA256,
        KeyKind::Rsa => &rcgen::PKCS_RSA_SHA256,
    };
    KeyPair::generate_for(algorithm).map_err(failed)
}

/// `None` for a key of any other kind.
pub fn key_kind(key: &Secret) -> Option<KeyKind> {
    let algorithm = KeyPair::from_pem(key.expose()).ok()?.algorithm();
    let curves = [&rcgen::PKCS_ECDSA_P256_SHA256, &rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ECDSA_P521_SHA512];
    (algorithm == &rcgen::PKCS_RSA_SHA256)
        .then_some(KeyKind::Rsa)
        .or(curves.contains(&algorithm).then_some(KeyKind::Ecdsa))
}

/// A request for a leaf, for the operator's CA to sign.
pub fn request(common_name: &str, names: &BTreeSet<Address>, key: &Secret) -> Result<String, Diagnostic> {
    let params = leaf_params(Subject::User(common_name), names, Lifetime::LEAF, key_kind(key).unwrap_or_default())?;
    params.serialize_request(&KeyPair::from_pem(key.expose()).map_err(failed)?).and_then(|it| it.pem()).map_err(failed)
}

/// With names a leaf serves as well: etcd dials itself and its peers with the certificates it serves.
fn leaf_params(
    subject: Subject,
    names: &BTreeSet<Address>,
    lifetime: Lifetime,
    kind: KeyKind,
) -> Result<CertificateParams, Diagnostic> {
    let mut params = params(subject, lifetime);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.key_usages.extend((kind == KeyKind::Rsa).then_some(KeyUsagePurpose::KeyEncipherment));
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend((!names.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    for name in names {
        params.subject_alt_names.push(match name {
            Address::Ip(ip) => SanType::IpAddress(*ip),
            Address::Name(name) => SanType::DnsName(name.as_str().try_into().map_err(failed)?),
        });
    }
    Ok(params)
}

/// Issues a leaf with the first of `ca`'s certificates. Those of them that are intermediates follow the leaf.
///
/// The leaf ends no later than any of them, so its own date is the one on which it stops working.
pub fn issue_of_kind(
    ca: &Pair,
    subject: Subject,
    names: &BTreeSet<Address>,
    lifetime: Lifetime,
    kind: KeyKind,
) -> Result<Pair, Diagnostic> {
    let mut params = leaf_params(subject, names, lifetime, kind)?;
    let end = facts::first_expiry(&ca.cert).and_then(|end| OffsetDateTime::from_unix_timestamp(end).ok());
    params.not_after = end.map_or(params.not_after, |end| end.min(params.not_after));
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    let issuer =
        Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(ca.key.expose()).map_err(failed)?).map_err(failed)?;
    let key = generate(kind)?;
    let cert = params.signed_by(&key, &issuer).map_err(failed)?.pem();
    let cert = issuer_name::exact(cert, &ca.cert, issuer.key()).unwrap_or_default();
    let cert = bundle([cert.as_str()].into_iter().chain(blocks(&ca.cert).filter(|ca| !facts::is_root(ca))));
    let leaf = Pair { cert, key: Secret::new(key.serialize_pem()) };
    // rcgen signs with any key that it is given.
    match names_if_sound(&leaf, &ca.cert) {
        Some(_) => Ok(leaf),
        None => Err(Diagnostic::new(Code::State, "the CA's key doesn't belong to its certificate")
            .hint("put ca.pem and ca-key.pem back from a backup of the state folder")),
    }
}

/// A leaf's names, if a CA of the bundle signed it and the key is its own.
pub fn names_if_sound(leaf: &Pair, bundle: &str) -> Option<BTreeSet<Address>> {
    signer(&leaf.cert, bundle).filter(|_| has_own_key(leaf))?;
    Some(Facts::of(&leaf.cert)?.names)
}

fn has_own_key(pair: &Pair) -> bool {
    let key = KeyPair::from_pem(pair.key.expose()).ok().map(|key| key.subject_public_key_info());
    let certified = facts::der(&pair.cert).and_then(|der| Some(facts::parse(&der)?.public_key().raw.to_vec()));
    key.is_some() && key == certified
}

fn params(subject: Subject, lifetime: Lifetime) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    let kind = match subject {
        Subject::User(_) => DnType::CommonName,
        Subject::Label(_) => DnType::OrganizationalUnitName,
    };
    params.distinguished_name.push(kind, subject.name().chars().take(64).collect::<String>());
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATE, now + Duration::seconds(lifetime.0));
    params
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
fn failed(error: rcgen::Error) -> Diagnostic {
    Diagnostic::new(Code::State, format!("can't make a certificate: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names() -> BTreeSet<Address> {
        ["192.0.2.1", "2001:db8::1", "a.example.test"].iter().map(|name| name.parse().unwrap()).collect()
    }

    #[test]
    fn a_leaf_is_sound_only_with_its_own_key_and_ca() {
        let (ca, other_ca) = (new_ca("a").unwrap(), new_ca("a").unwrap());
        let (leaf, other_leaf) = (issue(&ca, "etcd-a", &names()).unwrap(), issue(&ca, "etcd-a", &names()).unwrap());
        assert_eq!(names_if_sound(&leaf, &ca.cert), Some(names()));
        assert_eq!(names_if_sound(&leaf, &other_ca.cert), None);
        assert_eq!(names_if_sound(&Pair { key: other_leaf.key, ..leaf }, &ca.cert), None);
    }

    #[test]
    fn a_file_that_was_cut_short_is_not_sound() {
        let ca = new_ca("a").unwrap();
        let leaf = issue(&ca, "etcd-a", &names()).unwrap();
        for length in 0..leaf.cert.trim_end().len() {
            assert_eq!(names_if_sound(&Pair { cert: leaf.cert[..length].into(), ..leaf.clone() }, &ca.cert), None);
        }
        for length in 0..leaf.key.expose().trim_end().len() {
            let key = Secret::new(&leaf.key.expose()[..length]);
            assert_eq!(names_if_sound(&Pair { key, ..leaf.clone() }, &ca.cert), None);
        }
    }

    #[test]
    fn a_leaf_ends_with_its_ca_and_is_then_not_due() {
        use quorate_core::model::Age;

        let ca = new_ca_lasting("a", Lifetime(10 * Lifetime::DAY)).unwrap();
        let leaf = |days| issue_client(&ca, Subject::User("a"), Lifetime(days * Lifetime::DAY)).unwrap().cert;
        assert_eq!(Facts::of(&leaf(100)).unwrap().expires, Facts::of(&ca.cert).unwrap().expires);
        assert_eq!([100, 5].map(|days| age(&leaf(days), &ca.cert, Lifetime::LEAF)), [Age::Fresh, Age::Due]);
        assert_eq!(age(&leaf(5), &ca.cert, Lifetime(Lifetime::DAY)), Age::Fresh);
    }

    #[test]
    fn a_ca_with_the_wrong_key_issues_nothing() {
        let mixed = Pair { key: new_ca("a").unwrap().key, ..new_ca("a").unwrap() };
        assert!(issue(&mixed, "etcd-a", &names()).unwrap_err().message.contains("doesn't belong"));
    }

    #[test]
    fn a_bundle_takes_the_leaves_of_each_ca_and_is_named_only_when_whole() {
        let (old, new) = (new_ca("a").unwrap(), new_ca("b").unwrap());
        let both = bundle([old.cert.as_str(), &new.cert]);
        for ca in [&old, &new] {
            let leaf = issue(ca, "etcd-a", &names()).unwrap();
            assert_eq!(names_if_sound(&leaf, &both), Some(names()));
            assert_eq!(signer(&leaf.cert, &both), Some(ca.cert.trim_end()));
        }
        for length in 0..both.trim_end().len() {
            assert_ne!(fingerprint(&both[..length]), fingerprint(&both));
        }
    }

    #[test]
    fn line_endings_leave_the_fingerprint_alone() {
        let ca = new_ca("a").unwrap();
        assert_eq!(fingerprint(&ca.cert.replace('\n', "\r\n")).unwrap(), fingerprint(&ca.cert).unwrap());
    }
}
