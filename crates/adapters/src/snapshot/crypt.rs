//! Encryption in the `age` format.

use std::io::{self, ErrorKind, Read, Write};
use std::path::PathBuf;

use age::armor::ArmoredReader;
use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor};
use quorate_core::model::{Code, Diagnostic};

use super::{bad, unreadable};
use crate::sealing::{self, Keyring};

/// How a file begins, and how one does that `age --armor` wrote.
pub const MAGIC: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"];
const KEY_HINT: &str = "name the key's file with `--identity FILE` or QUORATE_AGE_IDENTITY";

/// The public keys that snapshots are encrypted to. There may be none.
pub struct Recipients(Vec<sealing::Recipient>);

impl Recipients {
    pub fn parse(keys: &[String]) -> Result<Self, Diagnostic> {
        let parse = |(key, number): (&String, usize)| {
            // The text may be a secret key, put there by mistake.
            sealing::recipient(key).ok_or_else(|| {
                Diagnostic::new(Code::BadFile, format!("recipient {number} isn't an age public key"))
                    .hint("`age-keygen -y KEYFILE` prints one, which starts with age1")
            })
        };
        let recipients = Self(keys.iter().zip(1..).map(parse).collect::<Result<_, _>>()?);
        recipients.encryptor().map(|_| recipients)
    }

    /// `None` if there are no recipients.
    pub(super) fn encryptor(&self) -> Result<Option<Sealer>, Diagnostic> {
        let make = || Encryptor::with_recipients(self.0.iter().map(|key| &**key as _)).map(Sealer);
        (!self.0.is_empty()).then(make).transpose().map_err(|_| {
            Diagnostic::new(Code::BadFile, "age can't encrypt to these recipients together")
                .hint("use only post-quantum keys, or only classic ones")
        })
    }
}

pub(super) struct Sealer(Encryptor);

impl Sealer {
    pub(super) fn writing_to<W: Write>(self, output: W) -> io::Result<StreamWriter<W>> {
        self.0.wrap_output(output)
    }
}

/// The secret keys that may open a snapshot. There may be none.
#[derive(Default)]
pub struct Identities(Keyring);

impl Identities {
    pub fn read(files: &[PathBuf]) -> Result<Self, Diagnostic> {
        Keyring::read(files, None).map(Self)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty() && sealing::offered().is_empty()
    }

    /// Spares the download of a snapshot that is known to be encrypted.
    pub fn require_some(&self) -> Result<(), Diagnostic> {
        if self.is_empty() { Err(no_key()) } else { Ok(()) }
    }

    /// The plain bytes of a file. [`damage`] explains what fails while they are read.
    pub(super) fn decrypt<R: Read + Send>(&self, file: R) -> Result<impl Read + Send + use<R>, Diagnostic> {
        let explain = |error| match error {
            DecryptError::NoMatchingKeys if self.is_empty() => no_key(),
            DecryptError::NoMatchingKeys => bad("it is encrypted to another key than those given").hint(KEY_HINT),
            DecryptError::Io(error) => damage(&error),
            _ => bad("it is damaged: its encryption header can't be read"),
        };
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(file)).map_err(explain)?;
        if decryptor.is_scrypt() {
            return Err(bad("it is encrypted with a passphrase").hint("decrypt it with `age --decrypt` first"));
        }
        decryptor.decrypt(self.0.identities().chain(sealing::offered().identities())).map_err(explain)
    }
}

fn no_key() -> Diagnostic {
    bad("it is encrypted, and no key was given").hint(KEY_HINT)
}

pub fn damage(error: &io::Error) -> Diagnostic {
    match error.kind() {
        ErrorKind::UnexpectedEof => bad("it is cut short"),
        ErrorKind::InvalidData => bad("it is damaged or cut short: a part of it doesn't decrypt"),
        _ => unreadable(error),
    }
}
