//! The ways in which an SSH connection fails.

use quorate_adapters::text::escape;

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
        Self { kind, message: escape(message.as_ref()), hint: None }
    }

    pub(super) fn hint(self, hint: impl AsRef<str>) -> Self {
        Self { hint: Some(escape(hint.as_ref())), ..self }
    }
}
