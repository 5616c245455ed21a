//! The keys that age takes, its own and SSH's, and text that is sealed with them.

#![expect(deprecated, reason = "X25519 and SSH keys are what operators have")]

use std::fmt;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::{DecryptError, Decryptor, Encryptor, pq, ssh, x25519};
use quorate_core::model::{Code, Diagnostic, Secret};

use crate::secrets::expand_home;

const AGE_KEY: &str = "AGE-SECRET-KEY-";
const SSH_KEY: &str = "PRIVATE KEY-----";
const LARGEST_KEY_FILE: u64 = 1 << 20;
const LONGEST_SHOWN_NAME: usize = 40;

/// Shows a prompt and reads a passphrase, blocking. It returns `None` when nobody can be asked.
pub type Ask = Arc<dyn Fn(&str) -> Option<Secret> + Send + Sync>;
pub type Recipient = Box<dyn age::Recipient + Send + Sync>;

pub fn recipient(key: &str) -> Option<Recipient> {
    let classic = || Some(Box::new(key.parse::<x25519::Recipient>().ok()?) as Recipient);
    let quantum = || Some(Box::new(key.parse::<pq::Recipient>().ok()?) as Recipient);
    classic().or_else(quantum).or_else(|| Some(Box::new(key.parse::<ssh::Recipient>().ok()?) as Recipient))
}

/// Encrypts a text to public keys, as `age --armor` would.
pub fn seal<'a>(keys: impl IntoIterator<Item = &'a str>, text: &Secret) -> io::Result<String> {
    let recipients: Option<Vec<_>> = keys.into_iter().map(recipient).collect();
    let recipients = recipients.ok_or_else(|| io::Error::other("a key isn't one that age takes"))?;
    let encryptor = Encryptor::with_recipients(recipients.iter().map(|key| &**key as _)).map_err(io::Error::other)?;
    let mut writer = encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
    writer.write_all(text.expose().as_bytes())?;
    String::from_utf8(writer.finish()?.finish()?).map_err(io::Error::other)
}

/// The secret keys at hand. There may be none.
#[derive(Clone, Default)]
pub struct Keyring(Vec<Arc<Key>>);

struct Key {
    public: String,
    secret: SecretKey,
}

enum SecretKey {
    Plain(Box<dyn age::Identity + Send + Sync>),
    /// An SSH key with a passphrase, which is asked for when the key is first needed.
    Locked(Box<Locked>),
}

struct Locked {
    key: ssh::Identity,
    name: String,
    ask: Option<Ask>,
    opened: OnceLock<Option<ssh::Identity>>,
}

impl Key {
    fn identity(&self) -> Option<&dyn age::Identity> {
        let Locked { key, name, ask, opened } = match &self.secret {
            SecretKey::Plain(identity) => return Some(&**identity),
            SecretKey::Locked(locked) => &**locked,
        };
        let ssh::Identity::Encrypted(key) = key else { return None };
        let open = || {
            let answers = (0..3).map_while(|_| ask.as_ref()?(&format!("Passphrase for {name}: ")));
            let mut answers = answers.take_while(|answer| !answer.expose().is_empty());
            answers.find_map(|answer| key.decrypt(answer.expose().to_owned().into()).ok()).map(ssh::Identity::from)
        };
        opened.get_or_init(open).as_ref().map(|identity| identity as _)
    }
}

impl Keyring {
    /// Reads what `age-keygen` or `ssh-keygen` wrote. A key may also stand in place of its file's path, as pipelines
    /// keep them.
    pub fn read(files: &[PathBuf], ask: Option<&Ask>) -> Result<Self, Diagnostic> {
        let usage = |message| Diagnostic::new(Code::Usage, message);
        let mut all = Vec::new();
        for path in files.iter().filter(|path| !path.as_os_str().is_empty()) {
            let text = path.to_string_lossy();
            let (shown, bytes) = if [AGE_KEY, SSH_KEY].iter().any(|mark| text.to_uppercase().contains(mark)) {
                ("the identity", text.as_bytes().to_vec())
            } else {
                // It may be a key that has lost its first line.
                let is_path = path.parent().is_some_and(|it| it == Path::new("") || expand_home(it).exists());
                let is_path = is_path && path.file_name().is_none_or(|name| name.len() <= LONGEST_SHOWN_NAME);
                let name = if is_path { &*text } else { "the identity's file" };
                (&*text, read_key_file(path).map_err(|error| usage(format!("can't read {name}: {error}")))?)
            };
            // Keys are ASCII, so this undoes a byte-order mark and PowerShell's UTF-16.
            let text: String = bytes.into_iter().filter(|byte| (1..128).contains(byte)).map(char::from).collect();
            let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
            let keys = if text.contains(SSH_KEY) {
                ssh_key(&lines.flat_map(|line| [line, "\n"]).collect::<String>(), shown, ask).map(|key| vec![key])
            } else {
                lines.map(age_key).collect()
            };
            let keys = keys.filter(|keys| !keys.is_empty()).ok_or_else(|| {
                usage(format!("{shown} isn't a list of age secret keys")).hint(format!(
                    "give what `age-keygen` wrote, with a line that starts with {AGE_KEY}, or an SSH ed25519 private key"
                ))
            })?;
            all.extend(keys.into_iter().map(Arc::new));
        }
        Ok(Self(all))
    }

