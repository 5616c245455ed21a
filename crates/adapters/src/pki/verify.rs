//! Judges certificates that somebody else made, as a TLS peer would.

use std::sync::Arc;

use quorate_core::model::Address;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{CertificateError, Error, RootCertStore};

use super::{Pair, facts, has_own_key};

/// Says what keeps a leaf from being a client, or from serving these names, in words that follow its own name.
///
/// etcd dials itself and its peers with the certificates that it serves, so each must be a client too.
pub fn check_leaf<'a>(leaf: &Pair, bundle: &str, names: impl IntoIterator<Item = &'a Address>) -> Result<(), String> {
    let ders = |text: &str| CertificateDer::pem_slice_iter(text.as_bytes()).flatten().collect::<Vec<_>>();
    let chain = ders(&leaf.cert);
    let (first, rest) = chain.split_first().ok_or("holds no certificate in PEM")?;
    if !has_own_key(leaf) {
        return Err("doesn't belong to its key".to_owned());
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(ders(bundle));
    let (roots, provider, now) =
        (Arc::new(roots), Arc::new(rustls::crypto::aws_lc_rs::default_provider()), UnixTime::now());
    let no_ca = |_| "has no CA that can be read".to_owned();
    let as_client =
        WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone()).build().map_err(no_ca)?;
    as_client.verify_client_cert(first, rest, now).map_err(|error| explain(&error, "clientAuth"))?;

    let as_server = WebPkiServerVerifier::builder_with_provider(roots, provider).build().map_err(no_ca)?;
    let mut missing = Vec::new();
    for name in names.into_iter().map(Address::to_string) {
        let Ok(wanted) = ServerName::try_from(name.as_str()) else { continue };
        match as_server.verify_server_cert(first, rest, &wanted, &[], now) {
            Ok(_) => {}
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => missing.push(name.clone()),
            Err(error) => return Err(explain(&error, "serverAuth")),
        }
    }
    if missing.is_empty() { Ok(()) } else { Err(format!("doesn't list {}", missing.join(", "))) }
}

fn explain(error: &Error, usage: &str) -> String {
    use CertificateError::{
        BadSignature, Expired, ExpiredContext, InvalidPurpose, InvalidPurposeContext, NotValidYet, NotValidYetContext,
        UnknownIssuer,
    };
    match error {
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "has expired".to_owned(),
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => "isn't valid yet".to_owned(),
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            "isn't signed by the CA, or lacks an intermediate after it".to_owned()
        }
        Error::InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. }) => {
            format!("lacks the extended key usage {usage}")
        }
        other => format!("can't be used: {other}"),
    }
}

/// Says what keeps a certificate from being a CA of etcd's.
pub fn check_ca(ca: &str) -> Result<(), &'static str> {
    let der = facts::der(ca).ok_or("holds no certificate in PEM")?;
    let cert = facts::parse(&der).ok_or("holds no certificate in PEM")?;
    let may_sign = cert.key_usage().ok().flatten().is_none_or(|usage| usage.value.key_cert_sign());
    let usages = cert.extended_key_usage().ok().flatten().map(|usages| usages.value);
    match cert.validity() {
        _ if !cert.is_ca() || !may_sign => Err("isn't a CA that may sign certificates"),
        _ if usages.is_some_and(|it| !(it.any || it.server_auth && it.client_auth)) => {
            Err("has extended key usages, and serverAuth and clientAuth aren't both among them")
        }
        _ if facts::seconds_left(ca) <= 0 => Err("has expired"),
        validity if !validity.is_valid() => Err("isn't valid yet"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use quorate_core::model::{KeyKind, Lifetime};

    use super::*;
    use crate::pki::{Subject, issue_of_kind, new_ca, private_key};

    #[test]
    fn each_fault_of_a_leaf_has_its_words() {
        let (ca, names) = (new_ca("a").unwrap(), ["192.0.2.1", "a.test"].map(|it| it.parse::<Address>().unwrap()));
        let made = |ca: &Pair, names: &[Address], lifetime| {
            issue_of_kind(ca, Subject::User("a"), &names.iter().cloned().collect(), lifetime, KeyKind::Ecdsa).unwrap()
        };
        let (good, client) = (made(&ca, &names, Lifetime::LEAF), made(&ca, &[], Lifetime::LEAF));
        assert_eq!((check_leaf(&good, &ca.cert, &names), check_leaf(&client, &ca.cert, [])), (Ok(()), Ok(())));
        for (leaf, words) in [
            (Pair { key: client.key.clone(), ..good }, "doesn't belong to its key"),
            (client, "lacks the extended key usage serverAuth"),
            (made(&ca, &names[..1], Lifetime::LEAF), "doesn't list a.test"),
            (made(&ca, &names, Lifetime(-60)), "has expired"),
            (made(&new_ca("a").unwrap(), &names, Lifetime::LEAF), "isn't signed by the CA"),
        ] {
            let fault = check_leaf(&leaf, &ca.cert, &names).unwrap_err();
            assert!(fault.starts_with(words), "{fault}");
        }
    }

    #[test]
    fn a_new_ca_has_the_documented_key() {
        let key = rcgen::KeyPair::from_pem(new_ca("a").unwrap().key.expose()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256);
    }

    #[test]
    fn a_key_reads_the_same_however_it_was_saved() {
        let Pair { cert, key } = new_ca("a").unwrap();
        let text = key.expose();
        for saved in [text.replace('\n', "\r\n"), text.replace('\n', "\r"), format!("\u{feff}{text}"), cert + text] {
            assert_eq!(private_key(&saved).as_ref(), Ok(&key));
        }
        assert!(private_key("-----BEGIN ENCRYPTED PRIVATE KEY-----").unwrap_err().contains("openssl pkey"));
    }
}
