//! The longer stories of a cluster's life.

mod mistakes;
mod power;
