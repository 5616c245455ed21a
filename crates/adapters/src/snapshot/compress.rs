//! The bucket's form of a snapshot, which is compressed with zstd before any encryption.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

use quorate_core::model::Diagnostic;

use super::{Description, FromStart, LocalStore, Recipients, Saved, bad, length, pump, unreadable, unwritable};

pub const MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// zstd's own default.
const LEVEL: i32 = 3;

impl LocalStore {
    /// A nameless copy of a plain snapshot, compressed and then encrypted to any recipients.
    pub(super) async fn compress(
        &self,
        (description, plain): (&Description, &File),
        recipients: &Recipients,
    ) -> Result<Saved, Diagnostic> {
        let (file, unwritable) = (self.scratch()?, |error| unwritable(self.path(), &error));
        match recipients.encryptor()? {
            Some(sealer) => {
                let sealing = sealer.writing_to(&file).map_err(unwritable)?;
                self.compress_into(plain, sealing).await?.finish().map_err(unwritable)?
            }
            None => self.compress_into(plain, &file).await?,
        };
        let description = Description { compressed: true, file_size: length(&file)?, ..description.clone() };
        Ok(Saved { description, file, compressed: None })
    }

    async fn compress_into<W: Write>(&self, plain: &File, output: W) -> Result<W, Diagnostic> {
        let unwritable = |error| unwritable(self.path(), &error);
        let mut encoder = zstd::Encoder::new(output, LEVEL).map_err(unwritable)?;
        encoder.include_checksum(true).map_err(unwritable)?;
        let write = |bytes: &[u8]| encoder.write_all(bytes).map_err(unwritable);
        pump(FromStart::new(plain), unreadable, write, (0, &|_, _| {})).await?;
        encoder.finish().map_err(unwritable)
    }

    /// What the bucket gets of a snapshot. An encrypted one can be compressed only while it is taken.
    pub async fn for_bucket(&self, saved: &Saved) -> Result<Saved, Diagnostic> {
        let Saved { description, file, .. } = saved.compressed.as_deref().unwrap_or(saved);
        if !description.encrypted && !description.compressed {
            return self.compress((description, file), &Recipients::parse(&[])?).await;
        }
        let file = file.try_clone().map_err(|error| unreadable(&error))?;
        Ok(Saved { description: description.clone(), file, compressed: None })
    }
}

pub fn damage(error: &io::Error) -> Diagnostic {
    match error.kind() {
        ErrorKind::UnexpectedEof => bad("it is cut short"),
        ErrorKind::Other => bad(format!("it is damaged: zstd says: {error}")),
        _ => unreadable(error),
    }
}
