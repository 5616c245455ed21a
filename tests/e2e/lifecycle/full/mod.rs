//! The longer stories of a cluster's life.

mod disks;
mod drift;
mod mistakes;
mod power;
mod released;
mod round_trips;
