//! The agent that takes scheduled snapshots on a host, and what passes between it and the operator's machine.

mod agent;
mod bucket;
mod executable;
mod folder;
mod reports;
mod rules;
mod settings;
mod source;

pub use agent::{check, run};
pub use executable::{loader, needed, offer_executable, rootfs, why_no_image};
pub use reports::{Failure, Made, Progress, read_verdict, write_verdict};
pub use settings::{Settings, key_mark};
