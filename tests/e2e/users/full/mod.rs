//! The cases that take longer, or need more programs.

mod changes;
mod patroni;
mod releases;
