//! What the command line, the agent, the Pod commands and `migrate` share.

pub mod elf;
pub mod etcd;
pub mod files;
pub mod net;
pub mod pki;
pub mod sealing;
pub mod secrets;
pub mod snapshot;
pub mod text;
pub mod util;
