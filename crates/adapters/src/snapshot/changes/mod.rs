//! The changes that are recorded between snapshots: their files, and the way from them to the data of any moment.

mod archive;
mod file;
mod journal;
mod moment;
mod replay;
mod segment;
mod spans;
#[cfg(test)]
mod tests;

pub use archive::{Archive, Located, Places};
pub use file::FileName;
pub use journal::{Cursor, INDEX_FILE, Journal, OPEN_FILE, read_index};
pub use moment::{Moment, Point, show_time};
pub use segment::{Body, Fault, Header, History, Lease, Origin};
pub use spans::{Base, Span};

use std::io::{self, Write};

use quorate_core::model::{Code, Diagnostic};
use segment::Segment;

use super::{Identities, Recipients, bad};

impl Body {
    /// As a segment stores it.
    pub fn seal(&self, recipients: &Recipients) -> Result<Vec<u8>, Diagnostic> {
        if *self == Self::default() {
            return Ok(Vec::new());
        }
        let sealer = recipients.encryptor()?;
        let sealing = || -> io::Result<_> {
            let compressed = self.compress()?;
            let Some(sealer) = sealer else { return Ok(compressed) };
            let mut writer = sealer.writing_to(Vec::new())?;
            writer.write_all(&compressed)?;
            writer.finish()
        };
        sealing().map_err(|error| Diagnostic::new(Code::Internal, format!("can't pack changes: {error}")))
    }

    fn open(Segment { header, stored, .. }: &Segment, identities: &Identities) -> Result<Self, Diagnostic> {
        Ok(match header.origin.recipients {
            _ if stored.is_empty() => Self::default(),
            0 => Self::decompress(header, *stored)?,
            _ => Self::decompress(header, identities.decrypt(*stored)?)?,
        })
    }
}

impl From<Fault> for Diagnostic {
    fn from(fault: Fault) -> Self {
        bad(fault.to_string())
    }
}
