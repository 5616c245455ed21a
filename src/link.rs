//! The way to a host: an SSH connection, or this machine itself.

use std::io::ErrorKind;
use std::path::PathBuf;

use quorate_adapters::net::{Connector, Direct, Stream, TcpError};
use quorate_core::model::{Code, Diagnostic};
use tokio::net::UnixStream;

use crate::ssh;

#[derive(Clone)]
pub enum Link {
    Ssh(ssh::Session),
    /// Holds the path of Docker's socket.
    Local(PathBuf),
}

impl Link {
    pub async fn open_docker(&self) -> Result<Stream, Diagnostic> {
        match self {
            Self::Ssh(session) => Ok(session.open_docker().await?),
            Self::Local(socket) => match UnixStream::connect(socket).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) => {
                    let hint = match error.kind() {
                        ErrorKind::PermissionDenied => "add this user to the docker group and log in again",
                        _ => "install and start Docker, or name its socket with DOCKER_HOST=unix:///path",
                    };
                    Err(Diagnostic::new(Code::Docker, format!("can't open {}: {error}", socket.display())).hint(hint))
                }
            },
        }
    }

    /// The output of a shell command, or nothing where the account has no shell. The caller sets the deadline.
    pub async fn run(&self, command: &str) -> Option<String> {
        match self {
            Self::Ssh(session) => session.run(command).await.ok().map(|output| output.stdout),
            Self::Local(_) => {
                let output = tokio::process::Command::new("sh").args(["-c", command]).kill_on_drop(true).output().await;
                output.ok().map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
            }
        }
    }

    /// Completes once the host has answered anything after the login, which can take long, or has failed to.
    pub async fn has_answered(&self) {
        if let Self::Ssh(session) = self {
            session.has_answered().await;
        }
    }

    /// Whether no socket was named, and Podman's opened where Docker's didn't.
    pub fn has_chosen_podman(&self) -> bool {
        matches!(self, Self::Ssh(session) if session.has_chosen_podman())
    }

    /// Whether each connection to Docker takes one of the few commands that sshd runs at once.
    pub fn reaches_docker_by_command(&self) -> bool {
        matches!(self, Self::Ssh(session) if session.reaches_docker_by_command())
    }

    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Ssh(session) if session.is_closed())
    }

    pub fn was_closed_by_host(&self) -> bool {
        matches!(self, Self::Ssh(session) if session.was_closed_by_host())
    }

    /// See [`ssh::Session::end_with`]. This machine has no connection to end.
    pub async fn end_with(&self, lock: &str, receipt: &str) {
        if let Self::Ssh(session) = self {
            session.end_with(lock, receipt).await;
        }
    }

    pub async fn close(&self) {
        if let Self::Ssh(session) = self {
            session.close().await;
        }
    }
}

impl Connector for Link {
    async fn open_tcp(&self, host: &str, port: u16) -> Result<Stream, TcpError> {
        match self {
            Self::Ssh(session) => session.open_tcp(host, port).await,
            Self::Local(_) => Direct.open_tcp(host, port).await,
        }
    }
}

impl From<ssh::Error> for Diagnostic {
    fn from(error: ssh::Error) -> Self {
        let code = match error.kind {
            ssh::ErrorKind::Unreachable | ssh::ErrorKind::Login => Code::Unreachable,
            ssh::ErrorKind::HostKey => Code::HostKey,
            ssh::ErrorKind::Docker => Code::Docker,
        };
        error.hint.into_iter().fold(Self::new(code, error.message), Self::hint)
    }
}
