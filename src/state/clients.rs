//! Issues certificates to applications, and remembers them so that their expiry is noticed.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use quorate_adapters::files;
use quorate_adapters::pki::{self, Facts, Pair, Subject};
use quorate_adapters::util::to_versioned;
use quorate_core::model::{Age, CaPhase, Code, Diagnostic, Lifetime, Secret};

use super::journal::Held;
use super::{CA, INVENTORY, INVENTORY_FORMAT, Keys, LEDGER, STATE, StateFolder};

pub const ENDPOINTS: &str = "endpoints.txt";

/// What an application is to get.
pub struct ClientFiles<'a> {
    pub subject: Subject<'a>,
    pub lifetime: Lifetime,
    pub endpoints: &'a [String],
    /// Whether a certificate that is there, and is still good, stays.
    pub keeps_certificate: bool,
    /// More files, by name. They may hold a password.
    pub more: &'a [(String, String)],
}

pub struct ClientPaths {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
    pub endpoints: PathBuf,
}

impl ClientPaths {
    pub fn new(dir: &Path, name: &str) -> Self {
        let (cert, key) = (dir.join(format!("{name}.pem")), dir.join(format!("{name}-key.pem")));
        Self { ca: dir.join(CA), cert, key, endpoints: dir.join(ENDPOINTS) }
    }
}

/// What an application was given.
pub struct Issued {
    pub paths: ClientPaths,
    pub facts: Option<Facts>,
    pub is_new: bool,
}

impl Keys {
    /// Each client's name and last certificate, unless that is revoked.
    pub fn clients(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ledger
            .clients
            .iter()
            .filter(|(_, cert)| !self.is_revoked(cert))
            .map(|(name, cert)| (name.as_str(), cert.as_str()))
    }

    /// The clients whose last certificate is from the CA that a rotation replaces.
    pub fn clients_of_old_ca(&self) -> Vec<String> {
        self.clients().filter(|(_, cert)| self.is_of_old_ca(cert)).map(|(name, _)| name.to_owned()).collect()
    }

    /// Once every member trusts the new CA, a client that takes its certificate need move only once.
    pub fn client_issuer(&self) -> Result<Pair, Diagnostic> {
        let next = if self.phase() == Some(CaPhase::Trusted) { self.next_authority()? } else { None };
        let ca = next.map_or_else(|| self.issuer(), |next| next.issuer())?;
        if pki::seconds_left(&ca.cert) <= 0 { Err(Diagnostic::ca_expired()) } else { Ok(ca) }
    }

    /// Whether a new certificate for this subject would be no better than the one that a client has.
    pub fn is_still_good(&self, pair: &Pair, subject: Subject, lifetime: Lifetime) -> bool {
        let listed = Facts::of(&pair.cert).and_then(|facts| self.inventory.certificates.get(&facts.serial));
        listed.is_none_or(|it| it.is_of_client(subject.name()) && !it.revoked)
            && pki::has_common_name(&pair.cert, subject.name()) == matches!(subject, Subject::User(_))
            && self
                .client_issuer()
                .is_ok_and(|ca| pki::names_if_sound(pair, pki::blocks(&ca.cert).next().unwrap_or_default()).is_some())
            && self.age(&pair.cert, lifetime) == Age::Fresh
    }

    /// The CAs, and those above them: OpenSSL follows a chain all the way to its root.
    pub fn cas_for_clients(&self) -> String {
        let trusted = &self.credentials.ca_cert;
        let chains: Vec<_> = pki::blocks(trusted).map(|ca| pki::lineage(ca, &self.ledger.chain)).collect();
        let above = chains.iter().flat_map(|chain| pki::blocks(chain)).filter(|ca| !pki::is_within(ca, trusted));
        pki::bundle([trusted.as_str()].into_iter().chain(above))
    }

    /// Whether a file of certificates begins with a CA that is this cluster's, or was.
    pub fn is_own_ca(&self, text: &str) -> bool {
        let digest = pki::blocks(text).next().and_then(pki::fingerprint);
        let is_trusted = pki::blocks(text).next().is_some_and(|ca| pki::is_within(ca, &self.credentials.ca_cert));
        is_trusted || digest.is_some_and(|it| self.bundles().contains_key(&it) || self.ledger.retired.contains(&it))
    }

