//! Plain data with no I/O: what the file asks for and what the hosts hold.

mod access;
mod address;
mod image;
mod secret;
mod spec;
mod version;

pub use access::{Access, HostId, HostKeyChecking, SshSettings};
pub use address::Address;
pub use image::{DEFAULT_REPOSITORY, Image, ImageChoice, Registry};
pub use secret::{Secret, SecretSource};
pub use spec::{Listen, Node, Owner, Settings, Spec, Storage};
pub use version::EtcdVersion;
