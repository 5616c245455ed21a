//! Puts prefixes back into a running cluster, and lists the changes to them.

mod cluster;
mod log;
mod past;
mod plan;
mod write;

use std::fmt::{self, Write};

pub use log::Filter;
pub use past::From;
pub use plan::{Action, Edit, Plan, Wishes};

/// How the name begins of the snapshot that is saved before any key is replaced.
pub(super) const LABEL: &str = "before-keys-restore";

/// In order, and none within another.
#[derive(Clone)]
pub struct Prefixes(Vec<Vec<u8>>);

impl Prefixes {
    pub fn new(mut all: Vec<Vec<u8>>) -> Self {
        all.sort();
        all.dedup_by(|longer, shorter| longer.starts_with(shorter));
        Self(all)
    }

    fn cover(&self, key: &[u8]) -> bool {
        self.0.iter().any(|prefix| key.starts_with(prefix))
    }
}

impl fmt::Display for Prefixes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(|prefix| show(prefix)).collect::<Vec<_>>().join(", "))
    }
}

/// A key on one line. Bytes that aren't UTF-8 are spelt out.
pub fn show(key: &[u8]) -> String {
    key.utf8_chunks().fold(String::new(), |mut text, chunk| {
        let _ = write!(text, "{}{}", quorate_adapters::text::escape(chunk.valid()), chunk.invalid().escape_ascii());
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_within_another_is_dropped_and_any_key_fits_a_line() {
        let all = [&b"/b"[..], b"/a/x", b"/a/", b"/b", b"/c\n\xff\xc3\xa9"].map(<[u8]>::to_vec);
        assert_eq!(Prefixes::new(all.into()).to_string(), r"/a/, /b, /c\n\xffé");
    }
}
