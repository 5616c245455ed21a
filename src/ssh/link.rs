//! One russh connection: its algorithms, its handshake and the opening of its channels.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use russh::client::{self, DisconnectReason, Handle};
use russh::keys::{Algorithm, EcdsaCurve, HashAlg, PublicKeyOrCertificate};
use russh::{ChannelId, ChannelOpenFailure, Preferred, cipher, kex};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::channel::{Channel, Pipe};
use super::proxy::Proxy;
use super::verify::Presented;
use super::wire::{KEEPALIVE, Phase, Plug, Wire};
use super::{Stream, TcpError, lock, text};

const WINDOW: u32 = 16 * 1024 * 1024;

/// Host key algorithms, best first. RSA with SHA-1 is left out.
pub const HOST_KEY_ALGORITHMS: [Algorithm; 6] = [
    Algorithm::Ed25519,
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP256 },
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP384 },
    Algorithm::Ecdsa { curve: EcdsaCurve::NistP521 },
    Algorithm::Rsa { hash: Some(HashAlg::Sha512) },
    Algorithm::Rsa { hash: Some(HashAlg::Sha256) },
];

/// The type of key that signs with an algorithm.
pub fn key_type(algorithm: &Algorithm) -> &str {
    if matches!(algorithm, Algorithm::Rsa { .. }) { "ssh-rsa" } else { algorithm.as_str() }
}

/// The host key algorithms to offer, as bare keys and as certificates.
pub struct Wanted {
    pub keys: Vec<Algorithm>,
    pub certificates: Vec<Algorithm>,
}

fn config(wanted: &Wanted) -> client::Config {
    let mut kex = Preferred::DEFAULT.kex.to_vec();
    // Hosts in FIPS mode lack curve25519, and these are far quicker than the Diffie-Hellman groups that follow.
    let before_groups = kex.iter().position(|name| *name == kex::DH_GEX_SHA256).unwrap_or(0);
    kex.splice(
        before_groups..before_groups,
        [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521],
    );
    let ciphers =
        [cipher::AES_256_GCM, cipher::AES_128_GCM, cipher::CHACHA20_POLY1305, cipher::AES_256_CTR, cipher::AES_128_CTR];
    client::Config {
        window_size: WINDOW,
        channel_buffer_size: 1024,
        keepalive_interval: Some(KEEPALIVE),
        // The wire counts them, since the limit changes after the login.
        keepalive_max: 0,
        preferred: Preferred {
            kex: kex.into(),
            key: wanted.keys.clone().into(),
            host_key_certificates: wanted.certificates.clone().into(),
            cipher: ciphers.to_vec().into(),
            ..Preferred::DEFAULT
        },
        ..client::Config::default()
    }
}

/// sshd's words for a refused channel, and a receipt that is dropped once they are taken.
type Refusal = (String, oneshot::Sender<()>);

/// How a connection ended.
struct Ending {
    why: String,
    /// Whether the host closed it, rather than fell silent.
    is_by_host: bool,
}

/// What russh reports from the connection's own task.
pub struct Events {
    presented: Arc<Mutex<Option<Presented>>>,
    banner: Arc<Mutex<Option<String>>>,
    ending: Arc<OnceLock<Ending>>,
    finished: Arc<Mutex<BTreeSet<ChannelId>>>,
    refusals: mpsc::UnboundedSender<Refusal>,
    /// Dropped with the task.
    _running: watch::Sender<()>,
}

impl client::Handler for Events {
    type Error = russh::Error;

    /// Only records the key. `Link::handshake` hands it to its caller, who judges it before anything else is sent.
    async fn check_server_key(&mut self, shown: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let Some(shown) = Presented::new(shown) else { return Ok(false) };
        Ok(lock(&self.presented).get_or_insert_with(|| shown.clone()).key == shown.key)
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), Self::Error> {
        *lock(&self.banner) = text::last_lines(banner);
        Ok(())
    }

    /// russh tells the opener that it failed, then tells us why, under a channel id that the opener never sees.
    /// Holding the connection until the words are taken keeps them from going to another opener.
    async fn channel_open_failure(
        &mut self,
        _: ChannelId,
        _: ChannelOpenFailure,
        description: &str,
        _: &str,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        let (receipt, taken) = oneshot::channel();
        let _ = self.refusals.send((text::last_line(description).unwrap_or_default(), receipt));
        let _ = timeout(Duration::from_secs(1), taken).await;
        Ok(())
    }

    async fn channel_eof(&mut self, channel: ChannelId, _: &mut client::Session) -> Result<(), Self::Error> {
        lock(&self.finished).insert(channel);
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Self::Error>) -> Result<(), Self::Error> {
        match reason {
            DisconnectReason::ReceivedDisconnect(info) => {
                let why = format!("sshd said: {}", text::last_line(&info.message).unwrap_or_default());
                let _ = self.ending.set(Ending { why, is_by_host: true });
                Ok(())
            }
            DisconnectReason::Error(error) => {
                let _ = self.ending.set(Ending { why: describe(&error), is_by_host: is_hang_up(&error) });
                Err(error)
            }
        }
    }
}

/// A russh error as a phrase.
pub fn describe(error: &russh::Error) -> String {
    match error {
        _ if is_hang_up(error) => "the host closed the connection".to_owned(),
        // Our own streams end this way, when the connection that carries this one is lost.
        russh::Error::IO(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {
            "the link to the host broke".to_owned()
        }
        russh::Error::IO(error) => text::describe(error),
        russh::Error::Version => "what answers on that port is not sshd".to_owned(),
        russh::Error::NoCommonAlgo { theirs, .. } => {
            format!("sshd offers only algorithms that Quorate lacks: {}", theirs.join(", "))
        }
        other => other.to_string(),
    }
}

pub fn is_hang_up(error: &russh::Error) -> bool {
    use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    match error {
        russh::Error::IO(error) => matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof),
        other => matches!(other, russh::Error::Disconnect | russh::Error::HUP),
    }
}

