//! Loads each private key, and asks for its passphrase, at most once in a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use quorate_adapters::secrets;
use quorate_core::model::{Secret, SecretSource};
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PrivateKey, PublicKey, decode_secret_key};

use super::{AskPassphrase, lock, text};

const PASSPHRASE_TRIES: usize = 3;

/// Where a key is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    File(PathBuf),
    Text(SecretSource),
}

/// A key, as far as it can be read without a passphrase.
pub struct Identity {
    /// How messages name it.
    pub name: String,
    pub public: Option<KeyData>,
    /// The certificate in `KEY-cert.pub`.
    pub certificate: Option<Certificate>,
    /// The private half, or why it can't be had. Unset while it is still encrypted.
    private: OnceLock<Result<Arc<PrivateKey>, String>>,
    text: Secret,
}

impl Identity {
    fn load(place: &Place) -> Self {
        let (name, text) = match place {
            Place::File(path) => {
                (path.display().to_string(), quorate_adapters::text::read(path).map_err(|error| text::describe(&error)))
            }
            Place::Text(source) => {
                let name = match source {
                    SecretSource::Inline(_) => "the inline ssh_key".to_owned(),
                    SecretSource::Env(name) => format!("the key in ${name}"),
                    SecretSource::File(path) => path.display().to_string(),
                };
                (name, secrets::read(source).map(|secret| secret.expose().to_owned()))
            }
        };
        let beside = |suffix| if let Place::File(path) = place { read_beside(path, suffix) } else { None };
        let certificate = beside("-cert.pub").and_then(|text| parse_certificate(&text));
        let (private, text) = match text.map(|text| tidy(&text)) {
            Ok(text) => (decode(&text), text),
            Err(problem) => (Some(Err(problem)), String::new()),
        };
        let public_in = |text: &str| Some(PublicKey::from_openssh(text.trim()).ok()?.key_data().clone());
        let public = match &private {
            Some(Ok(key)) => Some(key.public_key().key_data().clone()),
            _ => (PrivateKey::from_openssh(&text).ok().map(|key| key.public_key().key_data().clone()))
                .or_else(|| public_in(&text))
                .or_else(|| public_in(&beside(".pub")?))
                .or_else(|| Some(certificate.as_ref()?.public_key().clone())),
        };
        let private = private.map_or_else(OnceLock::new, OnceLock::from);
        Self { name, public, certificate, private, text: Secret::new(text) }
    }

    /// `None` while the key is still encrypted.
    pub fn private(&self) -> Option<&Result<Arc<PrivateKey>, String>> {
        self.private.get()
    }

    fn decrypt(&self, ask: &AskPassphrase) -> Result<Arc<PrivateKey>, String> {
        let mut prompt = format!("Passphrase for {}: ", self.name);
        for _ in 0..PASSPHRASE_TRIES {
            let passphrase =
                ask(&prompt).ok_or("it is encrypted, and there is no terminal to ask for its passphrase")?;
            if passphrase.expose().is_empty() {
                return Err("no passphrase was given".to_owned());
            }
            if let Ok(key) = decode_secret_key(self.text.expose(), Some(passphrase.expose())) {
                return usable(key);
            }
            prompt = format!("Wrong passphrase. Try again for {}: ", self.name);
        }
        Err("the passphrase was wrong".to_owned())
    }
}

fn read_beside(key: &Path, suffix: &str) -> Option<String> {
    let key = key.to_str()?;
    quorate_adapters::text::read(format!("{}{suffix}", key.strip_suffix(".pub").unwrap_or(key))).ok()
}

pub fn parse_certificate(text: &str) -> Option<Certificate> {
    Certificate::from_openssh(&text.split_ascii_whitespace().take(2).collect::<Vec<_>>().join(" ")).ok()
}

/// Undoes what YAML and Windows do to a key: indents and CRLF.
fn tidy(text: &str) -> String {
    text.trim().lines().flat_map(|line| [line.trim(), "\n"]).collect()
}

/// Decodes a key, or gives `None` if it needs a passphrase. The decoder's errors may quote the key, so none is kept.
fn decode(text: &str) -> Option<Result<Arc<PrivateKey>, String>> {
    let legacy = text.contains("Proc-Type: 4,ENCRYPTED");
    if legacy && !(text.contains("BEGIN RSA PRIVATE KEY") && text.contains("DEK-Info: AES-128-CBC,")) {
        return Some(Err("its PEM encryption is not supported; rewrite it with `ssh-keygen -p -f KEY`".to_owned()));
    }
    if legacy || text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("\nEncryption: aes") {
        return None;
    }
    match decode_secret_key(text, None) {
        Ok(key) => Some(usable(key)),
        Err(russh::keys::Error::KeyIsEncrypted) => None,
        Err(_) if PublicKey::from_openssh(text.trim()).is_ok() => {
            Some(Err("it is a public key, and no agent holds its private half".to_owned()))
        }
        Err(_) => Some(Err("it is not a private key in OpenSSH or PEM format".to_owned())),
    }
}

fn usable(key: PrivateKey) -> Result<Arc<PrivateKey>, String> {
    match key.public_key().key_data() {
        KeyData::Ed25519(_) | KeyData::Ecdsa(_) | KeyData::Rsa(_) => Ok(Arc::new(key)),
        _ => Err(format!("{} keys work only through an agent", key.algorithm())),
    }
}

pub struct Keyring {
    ask: AskPassphrase,
    loaded: Mutex<Vec<(Place, Arc<Identity>)>>,
    /// One prompt at a time.
    terminal: Arc<Mutex<()>>,
    /// Held for each call to an agent, since one that waits for a touch answers nobody else. It has when each
    /// agent last gave no answer all the same.
    pub agent_turn: tokio::sync::Mutex<BTreeMap<PathBuf, std::time::Instant>>,
}

impl Keyring {
    pub fn new(ask: AskPassphrase) -> Self {
        Self { ask, loaded: Mutex::default(), terminal: Arc::default(), agent_turn: tokio::sync::Mutex::default() }
    }

    pub fn load(&self, place: Place) -> Arc<Identity> {
        let mut loaded = lock(&self.loaded);
        if let Some((_, identity)) = loaded.iter().find(|(other, _)| *other == place) {
            return Arc::clone(identity);
        }
        let identity = Arc::new(Identity::load(&place));
        loaded.push((place, Arc::clone(&identity)));
        identity
    }

    /// Gives the private key, asking for its passphrase if nobody has yet.
    pub async fn unlock(&self, identity: &Arc<Identity>) -> Result<Arc<PrivateKey>, String> {
        if let Some(settled) = identity.private() {
            return settled.clone();
        }
        let (identity, ask, terminal) = (Arc::clone(identity), Arc::clone(&self.ask), Arc::clone(&self.terminal));
        let unlocking = tokio::task::spawn_blocking(move || {
            let _turn = lock(&terminal);
            identity.private.get_or_init(|| identity.decrypt(&ask)).clone()
        });
        unlocking.await.unwrap_or_else(|_| Err("the passphrase prompt failed".to_owned()))
    }
}
