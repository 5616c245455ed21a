//! Founding, changing, using and removing a cluster.

mod commands;
mod layout;
mod local;
mod mistakes;
mod power;
mod refusals;
mod resize;
