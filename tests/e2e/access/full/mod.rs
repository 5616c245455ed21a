//! The wide and slow cases.

mod links;
mod openssh;
