//! Snapshots: their formats, and the places that keep them.
