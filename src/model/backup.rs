//! Where snapshots go, and the container that takes them on a schedule.

use super::{ClusterId, Image, Life, Node, SecretSource, Spec, digest};

/// What the file says of snapshots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Backup {
    pub schedule: Option<Schedule>,
    pub bucket: Option<Bucket>,
    /// `age` public keys. With any, every stored snapshot is encrypted.
    pub recipients: Vec<String>,
    /// The folder for snapshots on each host: absolute, normalised and free of `:` and `,`.
    pub host_folder: String,
    /// An image of Quorate, for hosts that can't run this executable.
    pub image: Option<Image>,
    /// How long a snapshot may go without progress.
    pub timeout_seconds: u64,
}

impl Default for Backup {
    fn default() -> Self {
        Self {
            schedule: None,
            bucket: None,
            recipients: Vec::new(),
            host_folder: "/var/lib/quorate/snapshots".to_owned(),
            image: None,
            timeout_seconds: 300,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    pub every_seconds: u64,
    pub keep: Keep,
}

/// Which scheduled snapshots stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    Newest(u32),
    YoungerThanSeconds(u64),
}

/// A folder in S3-compatible storage.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bucket {
    /// Host and optional port. It is reached over HTTPS.
    pub endpoint: String,
    pub name: String,
    pub region: Option<String>,
    /// With no slash at either end. Empty for the bucket's top.
    pub folder: String,
    /// The access key and the secret key. Without them, the usual AWS settings apply.
    pub keys: Option<(SecretSource, SecretSource)>,
    /// The endpoint's CA, as PEM.
    pub ca: Option<String>,
}

/// Everything that a host's scheduler is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SchedulerSpec {
    pub cluster: ClusterId,
    pub cluster_name: String,
    pub member: String,
    pub keys_dir: String,
    pub trust: String,
    pub client_port: u16,
    pub backup: Backup,
}

impl SchedulerSpec {
    /// `None` if the file sets no schedule.
    pub fn new(cluster: ClusterId, trust: &str, spec: &Spec, node: &Node, life: &Life) -> Option<Self> {
        spec.backup.schedule.map(|_| Self {
            cluster,
            cluster_name: spec.name.clone(),
            member: node.name.clone(),
            keys_dir: life.keys_dir.clone(),
            trust: trust.to_owned(),
            client_port: spec.settings.client_port,
            backup: spec.backup.clone(),
        })
    }

    /// Names all that needs a new scheduler to change, secrets and Quorate's version apart.
    pub fn digest(&self) -> String {
        digest(format!("{self:?}").as_bytes())
    }
}

/// A scheduler of this cluster on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scheduler {
    /// The [`SchedulerSpec::digest`] that it was made from.
    pub settings: String,
    /// Whether it runs, and would after a reboot.
    pub is_running: bool,
    /// Whether the bucket's keys can be read here, and differ from the ones that it was given.
    pub has_old_keys: bool,
    /// Whether a change of scheduler was cut short, so that more than one container, or a misnamed one, is here.
    pub is_unsettled: bool,
}
