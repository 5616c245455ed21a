//! One file for each goal that changes a cluster, and for the larger parts of converging.

mod absent;
mod admit;
pub mod adopt;
mod conditions;
pub mod converge;
pub mod defrag;
pub mod found;
mod hop;
mod join;
mod put_back;
mod recover;
pub mod remove;
pub mod restart;
pub mod restore;
pub mod revoke;
pub mod rotate;
mod snapshot_owner;
pub mod switch;
