//! The agent that takes scheduled snapshots and records changes on a host, and what it tells the operator's machine.

mod agent;
mod batch;
mod bucket;
mod changes;
mod fetch;
mod folder;
mod metrics;
mod mirror;
pub mod paths;
mod recorder;
mod reports;
mod retention;
mod rules;
mod settings;
mod source;

pub use agent::{check, run};
pub use fetch::{Fetch, Origin, fetch};
pub use reports::{Failure, Gap, Made, Progress, Recorded, Uploaded, read_verdict, write_verdict};
pub use settings::{Settings, key_mark};
