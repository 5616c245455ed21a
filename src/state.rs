//! The state folder on the operator's machine: the cluster's id, its CA and the hosts' pinned keys.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::model::{Access, Code, DEFINITION, Secret, State, Trouble};
use crate::pki::{self, Pair};
use crate::util::{Unreadable, from_versioned, to_versioned};

const FORMAT: u32 = 1;
const VISITS_FORMAT: u32 = 1;
const STATE: &str = "state.json";
const VISITS: &str = "visits.json";
const PINS: &str = "known_hosts";
pub const CA: &str = "ca.pem";
const CA_KEY: &str = "ca-key.pem";
pub const ADMIN: &str = "admin.pem";
pub const ADMIN_KEY: &str = "admin-key.pem";
const RESTORE_HINT: &str = "put the file back from a backup of the state folder";

/// A state folder, which need not exist yet.
#[derive(Clone, Debug)]
pub struct StateFolder(PathBuf);

/// What a client needs to reach the cluster.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub ca_cert: String,
    /// The CA's digest.
    pub trust: String,
    pub admin: Pair,
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Visits {
    hosts: Vec<Access>,
}

impl StateFolder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn state(&self) -> Result<Option<State>, Trouble> {
        let Some(text) = self.read(STATE)? else { return Ok(None) };
        let path = self.0.join(STATE);
        let newer = |what: String| {
            Trouble::new(Code::NewerFormat, format!("{} has {what}, from a newer Quorate", path.display()))
                .hint("upgrade Quorate")
        };
        match from_versioned::<State>(FORMAT, text.as_bytes()) {
            Ok(state) if state.definition > DEFINITION => Err(newer(format!("definition {}", state.definition))),
            Ok(state) => Ok(Some(state)),
            Err(Unreadable::Newer(format)) => Err(newer(format!("format {format}"))),
            Err(Unreadable::Damaged(line)) => {
                Err(Trouble::new(Code::State, format!("{}:{line}: the file is damaged", path.display()))
                    .hint(RESTORE_HINT))
            }
        }
    }

    pub fn save_state(&self, state: &State) -> Result<(), Trouble> {
        self.write(STATE, &to_versioned(FORMAT, state))
    }

    /// Makes the CA and the admin's certificate. They count only once a state has been saved.
    pub fn make_pki(&self, cluster_name: &str) -> Result<(), Trouble> {
        let ca = pki::new_ca(&format!("quorate-ca {cluster_name}"))?;
        // With etcd's own authentication on, the common name is the user.
        let admin = pki::issue(&ca, "root", &BTreeSet::new())?;
        let files = [(CA_KEY, ca.key.expose()), (CA, &ca.cert), (ADMIN_KEY, admin.key.expose()), (ADMIN, &admin.cert)];
        files.into_iter().try_for_each(|(name, text)| self.write(name, text))
    }

    /// The CA with its key. Only issuing needs it.
    pub fn ca(&self) -> Result<Pair, Trouble> {
        self.pair(CA, CA_KEY)
    }

    pub fn credentials(&self) -> Result<Credentials, Trouble> {
        let (ca_cert, admin) = (self.require(CA)?, self.pair(ADMIN, ADMIN_KEY)?);
        let trust = pki::fingerprint(&ca_cert).filter(|_| pki::names_if_sound(&admin, &ca_cert).is_some());
        trust.map(|trust| Credentials { ca_cert, trust, admin }).ok_or_else(|| {
            let message = format!("{CA}, {ADMIN} and {ADMIN_KEY} in {} don't belong together", self.0.display());
            Trouble::new(Code::State, message).hint("put them back from a backup of the state folder")
        })
    }

    /// Moves the state and its keys to `retired/<cluster>/`. The pinned host keys stay.
    pub fn forget(&self) -> Result<(), Trouble> {
        let Some(state) = self.state()? else { return Ok(()) };
        let retired = Self(self.0.join("retired").join(state.cluster.to_string()));
        // Copies come first and the state goes before its keys, so no crash leaves a state without them.
        let names = [STATE, CA, CA_KEY, ADMIN, ADMIN_KEY];
        for name in names {
            self.read(name)?.map_or(Ok(()), |text| retired.write(name, &text))?;
        }
        for path in names.map(|name| self.0.join(name)).iter().filter(|path| path.exists()) {
            fs::remove_file(path)
                .and_then(|()| File::open(&self.0)?.sync_all())
                .map_err(|error| failed("delete", path, &error))?;
        }
        Ok(())
    }

    pub fn pins(&self) -> Result<String, Trouble> {
        Ok(self.read(PINS)?.unwrap_or_default())
    }

    pub fn save_pins(&self, text: &str) -> Result<(), Trouble> {
        self.write(PINS, text)
    }

    /// The hosts on which an unfinished run may have left helpers.
    pub fn visits(&self) -> Vec<Access> {
        let text = self.read(VISITS).ok().flatten().unwrap_or_default();
        from_versioned::<Visits>(VISITS_FORMAT, text.as_bytes()).map(|visits| visits.hosts).unwrap_or_default()
    }

    pub fn save_visits(&self, hosts: &[Access]) -> Result<(), Trouble> {
        let path = self.0.join(VISITS);
        if hosts.is_empty() {
            return fs::remove_file(&path).map_err(|error| failed("delete", &path, &error));
        }
        self.write(VISITS, &to_versioned(VISITS_FORMAT, &Visits { hosts: hosts.to_vec() }))
    }

    fn pair(&self, cert: &str, key: &str) -> Result<Pair, Trouble> {
        Ok(Pair { cert: self.require(cert)?, key: Secret::new(self.require(key)?) })
    }

    fn require(&self, name: &str) -> Result<String, Trouble> {
        let missing =
            || Trouble::new(Code::State, format!("{} is missing", self.0.join(name).display())).hint(RESTORE_HINT);
        self.read(name)?.ok_or_else(missing)
    }

    fn read(&self, name: &str) -> Result<Option<String>, Trouble> {
        let path = self.0.join(name);
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(failed("read", &path, &error)),
        }
    }

    fn write(&self, name: &str, text: &str) -> Result<(), Trouble> {
        let write = || {
            if !self.0.join(".gitignore").exists() {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
                // A folder that already holds other things is the operator's, and so is its mode.
                if fs::read_dir(&self.0)?.next().is_none() {
                    fs::set_permissions(&self.0, fs::Permissions::from_mode(0o700))?;
                }
                self.replace(".gitignore", "*\n")?;
            }
            self.replace(name, text)
        };
        write().map_err(|error| failed("write", &self.0.join(name), &error))
    }

    /// Atomic and durable, with mode 0600.
    fn replace(&self, name: &str, text: &str) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(self.0.join(name))?;
        File::open(&self.0)?.sync_all()
    }
}

