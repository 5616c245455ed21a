//! Scenarios and the simulation.
