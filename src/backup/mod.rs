//! Snapshots in all of a cluster's places: the local folder, the hosts and the bucket.

mod automatic;
mod changes;
mod delete;
mod dropped;
mod fetch;
pub mod keys;
mod latest;
mod list;
mod open;
mod recover;
mod restore;
mod save;
mod source;
mod store;
mod trial;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use delete::AllowDeletion;
pub use list::Found;
pub use open::open_file;
pub use save::{Outcome, To};

use quorate_adapters::snapshot::{LocalStore, Name, S3Store};
use quorate_core::model::{Bucket, Code, Diagnostic, Node};

use crate::session::{Session, Target, Ui};

/// One place that keeps snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Local,
    S3,
    /// A folder on a node's host.
    Host(Box<Node>, String),
}

/// What people call it.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Local => "local",
            Self::S3 => "s3",
            Self::Host(node, _) => &node.name,
        })
    }
}

impl Target {
    /// The local folder for snapshots, and for nameless files of their size.
    pub fn snapshots(&self) -> LocalStore {
        LocalStore::new(self.snapshot_dir.clone().unwrap_or_else(|| self.folder.path().join("snapshots")))
    }

    pub fn bucket(&self) -> Option<&Bucket> {
        self.other_bucket.as_ref().or(self.spec.backup.bucket.as_ref())
    }

    /// Has this command read the folder of an `s3://` location, with the endpoint and keys of the bucket that it has.
    /// Returns the file's name, or `None` if the text is no such location.
    pub fn use_bucket_of(&mut self, location: &str) -> Result<Option<String>, Diagnostic> {
        let Some(rest) = location.strip_prefix("s3://") else { return Ok(None) };
        let Some((name, key)) = rest.split_once('/').filter(|(name, key)| !name.is_empty() && !key.ends_with('/'))
        else {
            return Err(Diagnostic::new(Code::Usage, format!("{location} names no file"))
                .hint("give it as `snapshot save` prints it, such as s3://BUCKET/FOLDER/NAME.db"));
        };
        let (folder, file) =
            key.rsplit_once('/').map_or(("", key), |(folder, file)| (folder.trim_end_matches('/'), file));
        file.parse::<Name>().map_err(|why| Diagnostic::new(Code::Usage, why).at(location))?;
        let bucket =
            self.bucket().ok_or_else(|| self.no_bucket().cause("a location doesn't name the endpoint or keys"))?;
        self.other_bucket = Some(Bucket { name: name.to_owned(), folder: folder.to_owned(), ..bucket.clone() });
        Ok(Some(file.to_owned()))
    }

    /// What [`Backups::open_snapshot`] takes for a snapshot that an operator has named, perhaps by its `s3://` location.
    pub fn locate(&mut self, wanted: &Path) -> Result<PathBuf, Diagnostic> {
        let file = self.use_bucket_of(&wanted.to_string_lossy())?;
        Ok(file.map_or_else(|| wanted.to_owned(), |file| format!("{}/{file}", Place::S3).into()))
    }

    fn no_bucket(&self) -> Diagnostic {
        Diagnostic::new(Code::Usage, format!("{} names no bucket", self.file))
            .hint("add services.etcd.backup_config.s3backupconfig")
    }

    /// Where a place keeps a file, as other tools would name it.
    pub fn location(&self, place: &Place, file: &str) -> String {
        match (place, self.bucket()) {
            (Place::Host(node, folder), _) => format!("{}:{folder}/{file}", node.access.address),
            (Place::S3, Some(bucket)) => format!("{}/{file}", S3Store::url_of(bucket)),
            _ => self.snapshots().path().join(file).display().to_string(),
        }
    }
}

/// One command's work on snapshots.
pub struct Backups<'a> {
    pub session: &'a Session<'a>,
    target: &'a Target,
    ui: &'a dyn Ui,
    opened: tokio::sync::Mutex<restore::Opened>,
    /// Held while snapshots are moved off a dropped host.
    moving_snapshots: tokio::sync::Mutex<()>,
    /// Whether the operator has chosen to recover although the bucket can't be read.
    is_without_bucket: AtomicBool,
}

impl<'a> Backups<'a> {
    pub fn new(session: &'a Session<'a>) -> Self {
        Self {
            session,
            target: session.target,
            ui: &*session.ui,
            opened: tokio::sync::Mutex::default(),
            moving_snapshots: tokio::sync::Mutex::default(),
            is_without_bucket: AtomicBool::new(false),
        }
    }

    /// How long a transfer may go without progress. A `--timeout` shorter than the file's limit wins.
    fn stall(&self) -> Duration {
        let limit = Duration::from_secs(self.target.spec.backup.timeout_seconds);
        self.session.run_options.given_timeout.map_or(limit, |given| given.min(limit))
    }

    /// The nearest first. Hosts that the file has dropped count while the state folder knows them.
    fn places(&self, host_folders: &[&str]) -> Vec<Place> {
        // Snapshots are wanted most when things are broken, so a state that can't be read is no obstacle.
        let nodes = self.target.spec.all_nodes(self.target.folder.state().ok().flatten());
        let hosts = host_folders
            .iter()
            .flat_map(|folder| nodes.iter().map(|node| Place::Host(Box::new(node.clone()), (*folder).to_owned())));
        let bucket = self.target.bucket().map(|_| Place::S3);
        [Place::Local].into_iter().chain(bucket).chain(hosts).collect()
    }
}

/// Says which host an error is of. The other places name themselves.
fn at(place: &Place, diagnostic: Diagnostic) -> Diagnostic {
    if matches!(place, Place::Host(..)) { diagnostic.at(place) } else { diagnostic }
}
