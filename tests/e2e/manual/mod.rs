//! Runs the commands of the tutorial and the guides.

mod full;
mod page;
