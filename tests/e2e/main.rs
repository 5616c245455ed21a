//! End-to-end tests against real sshd, Docker and etcd, in the lab. They need root.
//!
//! `make test` runs all but the modules named `full` and `soak`.

mod access;
mod adoption;
mod care;
mod certs;
mod faults;
mod kubernetes;
mod lifecycle;
mod maintenance;
mod manual;
mod migrate;
mod platforms;
mod restore;
mod schedule;
mod slips;
mod snapshots;
mod support;
mod teams;
mod users;
mod verdicts;
mod versions;
