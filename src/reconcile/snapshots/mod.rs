//! Snapshots in all of a cluster's places: the local folder, the hosts and the bucket.

mod list;
mod open;
mod save;

use std::fmt;
use std::time::Duration;

pub use list::Found;
pub use open::open_file;
pub use save::{Outcome, To};

use super::{Fleet, Target};
use crate::model::{Bucket, Code, Node, Trouble};
use crate::snapshot::{LocalStore, S3Store};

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

    /// Where a place keeps a file, as other tools would name it.
    pub fn location(&self, place: &Place, file: &str) -> String {
        match (place, self.bucket()) {
            (Place::Host(node, folder), _) => format!("{}:{folder}/{file}", node.access.address),
            (Place::S3, Some(bucket)) => format!("{}/{file}", S3Store::url_of(bucket)),
            _ => self.snapshots().path().join(file).display().to_string(),
        }
    }
}

impl Fleet<'_> {
    fn stall(&self) -> Duration {
        Duration::from_secs(self.target.spec.backup.timeout_seconds)
    }

    async fn bucket(&self) -> Result<S3Store, Trouble> {
        let bucket = self.target.bucket().ok_or_else(|| self.no_bucket())?;
        S3Store::connect(bucket, self.stall()).await
    }

    fn no_bucket(&self) -> Trouble {
        Trouble::new(Code::Usage, format!("{} names no bucket", self.target.file))
            .hint("add services.etcd.backup_config.s3backupconfig")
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

/// Says which host a trouble is of. The other places name themselves.
fn at(place: &Place, trouble: Trouble) -> Trouble {
    if matches!(place, Place::Host(..)) { trouble.at(place) } else { trouble }
}
