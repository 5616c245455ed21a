//! Reads from the API server of a kubeconfig's current context.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use bytes::Bytes;
use http::{StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use quorate_adapters::text::decode;
use quorate_core::model::{Code, Diagnostic, Secret};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde::de::DeserializeOwned;

use super::yaml::{self, Field};

const ANSWER_TIME: Duration = Duration::from_secs(15);
const MOST_BYTES: usize = 16 << 20;
const INSTEAD: &str = "use kubeadm's admin.conf, or name a member with `--endpoints`";

pub struct ApiServer {
    url: Uri,
    host: String,
    port: u16,
    name: ServerName<'static>,
    tls: Arc<ClientConfig>,
    token: Option<Secret>,
}

impl ApiServer {
    pub fn of(path: &Path) -> Result<Self, Diagnostic> {
        let (file, document) = (path.display().to_string(), yaml::read(path)?.into_iter().next().unwrap_or_default());
        let (root, folder) = (Field::root(&file, &document), path.parent().unwrap_or(path));
        let context = named(&root, "context", &root.at("current-context")?)?;
        let cluster = named(&root, "cluster", &context.at("cluster")?)?;
        let user = named(&root, "user", &context.at("user")?)?;

        let server = cluster.at("server")?;
        let url = server.text()?.and_then(|text| text.parse::<Uri>().ok());
        let url = url.filter(|url| url.scheme_str() == Some("https") && !url.to_string().contains('@'));
        let url = url.ok_or_else(|| server.wrong("must be a URL such as https://192.0.2.10:6443"))?;
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(cluster.text_at("tls-server-name")?.unwrap_or(&host).to_owned());
        let name = name.map_err(|_| cluster.wrong("names no host that a certificate can have"))?;

        let from_file = read(&user.at("tokenFile")?, folder)?.map(|bytes| decode(&bytes));
        let token = user.text_at("token")?.or(from_file.as_deref());
        let token = token.map(|token| Secret::new(token.trim()));
        let tls = Arc::new(tls(&cluster, &user, folder, token.is_some())?);
        Ok(Self { port: url.port_u16().unwrap_or(443), url, host, name, tls, token })
    }

    /// Nothing if there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>, Diagnostic> {
        let failed = |why: &str| {
            Diagnostic::new(Code::Unreachable, format!("can't read from the API server at {}: {why}", self.url))
                .hint("check the kubeconfig, or name a member with `--endpoints`")
        };
        match tokio::time::timeout(ANSWER_TIME, self.fetch(path)).await {
            Err(_) => Err(failed(&format!("no answer in {}s", ANSWER_TIME.as_secs()))),
            Ok(Err(error)) => Err(failed(&error.to_string())),
            Ok(Ok((StatusCode::NOT_FOUND, _))) => Ok(None),
            Ok(Ok((StatusCode::OK, body))) => {
                serde_json::from_slice(&body).map(Some).map_err(|_| failed("its answer isn't Kubernetes'"))
            }
            Ok(Ok((status, _))) => Err(failed(&format!("it says {status} to {path}"))),
        }
    }

    async fn fetch(&self, path: &str) -> Result<(StatusCode, Bytes), Box<dyn Error + Send + Sync>> {
        let stream = tokio::net::TcpStream::connect((self.host.as_str(), self.port)).await?;
        let stream = tokio_rustls::TlsConnector::from(Arc::clone(&self.tls)).connect(self.name.clone(), stream).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let mut request = http::Request::get(format!("{}{path}", self.url.path().trim_end_matches('/')))
            .header("host", self.url.authority().map_or("", |authority| authority.as_str()))
            .header("accept", "application/json");
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.expose()));
        }
        let response = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        Ok((response.status(), Limited::new(response.into_body(), MOST_BYTES).collect().await?.to_bytes()))
    }
}

/// The entry of `clusters`, `contexts` or `users` that `reference` names.
fn named<'a>(root: &Field<'a>, kind: &str, reference: &Field) -> Result<Field<'a>, Diagnostic> {
    let entries = root.at(&format!("{kind}s"))?.items()?;
    let entry = entries.iter().find(|entry| reference.is_set() && entry.value["name"] == *reference.value);
    entry.ok_or_else(|| reference.wrong(&format!("names none of the file's {kind}s")).hint(INSTEAD))?.at(kind)
}

/// The file that a field names. A relative path starts at the kubeconfig's folder.
fn read(field: &Field, folder: &Path) -> Result<Option<Vec<u8>>, Diagnostic> {
    let read = field.text()?.map(|path| std::fs::read(folder.join(path))).transpose();
    read.map_err(|error| field.wrong(&format!("names a file that can't be read: {error}")))
}

/// PEM from `KEY-data`, else from the file that `KEY` names.
fn pem(section: &Field, key: &str, folder: &Path) -> Result<Option<Vec<u8>>, Diagnostic> {
    let inline = section.at(&format!("{key}-data"))?;
    let Some(text) = inline.text()? else {
        let bytes = read(&section.at(key)?, folder)?;
        return Ok(bytes.map(|bytes| decode(&bytes).into_bytes()));
    };
    let decoded = base64::engine::general_purpose::STANDARD.decode(text.split_whitespace().collect::<String>());
    decoded.map(Some).map_err(|_| inline.wrong("isn't base64"))
}

fn tls(cluster: &Field, user: &Field, folder: &Path, has_token: bool) -> Result<ClientConfig, Diagnostic> {
    let mut roots = RootCertStore::empty();
    let authority = pem(cluster, "certificate-authority", folder)?.unwrap_or_default();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&authority).flatten());
    if roots.is_empty() {
        return Err(cluster.wrong("has no certificate authority, and Quorate trusts no other").hint(INSTEAD));
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|error| Diagnostic::new(Code::Internal, format!("can't set up TLS: {error}")))?
        .with_root_certificates(roots);
    match pem(user, "client-certificate", folder)?.zip(pem(user, "client-key", folder)?) {
        Some((certs, key)) => {
            let (certs, key) = (CertificateDer::pem_slice_iter(&certs).flatten(), PrivateKeyDer::from_pem_slice(&key));
            let config = key.ok().and_then(|key| builder.with_client_auth_cert(certs.collect(), key).ok());
            config.ok_or_else(|| user.wrong("has a certificate and key that are damaged, or don't belong together"))
        }
        None if has_token => Ok(builder.with_no_client_auth()),
        None => Err(user.wrong("has no client certificate and no token, and Quorate runs no plugin").hint(INSTEAD)),
    }
}
