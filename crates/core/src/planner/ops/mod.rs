//! One file for each operation. An operation calls rules, and never another operation.

pub mod adopt;
pub mod defrag;
pub mod drain;
pub mod move_leader;
pub mod remove;
pub mod restart;
pub mod restore;
pub mod revoke;
pub mod roll;
pub mod rotate;
pub mod up;
