//! Runs etcd on plain Linux hosts.
