//! The HTTPS client for a bucket: whom it trusts, its proxy, and what it adds to and learns from each request.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http_body_util::BodyExt;
use md5::{Digest, Md5};
use object_store::ClientOptions;
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService};
use quorate_core::model::{Code, Diagnostic, Secret};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::util::lock;

const CONNECT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Https {
    client: reqwest::Client,
    /// The bucket's region, once an answer has named it.
    region: Arc<Mutex<Option<String>>>,
}

impl Https {
    /// With no `proxy`, it follows `HTTPS_PROXY` and `NO_PROXY`. A download may take any time while it moves.
    pub fn new(ca: Option<&str>, proxy: Option<&Secret>, stall: Duration) -> Result<Self, Diagnostic> {
        let usage = |message| Diagnostic::new(Code::Usage, message);
        let mut builder = reqwest::Client::builder().tls_backend_preconfigured(tls(ca)?).https_only(true);
        if let Some(url) = proxy {
            builder = builder.proxy(reqwest::Proxy::all(url.expose()).map_err(|_| usage("the proxy isn't a URL"))?);
        }
        // A redirect would carry a signature that is for another address.
        let builder = builder.redirect(reqwest::redirect::Policy::none()).user_agent("quorate");
        let client = builder.connect_timeout(CONNECT_TIME).read_timeout(stall).build();
        Ok(Self { client: client.map_err(|_| usage("can't set up HTTPS"))?, region: Arc::default() })
    }

    pub fn region(&self) -> Option<String> {
        lock(&self.region).clone()
    }
}

#[async_trait]
impl HttpService for Https {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // A bucket with Object Lock takes no upload without a checksum, and this is the one kind that all services know.
        if request.method() == http::Method::PUT {
            let (mut body, mut sum) = (request.body().clone(), Md5::new());
            while let Some(frame) = body.frame().await {
                frame?.data_ref().inspect(|bytes| sum.update(bytes));
            }
            let sum = STANDARD.encode(sum.finalize()).parse();
            request.headers_mut().extend(sum.map(|sum| (http::HeaderName::from_static("content-md5"), sum)));
        }
        let response = self.client.call(request).await?;
        if let Some(region) = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok()) {
            *lock(&self.region) = Some(region.to_owned());
        }
        Ok(response)
    }
}

impl HttpConnector for Https {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

fn tls(ca: Option<&str>) -> Result<ClientConfig, Diagnostic> {
    let mut trusted = rustls_native_certs::load_native_certs().certs;
    if let Some(pem) = ca {
        let own = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
        let own = own.ok().filter(|all| !all.is_empty());
        trusted.extend(own.ok_or_else(|| Diagnostic::new(Code::Usage, "the custom CA isn't a certificate in PEM"))?);
    }
    let (mut roots, provider) = (RootCertStore::empty(), Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
    roots.add_parsable_certificates(trusted.iter().cloned());
    let chains = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider)).build().ok();
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().ok();
    let (chains, builder) = chains.zip(builder).ok_or_else(|| {
        Diagnostic::new(Code::Snapshot, "can't set up HTTPS: no CA is trusted")
            .hint("install the system's CA certificates, or give the endpoint's CA as custom_ca")
    })?;
    Ok(builder
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier { trusted, chains }))
        .with_no_client_auth())
}

/// Also takes a certificate that is itself trusted, as Go and curl do. webpki refuses one that is marked as a CA.
#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if !self.trusted.contains(leaf) {
            return self.chains.verify_server_cert(leaf, intermediates, name, ocsp, now);
        }
        if !x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, parsed)| parsed.validity().is_valid()) {
            return Err(CertificateError::Expired.into());
        }
        verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
