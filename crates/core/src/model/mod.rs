//! Plain data with no I/O: what the file asks for and what the hosts hold.

mod access;
mod address;
mod adoption;
mod backup;
mod backup_policy;
mod certificates;
mod container;
mod container_options;
mod definition;
mod diagnosis;
mod diagnostic;
mod disk;
mod flags;
pub mod go;
mod hidden;
mod history;
mod ids;
mod image;
mod inventory;
mod limits;
mod listeners;
mod minors;
mod observed;
pub mod options;
mod record;
mod secret;
mod source;
mod spec;
mod state;
mod team;
mod trace;
mod users;
mod version;

pub use access::{Access, HostId, HostKeyChecking, SshSettings};
pub use address::Address;
pub use adoption::{Adoption, Ending, Inherited, Installed, Maker, Mounted};
pub use backup::{Backup, Bucket, Keep, Schedule, Scheduler, SchedulerSpec};
pub use backup_policy::{BackupPolicy, Explicit, Period};
pub use certificates::{Age, CaPhase, Certificates, KeyKind, Leaves, Lifetime, Origin, Pki};
pub use container::{Bootstrap, Container, ContainerSpec, Identity, Release, Run, Slot};
pub use container_options::Options;
pub use definition::{DEFINITION, Definition, PEER_NAME};
pub use diagnosis::Diagnosis;
pub use diagnostic::{Class, Code, Diagnostic};
pub use disk::{Disk, Disks, MountPoints, parent};
pub use flags::{KeyPaths, flag_of, flags, variable};
pub use hidden::{HIDDEN, is_secret_flag};
pub use history::{History, HistoryEntry};
pub use ids::{ClusterId, EtcdClusterId, MemberId, digest};
pub use image::{DEFAULT_REPOSITORY, Image, ImageChoice, PROGRAM, Registry};
pub use inventory::{Certificate, Inventory, KeyFiles};
pub use limits::Limits;
pub use listeners::Listeners;
pub use minors::{Fate, Successor, WayBack};
pub use observed::{Answer, Data, HostStatus, Member, Observed, VersionInfo};
pub use record::{Founder, Intent, MemberInstance, Record};
pub use secret::{Secret, SecretSource};
pub use source::{Filling, Position, Source};
pub use spec::{Listen, Node, Owner, Settings, Spec, Storage};
pub use state::{Cutover, Epochs, KnownHost, Phase, State};
pub use team::{Ancestry, Checkout, Operator};
pub use trace::{Setting, Trace, Values};
pub use users::{Auth, Client, Grants, KeyRange, Permission, ROOT, User, Users};
pub use version::{EtcdVersion, Minor};

/// Keeps a field that has its default out of what is stored.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Stores a type as the text that its `Display` writes and its `FromStr` reads.
macro_rules! stored_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use stored_as_text;
