//! Runs etcd on plain Linux hosts.

mod config;
mod model;
mod plan;
mod secrets;
mod ssh;
