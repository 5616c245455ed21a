//! Containers that Quorate didn't make.

use bollard::models::{ContainerInspectResponse, MountPoint};
use quorate_adapters::util::lock;
use quorate_core::model::{Ending, Installed, Maker, Mounted, Run, Secret, State};

use super::Docker;

pub const RKE_SCHEDULER: &str = "etcd-rolling-snapshots";
const RKE_LABEL: &str = "io.rancher.rke.container.name";

impl Docker {
    /// Has listings know a cluster's containers by its id, and show those that it has adopted as its members'.
    pub fn recognise(&self, state: Option<&State>) {
        if let Some(tenant) = lock(&self.tenant).as_mut() {
            tenant.cluster = state.map(|state| state.cluster);
        }
        let adoption = state.and_then(|state| state.adoption.as_ref());
        *lock(&self.adopted) = adoption.map(|adoption| adoption.containers.clone()).unwrap_or_default();
    }
}

pub(super) fn describe(container: &ContainerInspectResponse, run: Run, is_ours: bool) -> Installed {
    let (config, host) = (container.config.clone().unwrap_or_default(), container.host_config.as_ref());
    let variables = config.env.iter().flatten().filter_map(|variable| variable.split_once('='));
    let mounted = |mount: &MountPoint| Mounted {
        source: mount.source.clone().filter(|_| mount.typ.as_deref() == Some("bind")),
        target: mount.destination.as_deref().unwrap_or_default().trim_end_matches('/').to_owned(),
        is_writable: mount.rw != Some(false),
    };
    Installed {
        id: container.id.clone().unwrap_or_default(),
        words: container.path.iter().chain(container.args.iter().flatten()).cloned().collect(),
        env: variables.map(|(name, value)| (name.to_owned(), Secret::new(value))).collect(),
        mounts: container.mounts.iter().flatten().map(mounted).collect(),
        nano_cpus: host.and_then(|host| host.nano_cpus).filter(|limit| *limit > 0),
        memory: host.and_then(|host| host.memory).filter(|limit| *limit > 0),
        run,
        ending: match host.and_then(|host| host.auto_remove) {
            Some(true) => Ending::Deletes,
            _ if super::containers::restarts_itself(container) => Ending::AlwaysRestarts,
            _ => Ending::Other,
        },
        maker: match &config.labels {
            _ if is_ours => Maker::Quorate,
            Some(labels) if labels.contains_key(RKE_LABEL) => Maker::Rke,
            _ => Maker::Other,
        },
        image: config.image.unwrap_or_default(),
        user: config.user.unwrap_or_default(),
    }
}
