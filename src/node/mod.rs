//! What runs on one machine, with no SSH.

pub mod migrate;
pub mod pod;
pub mod scheduler;
