//! Finds out which certificate a port really serves.

use std::sync::{Arc, OnceLock};

use quorate_core::model::Address;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};
use tokio::io::AsyncWriteExt;

use super::{READ_TIME, peer};
use crate::net::Connector;
use crate::pki::Credentials;
use crate::pki::Facts;

/// Takes any certificate, since an expired one must be shown too. Nothing is sent over such a connection.
#[derive(Debug, Default)]
struct Witness(OnceLock<Vec<u8>>);

impl ServerCertVerifier for Witness {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.get_or_init(|| leaf.to_vec());
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms.supported_schemes()
    }
}

/// The certificate that a port shows in a new handshake, valid or not.
pub async fn certificate(
    link: &impl Connector,
    address: &Address,
    port: u16,
    credentials: &Credentials,
) -> Option<Facts> {
    let witness = Arc::new(Witness::default());
    let handshake = async {
        let mut config = peer::tls(credentials)?;
        config.dangerous().set_certificate_verifier(witness.clone());
        let name = ServerName::try_from(address.to_string()).ok()?;
        let stream = link.open_tcp(&address.to_string(), port).await.ok()?;
        // A handshake that is seen to its end leaves no warning in etcd's log.
        let mut stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, stream).await.ok()?;
        stream.shutdown().await.ok()
    };
    let _ = tokio::time::timeout(READ_TIME, handshake).await;
    Facts::of_der(witness.0.get()?)
}
