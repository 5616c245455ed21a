//! A server on a loopback port, through its v3 and v2 APIs.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use bytes::Bytes;
use etcd_client::{GetOptions, KeyValue, KvClient, PutOptions};
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use quorate_adapters::etcd::{says_denied, says_full};
use quorate_adapters::util::chain;
use quorate_core::model::{Code, Diagnostic, EtcdVersion};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::keys::Entry;

pub const VERSION_KEY: &str = "etcd_version";
const PAGE: i64 = 1000;

#[derive(Clone)]
pub struct Client {
    pub url: String,
    version: EtcdVersion,
    /// Boxed, or every future that holds a server would be kilobytes larger.
    v3: Box<etcd_client::Client>,
    http: legacy::Client<HttpConnector, Full<Bytes>>,
}

#[derive(Deserialize)]
pub struct Member {
    #[serde(default)]
    pub name: String,
    #[serde(default, rename = "peerURLs")]
    pub peer_urls: Vec<String>,
}

/// What a server says of itself. A version that it hasn't settled on is `None`.
pub struct Versions {
    pub server: Option<EtcdVersion>,
    pub cluster: Option<EtcdVersion>,
    pub storage: Option<EtcdVersion>,
}

#[derive(Deserialize)]
struct Reply {
    node: Node,
}

#[derive(Deserialize)]
struct Node {
    #[serde(default)]
    key: String,
    #[serde(default)]
    value: String,
}

impl Client {
    pub async fn new(url: String, version: EtcdVersion) -> Result<Self, Diagnostic> {
        let channel = tonic::transport::Endpoint::from_shared(url.clone()).map_err(failed)?.connect_lazy();
        let v3 =
            etcd_client::Client::from_channel(etcd_client::Channel::Tonic(channel), None).await.map_err(refused)?;
        Ok(Self { url, version, v3: Box::new(v3), http: legacy::Client::builder(TokioExecutor::new()).build_http() })
    }

    fn kv(&self) -> KvClient {
        self.v3.kv_client().max_decoding_message_size(usize::MAX)
    }

    async fn send(&self, method: Method, path: &str, form: String) -> Result<(StatusCode, Bytes), Diagnostic> {
        let request = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = request.header("content-type", "application/x-www-form-urlencoded").body(form.into());
        let response = self.http.request(request.map_err(failed)?).await.map_err(failed)?;
        Ok((response.status(), response.into_body().collect().await.map_err(failed)?.to_bytes()))
    }

