//! Runs etcd on plain Linux hosts.

mod config;
mod model;
mod secrets;
mod ssh;
