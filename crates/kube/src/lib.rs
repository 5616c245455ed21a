//! etcd in Kubernetes Pods: static ones as kubeadm makes them, and self-hosted ones.
//!
//! The kubelet starts and stops these members, so all that is seen of one is its files and what etcd answers.

pub mod certificates;
mod cluster;
mod data;
mod discovery;
mod draft;
mod flags;
mod guard;
pub mod hosted;
mod init;
mod join;
mod kubeadm;
mod kubeconfig;
mod leave;
mod manifest;
mod membership;
mod objects;
mod patches;
mod restart;
mod run;
mod settings;
mod strategic;
#[cfg(test)]
mod tests;
pub mod yaml;

pub use cluster::{Cluster, Endpoint, Observation};
pub use discovery::Discovery;
pub use draft::Draft;
pub use init::init;
pub use join::join;
pub use kubeadm::KubeadmConfig;
pub use leave::{Leaver, leave};
pub use manifest::{Manifest, ManifestFile};
pub use run::{Done, Outcome, Run, Tell};
pub use settings::{CERT_DIR, Overrides, PodSettings, host_name};
