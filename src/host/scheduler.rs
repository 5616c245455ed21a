//! Gives a host its scheduler.