fn failed(verb: &str, path: &Path, error: &io::Error) -> Trouble {
    Trouble::new(Code::State, format!("can't {verb} {}: {error}", path.display()))
        .hint("check the folder's permissions and free space, or name another with `--state-dir`")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ClusterId, Eras, Phase};

    fn founded() -> (tempfile::TempDir, StateFolder, State) {
        let parent = tempfile::tempdir().unwrap();
        let folder = StateFolder::new(parent.path().join("a.quorate"));
        let state = State {
            cluster: ClusterId(0xab),
            definition: DEFINITION,
            phase: Phase::Running,
            etcd_cluster_id: None,
            release: None,
            endpoints: Vec::new(),
            hosts: Vec::new(),
            eras: Eras::default(),
            abandoned: BTreeSet::new(),
        };
        folder.make_pki("a").unwrap();
        folder.save_state(&state).unwrap();
        (parent, folder, state)
    }

    #[test]
    fn visits_keep_their_format_and_leave_no_file() {
        let (_parent, folder, _) = founded();
        let hosts = [Access { address: "192.0.2.14".into(), user: Some("ubuntu".into()), ..Access::default() }];
        folder.save_visits(&hosts).unwrap();
        assert_eq!(folder.require(VISITS).unwrap(), include_str!("../tests/fixtures/format-1/visits.json"));
        assert_eq!(folder.visits(), hosts);
        folder.save_visits(&[]).unwrap();
        assert_eq!((folder.read(VISITS), folder.visits()), (Ok(None), Vec::new()));
    }

    #[test]
    fn the_folder_is_private_and_ignores_itself() {
        let (_parent, folder, state) = founded();
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(folder.path()), 0o700);
        assert_eq!(mode(&folder.path().join(CA_KEY)), 0o600);
        assert_eq!(folder.require(".gitignore").unwrap(), "*\n");
        assert_eq!(folder.state().unwrap(), Some(state));
    }

    #[test]
    fn a_forgotten_cluster_keeps_its_keys_aside() {
        let (_parent, folder, state) = founded();
        let trust = folder.credentials().unwrap().trust;
        folder.forget().unwrap();
        assert_eq!(folder.state().unwrap(), None);
        assert!(folder.ca().is_err());
        let retired = StateFolder::new(folder.path().join("retired/00000000000000ab"));
        assert_eq!((retired.state().unwrap(), retired.credentials().unwrap().trust), (Some(state), trust));
    }

    #[test]
    fn a_damaged_or_newer_state_is_never_read_as_none() {
        let (_parent, folder, _) = founded();
        let text = folder.require(STATE).unwrap();
        for (edited, code) in [
            (String::new(), Code::State),
            (text[..text.len() / 2].to_owned(), Code::State),
            (text.replace("\"format\": 1", "\"format\": 2"), Code::NewerFormat),
            (text.replace("\"definition\": 1", "\"definition\": 2"), Code::NewerFormat),
        ] {
            folder.write(STATE, &edited).unwrap();
            assert_eq!(folder.state().unwrap_err().code, code);
        }
    }

    #[test]
    fn a_folder_that_went_through_windows_still_opens() {
        let (_parent, folder, state) = founded();
        let trust = folder.credentials().unwrap().trust;
        for name in [STATE, CA, CA_KEY, ADMIN, ADMIN_KEY] {
            folder.write(name, &format!("\u{feff}{}", folder.require(name).unwrap().replace('\n', "\r\n"))).unwrap();
        }
        assert_eq!((folder.state().unwrap(), folder.credentials().unwrap().trust), (Some(state), trust));
        pki::issue(&folder.ca().unwrap(), "client", &BTreeSet::new()).unwrap();
    }
}
