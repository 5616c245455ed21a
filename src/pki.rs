//! Makes and checks certificates. All keys are ECDSA P-256.

use std::collections::BTreeSet;
use std::net::IpAddr;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType,
};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};

use crate::model::{Address, Code, Secret, Trouble, digest};

/// Certificates are valid from this long ago, so that a clock that is ahead does no harm.
pub const BACKDATE: Duration = Duration::days(1);
const CA_LIFETIME: Duration = Duration::days(3653);
const LEAF_LIFETIME: Duration = Duration::days(1826);

/// A certificate and its private key, as PEM.
#[derive(Clone, Debug)]
pub struct Pair {
    pub cert: String,
    pub key: Secret,
}

/// Makes a self-signed CA.
pub fn new_ca(name: &str) -> Result<Pair, Trouble> {
    let mut params = params(name, CA_LIFETIME);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign, KeyUsagePurpose::DigitalSignature];
    let key = KeyPair::generate().map_err(failed)?;
    Ok(Pair { cert: params.self_signed(&key).map_err(failed)?.pem(), key: Secret::new(key.serialize_pem()) })
}

/// Issues a leaf. With names it serves as well: etcd dials itself and its peers with the certificates it serves.
pub fn issue(ca: &Pair, common_name: &str, names: &BTreeSet<Address>) -> Result<Pair, Trouble> {
    let mut params = params(common_name, LEAF_LIFETIME);
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend((!names.is_empty()).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    for name in names {
        params.subject_alt_names.push(match name {
            Address::Ip(ip) => SanType::IpAddress(*ip),
            Address::Name(name) => SanType::DnsName(name.as_str().try_into().map_err(failed)?),
        });
    }
    let issuer =
        Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(ca.key.expose()).map_err(failed)?).map_err(failed)?;
    let key = KeyPair::generate().map_err(failed)?;
    let leaf =
        Pair { cert: params.signed_by(&key, &issuer).map_err(failed)?.pem(), key: Secret::new(key.serialize_pem()) };
    // rcgen signs with any key that it is given.
    match names_if_sound(&leaf, &ca.cert) {
        Some(_) => Ok(leaf),
        None => Err(Trouble::new(Code::State, "the CA's key doesn't belong to its certificate")
            .hint("put ca.pem and ca-key.pem back from a backup of the state folder")),
    }
}

/// A leaf's names, if the CA signed it and the key is its own.
pub fn names_if_sound(leaf: &Pair, ca_cert: &str) -> Option<BTreeSet<Address>> {
    let (leaf_pem, ca_pem) = (pem(&leaf.cert)?, pem(ca_cert)?);
    let (cert, ca) = (leaf_pem.parse_x509().ok()?, ca_pem.parse_x509().ok()?);
    cert.verify_signature(Some(ca.public_key())).ok()?;
    if KeyPair::from_pem(leaf.key.expose()).ok()?.subject_public_key_info() != cert.public_key().raw {
        return None;
    }
    let names = cert.subject_alternative_name().ok()?.map(|names| names.value.general_names.as_slice());
    let address = |name: &GeneralName| match name {
        GeneralName::DNSName(name) => name.parse().ok(),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(Address::Ip)
        }
        _ => None,
    };
    Some(names.unwrap_or_default().iter().filter_map(address).collect())
}

/// Names a certificate by its bytes, so that line endings make no difference.
pub fn fingerprint(cert: &str) -> Option<String> {
    let pem = pem(cert)?;
    pem.parse_x509().ok()?;
    Some(digest(&pem.contents))
}

fn pem(text: &str) -> Option<Pem> {
    // The parser takes a block whose last line is cut short, and etcd doesn't.
    text.contains("-----END CERTIFICATE-----").then(|| parse_x509_pem(text.as_bytes()).ok().map(|(_, pem)| pem))?
}

fn params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name.chars().take(64).collect::<String>());
    let now = OffsetDateTime::now_utc();
    (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime);
    params
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
fn failed(error: rcgen::Error) -> Trouble {
    Trouble::new(Code::State, format!("can't make a certificate: {error}"))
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
    fn a_ca_with_the_wrong_key_issues_nothing() {
        let mixed = Pair { key: new_ca("a").unwrap().key, ..new_ca("a").unwrap() };
        assert!(issue(&mixed, "etcd-a", &names()).unwrap_err().message.contains("doesn't belong"));
    }

    #[test]
    fn line_endings_leave_the_fingerprint_alone() {
        let ca = new_ca("a").unwrap();
        assert_eq!(fingerprint(&ca.cert.replace('\n', "\r\n")).unwrap(), fingerprint(&ca.cert).unwrap());
    }
}
