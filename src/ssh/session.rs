//! A connection to a host, once logged in.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::channel::{Channel, Output};
use super::docker_socket::DockerSocket;
use super::link::{Link, OpenError, Target};
use super::route::Hop;
use super::{Error, ErrorKind, Stream, TcpError, lock};

/// How long a command waits for another to end, when sshd's `MaxSessions` is used up.
const SEAT_WAIT: Duration = Duration::from_secs(5);
/// sshd may close a channel that stays idle, and a command on that would seem to have run with no output.
const SPARE_LIFE: Duration = Duration::from_secs(5);

/// Clones share one connection, which ends with the last clone and the last of its streams.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    link: Arc<Link>,
    hop: Hop,
    docker: DockerSocket,
    /// Each running command holds a clone.
    seats: Arc<()>,
    /// A channel for the next command, which saves that a round trip, and when it was asked for.
    spare: Mutex<Option<(JoinHandle<Option<Channel>>, Instant)>>,
}

impl Session {
    pub(super) fn new(link: Link, hop: Hop) -> Self {
        link.has_logged_in();
        let docker = DockerSocket::new(hop.access.docker_socket.as_deref());
        let session = Self(Arc::new(Shared {
            link: Arc::new(link),
            hop,
            docker,
            seats: Arc::default(),
            spare: Mutex::default(),
        }));
        // OpenSSH 9.2 leaves Nagle's algorithm on, at 40 ms a call, until the connection has run a command.
        let (link, seat) = (Arc::clone(session.link()), Arc::clone(&session.0.seats));
        tokio::spawn(async move {
            let mut channel = link.open(Target::Command).await.ok()?;
            channel.seat = Some(seat);
            channel.run("true", &[], SEAT_WAIT).await
        });
        session.open_spare();
        session
    }

    /// Connects to the host's Docker socket.
    pub async fn open_docker(&self) -> Result<Stream, Error> {
        self.0.docker.open(self).await
    }

    /// Connects to an address as the host sees it. The caller sets the deadline.
    pub async fn open_tcp(&self, host: &str, port: u16) -> Result<Stream, TcpError> {
        self.0.link.open_tcp(host, port).await
    }

    /// Runs a command in the account's shell, if it has one, and keeps the first MiB of each output.
    /// The caller sets the deadline.
    pub async fn run(&self, command: &str) -> Result<Output, Error> {
        let channel = self.command_channel().await?;
        self.open_spare();
        channel.run(command, &[], Duration::MAX).await.ok_or_else(|| self.lost())
    }

    /// Runs a command for as long as it takes, and hands its outputs on as they come. Returns its exit code, if it gave one.
    pub async fn stream(&self, command: &str, mut take: impl FnMut(&[u8])) -> Result<Option<u32>, Error> {
        let channel = self.command_channel().await?;
        Ok(channel.stream(command, &[], Duration::MAX, |_, bytes| take(bytes)).await.exit_code)
    }

    fn open_spare(&self) {
        let link = Arc::clone(self.link());
        let open = || (tokio::spawn(async move { link.open(Target::Command).await.ok() }), Instant::now());
        lock(&self.0.spare).get_or_insert_with(open);
    }

    async fn take_spare(&self) -> Option<Channel> {
        let (opening, asked) = lock(&self.0.spare).take()?;
        opening.await.ok()?.filter(|_| asked.elapsed() < SPARE_LIFE)
    }

    /// Completes once sshd has answered anything after the login, or the connection has ended.
    pub async fn has_answered(&self) {
        self.0.link.has_answered().await;
    }

    pub fn has_chosen_podman(&self) -> bool {
        self.0.docker.has_chosen_podman()
    }

    pub fn reaches_docker_by_command(&self) -> bool {
        self.0.docker.is_by_command()
    }

    pub fn is_closed(&self) -> bool {
        self.0.link.is_closed()
    }

    pub fn was_closed_by_host(&self) -> bool {
        self.0.link.was_closed_by_host()
    }

    /// Ends the connection and all of its streams.
    pub async fn close(&self) {
        let goodbye = async {
            let _ = self.0.link.handle.disconnect(russh::Disconnect::ByApplication, "", "en").await;
            self.0.link.closed().await;
        };
        let _ = timeout(Duration::from_millis(500), goodbye).await;
    }

    pub(super) fn link(&self) -> &Arc<Link> {
        &self.0.link
    }

    pub(super) fn docker_client(&self) -> String {
        self.0.docker.client()
    }

    pub(super) fn hop(&self) -> &Hop {
        &self.0.hop
    }

    pub(super) fn lost(&self) -> Error {
        Error::new(
            ErrorKind::Unreachable,
            format!("lost the SSH connection to {}: {}", self.hop(), self.link().ending()),
        )
    }

    pub(super) async fn command_channel(&self) -> Result<Channel, Error> {
        let give_up = Instant::now() + SEAT_WAIT;
        // sshd frees a seat a moment after we do, so a refusal with none of ours taken is tried again too.
        let mut spare_tries = 3;
        loop {
            let opened = match self.take_spare().await {
                Some(channel) => Ok(channel),
                None => self.link().open(Target::Command).await,
            };
            match opened {
                Ok(mut channel) => {
                    channel.seat = Some(Arc::clone(&self.0.seats));
                    return Ok(channel);
                }
                Err(OpenError::Lost) => return Err(self.lost()),
                Err(_) if Arc::strong_count(&self.0.seats) == 1 => spare_tries -= 1,
                Err(_) => {}
            }
            if spare_tries == 0 || Instant::now() >= give_up {
                let message = format!("sshd on {} refused to start a command for {}", self.hop(), self.hop().user);
                return Err(Error::new(ErrorKind::Login, message).hint("raise MaxSessions in the host's sshd_config"));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({})", self.hop())
    }
}
