//! What decides how a cluster changes. Nothing here does I/O or reads a clock, so the simulation runs all of it.

pub mod engine;
pub mod model;
pub mod planner;
#[cfg(test)]
mod sim;
