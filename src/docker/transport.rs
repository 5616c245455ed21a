//! Carries bollard's HTTP over a [`Link`], in an API version that both ends know.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use bollard::errors::Error;
use bollard::{API_DEFAULT_VERSION, BollardRequest};
use futures_util::FutureExt;
use futures_util::future::join_all;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use quorate_adapters::util::lock;
use quorate_core::model::Diagnostic;
use tokio::sync::Notify;

use super::api::{Api, PODMAN_HEADER};
use super::guard::Guard;
use super::pulse::{Pulse, Watched};
use crate::link::Link;

/// How many connections are kept for later calls. Where each is a command, sshd allows only ten at once.
const IDLE: usize = 6;
const IDLE_COMMANDS: usize = 3;

/// What the headers of the daemon's first answer say.
#[derive(Clone, Default)]
pub struct Greeting {
    prefix: String,
    pub server: String,
    pub clock_ahead: i64,
    /// Podman's version, if that is what answers.
    pub podman: Option<String>,
    pub takes_zstd: bool,
}

impl Greeting {
    fn read(headers: &http::HeaderMap) -> Self {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let theirs = header("api-version").and_then(|version| version.strip_prefix("1.")?.parse::<usize>().ok());
        let date = header("date").and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
        Self {
            prefix: theirs
                .map(|minor| format!("/v1.{}", minor.min(API_DEFAULT_VERSION.minor_version)))
                .unwrap_or_default(),
            server: header("server").unwrap_or("Docker").to_owned(),
            clock_ahead: date.map_or(0, |date| date.as_second() - jiff::Timestamp::now().as_second()),
            podman: header(PODMAN_HEADER).map(str::to_owned),
            // That is Docker 23.
            takes_zstd: theirs >= Some(42) || header(PODMAN_HEADER).is_some(),
        }
    }
}

/// When the request was sent that was answered last. All that the daemon said before then has arrived.
/// It is the wall clock's time, since the other clock stands still while this machine sleeps.
pub type Contact = Arc<Mutex<SystemTime>>;

/// `call_time` is how long a response's headers may take.
pub async fn connect(link: Link, pulse: Arc<Pulse>, call_time: Duration) -> Result<(Api, Arc<Guard>, Greeting), Error> {
    let (dialled, felt) = (link.clone(), Arc::clone(&pulse));
    let (commands, has_opened) = (Arc::new(Arc::new(())), Arc::new(Notify::new()));
    let first_opening = Arc::clone(&has_opened);
    let connector = tower::service_fn(move |_| {
        let (link, pulse, commands) = (dialled.clone(), Arc::clone(&felt), Arc::clone(&commands));
        let has_opened = Arc::clone(&has_opened);
        Box::pin(async move {
            let opened = link.open_docker().await;
            has_opened.notify_one();
            let stream = TokioIo::new(Watched::new(opened?, pulse));
            Ok::<_, Diagnostic>(Wire {
                stream,
                command: link.reaches_docker_by_command().then(|| Arc::clone(&*commands)),
            })
        })
    });
    let client = Client::builder(TokioExecutor::new()).pool_max_idle_per_host(IDLE).build(connector);
    let (greeting, contact) = (Arc::new(OnceLock::<Greeting>::new()), Arc::new(Mutex::new(SystemTime::now())));
    let (heard, touched) = (Arc::clone(&greeting), Arc::clone(&contact));
    let send = move |mut request: BollardRequest| {
        let (client, heard, contact, stuck) = (client.clone(), Arc::clone(&heard), Arc::clone(&touched), pulse.stuck());
        async move {
            // bollard 0.21 drops the version from every path, so it is put in here.
            if let (Some(greeting), Some(path)) = (heard.get(), request.uri().path_and_query()) {
                *request.uri_mut() = format!("http://docker{}{path}", greeting.prefix).parse()?;
            }
            fix_login(request.headers_mut());
            let sent = SystemTime::now();
            let response = tokio::select! {
                biased;
                diagnostic = stuck => Err(io::Error::other(diagnostic)),
                response = client.request(request) => response.map_err(io::Error::other),
            }?;
            *lock(&contact) = sent;
            heard.get_or_init(|| Greeting::read(response.headers()));
            Ok::<_, Error>(response)
        }
        .boxed()
    };
    let (address, seconds) = (Some("http://docker"), call_time.as_secs());
    let unguarded =
        bollard::Docker::connect_with_custom_transport(send.clone(), address, seconds, API_DEFAULT_VERSION)?;
    let transport = Arc::new(send.clone());
    let guard = Arc::new(Guard::new(Api { client: unguarded, transport: transport.clone() }, link.clone(), contact));
    let passed = Arc::clone(&guard);
    let guarded = move |request: BollardRequest| {
        let (guard, send) = (Arc::clone(&passed), send.clone());
        async move {
            if !request.method().is_safe() {
                guard.check().await.map_err(io::Error::other)?;
            }
            send(request).await
        }
    };
    let client = bollard::Docker::connect_with_custom_transport(guarded, address, seconds, API_DEFAULT_VERSION)?;
    let api = Api { client, transport };
    // Opening a connection costs a round trip. A listing needs two at once, and the calls after it more. Those are opened
    // while the first two are in use, once it is known that they aren't commands.
    let open_more = async {
        first_opening.notified().await;
        if !link.reaches_docker_by_command() {
            let client = api.client.clone();
            tokio::spawn(async move { join_all((2..IDLE).map(|_| client.ping())).await });
        }
        Ok(())
    };
    tokio::try_join!(api.ping(), api.ping().map(|_| Ok(())), open_more)?;
    Ok((api, guard, greeting.get().cloned().unwrap_or_default()))
}

/// bollard 0.21 writes a registry's login in standard base64. Docker reads only the URL-safe kind, and takes a
/// login that it can't read for none, so some passwords would never work.
fn fix_login(headers: &mut http::HeaderMap) {
    if let Some(login) = headers.get_mut("x-registry-auth")
        && let Ok(text) = login.to_str()
        && let Ok(mended) = text.replace('+', "-").replace('/', "_").parse()
    {
        *login = mended;
    }
}

struct Wire {
    stream: TokioIo<Watched>,
    /// The connector and each connection that is a command share one.
    command: Option<Arc<()>>,
}

impl Connection for Wire {
    fn connected(&self) -> Connected {
        let connected = Connected::new();
        if self.command.as_ref().is_some_and(|all| Arc::strong_count(all) > 1 + IDLE_COMMANDS) {
            connected.poison();
        }
        connected
    }
}

impl Read for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl Write for Wire {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greeting(name: &'static str, value: &str) -> Greeting {
        Greeting::read(&[(http::HeaderName::from_static(name), value.parse().unwrap())].into_iter().collect())
    }

    #[test]
    fn the_lower_api_version_is_used() {
        assert_eq!(greeting("api-version", "1.41").prefix, "/v1.41");
        assert_eq!(greeting("api-version", "1.99").prefix, "/v1.53");
        assert_eq!(greeting("api-version", "junk").prefix, "");
    }

    #[test]
    fn the_date_gives_the_clocks_skew() {
        let ahead = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(3);
        let date = jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&ahead).unwrap();
        assert!((10_700..=10_800).contains(&greeting("date", &date).clock_ahead));
    }
}
