//! SSH connections to hosts.
