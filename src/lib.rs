//! Runs etcd on plain Linux hosts, over SSH and Docker, from one file.
//!
//! ```no_run
//! # async fn example() -> Result<(), quorate::Error> {
//! let cluster = quorate::Cluster::load("cluster.yml")?;
//! let applied = cluster.up(&quorate::UpOptions::default()).await?;
//! println!("{}", applied.endpoints.join(","));
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod adopt;
mod api;
mod backend;
mod backup;
mod cli;
mod config;
mod docker;
mod export;
mod git;
mod host;
mod link;
mod session;
mod ssh;
mod state;

pub use api::{
    Applied, Change, Cluster, ClusterState, Difference, Error, MemberStatus, Plan, PlannedStep, Problem, RecordingGap,
    RecordingStatus, RemoveOptions, RestorableSpan, Role, ScheduleError, ScheduleStatus, ScheduledSnapshot, Status,
    UpOptions,
};
/// The binary's entry point. It is no part of the library's API.
#[doc(hidden)]
pub use cli::main as command_line;
