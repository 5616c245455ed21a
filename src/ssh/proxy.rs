//! A `ProxyCommand` as a byte stream.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Stream, text};

/// How much of the end of its stderr is kept.
const KEPT: usize = 4 << 10;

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
    stderr: watch::Receiver<Vec<u8>>,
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
        let (keeper, kept) = watch::channel(Vec::new());
        tokio::spawn(async move {
            let mut chunk = vec![0; KEPT];
            while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
                keeper.send_modify(|kept| {
                    kept.extend(&chunk[..length]);
                    kept.drain(..kept.len().saturating_sub(KEPT));
                });
            }
        });
        Ok((Box::new(tokio::io::join(stdout, stdin)), Self { child, stderr: kept }))
    }

    /// Returns once the system has stopped the command for using the terminal.
    pub async fn until_stopped(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = self.child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        while !pid.is_some_and(|pid| matches!(waitid(WaitId::Pid(pid), options), Ok(Some(_)))) {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// The end of what it has written to stderr so far.
    pub fn said(&self) -> Option<String> {
        text::last_lines(&String::from_utf8_lossy(&self.stderr.borrow()))
    }

    /// The same, after a moment in which a command that is failing can finish.
    pub async fn last_words(mut self) -> Option<String> {
        let _ = timeout(Duration::from_millis(500), self.stderr.wait_for(|_| false)).await;
        self.said()
    }
}
