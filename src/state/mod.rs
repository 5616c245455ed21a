//! The state folder on the operator's machine: the cluster's id, its CA and the hosts' pinned keys.

mod clients;
mod copy;
mod exports;
mod inventory;
mod journal;
mod keys;
mod logs;
mod rotation;
mod sealed;
mod staging;
#[cfg(test)]
mod tests;
mod unsaved;

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;

pub use clients::{ClientFiles, ClientPaths, ENDPOINTS, Issued, replace_files};
pub use copy::StateCopy;
pub use exports::{Export, ExportKind};
pub use inventory::{INVENTORY_FORMAT, token_key};
pub use keys::Keys;
pub use sealed::{Scope, SealedFile};

use quorate_adapters::files;
use quorate_adapters::pki::Credentials;
use quorate_adapters::util::{Unreadable, from_versioned, to_versioned};
use quorate_core::model::{Access, Code, DEFINITION, Diagnostic, State};

const FORMAT: u32 = 3;
const PENDING_CLEANUP_FORMAT: u32 = 1;
const STATE: &str = "state.json";
const PENDING_CLEANUP: &str = "visits.json";
const PINS: &str = "known_hosts";
pub const CA: &str = "ca.pem";
const CA_KEY: &str = "ca-key.pem";
const NEXT_CA_KEY: &str = "next-ca-key.pem";
/// The replaced CA's key, from when the new one signs until the rotation can no longer be given up.
const OLD_CA_KEY: &str = "old-ca-key.pem";
/// A CA that this folder has brought in, until the members trust it.
const OWN_CA: &str = "own-ca.pem";
/// The sealed file as this folder last read or wrote it.
const SEALED: &str = "sealed.json";
const VERSION: &str = "version.json";
const FINISHED: &str = "finished.json";
const NEXT_FINISHED: &str = "next-finished.json";
const LEDGER: &str = "pki.json";
const INVENTORY: &str = "certificates.json";
const EXPORTS: &str = "exports.json";
const TOKEN_KEY: &str = "jwt.key";
pub const ADMIN: &str = "admin.pem";
pub const ADMIN_KEY: &str = "admin-key.pem";
const RESTORE_HINT: &str = "put the file back from a backup of the state folder";

