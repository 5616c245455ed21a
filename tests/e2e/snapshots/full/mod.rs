//! Snapshots with a real S3 server, several hosts, and large databases.

mod automatic;
mod bucket;
mod corruption;
mod fetched;
mod frozen;
mod hosts;
mod keys;
mod large;
mod room;

use crate::support::Lab;

/// Writes a `cluster.yml` with these lines in `backup_config`, and no schedule.
fn list_with(lab: &Lab, hosts: &[usize], lines: &[&str]) {
    let lines = lines.iter().fold(String::new(), |text, line| text + "\n  " + line);
    lab.list(hosts, &format!("backup_config:\n  enabled: false{lines}"));
}
