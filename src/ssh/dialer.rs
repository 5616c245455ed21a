//! Connects to hosts, hop by hop, sharing what they have in common: keys, pins and bastions.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use quorate_core::model::{Access, SshSettings};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::host_keys::{HostKeys, parse_fingerprint};
use super::keyring::Keyring;
use super::link::{self, HOST_KEY_ALGORITHMS, Link, Wanted};
use super::local::Local;
use super::login::{Login, Outcome};
use super::offers::Sources;
use super::proxy::{Proxy, Shelter};
use super::route::{Hop, Router, Via, parse_jump};
use super::verify::{Expected, Presented, Verdict};
use super::{AskPassphrase, Error, ErrorKind, Notices, Session, Stream, TcpError, Tell, lock, revocation, text};

/// The limits where `ssh_config` sets no `ConnectTimeout`. A host that is down costs the first.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const HANDSHAKE_TIME: Duration = Duration::from_secs(30);
/// A `ProxyCommand` may have to log in to a service of its own first.
const PROXY_TIME: Duration = Duration::from_secs(60);
/// What a `ProxyCommand` has said by then is shown, since it may be waiting for the operator.
const SHOW_PROXY_AFTER: Duration = Duration::from_secs(3);
/// How long a failed bastion is taken to be still failing.
const REMEMBER_FAILURE: Duration = Duration::from_secs(30);
/// `ProxyCommand`s often log in to one bastion, and sshd's `MaxStartups` drops logins beyond ten at once.
const PROXY_COMMANDS_AT_ONCE: usize = 8;
/// Pauses before trying again, when sshd hangs up at once as it does beyond `MaxStartups`.
const HANG_UP_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];

/// The last attempt on a bastion or jump host, and when it ended.
type Gateway = tokio::sync::Mutex<Option<(Result<Session, Error>, Instant)>>;

/// One for a run, shared by all hosts.
pub struct Dialer {
    settings: SshSettings,
    local: Arc<Local>,
    host_keys: HostKeys,
    keyring: Keyring,
    notices: Notices,
    gateways: Mutex<Vec<(Hop, Arc<Gateway>)>>,
    proxy_commands: Semaphore,
}

impl Dialer {
    /// `pins` is the text of the state folder's `known_hosts`. If it can't be read, every connection says so.
    pub fn new(settings: SshSettings, pins: &str, ask: AskPassphrase, tell: Tell) -> Self {
        Self {
            settings,
            local: Local::get(),
            host_keys: HostKeys::new(pins),
            keyring: Keyring::new(ask),
            notices: Notices { tell: Some(tell), ..Notices::default() },
            gateways: Mutex::default(),
            proxy_commands: Semaphore::new(PROXY_COMMANDS_AT_ONCE),
        }
    }

    /// Makes a new connection to a host.
    pub async fn connect(&self, access: &Access) -> Result<Session, Error> {
        self.connect_hop(&self.router().node(access)?).await
    }

    /// The pins file's new text, if this run learnt or accepted a key.
    pub fn pins(&self) -> Option<String> {
        self.host_keys.changed_pins()
    }

    /// Pins a key as accepted, once `host` has shown that it holds it. No login is made to `host` itself.
    ///
    /// `host` is one of `through`, or a bastion or jump host on the way to one, named as an error printed it.
    pub async fn trust(&self, through: &[Access], host: &str, fingerprint: &str) -> Result<(), Error> {
        let refuse = |message: String| Error::new(ErrorKind::HostKey, message);
        let fingerprint = parse_fingerprint(fingerprint).ok_or_else(|| {
            refuse(format!("{fingerprint:?} is not a fingerprint: it should be SHA256: and 43 characters"))
        })?;
        let hop = self.find_hop(through, host)?;
        let expected = self.host_keys.expected(&hop, None, &self.notices).await?;
        let before = self.before(&hop).await?;
        let (_, presented) = self.find_key(&hop, before.as_ref(), &expected, Some(&fingerprint)).await?;
        revocation::check(&hop, &presented).await?;
        expected.check_binding(&hop, &presented)?;
        let shown = presented.key.fingerprint();
        if shown != fingerprint {
            return Err(refuse(format!("{hop} presents the host key {shown}, not {fingerprint}")));
        }
        lock(&self.gateways).retain(|(gateway, _)| gateway.chain().all(|other| *other != hop));
        self.host_keys.accept(&hop, &presented.key)
    }

