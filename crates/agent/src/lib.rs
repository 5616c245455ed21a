//! The agent that takes scheduled snapshots on a host, and what passes between it and the operator's machine.

mod agent;
mod bucket;
mod fetch;
mod folder;
pub mod paths;
mod reports;
mod rules;
mod settings;
mod source;

pub use agent::{check, run};
pub use fetch::{Fetch, Origin, fetch};
pub use reports::{Failure, Made, Progress, read_verdict, write_verdict};
pub use settings::{Settings, key_mark};
