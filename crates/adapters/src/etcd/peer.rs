//! Asks a member on its peer port. One that started without a quorum answers nowhere else.

use std::sync::Arc;

use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use quorate_core::model::{Address, Member, MemberId, Minor};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use serde::Deserialize;

use super::READ_TIME;
use crate::net::Connector;
use crate::pki::Credentials;

#[derive(Deserialize)]
struct Row {
    id: u64,
    #[serde(default)]
    name: String,
    #[serde(default, rename = "peerURLs")]
    peer_urls: Vec<String>,
    #[serde(default, rename = "clientURLs")]
    client_urls: Vec<String>,
    #[serde(default, rename = "isLearner")]
    is_learner: bool,
}

/// The list as the member at this peer URL last heard it, which may be out of date. `link` leads to its own host.
pub async fn members(link: &impl Connector, peer_url: &str, credentials: &Credentials) -> Option<Vec<Member>> {
    let rows = serde_json::from_slice::<Vec<Row>>(&get(link, peer_url, "/members", credentials).await?).ok()?;
    let member = |Row { id, name, peer_urls, client_urls, is_learner }| Member {
        id: MemberId(id),
        name,
        peer_urls,
        client_urls,
        is_learner,
    };
    Some(rows.into_iter().map(member).collect())
}

pub async fn cluster_minor(link: &impl Connector, peer_url: &str, credentials: &Credentials) -> Option<Minor> {
    super::version_info::cluster_minor(&get(link, peer_url, "/version", credentials).await?)
}

async fn get(link: &impl Connector, peer_url: &str, path: &str, credentials: &Credentials) -> Option<bytes::Bytes> {
    let (own, port) = Address::of_url(peer_url)?;
    let fetch = |address: Address| async move {
        let name = ServerName::try_from(address.to_string()).ok()?;
        let stream = link.open_tcp(&address.to_string(), port).await.ok()?;
        let stream = tokio_rustls::TlsConnector::from(Arc::new(tls(credentials)?)).connect(name, stream).await.ok()?;
        // The peer port hands HTTP/2 to gRPC, so the client port's channel is of no use here.
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
        let request = http::Request::get(path).header("host", "localhost").body(Empty::<bytes::Bytes>::new()).ok()?;
        let reading = async move {
            let body = sender.send_request(request).await.ok()?.into_body();
            Limited::new(body, 1 << 20).collect().await.ok()
        };
        Some(tokio::join!(reading, connection).0?.to_bytes())
    };
    // It listens either everywhere or on its own address, which behind NAT the host can't dial.
    for address in [Address::LOOPBACK, own] {
        if let Ok(Some(reply)) = tokio::time::timeout(READ_TIME, fetch(address)).await {
            return Some(reply);
        }
    }
    None
}

pub(super) fn tls(Credentials { ca_cert, admin, .. }: &Credentials) -> Option<rustls::ClientConfig> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(ca_cert.as_bytes()).flatten());
    let chain = CertificateDer::pem_slice_iter(admin.cert.as_bytes()).flatten().collect();
    let key = PrivateKeyDer::from_pem_slice(admin.key.expose().as_bytes()).ok()?;
    // A program that uses the library may have other providers too, and then rustls picks none.
    let builder = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    builder
        .with_safe_default_protocol_versions()
        .ok()?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .ok()
}
