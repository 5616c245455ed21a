//! The guard that keeps the byte stream under an SSH connection from hanging.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::{oneshot, watch};
use tokio::time::{Interval, MissedTickBehavior, Sleep, interval, sleep};

use super::Stream;

/// russh sends no keepalive while a write is blocked, so blocked writes need a limit of their own.
const STALL_LIMIT: Duration = Duration::from_secs(12);

/// How often russh asks a silent host for a sign of life, once it has logged in.
pub const KEEPALIVE: Duration = Duration::from_millis(2500);

/// How far a connection has got, which says for how long its host may be silent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The dialer's own limits apply.
    LoggingIn,
    /// sshd answers nothing while it opens the account's session, which PAM can make slow.
    LoggedIn,
    Answering,
}

impl Phase {
    /// Silence is counted in keepalives rather than by the clock, which goes on while this process is suspended.
    fn most_keepalives(self) -> u32 {
        match self {
            Self::LoggingIn => u32::MAX,
            Self::LoggedIn => 24,
            Self::Answering => 4,
        }
    }
}

/// Ends the connection when dropped. Without it, russh's task outlives a handshake that was given up.
pub type Plug = oneshot::Sender<()>;

/// A stream that fails once its plug is dropped, a write stalls, or the host falls silent.
pub struct Wire {
    stream: Stream,
    plug: Option<oneshot::Receiver<()>>,
    stall: Option<Pin<Box<Sleep>>>,
    phase: watch::Receiver<Phase>,
    tick: Interval,
    silent_ticks: u32,
}

impl Wire {
    pub fn new(stream: Stream, phase: watch::Receiver<Phase>) -> (Self, Plug) {
        let ((plug, receiver), mut tick) = (oneshot::channel(), interval(KEEPALIVE));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        (Self { stream, plug: Some(receiver), stall: None, phase, tick, silent_ticks: 0 }, plug)
    }

    fn limit<T>(&mut self, cx: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if poll.is_ready() {
            self.stall = None;
            return poll;
        }
        let stall = self.stall.get_or_insert_with(|| Box::pin(sleep(STALL_LIMIT)));
        stall.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.plug.as_mut().is_none_or(|plug| Pin::new(plug).poll(cx).is_ready()) {
            self.plug = None;
            return Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into()));
        }
        if let Poll::Ready(result) = Pin::new(&mut self.stream).poll_read(cx, buf) {
            self.silent_ticks = 0;
            self.tick.reset();
            return Poll::Ready(result);
        }
        while self.silent_ticks < self.phase.borrow().most_keepalives() {
            ready!(self.tick.poll_tick(cx));
            self.silent_ticks += 1;
        }
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the host stopped answering")))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.limit(cx, poll)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        self.limit(cx, poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_shutdown(cx);
        // If this fails, russh never reports why the connection ended.
        self.limit(cx, poll).map(|_| Ok(()))
    }
}
