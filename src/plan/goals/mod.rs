//! One file for each goal that changes a cluster, and for the larger parts of converging.

mod admit;
pub mod converge;
mod found;
mod join;
pub mod remove;
pub mod restart;
