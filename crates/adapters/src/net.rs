//! TCP connections as some host would make them: this machine, or one at the other end of SSH.

use std::io::ErrorKind;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

/// A two-way byte stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// Read it or drop it: if SSH carries it and its buffer is full, it stalls every stream of that SSH connection.
pub type Stream = Box<dyn Io>;

pub trait Connector: Clone + Send + Sync + 'static {
    /// Connects to an address as the host sees it. The caller sets the deadline.
    fn open_tcp(&self, host: &str, port: u16) -> impl Future<Output = Result<Stream, TcpError>> + Send;
}

/// Connects from this machine.
#[derive(Clone, Copy)]
pub struct Direct;

impl Connector for Direct {
    async fn open_tcp(&self, host: &str, port: u16) -> Result<Stream, TcpError> {
        match TcpStream::connect((host, port)).await {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                Ok(Box::new(stream))
            }
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => Err(TcpError::Refused),
            Err(error) => Err(TcpError::Failed(error.to_string())),
        }
    }
}

/// Why no TCP connection was opened.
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
