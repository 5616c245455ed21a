//! Interrupted runs, broken hosts and other operators.

mod matrix;
mod soak;
mod tools;
