//! Encryption in the `age` format.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use age::armor::ArmoredReader;
use age::stream::StreamWriter;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile};
use quorate_core::model::{Code, Diagnostic};

use super::{bad, unreadable};
use crate::secrets::expand_home;

/// How a file begins, and how one does that `age --armor` wrote.
pub const MAGIC: [&[u8]; 2] = [b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"];
const SECRET_KEY: &str = "AGE-SECRET-KEY-";
const LARGEST_KEY_FILE: u64 = 1 << 20;
const KEY_HINT: &str = "name the key's file with `--identity FILE` or QUORATE_AGE_IDENTITY";

/// The public keys that snapshots are encrypted to. There may be none.
pub struct Recipients(Vec<Box<dyn age::Recipient + Send + Sync>>);

impl Recipients {
    #[expect(deprecated, reason = "X25519 keys are what `age-keygen` makes, and what operators have")]
    pub fn parse(keys: &[String]) -> Result<Self, Diagnostic> {
        let parse = |(key, number): (&String, usize)| -> Result<Box<dyn age::Recipient + Send + Sync>, Diagnostic> {
            match (key.parse::<age::x25519::Recipient>(), key.parse::<age::pq::Recipient>()) {
                (Ok(key), _) => Ok(Box::new(key)),
                (_, Ok(key)) => Ok(Box::new(key)),
                // The text may be a secret key, put there by mistake.
                _ => Err(Diagnostic::new(Code::BadFile, format!("recipient {number} isn't an age public key"))
                    .hint("`age-keygen -y KEYFILE` prints one, which starts with age1")),
            }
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
pub struct Identities(Vec<Box<dyn age::Identity + Send + Sync>>);

impl Identities {
    /// Reads what `age-keygen` wrote. A key may also stand in place of its file's path, as pipelines keep them.
    pub fn read(files: &[PathBuf]) -> Result<Self, Diagnostic> {
        let mut all = Vec::new();
        for path in files.iter().filter(|path| !path.as_os_str().is_empty()) {
            let text = path.to_string_lossy();
            let (shown, bytes) = if text.to_uppercase().contains(SECRET_KEY) {
                ("the identity", text.as_bytes().to_vec())
            } else {
                (&*text, read_key_file(path).map_err(|error| usage(format!("can't read {text}: {error}")))?)
            };
            // Keys are ASCII, so this undoes a byte-order mark and PowerShell's UTF-16.
            let text: String = bytes.into_iter().filter(|byte| (1..128).contains(byte)).map(char::from).collect();
            let lines: Vec<_> = text.lines().map(str::trim).collect();
            let file = IdentityFile::from_buffer(lines.join("\n").as_bytes());
            let keys = file.ok().and_then(|file| file.into_identities().ok()).filter(|keys| !keys.is_empty());
            all.extend(keys.ok_or_else(|| {
                usage(format!("{shown} isn't a list of age secret keys"))
                    .hint(format!("give what `age-keygen` wrote, with a line that starts with {SECRET_KEY}"))
            })?);
        }
        Ok(Self(all))
    }

    /// Spares the download of a snapshot that is known to be encrypted.
    pub fn require_some(&self) -> Result<(), Diagnostic> {
        if self.0.is_empty() { Err(no_key()) } else { Ok(()) }
    }

    /// The plain bytes of a file. [`damage`] explains what fails while they are read.
    pub(super) fn decrypt<R: Read + Send>(&self, file: R) -> Result<impl Read + Send + use<R>, Diagnostic> {
        let explain = |error| match error {
            DecryptError::NoMatchingKeys if self.0.is_empty() => no_key(),
            DecryptError::NoMatchingKeys => bad("it is encrypted to another key than those given").hint(KEY_HINT),
            DecryptError::Io(error) => damage(&error),
            _ => bad("it is damaged: its encryption header can't be read"),
        };
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(file)).map_err(explain)?;
        if decryptor.is_scrypt() {
            return Err(bad("it is encrypted with a passphrase").hint("decrypt it with `age --decrypt` first"));
        }
        decryptor.decrypt(self.0.iter().map(|key| &**key as _)).map_err(explain)
    }
}

fn read_key_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(expand_home(path))?.take(LARGEST_KEY_FILE).read_to_end(&mut bytes).map(|_| bytes)
}

fn no_key() -> Diagnostic {
    bad("it is encrypted, and no key was given").hint(KEY_HINT)
}

fn usage(message: String) -> Diagnostic {
    Diagnostic::new(Code::Usage, message)
}

pub fn damage(error: &io::Error) -> Diagnostic {
    match error.kind() {
        ErrorKind::UnexpectedEof => bad("it is cut short"),
        ErrorKind::InvalidData => bad("it is damaged or cut short: a part of it doesn't decrypt"),
        _ => unreadable(error),
    }
}
