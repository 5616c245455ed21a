//! One etcd member, through etcd-client and a [`Connector`]. No local port is opened.

mod errors;
mod fatal;
mod hashes;
mod keys;
pub mod log;
mod maintenance;
mod metrics;
pub mod peer;
pub mod served;
mod snapshot;
mod users;
mod version_info;
pub mod watch;

use std::time::Duration;

use etcd_client::{Client, ConnectOptions, GetOptions, MemberAddOptions};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tower::ServiceExt;

pub use errors::{CallError, forwarding_prohibited, says_denied, says_full};
pub use fatal::Fatal;
pub use hashes::{Agreement, Comparison};
pub use keys::{Write, Written};
pub use metrics::{Feed, Metrics};
pub use users::UserQuery;

use quorate_core::model::{
    Address, Answer, Code, Diagnostic, EtcdClusterId, EtcdVersion, Member, MemberId, VersionInfo,
};

use crate::net::Connector;
use crate::pki::Credentials;

/// A member that has a leader answers in milliseconds. One that started without a quorum never does.
const READ_TIME: Duration = Duration::from_secs(3);
/// Longer than etcd's own limit with default timeouts, so that its reason reaches us.
const CALL_TIME: Duration = Duration::from_secs(15);
/// How much of a snapshot may be on its way. With HTTP/2's usual window, a distant member sends at a crawl.
const WINDOW: u32 = 8 << 20;
/// So many streams can fill their windows, unread, and other calls still get through.
const MOST_STREAMS: u32 = 6;

/// A client of one member. It connects when first used, and again after the member restarts.
#[derive(Clone)]
pub struct Etcd {
    client: Client,
    /// Fails at once on a member that knows no leader.
    led: Client,
    channel: Channel,
}

impl Etcd {
    /// `address` is as the link's host sees it, and must be in the member's certificate.
    pub async fn new(
        link: &impl Connector,
        address: &Address,
        port: u16,
        credentials: &Credentials,
    ) -> Result<Self, Diagnostic> {
        let Credentials { ca_cert, admin, .. } = credentials;
        let tls = ClientTlsConfig::new()
            .domain_name(address.to_string())
            .ca_certificate(Certificate::from_pem(ca_cert))
            .identity(Identity::from_pem(&admin.cert, admin.key.expose()));
        let (link, host) = (link.clone(), address.to_string());
        let connector = tower::service_fn(move |_| {
            let (link, host) = (link.clone(), host.clone());
            async move { link.open_tcp(&host, port).await.map(TokioIo::new) }
        });
        let endpoint = Endpoint::from_shared(address.url(port)).and_then(|endpoint| endpoint.tls_config(tls));
        let endpoint = endpoint.map_err(|error| Diagnostic::new(Code::Etcd, format!("can't set up TLS: {error}")))?;
        let endpoint =
            endpoint.initial_stream_window_size(WINDOW).initial_connection_window_size((MOST_STREAMS + 1) * WINDOW);
        let channel = endpoint.connect_with_connector_lazy(connector);
        let client = |options| Client::from_channel(etcd_client::Channel::Tonic(channel.clone()), Some(options));
        let led = client(ConnectOptions::new().with_require_leader(true)).await.map_err(errors::explain)?;
        Ok(Self { client: client(ConnectOptions::new()).await.map_err(errors::explain)?, led, channel })
    }

