//! Interrupted runs, broken hosts and other operators.