    fn router(&self) -> Router<'_> {
        Router { local: &self.local, settings: &self.settings, notices: &self.notices }
    }

    fn find_hop(&self, through: &[Access], host: &str) -> Result<Hop, Error> {
        let router = self.router();
        let ends: Vec<_> = through.iter().filter_map(|a| router.node(a).ok()).chain(router.bastion()?).collect();
        let hops = || ends.iter().flat_map(Hop::chain);
        let named = parse_jump(host).unwrap_or_default();
        let is_named = |hop: &&Hop| {
            [&hop.access.address, &hop.host].contains(&&named.address) && named.port.is_none_or(|port| port == hop.port)
        };
        hops().find(|hop| hop.label() == host).or_else(|| hops().find(is_named)).cloned().ok_or_else(|| {
            let mut labels: Vec<_> = hops().map(Hop::label).collect();
            labels.sort();
            labels.dedup();
            Error::new(ErrorKind::HostKey, format!("{host} is not a node, bastion or jump host of this cluster"))
                .hint(format!("name one of: {}", labels.join(", ")))
        })
    }

    /// The connection that `hop` is reached through. The first caller makes it, and the others share the result.
    async fn before(&self, hop: &Hop) -> Result<Option<Session>, Error> {
        let Via::Hop(hop) = &hop.via else { return Ok(None) };
        let gateway = {
            let mut gateways = lock(&self.gateways);
            let found = gateways.iter().find(|(other, _)| *other == **hop).map(|(_, gateway)| Arc::clone(gateway));
            found.unwrap_or_else(|| {
                let gateway = Arc::default();
                gateways.push(((**hop).clone(), Arc::clone(&gateway)));
                gateway
            })
        };
        let mut last = gateway.lock().await;
        match &*last {
            Some((Ok(session), _)) if !session.is_closed() => return Ok(Some(session.clone())),
            Some((Err(error), ended)) if ended.elapsed() < REMEMBER_FAILURE => return Err(error.clone()),
            _ => {}
        }
        let result = self.connect_hop(hop).await;
        *last = Some((result.clone(), Instant::now()));
        result.map(Some)
    }

    fn connect_hop<'a>(&'a self, hop: &'a Hop) -> BoxFuture<'a, Result<Session, Error>> {
        let sources = if self.settings.agent_only { Sources::AgentOnly } else { Sources::All };
        let login = Login { hop, local: &self.local, keyring: &self.keyring, notices: &self.notices, sources };
        let connecting = async move {
            // Each further round follows a prompt, which a key gets only once, or sshd's first hang-up on too many keys.
            let mut refused = Vec::new();
            loop {
                let expected = self.host_keys.expected(hop, None, &self.notices).await?;
                let before = self.before(hop).await?;
                let _turn = if let Via::Command(_) = hop.via { self.proxy_commands.acquire().await.ok() } else { None };
                let (mut link, presented) =
                    self.find_key(hop, before.as_ref(), &expected, expected.bare_fingerprint()).await?;
                revocation::check(hop, &presented).await?;
                let expected = self.host_keys.expected(hop, Some(&presented.key), &self.notices).await?;
                if expected.check(hop, &presented, super::now())? == Verdict::New {
                    self.host_keys.learn(hop, &presented, &self.notices)?;
                }
                if login.run(&mut link, &mut refused).await? == Outcome::Done {
                    return Ok(Session::new(link, hop.clone()));
                }
            }
        };
        connecting.boxed()
    }

    /// Exchanges keys. A fingerprint doesn't tell its key's type, so each type is asked for until one fits; if none
    /// does, the host's first answer is returned. The caller judges the key.
    async fn find_key(
        &self,
        hop: &Hop,
        before: Option<&Session>,
        expected: &Expected,
        fingerprint: Option<&str>,
    ) -> Result<(Link, Presented), Error> {
        let known = expected.key_types();
        let mut keys = HOST_KEY_ALGORITHMS.to_vec();
        keys.sort_by_key(|algorithm| known.iter().position(|t| *t == link::key_type(algorithm)).unwrap_or(usize::MAX));
        let certificates = if expected.wants_certificate() { keys.clone() } else { Vec::new() };
        let mut wanted = Wanted { keys, certificates };
        let first = handshake(hop, before, &wanted, &self.notices).await?;
        let Some(fingerprint) = fingerprint.filter(|wanted| *wanted != first.1.key.fingerprint()) else {
            return Ok(first);
        };
        wanted.certificates.clear();
        let mut seen = first.1.key.clone();
        for _ in HOST_KEY_ALGORITHMS {
            wanted.keys.retain(|algorithm| link::key_type(algorithm) != seen.key_type());
            match handshake(hop, before, &wanted, &self.notices).await {
                Ok(next) if next.1.key.fingerprint() == fingerprint => return Ok(next),
                Ok((_, presented)) => seen = presented.key,
                Err(_) => break,
            }
        }
        Ok(first)
    }
}

