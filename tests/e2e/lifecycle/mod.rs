//! Founding, changing, using and removing a cluster.

mod resize;
