//! The cases that take longer, or need more programs.

mod expiry;
mod own;
mod patroni;
mod rotation;

const HOSTS: [usize; 3] = [1, 2, 3];
