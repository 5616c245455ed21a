//! The agent that takes scheduled snapshots on a host, and what passes between it and the operator's machine.

mod executable;
mod reports;
mod settings;

pub use executable::{offer_executable, rootfs};
pub use reports::{Progress, read_verdict};
pub use settings::{Settings, key_mark};
