//! The Secret that holds a self-hosted cluster's certificates, and reading it back inside a Pod.

use std::collections::BTreeSet;
use std::path::Path;

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use quorate_adapters::files;
use quorate_adapters::pki::Credentials;
use quorate_core::model::{Address, Code, Diagnostic};

use super::{POD_IP, TLS};
use crate::certificates::{self, Certificates};
use crate::objects::map;

/// A Pod's node isn't known beforehand, so the leaves list every address. The CA's key stays out.
pub fn secret(
    metadata: ObjectMeta,
    cluster: &str,
    addresses: &[Address],
    certificates: &Certificates,
) -> Result<Secret, Diagnostic> {
    let names: BTreeSet<_> = addresses.iter().cloned().chain(certificates::loopback()).collect();
    let mut data = vec![("ca.crt".to_owned(), certificates.ca_cert.clone())];
    // With etcd's own authentication on, the common name is the user, and only root may add members.
    for (file, user, names) in
        [("server", cluster, &names), ("peer", cluster, &names), ("client", "root", &BTreeSet::new())]
    {
        let pair = certificates.issue(user, names)?;
        data.extend([(format!("{file}.key"), pair.key.expose().to_owned()), (format!("{file}.crt"), pair.cert)]);
    }
    Ok(Secret {
        metadata: ObjectMeta { labels: Some(map([("app", "etcd"), ("etcd_cluster", cluster)])), ..metadata },
        type_: Some("Opaque".to_owned()),
        data: Some(data.into_iter().map(|(name, text)| (name, ByteString(text.into_bytes()))).collect()),
        ..Secret::default()
    })
}

pub(super) fn pod_address() -> Result<Address, Diagnostic> {
    let address = std::env::var(POD_IP).ok().and_then(|text| text.parse().ok());
    address.ok_or_else(|| Diagnostic::new(Code::Usage, format!("{POD_IP} holds no address; this runs only in a Pod")))
}

/// The mounted Secret's client certificate. It fails if the others couldn't trust a member at this address.
pub(super) fn credentials(address: &Address) -> Result<Credentials, Diagnostic> {
    let folder = Path::new(TLS);
    let ca_cert = files::read(&certificates::cert_path(folder, "ca"))?.unwrap_or_default();
    let read = |name: &str, needed: BTreeSet<Address>| {
        let pair = certificates::read_pair(folder, name)?.ok_or_else(|| "is missing".to_owned());
        pair.and_then(|pair| certificates::check(&pair, &ca_cert, &needed).map(|()| pair)).map_err(|fault| {
            Diagnostic::new(Code::BadFile, format!("the Secret's {name}.crt {fault}"))
                .hint("print the Secret again with every node's `--address`, and apply it")
        })
    };
    read("server", [address.clone()].into())?;
    read("peer", [address.clone()].into())?;
    let client = read("client", BTreeSet::new())?;
    Ok(certificates::credentials(ca_cert, client))
}
