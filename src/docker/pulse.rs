//! Tells a daemon that is stuck from one that is busy, so that no wait on it outlasts the run's timeout.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quorate_adapters::net::Stream;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Docker;

pub const HINT: &str = "check that dockerd runs and isn't stuck";
/// Silence is counted in these rather than by the clock, which goes on while this process is suspended.
const TICK: Duration = Duration::from_millis(500);
/// A write of this size is part of an upload, which a stuck daemon soon stops taking. Smaller ones prove nothing.
const BULK: usize = 4 << 10;

/// What all connections to one daemon know of its life.
pub struct Pulse {
    patience: Duration,
    has_stirred: AtomicBool,
    is_stuck: watch::Sender<bool>,
}

impl Pulse {
    pub fn new(patience: Duration) -> Self {
        Self { patience, has_stirred: AtomicBool::new(false), is_stuck: watch::Sender::new(false) }
    }

    /// Notes a sign of life.
    fn stir(&self) {
        self.has_stirred.store(true, Ordering::Relaxed);
    }

    /// Completes once the daemon has been given up, which is for the rest of the run.
    pub fn stuck(&self) -> impl Future<Output = Diagnostic> + Send + use<> {
        let (mut is_stuck, seconds) = (self.is_stuck.subscribe(), self.patience.as_secs());
        async move {
            if is_stuck.wait_for(|is_stuck| *is_stuck).await.is_err() {
                std::future::pending::<()>().await;
            }
            Diagnostic::new(Code::Unreachable, format!("Docker hasn't answered for {seconds}s")).hint(HINT)
        }
    }

    fn was_quiet(&self) -> bool {
        !self.has_stirred.swap(false, Ordering::Relaxed)
    }

    /// Pings a daemon that is quiet, and gives it up if it stays so.
    async fn take(self: Arc<Self>, api: bollard::Docker) {
        loop {
            sleep(TICK).await;
            if !self.was_quiet() {
                continue;
            }
            let (mut ping, mut quiet) = (std::pin::pin!(api.ping()), TICK);
            let answer = loop {
                match timeout(TICK, &mut ping).await {
                    Ok(answer) => break answer,
                    Err(_) if self.was_quiet() => quiet += TICK,
                    Err(_) => quiet = Duration::ZERO,
                }
                if quiet >= self.patience {
                    self.is_stuck.send_replace(true);
                    return;
                }
            };
            // A daemon that is down keeps nobody waiting.
            if answer.is_err() {
                sleep(self.patience / 2).await;
            }
        }
    }
}

/// A connection that reports the daemon's signs of life, and fails once it is stuck.
pub struct Watched {
    stream: Stream,
    pulse: Arc<Pulse>,
    stuck: BoxFuture<'static, Diagnostic>,
}

impl Watched {
    pub fn new(stream: Stream, pulse: Arc<Pulse>) -> Self {
        Self { stream, stuck: pulse.stuck().boxed(), pulse }
    }

    fn unless_stuck(&mut self, context: &mut Context<'_>) -> io::Result<Pin<&mut Stream>> {
        let Poll::Ready(diagnostic) = self.stuck.poll_unpin(context) else { return Ok(Pin::new(&mut self.stream)) };
        // A future mustn't be polled after its end.
        self.stuck = self.pulse.stuck().boxed();
        Err(io::Error::other(diagnostic))
    }
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.unless_stuck(context)?.poll_read(context, buffer))?;
        self.pulse.stir();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.unless_stuck(context)?.poll_write(context, bytes))?;
        if written >= BULK {
            self.pulse.stir();
        }
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.unless_stuck(context)?.poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl Docker {
    /// From now on every call and stream fails once the daemon has been silent for the timeout.
    ///
    /// It isn't for a command that streams to a reader who may pause, since that stalls the whole connection.
    pub fn watch(&self) {
        let mut tasks = lock(&self.watching);
        if tasks.is_empty() {
            tasks.spawn(Arc::clone(&self.pulse).take(self.api.client.clone().with_timeout(super::FOREVER)));
        }
    }
}
