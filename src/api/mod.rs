//! The public API. It shows none of the crate's inner types, and none of a dependency's.

mod certificates;
mod checkup;
mod cluster;
mod differences;
mod error;
mod options;
mod problems;
mod recording;
mod reports;
mod schedule;
mod schedulers;
mod status;
mod team;

pub use certificates::{Row, Survey};
pub use checkup::{Verdict, checkup};
pub use cluster::{Cluster, find_node};
pub use differences::Difference;
pub use error::Error;
pub use options::{RemoveOptions, UpOptions};
pub use problems::Problem;
pub use recording::{RecordingGap, RecordingStatus, RestorableSpan};
pub use reports::{Applied, Change, Plan, PlannedStep};
pub use schedule::{ScheduleError, ScheduleStatus, ScheduledSnapshot};
pub use status::{ClusterState, MemberStatus, Role, Status};
