//! Writes and reads the revocation list that etcd consults at each handshake.

use std::collections::BTreeSet;

use quorate_core::model::{Diagnostic, Inventory, Lifetime};
use rcgen::{CertificateRevocationListParams, Issuer, KeyIdMethod, KeyPair, RevokedCertParams, SerialNumber};
use time::{Duration, OffsetDateTime};

use super::{BACKDATE, Pair, failed, new_ca};

/// The list in DER, the only form that recent releases of etcd read.
///
/// etcd compares serial numbers and checks no signature. So where the CA's key is absent, or may not sign lists, a key
/// that is made for the purpose does as well.
pub fn revocation_list(inventory: &Inventory, ca: Option<&Pair>) -> Result<Vec<u8>, Diagnostic> {
    match ca.and_then(|ca| signed_by(inventory, ca).ok()) {
        Some(list) => Ok(list),
        None => signed_by(inventory, &new_ca("quorate revocation list")?).map_err(failed),
    }
}

fn signed_by(inventory: &Inventory, ca: &Pair) -> Result<Vec<u8>, rcgen::Error> {
    let now = OffsetDateTime::now_utc();
    let serials = inventory.revoked().filter_map(|(serial, _)| hex::decode(serial).ok());
    let entry = |serial: Vec<u8>| RevokedCertParams {
        serial_number: SerialNumber::from_slice(&serial),
        revocation_time: now,
        reason_code: None,
        invalidity_date: None,
    };
    let params = CertificateRevocationListParams {
        this_update: now - BACKDATE,
        // Nothing on a host renews it.
        next_update: now + Duration::seconds(Lifetime::CA.0),
        crl_number: SerialNumber::from(now.unix_timestamp().unsigned_abs()),
        issuing_distribution_point: None,
        revoked_certs: serials.map(entry).collect(),
        key_identifier_method: KeyIdMethod::Sha256,
    };
    let issuer = Issuer::from_ca_cert_pem(&ca.cert, KeyPair::from_pem(ca.key.expose())?)?;
    Ok(params.signed_by(&issuer)?.der().to_vec())
}

/// The serial numbers on a list, in hex. `None` if the list isn't whole.
pub fn revoked_serials(der: &[u8]) -> Option<BTreeSet<String>> {
    let (_, list) = x509_parser::parse_x509_crl(der).ok()?;
    Some(list.iter_revoked_certificates().map(|it| hex::encode(it.serial().to_bytes_be())).collect())
}

#[cfg(test)]
mod tests {
    use quorate_core::model::Certificate;

    use super::*;

    #[test]
    fn a_list_has_just_the_revoked_serials_with_or_without_the_cas_key() {
        let mut inventory = Inventory::default();
        assert_eq!(revoked_serials(&revocation_list(&inventory, None).unwrap()), Some(BTreeSet::new()));
        for (serial, revoked) in [("01", true), ("02", false), ("ff00", true)] {
            inventory.add(serial, &Certificate { name: "app".into(), revoked, ..Certificate::default() });
        }
        for ca in [None, Some(new_ca("a").unwrap())] {
            let list = revocation_list(&inventory, ca.as_ref()).unwrap();
            assert_eq!(revoked_serials(&list), Some(["01".to_owned(), "ff00".to_owned()].into()));
            assert!((0..list.len()).all(|length| revoked_serials(&list[..length]).is_none()));
        }
    }
}
