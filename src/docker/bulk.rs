//! Moves files of any size to and from a host.