    async fn call<T: DeserializeOwned>(&self, method: Method, path: &str, form: String) -> Result<T, Diagnostic> {
        let (status, body) = self.send(method, path, form).await?;
        if !status.is_success() {
            return Err(says(&format!("{status}: {:.300}", String::from_utf8_lossy(&body).trim())));
        }
        serde_json::from_slice(&body).map_err(|_| says(&format!("something unexpected in answer to {path}")))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Diagnostic> {
        self.call(Method::GET, path, String::new()).await
    }

    /// Whether the server was started with this argument, if it tells.
    pub async fn has_argument(&self, argument: &str) -> Result<Option<bool>, Diagnostic> {
        let body = self.send(Method::GET, "/debug/vars", String::new()).await?.1;
        let variables: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Ok(variables["cmdline"].as_array().map(|words| words.iter().any(|word| word == argument)))
    }

    pub async fn versions(&self) -> Result<Versions, Diagnostic> {
        let reply: serde_json::Value = self.get("/version").await?;
        let [server, cluster, storage] =
            ["etcdserver", "etcdcluster", "storage"].map(|field| EtcdVersion::parse(reply[field].as_str()?));
        Ok(Versions { server, cluster, storage })
    }

    /// The version that a downgrade which is under way goes to.
    pub async fn downgrade(&self) -> Result<Option<EtcdVersion>, Diagnostic> {
        let status = self.v3.clone().status().await.map_err(refused)?;
        Ok(status.downgrade_info().filter(|it| it.enabled()).and_then(|it| EtcdVersion::parse(it.target_version())))
    }

    pub async fn write_version_key(&self) -> Result<(), Diagnostic> {
        let value = self.version.to_string();
        if self.version.major < 3 {
            return self.write_v2(&Entry { key: format!("/{VERSION_KEY}"), value: Some(value), ttl: None }).await;
        }
        self.kv().put(VERSION_KEY, value, None).await.map(drop).map_err(refused)
    }

    /// The cluster's id and revision, from a read that needs a quorum. 2.x has neither.
    pub async fn position(&self) -> Result<(u64, i64), Diagnostic> {
        if self.version.major < 3 {
            return self.get::<Reply>("/v2/keys/?quorum=true").await.map(|_| (0, 0));
        }
        let reply = self.kv().get(VERSION_KEY, None).await.map_err(refused)?;
        Ok(reply.header().map_or((0, 0), |header| (header.cluster_id(), header.revision())))
    }

    pub async fn members(&self) -> Result<Vec<Member>, Diagnostic> {
        if self.version.major < 3 {
            let mut reply: BTreeMap<String, Vec<Member>> = self.get("/v2/members").await?;
            return Ok(reply.remove("members").unwrap_or_default());
        }
        let list = self.v3.clone().member_list().await.map_err(refused)?;
        Ok(list
            .members()
            .iter()
            .map(|it| Member { name: it.name().into(), peer_urls: it.peer_urls().into() })
            .collect())
    }

    /// Every key of the v3 store.
    pub async fn read_v3(&self) -> Result<Vec<KeyValue>, Diagnostic> {
        let (mut all, mut from) = (Vec::new(), vec![0]);
        loop {
            let options = GetOptions::new().with_from_key().with_limit(PAGE);
            let mut page = self.kv().get(from, Some(options)).await.map_err(refused)?;
            all.extend(page.take_kvs());
            match all.last().filter(|_| page.more()) {
                Some(last) => from = [last.key(), &[0]].concat(),
                None => return Ok(all),
            }
        }
    }

    pub async fn grant(&self, time: Duration) -> Result<i64, Diagnostic> {
        let seconds = time.as_secs().try_into().unwrap_or(i64::MAX);
        Ok(self.v3.clone().lease_grant(seconds, None).await.map_err(refused)?.id())
    }

    /// A `lease` of 0 is none.
    pub async fn put(&self, key: &[u8], value: &[u8], lease: i64) -> Result<(), Diagnostic> {
        self.kv().put(key, value, Some(PutOptions::new().with_lease(lease))).await.map(drop).map_err(refused)
    }

    /// The users and roles of the v3 API, such as `users/root`.
    pub async fn accounts(&self) -> Result<Vec<String>, Diagnostic> {
        let mut v3 = self.v3.clone();
        let (users, roles) = (v3.user_list().await.map_err(refused)?, v3.role_list().await.map_err(refused)?);
        let users = users.users().iter().map(|name| format!("users/{name}"));
        Ok(users.chain(roles.roles().iter().map(|name| format!("roles/{name}"))).collect())
    }

    /// A snapshot takes two new entries. A read is one in 2.x, where the last entry may be such a read.
    pub async fn nudge(&self) -> Result<(), Diagnostic> {
        if self.version.major < 3 { self.position().await.map(drop) } else { Ok(()) }
    }

    pub async fn write_v2(&self, entry: &Entry) -> Result<(), Diagnostic> {
        let form = entry.value.as_ref().map_or("dir=true".to_owned(), |value| format!("value={}", escape(value)));
        let ttl = entry.ttl.map(|ttl| format!("&ttl={ttl}")).unwrap_or_default();
        let path = format!("/v2/keys{}", escape(&entry.key));
        let Reply { node } = self.call(Method::PUT, &path, form + &ttl).await?;
        if node.key == entry.key && entry.value.as_ref().is_none_or(|value| *value == node.value) {
            return Ok(());
        }
        Err(Diagnostic::new(Code::Etcd, format!("the v2 store didn't keep {:?} as it was given", entry.key)))
    }
}

fn escape(text: &str) -> String {
    text.bytes().fold(String::new(), |mut escaped, byte| {
        if byte.is_ascii_alphanumeric() || b"/-._".contains(&byte) {
            escaped.push(byte.into());
        } else {
            let _ = write!(escaped, "%{byte:02X}");
        }
        escaped
    })
}

fn failed(error: impl std::error::Error + 'static) -> Diagnostic {
    let cause = chain(&error).last().map(ToString::to_string).unwrap_or_default();
    Diagnostic::new(Code::Etcd, format!("can't reach etcd: {cause}"))
}

fn refused(error: etcd_client::Error) -> Diagnostic {
    match error {
        etcd_client::Error::GRpcStatus(status) => says(status.message().trim_start_matches("etcdserver: ")),
        other => failed(other),
    }
}

/// Only `Code::Etcd` is worth another try.
fn says(text: &str) -> Diagnostic {
    let diagnostic = |code| Diagnostic::new(code, format!("etcd says: {text}"));
    if says_denied(text) {
        diagnostic(Code::Unsupported).hint("start the current version, and turn authentication off for the migration")
    } else if says_full(text) {
        diagnostic(Code::Alarm).hint("start the current version, make room, and run `etcdctl alarm disarm`")
    } else {
        diagnostic(Code::Etcd)
    }
}
