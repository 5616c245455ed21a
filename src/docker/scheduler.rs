//! The container that takes scheduled snapshots.