async fn handshake(
    hop: &Hop,
    before: Option<&Session>,
    wanted: &Wanted,
    notices: &Notices,
) -> Result<(Link, Presented), Error> {
    let mut pauses = HANG_UP_PAUSES.into_iter();
    let mut shelter = Shelter::OwnGroup;
    let limit = hop.connect_timeout.unwrap_or(if let Via::Command(_) = hop.via { PROXY_TIME } else { HANDSHAKE_TIME });
    let (to_connect, deadline) = (hop.connect_timeout.unwrap_or(CONNECT_TIME), Instant::now() + limit);
    let late = |limit: Duration| format!("connection timed out after {}s", limit.as_secs());
    loop {
        let opened = timeout(to_connect, open_stream(hop, before, shelter)).await;
        let (stream, proxy) = opened.map_err(|_| unreachable(hop, &late(to_connect)))??;
        let wants_terminal = OptionFuture::from(proxy.as_ref().map(Proxy::until_stopped));
        let said = || proxy.as_ref().and_then(Proxy::said);
        let showing = async {
            loop {
                sleep(SHOW_PROXY_AFTER).await;
                said().inspect(|said| notices.add(format!("the ProxyCommand of {hop} says: {said}")));
            }
        };
        let result = tokio::select! {
            result = timeout_at(deadline, Link::handshake(stream, wanted)) => result,
            Some(()) = wants_terminal, if shelter == Shelter::OwnGroup => {
                shelter = Shelter::IgnoredSignal;
                continue;
            }
            never = showing => never,
        };
        let Ok(result) = result else {
            let cause = said().into_iter().fold(late(limit), |late, said| format!("{late}: {said}"));
            return Err(unreachable(hop, &cause).hint("if it is only slow, set a longer ConnectTimeout in ssh_config"));
        };
        let error = match result {
            Ok((mut link, presented)) => {
                link.proxy = proxy;
                return Ok((link, presented));
            }
            Err(error) => error,
        };
        if let Some(proxy) = proxy {
            let said = proxy.last_words().await;
            return Err(unreachable(hop, &said.unwrap_or_else(|| link::describe(&error))));
        }
        if !link::is_hang_up(&error) {
            return Err(unreachable(hop, &link::describe(&error)));
        }
        let Some(pause) = pauses.next() else {
            let hint = "check that sshd listens on that port, and see its MaxStartups and PerSourcePenalties";
            return Err(unreachable(hop, &link::describe(&error)).hint(hint));
        };
        sleep(pause).await;
    }
}

async fn open_stream(hop: &Hop, before: Option<&Session>, shelter: Shelter) -> Result<(Stream, Option<Proxy>), Error> {
    let failed = |error: std::io::Error| unreachable(hop, &text::describe(&error));
    if let Some(before) = before {
        return match before.open_tcp(&hop.host, hop.port).await {
            Ok(stream) => Ok((stream, None)),
            Err(error @ TcpError::Prohibited) => {
                Err(unreachable(hop, &error.to_string()).hint(format!("allow TCP forwarding on {}", before.hop())))
            }
            Err(error) => Err(unreachable(hop, &error.to_string())),
        };
    }
    if let Via::Command(command) = &hop.via {
        return Proxy::spawn(command, shelter).map(|(stream, proxy)| (stream, Some(proxy))).map_err(failed);
    }
    Ok((Box::new(connect_tcp(&hop.host, hop.port).await.map_err(failed)?), None))
}

/// Tries a name's addresses a moment apart, so that one which drops packets doesn't use up the deadline.
async fn connect_tcp(host: &str, port: u16) -> std::io::Result<TcpStream> {
    let attempts: Vec<_> = (tokio::net::lookup_host((host, port)).await?.zip(0..))
        .map(|(address, place)| {
            Box::pin(async move {
                if place > 0 {
                    sleep(Duration::from_millis(250) * place).await;
                }
                TcpStream::connect(address).await
            })
        })
        .collect();
    if attempts.is_empty() {
        return Err(std::io::Error::other("the name has no address"));
    }
    let (stream, _) = futures_util::future::select_ok(attempts).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

fn unreachable(hop: &Hop, cause: &str) -> Error {
    let through = match &hop.via {
        Via::Tcp => String::new(),
        Via::Command(_) => " through its ProxyCommand".to_owned(),
        Via::Hop(before) => format!(" through {before}"),
    };
    let hint = match &hop.via {
        Via::Command(_) => format!("check the ProxyCommand that ssh_config gives {}", hop.access.address),
        _ => format!("check that {} is up, and that its sshd can be reached on port {}", hop.host, hop.port),
    };
    Error::new(ErrorKind::Unreachable, format!("can't connect to {hop}{through}: {cause}")).hint(hint)
}