    /// Fails unless whatever would be written over in a folder is this cluster's.
    fn check_out(&self, out: &Path, name: &str) -> Result<(), Diagnostic> {
        let own_files = [format!("{name}.pem"), format!("{name}-key.pem")];
        let why = match fs::read(out.join(CA)).map(|bytes| self.is_own_ca(&String::from_utf8_lossy(&bytes))) {
            _ if out.join(STATE).exists() => "is a state folder".to_owned(),
            Ok(false) => format!("has a {CA} that isn't this cluster's"),
            Err(_) if own_files.iter().any(|file| out.join(file).exists()) => {
                format!("has a {name}.pem or {name}-key.pem that isn't from this cluster")
            }
            _ => return Ok(()),
        };
        Err(Diagnostic::new(Code::Usage, format!("{} {why}", out.display())).hint("name another folder"))
    }
}

impl StateFolder {
    /// Writes a certificate, its key, the CA, the endpoints and any more files into `out`.
    pub fn issue_client(&self, wish: &ClientFiles, out: &Path) -> Result<Issued, Diagnostic> {
        let (held, name) = (self.hold()?, wish.subject.name());
        let (keys, paths) = (self.keys_in(&held)?, ClientPaths::new(out, name));
        keys.check_out(out, name)?;
        let read = |path: &Path| files::text(path).ok().flatten().filter(|_| wish.keeps_certificate);
        let old = read(&paths.cert).zip(read(&paths.key)).map(|(cert, key)| Pair { cert, key: Secret::new(key) });
        let kept = old.filter(|pair| keys.is_still_good(pair, wish.subject, wish.lifetime));
        let is_new = kept.is_none();
        let leaf = kept.map_or_else(|| pki::issue_client(&keys.client_issuer()?, wish.subject, wish.lifetime), Ok)?;

        let mut files = vec![
            (paths.ca.clone(), keys.cas_for_clients()),
            (paths.endpoints.clone(), wish.endpoints.join(",") + "\n"),
        ];
        if is_new {
            files.extend([(paths.key.clone(), leaf.key.expose().to_owned()), (paths.cert.clone(), leaf.cert.clone())]);
        }
        files.extend(wish.more.iter().map(|(file, text)| (out.join(file), text.clone())));
        let unwritable = |error: io::Error| {
            Diagnostic::new(Code::Usage, format!("can't write in {}: {error}", out.display()))
                .hint("name another folder")
        };
        // No file is replaced until all are written and the certificate is on record.
        let key = format!("{name}-key.pem");
        let secret: Vec<_> = wish.more.iter().map(|(file, _)| file.as_str()).chain([key.as_str()]).collect();
        files::make_key_folder(out, &secret).map_err(unwritable)?;
        let staged = stage(out, &files).map_err(unwritable)?;
        record(held, keys, name, &leaf.cert)?;
        commit(staged, &files).map_err(unwritable)?;
        Ok(Issued { paths, facts: Facts::of(&leaf.cert), is_new })
    }

    /// Puts a certificate that was issued in another way on record.
    pub fn record_client(&self, name: &str, cert: &str) -> Result<(), Diagnostic> {
        let held = self.hold()?;
        let keys = self.keys_in(&held)?;
        record(held, keys, name, cert)
    }
}

/// A client's earlier certificates stay valid, so the inventory keeps them for `cert revoke`.
fn record(held: Held, keys: Keys, name: &str, cert: &str) -> Result<(), Diagnostic> {
    let (mut ledger, mut inventory) = (keys.ledger, keys.inventory);
    ledger.clients.insert(name.to_owned(), cert.to_owned());
    pki::list(&mut inventory, cert, name, &BTreeSet::new());
    let inventory = to_versioned(INVENTORY_FORMAT, &inventory);
    held.commit([(LEDGER, Some(ledger.text().as_str())), (INVENTORY, Some(inventory.as_str()))])
}

/// A file that is replaced keeps its mode and, where that is allowed, its owner: the application must still read it.
fn stage(out: &Path, files: &[(PathBuf, String)]) -> io::Result<Vec<tempfile::NamedTempFile>> {
    let staged = files.iter().map(|(path, text)| match fs::metadata(path).ok() {
        Some(old) if old.is_dir() => Err(io::Error::other(format!("{} is a folder", path.display()))),
        old => files::stage(out, text.as_bytes(), old.as_ref().map_or(files::PRIVATE, MetadataExt::mode), old.as_ref()),
    });
    staged.collect()
}

fn commit(staged: Vec<tempfile::NamedTempFile>, files: &[(PathBuf, String)]) -> io::Result<()> {
    staged.into_iter().zip(files).try_for_each(|(file, (path, _))| files::commit(file, path))
}

/// Gives files in an application's folder new texts. None is replaced until all are written.
pub fn replace_files(out: &Path, files: &[(PathBuf, String)]) -> io::Result<()> {
    commit(stage(out, files)?, files)
}