/// A state folder, which need not exist yet.
#[derive(Clone, Debug)]
pub struct StateFolder {
    path: PathBuf,
    /// The folder through which a run that holds locks writes.
    staging: Option<Arc<tempfile::TempDir>>,
    /// While there is one, every write goes here and none to the disk.
    unsaved: Arc<Mutex<Option<unsaved::Unsaved>>>,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct PendingCleanup {
    hosts: Vec<Access>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, staging: None, unsaved: Arc::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn state(&self) -> Result<Option<State>, Diagnostic> {
        match self.read_versioned::<State>(STATE, FORMAT)? {
            Some(state) if state.definition > DEFINITION => {
                Err(self.newer(STATE, &format!("definition {}", state.definition)))
            }
            state => Ok(state),
        }
    }

    pub fn save_state(&self, state: &State) -> Result<(), Diagnostic> {
        self.write(STATE, &to_versioned(FORMAT, state))
    }

    /// Moves the state and its keys to `retired/<cluster>/`. The pinned host keys stay.
    pub fn forget(&self) -> Result<(), Diagnostic> {
        let Some(state) = self.state()? else { return Ok(()) };
        let retired = Self { path: self.path.join("retired").join(state.cluster.to_string()), ..self.clone() };
        // Copies come first and the state goes before its keys, so no crash leaves a state without them.
        let (held, names) = (
            self.hold()?,
            [
                STATE,
                CA,
                CA_KEY,
                NEXT_CA_KEY,
                FINISHED,
                NEXT_FINISHED,
                ADMIN,
                ADMIN_KEY,
                LEDGER,
                INVENTORY,
                TOKEN_KEY,
                EXPORTS,
                OLD_CA_KEY,
                OWN_CA,
                SEALED,
                VERSION,
            ],
        );
        retired.save_state(&state)?;
        for name in &names[1..] {
            held.read(name)?.map_or(Ok(()), |text| retired.write(name, &text))?;
        }
        names.into_iter().try_for_each(|name| self.delete(name))
    }

    /// Fails unless the state could be saved now.
    pub fn check_writable(&self) -> Result<(), Diagnostic> {
        let Some(text) = self.read(STATE)? else { return Ok(()) };
        let written = tempfile::tempfile_in(&self.path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.map_err(|error| failed("write", &self.path.join(STATE), &error))
    }

    pub fn pins(&self) -> Result<String, Diagnostic> {
        Ok(self.read(PINS)?.unwrap_or_default())
    }

    pub fn save_pins(&self, text: &str) -> Result<(), Diagnostic> {
        self.write(PINS, text)
    }

    /// The hosts on which an unfinished run may have left helpers.
    pub fn pending_cleanup(&self) -> Vec<Access> {
        let text = self.read(PENDING_CLEANUP).ok().flatten().unwrap_or_default();
        from_versioned::<PendingCleanup>(PENDING_CLEANUP_FORMAT, text.as_bytes())
            .map(|pending_cleanup| pending_cleanup.hosts)
            .unwrap_or_default()
    }

    pub fn save_pending_cleanup(&self, hosts: &[Access]) -> Result<(), Diagnostic> {
        if hosts.is_empty() {
            return self.delete(PENDING_CLEANUP);
        }
        self.write(PENDING_CLEANUP, &to_versioned(PENDING_CLEANUP_FORMAT, &PendingCleanup { hosts: hosts.to_vec() }))
    }

    fn newer(&self, name: &str, what: &str) -> Diagnostic {
        Diagnostic::new(
            Code::NewerFormat,
            format!("{} has {what}, from a newer Quorate", self.path.join(name).display()),
        )
        .hint("upgrade Quorate")
    }

    fn read_versioned<T: DeserializeOwned>(&self, name: &str, format: u32) -> Result<Option<T>, Diagnostic> {
        self.read(name)?.map(|text| self.parse(name, format, &text)).transpose()
    }

    fn parse<T: DeserializeOwned>(&self, name: &str, format: u32, text: &str) -> Result<T, Diagnostic> {
        from_versioned(format, text.as_bytes()).map_err(|why| match why {
            Unreadable::Newer(format) => self.newer(name, &format!("format {format}")),
            Unreadable::Damaged(line) => {
                Diagnostic::new(Code::State, format!("{}:{line}: the file is damaged", self.path.join(name).display()))
                    .hint(RESTORE_HINT)
            }
        })
    }

    fn delete(&self, name: &str) -> Result<(), Diagnostic> {
        if self.write_unsaved(name, None) {
            return Ok(());
        }
        let path = self.path.join(name);
        let deleted = files::unless_missing(self.remove(&path));
        let synced = deleted.and_then(|deleted| deleted.map_or(Ok(()), |()| files::sync(&self.path)));
        self.check_staging()?;
        synced.map_err(|error| failed("delete", &path, &error))
    }

    fn read(&self, name: &str) -> Result<Option<String>, Diagnostic> {
        let path = self.path.join(name);
        self.read_unsaved(name).unwrap_or_else(|| files::text(&path)).map_err(|error| failed("read", &path, &error))
    }

    fn write(&self, name: &str, text: &str) -> Result<(), Diagnostic> {
        if self.write_unsaved(name, Some(text)) {
            return Ok(());
        }
        let write = || {
            if !self.path.join(".gitignore").exists() {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
                // A folder that already holds other things is the operator's, and so is its mode.
                if fs::read_dir(&self.path)?.next().is_none() {
                    fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700))?;
                }
                self.replace(".gitignore", "*\n")?;
            }
            self.replace(name, text)
        };
        write().or_else(|error| self.check_staging().and(Err(failed("write", &self.path.join(name), &error))))
    }
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::new(Code::State, format!("can't {verb} {}: {error}", path.display()))
        .hint("check the folder's permissions and free space, or name another with `--state-dir`")
}
