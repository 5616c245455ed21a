//! Takes snapshots of a cluster, and finds them in every place.