    /// Asks for the member's status and tries a linearizable read.
    pub async fn ask(&self) -> Result<(MemberId, Answer), Diagnostic> {
        let (mut client, mut led) = (self.client.clone(), self.led.clone());
        let read = led.get("health", Some(GetOptions::new().with_count_only()));
        let (status, read) = tokio::join!(within(READ_TIME, client.status()), within(READ_TIME, read));
        let status = status?;
        let (id, cluster_id) = status.header().map_or((0, 0), |header| (header.member_id(), header.cluster_id()));
        let version = EtcdVersion::parse(status.version());
        let downgrade = status.downgrade_info().filter(|downgrade| downgrade.enabled());
        let version_info = VersionInfo {
            storage: version_info::minor(status.storage_version())
                .filter(|_| version.is_some_and(|it| it.minor() >= (3, 6))),
            downgrade: downgrade.and_then(|downgrade| version_info::minor(downgrade.target_version())),
            ..VersionInfo::default()
        };
        // Where there is no applied index, the other is that.
        let has_applied_index = version.is_none_or(EtcdVersion::reports_applied_index);
        let answer = Answer {
            cluster_id: EtcdClusterId(cluster_id),
            version,
            version_info,
            serves: read.is_ok(),
            is_learner: status.is_learner(),
            leader: Some(MemberId(status.leader())).filter(|leader| leader.0 != 0),
            term: status.raft_term(),
            commit_index: status.raft_index(),
            applied_index: if has_applied_index { status.raft_applied_index() } else { status.raft_index() },
            revision: status.header().and_then(|header| header.revision().try_into().ok()).unwrap_or_default(),
            db_size: status.db_size().try_into().unwrap_or_default(),
            db_in_use: status.raft_used_db_size().try_into().ok().filter(|bytes| *bytes > 0),
            alarms: status.errors().iter().filter_map(|error| errors::alarm(error)).collect(),
        };
        Ok((MemberId(id), answer))
    }

    /// The reply to a plain request on the client port.
    async fn get(&self, path: &str) -> Option<bytes::Bytes> {
        let fetch = async {
            let request = http::Request::get(path).body(tonic::body::Body::empty()).ok()?;
            Some(self.channel.clone().oneshot(request).await.ok()?.into_body().collect().await.ok()?.to_bytes())
        };
        tokio::time::timeout(READ_TIME, fetch).await.ok()?
    }

    /// The member's own list. It is current if a linearizable read came first.
    pub async fn members(&self) -> Result<Vec<Member>, Diagnostic> {
        let list = within(READ_TIME, self.client.clone().member_list()).await?;
        let members = list.members().iter().map(|member| Member {
            id: MemberId(member.id()),
            name: member.name().to_owned(),
            peer_urls: member.peer_urls().to_vec(),
            client_urls: member.client_urls().to_vec(),
            is_learner: member.is_learner(),
        });
        Ok(members.collect())
    }

    pub async fn add_learner(&self, peer_url: &str) -> Result<(), CallError> {
        call(self.led.clone().member_add([peer_url], Some(MemberAddOptions::new().with_is_learner()))).await
    }

    pub async fn promote(&self, id: MemberId) -> Result<(), CallError> {
        call(self.led.clone().member_promote(id.0)).await
    }

    pub async fn remove(&self, id: MemberId) -> Result<(), CallError> {
        call(self.led.clone().member_remove(id.0)).await
    }

    pub async fn set_peer_url(&self, id: MemberId, url: &str) -> Result<(), CallError> {
        call(self.led.clone().member_update(id.0, [url.to_owned()])).await.map_err(CallError::final_if_url_is_taken)
    }

    pub async fn move_leader(&self, to: MemberId) -> Result<(), CallError> {
        call(self.client.clone().move_leader(to.0)).await
    }
}

async fn within<T>(
    limit: Duration,
    call: impl Future<Output = Result<T, etcd_client::Error>>,
) -> Result<T, Diagnostic> {
    match tokio::time::timeout(limit, call).await {
        Ok(result) => result.map_err(errors::explain),
        Err(_) => Err(Diagnostic::new(Code::Timeout, format!("etcd didn't answer in {}s", limit.as_secs()))),
    }
}

async fn call<T>(call: impl Future<Output = Result<T, etcd_client::Error>>) -> Result<(), CallError> {
    within(CALL_TIME, call).await.map(drop).map_err(CallError::of)
}
