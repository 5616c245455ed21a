//! Self-hosted Pods, which an API server schedules, and what Quorate does inside them.
//!
//! etcd's images have no shell, so an init container copies Quorate into the Pod, and it runs etcd there.

mod admit;
mod install;
mod pod;
mod secret;
mod supervise;

pub use admit::add_member;
pub use install::install;
pub use pod::{Beginning, HostedPod, Placement};
pub use secret::secret;
pub use supervise::supervise;

/// Where the containers have the copy of Quorate, and the Secret.
const TOOLS: &str = "/quorate";
const TLS: &str = "/etc/etcdtls";
const LOCK_FOLDER: &str = "/var/lock";
/// The variable that the kubelet sets to the Pod's address.
const POD_IP: &str = "MY_POD_IP";
