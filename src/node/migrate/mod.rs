//! Takes a stopped data folder to another version of etcd.
