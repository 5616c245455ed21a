//! Takes snapshots on a host, on a schedule.
