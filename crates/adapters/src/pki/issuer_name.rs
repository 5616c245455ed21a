//! Gives a certificate its issuer's name byte for byte.
//!
//! rcgen keeps one value for each attribute of a name, so under a CA such as `DC=example, DC=com` it would write another
//! name, and no peer would find the issuer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, SigningKey};

use super::facts;

const SEQUENCE: u8 = 0x30;
const BIT_STRING: u8 = 0x03;

/// The certificate, signed anew if its issuer's name had to change.
pub fn exact(cert: String, ca: &str, key: &KeyPair) -> Option<String> {
    let (der, ca_der) = (facts::der(&cert)?, facts::der(ca)?);
    let (parsed, ca) = (facts::parse(&der)?, facts::parse(&ca_der)?);
    if parsed.issuer().as_raw() == ca.subject().as_raw() {
        return Some(cert);
    }
    // The version, serial and algorithm come before the issuer.
    let mut fields = parts(parsed.tbs_certificate.as_ref())?;
    *fields.get_mut(3)? = ca.subject().as_raw();
    let body = wrap(SEQUENCE, &fields.concat());
    let signature = wrap(BIT_STRING, &[&[0], &key.sign(&body).ok()?[..]].concat());
    let text = STANDARD.encode(wrap(SEQUENCE, &[&body, *fields.get(2)?, &signature].concat()));
    let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
    Some(format!("{}\n{}\n{}\n", facts::BEGIN, lines.join("\n"), facts::END))
}

/// The elements of a DER sequence, each with its header.
fn parts(sequence: &[u8]) -> Option<Vec<&[u8]>> {
    use x509_parser::der_parser::asn1_rs::{Any, FromDer};

    let (mut rest, mut all) = (Any::from_der(sequence).ok()?.1.data, Vec::new());
    while !rest.is_empty() {
        let after = Any::from_der(rest).ok()?.0;
        all.push(&rest[..rest.len() - after.len()]);
        rest = after;
    }
    Some(all)
}

fn wrap(tag: u8, content: &[u8]) -> Vec<u8> {
    let length: Vec<_> = content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    let count = (content.len() > 127).then(|| 0x80 | u8::try_from(length.len()).unwrap_or_default());
    [tag].into_iter().chain(count).chain(length).chain(content.iter().copied()).collect()
}
