//! Interrupted runs, broken hosts and other operators.

mod bad_changes;
mod full;
mod hosts_down;
mod interrupts;
mod lost_data;
mod matrix;
mod operators;
mod repairs;
mod scene;
mod soak;
mod tools;
