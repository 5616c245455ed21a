//! What the tests share: a lab, the output of commands, a client that writes, and checks on a cluster.

mod checks;
mod disks;
mod lab;
mod output;
mod released;
mod s3;
mod writer;

use std::time::{Duration, Instant};

pub use lab::Lab;
pub use output::{Output, Running};
pub use s3::{S3, conda_program};
pub use writer::Writer;

/// Long enough for a machine that is very busy. Nothing waits this long unless it is about to fail.
pub const DEADLINE: Duration = Duration::from_secs(240);

/// Polls until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < DEADLINE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}
