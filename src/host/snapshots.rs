//! The snapshots that a host keeps.
