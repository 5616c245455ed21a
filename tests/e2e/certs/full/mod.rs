//! The cases that take longer, or need more programs.

mod definition;
mod expiry;
mod own;
mod revocation;
mod rotation;

const HOSTS: [usize; 3] = [1, 2, 3];