/// What a channel leads to.
#[derive(Clone)]
pub enum Target {
    Tcp(String, u16),
    Socket(String),
    Command,
}

/// Why a channel didn't open.
#[derive(Debug)]
pub enum OpenError {
    Prohibited,
    /// With sshd's description.
    Failed(String),
    Lost,
}

pub struct Link {
    pub handle: Handle<Events>,
    pub proxy: Option<Proxy>,
    banner: Arc<Mutex<Option<String>>>,
    phase: watch::Sender<Phase>,
    ending: Arc<OnceLock<Ending>>,
    /// The channels on which the host has said that it has no more to send.
    finished: Arc<Mutex<BTreeSet<ChannelId>>>,
    refusals: tokio::sync::Mutex<mpsc::UnboundedReceiver<Refusal>>,
    running: watch::Receiver<()>,
    _plug: Plug,
}

impl Link {
    /// Exchanges keys. The host has proved that it holds the key returned; whether to trust it is still open.
    pub async fn handshake(stream: Stream, wanted: &Wanted) -> Result<(Self, Presented), russh::Error> {
        let phase = watch::Sender::new(Phase::LoggingIn);
        let (wire, plug) = Wire::new(stream, phase.subscribe());
        let (sender, refusals) = mpsc::unbounded_channel();
        let (presented, banner, ending, finished) = (Arc::default(), Arc::default(), Arc::default(), Arc::default());
        let (alive, running) = watch::channel(());
        let events = Events {
            presented: Arc::clone(&presented),
            banner: Arc::clone(&banner),
            ending: Arc::clone(&ending),
            finished: Arc::clone(&finished),
            refusals: sender,
            _running: alive,
        };
        let handle = client::connect_stream(Arc::new(config(wanted)), wire, events).await?;
        let presented = lock(&presented).clone().ok_or(russh::Error::UnknownKey)?;
        Ok((
            Self {
                handle,
                proxy: None,
                banner,
                phase,
                ending,
                finished,
                refusals: refusals.into(),
                running,
                _plug: plug,
            },
            presented,
        ))
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_closed()
    }

    /// Completes when the connection has ended.
    pub fn closed(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut running = self.running.clone();
        async move { while running.changed().await.is_ok() {} }
    }

    pub fn has_logged_in(&self) {
        self.phase.send_replace(Phase::LoggedIn);
    }

    /// Completes once the opening of any channel has had its result.
    pub async fn has_answered(&self) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase == Phase::Answering).await;
    }

    /// The last text that sshd sent for the user to read during the login.
    pub fn banner(&self) -> Option<String> {
        lock(&self.banner).clone()
    }

    /// Why the connection ended.
    pub fn ending(&self) -> String {
        let why = self.ending.get().map_or("the connection closed", |ending| &ending.why);
        let said = self.proxy.as_ref().and_then(Proxy::said);
        said.map_or_else(|| why.to_owned(), |said| format!("{why}; its ProxyCommand said: {said}"))
    }

    pub fn was_closed_by_host(&self) -> bool {
        self.ending.get().is_some_and(|ending| ending.is_by_host)
    }

    /// Whether the host ended a channel itself, whatever became of the connection afterwards.
    pub fn has_finished(&self, channel: ChannelId) -> bool {
        lock(&self.finished).contains(&channel)
    }

    /// Opens a channel in a task of its own, so that one which opens after the caller gave up is still closed.
    pub async fn open(self: &Arc<Self>, target: Target) -> Result<Channel, OpenError> {
        let link = Arc::clone(self);
        let opening = tokio::spawn(async move {
            let opened = match target {
                Target::Tcp(host, port) => {
                    link.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await
                }
                Target::Socket(path) => link.handle.channel_open_direct_streamlocal(path).await,
                Target::Command => link.handle.channel_open_session().await,
            };
            link.phase.send_replace(Phase::Answering);
            match opened {
                Ok(channel) => Ok(Channel::new(channel, link)),
                Err(russh::Error::ChannelOpenFailure(reason)) => {
                    let description = link.refusals.lock().await.recv().await.map(|(words, _)| words);
                    Err(match reason {
                        ChannelOpenFailure::AdministrativelyProhibited => OpenError::Prohibited,
                        _ => OpenError::Failed(description.unwrap_or_default()),
                    })
                }
                Err(_) => Err(OpenError::Lost),
            }
        });
        opening.await.unwrap_or(Err(OpenError::Lost))
    }

    pub async fn open_tcp(self: &Arc<Self>, host: &str, port: u16) -> Result<Stream, TcpError> {
        match self.open(Target::Tcp(host.to_owned(), port)).await {
            Ok(channel) => Ok(Pipe::boxed(channel)),
            Err(OpenError::Prohibited) => Err(TcpError::Prohibited),
            Err(OpenError::Failed(words)) => Err(match words.to_lowercase() {
                words if words.contains("connection refused") => TcpError::Refused,
                words if words.is_empty() => TcpError::Failed("sshd couldn't connect".to_owned()),
                words => TcpError::Failed(words),
            }),
            Err(OpenError::Lost) => Err(TcpError::Failed(format!("the SSH connection was lost: {}", self.ending()))),
        }
    }
}