    /// Adds the wanted keys that these files have. A file that can't be used is passed over.
    pub fn search(&mut self, files: &[PathBuf], is_wanted: impl Fn(&str) -> bool, ask: Option<&Ask>) {
        let found = files.iter().filter_map(|path| Self::read(std::slice::from_ref(path), ask).ok());
        for key in found.flat_map(|keyring| keyring.0) {
            if is_wanted(&key.public) && self.public_keys().all(|known| known != key.public) {
                self.0.push(key);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn public_keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|key| key.public.as_str())
    }

    /// A passphrase is asked for only once the keys before it have failed.
    pub fn identities(&self) -> impl Iterator<Item = &dyn age::Identity> {
        self.0.iter().filter_map(|key| key.identity())
    }

    /// The text that [`seal`] was given. `None` if it is sealed for other keys.
    pub fn open(&self, sealed: &str) -> io::Result<Option<Secret>> {
        let decryptor = Decryptor::new_buffered(ArmoredReader::new(sealed.as_bytes())).map_err(io::Error::other)?;
        match decryptor.decrypt(self.identities()) {
            Ok(reader) => io::read_to_string(reader).map(|text| Some(Secret::new(text))),
            Err(DecryptError::NoMatchingKeys) => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.public_keys()).finish()
    }
}

static OPERATORS_KEYS: OnceLock<Keyring> = OnceLock::new();

/// Has the command line's snapshots opened with its operator's keys too, whichever keys a command was given.
pub fn offer(keyring: &Keyring) {
    OPERATORS_KEYS.get_or_init(|| keyring.clone());
}

pub fn offered() -> &'static Keyring {
    static NONE: Keyring = Keyring(Vec::new());
    OPERATORS_KEYS.get().unwrap_or(&NONE)
}

fn age_key(line: &str) -> Option<Key> {
    if let Ok(key) = line.parse::<x25519::Identity>() {
        return Some(Key { public: key.to_public().to_string(), secret: SecretKey::Plain(Box::new(key)) });
    }
    let key = line.parse::<pq::Identity>().ok()?;
    Some(Key { public: key.to_public().to_string(), secret: SecretKey::Plain(Box::new(key)) })
}

fn ssh_key(text: &str, name: &str, ask: Option<&Ask>) -> Option<Key> {
    let key = ssh::Identity::from_buffer(text.as_bytes(), None).ok()?;
    let public =
        ssh::Recipient::try_from(key.clone()).ok().filter(|it| matches!(it, ssh::Recipient::SshEd25519(..)))?;
    let secret = match key {
        ssh::Identity::Encrypted(_) => SecretKey::Locked(Box::new(Locked {
            key,
            name: name.to_owned(),
            ask: ask.cloned(),
            opened: OnceLock::new(),
        })),
        _ => SecretKey::Plain(Box::new(key)),
    };
    Some(Key { public: public.to_string(), secret })
}

fn read_key_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(expand_home(path))?.take(LARGEST_KEY_FILE).read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use age::secrecy::ExposeSecret;

    use super::*;

    fn ssh_keygen(path: &Path, passphrase: &str) -> String {
        let mut command = std::process::Command::new("ssh-keygen");
        assert!(
            command
                .args(["-q", "-a", "1", "-t", "ed25519", "-N", passphrase, "-f"])
                .arg(path)
                .status()
                .unwrap()
                .success()
        );
        let line = std::fs::read_to_string(path.with_extension("pub")).unwrap();
        line.split(' ').take(2).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_listed_key_opens_a_text_however_it_was_saved_and_no_other_does() {
        let folder = tempfile::tempdir().unwrap();
        let (path, [age, other]) = (folder.path().join("key"), [(); 2].map(|()| x25519::Identity::generate()));
        let (public, secret) = (ssh_keygen(&path, ""), Secret::new("the CA's key"));
        let sealed = seal([&*public, &age.to_public().to_string()], &secret).unwrap();
        let text = std::fs::read_to_string(&path).unwrap();
        let windows = folder.path().join("windows");
        std::fs::write(&windows, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        for given in [path, windows, text.trim_end().into(), age.to_string().expose_secret().into()] {
            assert_eq!(Keyring::read(&[given], None).unwrap().open(&sealed).unwrap().as_ref(), Some(&secret));
        }
        let other = Keyring::read(&[other.to_string().expose_secret().into()], None).unwrap();
        assert_eq!((other.open(&sealed).unwrap(), Keyring::default().open(&sealed).unwrap()), (None, None));
        let cut = Keyring::read(&[text[..200].into()], None).unwrap_err();
        assert_eq!(cut.message, "the identity isn't a list of age secret keys");
        let body = Keyring::read(&[text[40..300].into()], None).unwrap_err();
        assert!(body.message.starts_with("can't read the identity's file"), "{}", body.message);
    }

    #[test]
    fn a_passphrase_is_asked_for_only_when_it_is_needed_and_then_remembered() {
        static ASKED: AtomicUsize = AtomicUsize::new(0);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        let public = ssh_keygen(&path, "open sesame");
        let ask: Ask = Arc::new(|_| Some(Secret::new(["typo", "open sesame"][ASKED.fetch_add(1, Ordering::Relaxed)])));
        let keyring = Keyring::read(&[path], Some(&ask)).unwrap();
        assert!(keyring.public_keys().eq([&*public]) && ASKED.load(Ordering::Relaxed) == 0);
        let sealed = seal([&*public], &Secret::new("text")).unwrap();
        assert!(keyring.open(&sealed).unwrap().is_some() && keyring.open(&sealed).unwrap().is_some());
    }
}
