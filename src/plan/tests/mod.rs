//! Runs the real planner against a model of hosts and etcd: scenarios from text files, and random histories.

mod checker;
mod disks;
mod driver;
mod faults;
mod file;
mod forecast;
mod foreign;
mod last_copy;
mod locks;
mod machine;
pub mod memo;
mod observe;
mod power_cut;
mod raft;
mod revocation;
mod scenarios;
mod simulation;
mod tls;
mod trial;
mod world;
