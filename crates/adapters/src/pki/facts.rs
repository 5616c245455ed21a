//! Reads certificates, alone or in a bundle.

use std::collections::BTreeSet;
use std::net::IpAddr;

use quorate_core::model::{Address, Age, Certificate, Inventory, Lifetime, MemberId, digest};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;
use x509_parser::pem::parse_x509_pem;

pub(super) const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
pub(super) const END: &str = "-----END CERTIFICATE-----";

/// Certificates can sign one another in a ring.
const LONGEST_CHAIN: usize = 8;

/// What a certificate says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Facts {
    pub subject: String,
    pub issuer: String,
    /// In hex.
    pub serial: String,
    pub names: BTreeSet<Address>,
    /// Names such as `*.example.com`, which are no addresses.
    pub wildcards: Vec<String>,
    /// This and the next are in seconds since 1970.
    pub begins: i64,
    pub expires: i64,
}

impl Facts {
    /// Of the first certificate in a PEM text.
    pub fn of(text: &str) -> Option<Self> {
        Self::of_der(&der(text)?)
    }

    pub fn of_der(der: &[u8]) -> Option<Self> {
        let cert = parse(der)?;
        let names = cert.subject_alternative_name().ok()?.map(|names| names.value.general_names.as_slice());
        Some(Self {
            subject: cert.subject().to_string(),
            issuer: cert.issuer().to_string(),
            serial: hex::encode(cert.serial.to_bytes_be()),
            names: names.unwrap_or_default().iter().filter_map(address).collect(),
            wildcards: names.unwrap_or_default().iter().filter_map(wildcard).collect(),
            begins: cert.validity().not_before.timestamp(),
            expires: cert.validity().not_after.timestamp(),
        })
    }

    pub fn seconds_left(&self) -> i64 {
        self.expires - jiff::Timestamp::now().as_second()
    }
}

fn address(name: &GeneralName) -> Option<Address> {
    match name {
        GeneralName::DNSName(name) => name.parse().ok(),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(Address::Ip)
        }
        _ => None,
    }
}

fn wildcard(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) if name.starts_with('*') => Some((*name).to_owned()),
        _ => None,
    }
}

/// Each whole certificate in a PEM text. The parser would take a block whose last line is cut short, and etcd doesn't.
pub fn blocks(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(END).filter(|part| part.ends_with(END)).filter_map(|part| Some(&part[part.rfind(BEGIN)?..]))
}

/// The bytes of the first certificate in a PEM text.
pub(super) fn der(text: &str) -> Option<Vec<u8>> {
    let (_, pem) = parse_x509_pem(blocks(text).next()?.as_bytes()).ok()?;
    parse(&pem.contents).is_some().then_some(pem.contents)
}

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, cert)| cert)
}

/// One text with the certificates of all these.
pub fn bundle<'a>(texts: impl IntoIterator<Item = &'a str>) -> String {
    let lines = texts.into_iter().flat_map(blocks).flat_map(|block| block.split(['\r', '\n'])).map(str::trim);
    lines.filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

/// Whether each certificate of one bundle is in another.
pub fn is_within(part: &str, whole: &str) -> bool {
    blocks(part).all(|one| blocks(whole).any(|other| der(one) == der(other)))
}

/// A certificate, and then those in a pool that are above it.
pub fn lineage(cert: &str, pool: &str) -> String {
    let above = |below: &&str| direct_signer(below, pool).filter(|_| !is_root(below));
    bundle(std::iter::successors(blocks(cert).next(), above).take(LONGEST_CHAIN))
}

pub(super) fn is_root(cert: &str) -> bool {
    direct_signer(cert, cert).is_some()
}

/// Names a certificate or a bundle by its bytes, so that line endings make no difference.
pub fn fingerprint(text: &str) -> Option<String> {
    let all: Vec<_> = blocks(text).map(der).collect::<Option<_>>()?;
    (!all.is_empty()).then(|| digest(&all.concat()))
}

/// The CA in a bundle that signed a certificate, itself or through the intermediates that follow it.
pub fn signer<'a>(cert: &str, bundle: &'a str) -> Option<&'a str> {
    direct_signer(cert, bundle)
        .or_else(|| blocks(&lineage(cert, cert)).skip(1).find_map(|it| direct_signer(it, bundle)))
}

fn direct_signer<'a>(cert: &str, bundle: &'a str) -> Option<&'a str> {
    let bytes = der(cert)?;
    let cert = parse(&bytes)?;
    let has_signed = |ca: X509Certificate| {
        ca.subject().as_raw() == cert.issuer().as_raw() && cert.verify_signature(Some(ca.public_key())).is_ok()
    };
    blocks(bundle).find(|ca| der(ca).is_some_and(|ca| parse(&ca).is_some_and(has_signed)))
}

/// The seconds until a certificate expires. One that can't be read has none.
pub fn seconds_left(cert: &str) -> i64 {
    Facts::of(cert).map_or(0, |facts| facts.seconds_left())
}

/// When the first of these certificates expires, in seconds since 1970.
pub(super) fn first_expiry(chain: &str) -> Option<i64> {
    blocks(chain).filter_map(|cert| Some(Facts::of(cert)?.expires)).min()
}

/// The age of a leaf, by its own lifetime or by the one that a new leaf would get, whichever is longer.
///
/// One that lasts as long as the CAs in `issuer` is never due, since a new one would end no later.
pub fn age(cert: &str, issuer: &str, lifetime: Lifetime) -> Age {
    let Some(facts) = Facts::of(cert) else { return Age::Expired };
    let own = facts.expires - facts.begins - super::BACKDATE.whole_seconds();
    match Lifetime(lifetime.0.max(own)).age(facts.seconds_left()) {
        Age::Due if first_expiry(issuer).is_some_and(|end| end <= facts.expires) => Age::Fresh,
        age => age,
    }
}

pub fn has_common_name(cert: &str, name: &str) -> bool {
    let has_it =
        |cert: X509Certificate| cert.subject().iter_common_name().last().is_some_and(|it| it.as_str() == Ok(name));
    der(cert).is_some_and(|der| parse(&der).is_some_and(has_it))
}

/// Puts a certificate on a list, as that of these members or, with none, of a client.
pub fn list(inventory: &mut Inventory, cert: &str, name: &str, members: &BTreeSet<MemberId>) {
    if let Some(Facts { serial, expires, .. }) = Facts::of(cert) {
        let lacks_common_name = members.is_empty() && !has_common_name(cert, name);
        let (name, members) = (name.to_owned(), members.clone());
        inventory.add(&serial, &Certificate { name, members, expires, revoked: false, lacks_common_name });
    }
}
