//! SSH channels that close when dropped, as byte streams and as commands.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use russh::client::Msg;
use russh::{ChannelId, ChannelMsg, ChannelStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::runtime::Handle;

use super::Stream;
use super::link::Link;

/// The most that is kept of each of a command's two outputs.
const OUTPUT_LIMIT: usize = 1024 * 1024;

/// What a command did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    pub stdout: String,
    pub stderr: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stdio {
    Stdout,
    Stderr,
}

/// How a command ended.
pub struct Ending {
    /// `None` if a signal ended it, or if its end wasn't heard of.
    pub exit_code: Option<u32>,
    is_lost: bool,
}

/// An open channel. It keeps its connection alive.
pub struct Channel {
    id: ChannelId,
    inner: Option<russh::Channel<Msg>>,
    link: Arc<Link>,
    /// russh closes a channel by spawning a task, which would panic outside the runtime.
    runtime: Handle,
    /// Held while the channel counts against sshd's `MaxSessions`.
    pub seat: Option<Arc<()>>,
}

impl Channel {
    pub fn new(inner: russh::Channel<Msg>, link: Arc<Link>) -> Self {
        Self { id: inner.id(), inner: Some(inner), link, runtime: Handle::current(), seat: None }
    }

    /// Starts a command. `None` means that the connection was lost.
    pub async fn start(&self, command: &str) -> Option<()> {
        self.inner.as_ref()?.exec(true, command).await.ok()
    }

    /// Runs a command to its end, or until it has been silent for `patience`. `None` means that the connection was lost.
    pub async fn run(self, command: &str, input: &[u8], patience: Duration) -> Option<Output> {
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let keep = |from, data: &[u8]| {
            let kept = if from == Stdio::Stdout { &mut stdout } else { &mut stderr };
            kept.extend(data.iter().take(OUTPUT_LIMIT - kept.len()));
        };
        let ending = self.stream(command, input, patience, keep).await;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        (!ending.is_lost).then(|| Output { stdout: text(&stdout), stderr: text(&stderr) })
    }

    /// The same, and hands each piece of its output on as it comes.
    pub async fn stream(
        mut self,
        command: &str,
        input: &[u8],
        patience: Duration,
        mut take: impl FnMut(Stdio, &[u8]),
    ) -> Ending {
        let mut ending = Ending { exit_code: None, is_lost: self.start(command).await.is_none() };
        let Some(channel) = self.inner.as_mut().filter(|_| !ending.is_lost) else { return ending };
        // A command may end without reading its input, so these can fail while its output is still to be had.
        if !input.is_empty() {
            let _ = channel.data(input).await;
        }
        let _ = channel.eof().await;
        while let Ok(message) = tokio::time::timeout(patience, channel.wait()).await {
            match message {
                Some(ChannelMsg::Data { data }) => take(Stdio::Stdout, &data),
                Some(ChannelMsg::ExtendedData { data, .. }) => take(Stdio::Stderr, &data),
                Some(ChannelMsg::ExitStatus { exit_status }) => ending.exit_code = Some(exit_status),
                None => return Ending { is_lost: self.link.is_closed(), ..ending },
                Some(ChannelMsg::Close | ChannelMsg::Failure) => break,
                Some(_) => {}
            }
        }
        ending
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let _inside = self.runtime.enter();
        // Only russh's stream closes on drop; its bare channel doesn't.
        drop(self.inner.take().map(russh::Channel::into_stream));
    }
}

/// A channel as a byte stream. A lost connection is an error here, where russh reports a clean end.
pub struct Pipe {
    stream: Option<ChannelStream<Msg>>,
    channel: Channel,
    /// Wakes a writer that waits for window space, which russh leaves waiting when the connection dies.
    closed: Fuse<BoxFuture<'static, ()>>,
    ended: bool,
}

impl Pipe {
    pub fn boxed(mut channel: Channel) -> Stream {
        let closed = channel.link.closed().boxed().fuse();
        Box::new(Self { stream: channel.inner.take().map(russh::Channel::into_stream), channel, closed, ended: false })
    }

    fn lost(&self) -> io::Error {
        let message = format!("the SSH connection was lost: {}", self.channel.link.ending());
        io::Error::new(io::ErrorKind::ConnectionAborted, message)
    }

    fn stream(&mut self) -> io::Result<Pin<&mut ChannelStream<Msg>>> {
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Pipe {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let room = buf.remaining();
        if self.ended || room == 0 {
            return Poll::Ready(Ok(()));
        }
        ready!(self.stream()?.poll_read(cx, buf))?;
        if buf.remaining() == room {
            if self.channel.link.is_closed() && !self.channel.link.has_finished(self.channel.id) {
                return Poll::Ready(Err(self.lost()));
            }
            self.ended = true;
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        if self.channel.link.is_closed() || self.closed.poll_unpin(cx).is_ready() {
            return Poll::Ready(Err(self.lost()));
        }
        self.stream()?.poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(cx)
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        let _inside = self.channel.runtime.enter();
        self.stream = None;
    }
}
