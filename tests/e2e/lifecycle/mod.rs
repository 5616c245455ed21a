//! Founding, changing, using and removing a cluster.

mod commands;
mod full;
mod layout;
mod local;
mod refusals;
mod resize;
