//! Runs the real loop and planner against a model of hosts and etcd: scenarios from text files, and random histories.

mod auth;
mod backend;
mod checker;
mod disks;
mod faults;
mod file;
mod forecast;
mod foreign;
mod last_copy;
mod locks;
mod machine;
mod observe;
mod power_cut;
mod raft;
mod revocation;
mod round_trips;
mod run;
mod scenarios;
mod simulation;
mod steps;
mod team;
mod tls;
mod trial;
mod world;
