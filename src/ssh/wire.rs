//! The byte stream under an SSH connection: a `ProxyCommand`, and the guard that keeps any stream from hanging.

use std::io;
use std::pin::Pin;
use std::process::Stdio;
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Sleep, sleep, timeout};

use super::{Stream, text};

/// russh sends no keepalive while a write is blocked, so blocked writes need a limit of their own.
const STALL_LIMIT: Duration = Duration::from_secs(12);

/// Ends the connection when dropped. Without it, russh's task outlives a handshake that was given up.
pub type Plug = oneshot::Sender<()>;

/// A stream that fails once its plug is dropped, or a write stalls.
pub struct Wire {
    stream: Stream,
    plug: Option<oneshot::Receiver<()>>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Wire {
    pub fn new(stream: Stream) -> (Self, Plug) {
        let (plug, receiver) = oneshot::channel();
        (Self { stream, plug: Some(receiver), stall: None }, plug)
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
        Pin::new(&mut self.stream).poll_read(cx, buf)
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

/// How a `ProxyCommand` is kept alive through Ctrl-C, so that the run can reach a safe point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shelter {
    /// In a process group of its own. That holds for any program, but the system stops one that uses the terminal.
    OwnGroup,
    /// With the signal ignored. It can prompt, but a program may undo this.
    IgnoredSignal,
}

/// A running `ProxyCommand`, killed when dropped.
pub struct Proxy {
    child: Child,
    stderr: JoinHandle<Vec<u8>>,
}

impl Proxy {
    pub fn spawn(command: &str, shelter: Shelter) -> io::Result<(Stream, Self)> {
        let mut shell = Command::new("/bin/sh");
        if shelter == Shelter::OwnGroup {
            shell.process_group(0);
        }
        let mut child = shell
            .args(["-c", &format!("trap '' INT; exec {command}")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let (Some(stdin), Some(stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        let stderr = tokio::spawn(async move {
            let mut kept = Vec::new();
            let _ = (&mut stderr).take(16 * 1024).read_to_end(&mut kept).await;
            let _ = tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await;
            kept
        });
        Ok((Box::new(tokio::io::join(stdout, stdin)), Self { child, stderr }))
    }

    /// Returns once the system has stopped the command for using the terminal.
    pub async fn until_stopped(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        while !pid.is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_)))) {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// What the command said as it failed.
    pub async fn last_words(self) -> Option<String> {
        let stderr = timeout(Duration::from_millis(500), self.stderr).await.ok()?.ok()?;
        text::last_line(&String::from_utf8_lossy(&stderr))
    }
}
