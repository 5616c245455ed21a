//! The ways in which an SSH connection fails.

use super::text::printable;

/// A failure to reach a host or its Docker. It holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub hint: Option<String>,
}

/// How far the connection got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    /// The key has changed, is revoked, or is unknown under strict checking.
    HostKey,
    Login,
    Docker,
}

impl Error {
    /// Messages quote hosts and files, so control characters are kept from the terminal here.
    pub(super) fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: printable(message.as_ref()), hint: None }
    }

    pub(super) fn hint(self, hint: impl AsRef<str>) -> Self {
        Self { hint: Some(printable(hint.as_ref())), ..self }
    }
}

/// Why a host's sshd opened no TCP connection for us.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TcpError {
    #[error(
        "sshd forbids TCP forwarding (see AllowTcpForwarding, DisableForwarding and PermitOpen in sshd_config, \
         and the key's options in authorized_keys)"
    )]
    Prohibited,
    /// Nothing listens there.
    #[error("connection refused")]
    Refused,
    /// No route, a name that doesn't resolve, or a lost link.
    #[error("{0}")]
    Failed(String),
}
