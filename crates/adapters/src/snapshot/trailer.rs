//! The SHA-256 that ends a snapshot.

use aws_lc_rs::digest::{Context, SHA256};

pub const LENGTH: u64 = 32;
/// A database is whole pages, so etcd's tools tell by a file's length whether a trailer follows.
pub const SECTOR: u64 = 512;

/// Sums a stream but for its last 32 bytes, which it keeps.
pub struct Sum {
    context: Context,
    tail: Vec<u8>,
    pub length: u64,
}

impl Sum {
    pub fn new() -> Self {
        Self { context: Context::new(&SHA256), tail: Vec::new(), length: 0 }
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.tail.extend_from_slice(bytes);
        let certain = self.tail.len().saturating_sub(SHA256.output_len());
        self.context.update(&self.tail[..certain]);
        self.tail.drain(..certain);
    }

    /// The trailer in hex, if it is the sum of all before it.
    pub fn verified(self) -> Option<String> {
        (self.length % SECTOR == LENGTH && self.context.finish().as_ref() == self.tail).then(|| hex::encode(self.tail))
    }

    /// The trailer that the stream lacks.
    pub fn trailer(&self) -> Vec<u8> {
        let mut context = self.context.clone();
        context.update(&self.tail);
        context.finish().as_ref().to_vec()
    }
}
