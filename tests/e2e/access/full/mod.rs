//! The wide and slow cases.

mod daemons;
mod links;
