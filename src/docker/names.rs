//! What a cluster's containers are called on a host that it may share with other clusters.

use bollard::models::{ContainerSummary, ContainerSummaryStateEnum};
use quorate_adapters::util::lock;
use quorate_core::model::{ClusterId, HostId, Identity, Settings, Slot};

use super::containers::{IDENTITY, read_identity};
use super::{Docker, SchedulerContainer};

/// The label of a member's container whose name isn't the usual one.
pub(super) const NAME: &str = "quorate.container";

/// The cluster that a run is for, and the host as its file names it.
#[derive(Clone)]
pub struct Tenant {
    pub host: HostId,
    pub cluster: Option<ClusterId>,
    pub cluster_name: String,
    pub settings: Settings,
}

/// A member's container of another cluster, which has ports and folders of its own.
#[derive(Clone, Debug)]
pub struct Neighbour {
    pub id: String,
    pub name: String,
    pub identity: Identity,
    pub is_running: bool,
}

pub(super) fn is_called(summary: &ContainerSummary, name: &str) -> bool {
    summary.names.iter().flatten().any(|it| it.trim_start_matches('/') == name)
}

impl Tenant {
    /// The name of this cluster's container among these, and the other clusters' containers.
    ///
    /// Another cluster's that shares a port or a folder gives the name too, so that the planner sees it and refuses.
    pub(super) fn sort_out(&self, all: &[ContainerSummary]) -> (String, Vec<Neighbour>) {
        let is_own = |it: &Neighbour| Some(it.identity.cluster) == self.cluster;
        let mut members: Vec<_> = all.iter().filter_map(member).collect();
        let rivals = members.iter().filter(|it| is_own(it) || !it.identity.can_share_a_host_with(&self.settings));
        let name = match rivals.max_by_key(|it| is_own(it)) {
            Some(container) => container.name.clone(),
            None if members.iter().any(|it| it.name == Slot::USUAL_NAME) => self.free_name(all),
            None => Slot::USUAL_NAME.to_owned(),
        };
        members.retain(|it| !is_own(it) && it.name != name);
        (name, members)
    }

    fn free_name(&self, all: &[ContainerSummary]) -> String {
        let plain = self.cluster_name.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let name = format!("{}-{}", Slot::USUAL_NAME, plain.trim_start_matches("etcd-"));
        let is_taken = Slot::ALL.iter().any(|slot| all.iter().any(|it| is_called(it, &slot.name(&name))));
        let is_reserved = [Slot::Next, Slot::Previous].iter().any(|slot| name.ends_with(&slot.name("")));
        if is_taken || is_reserved { format!("{name}-{}", self.settings.client_port) } else { name }
    }
}

/// One that somebody has renamed is no member's.
fn member(summary: &ContainerSummary) -> Option<Neighbour> {
    let labels = summary.labels.as_ref()?;
    let name = labels.get(NAME).map_or(Slot::USUAL_NAME, String::as_str).to_owned();
    Slot::ALL.iter().find(|slot| is_called(summary, &slot.name(&name)))?;
    Some(Neighbour {
        id: summary.id.clone()?,
        name,
        identity: read_identity(labels.get(IDENTITY)?).ok()??,
        is_running: summary.state == Some(ContainerSummaryStateEnum::RUNNING),
    })
}

impl Docker {
    /// Says whose containers the listings are to show. Until then, they show those with the usual names.
    pub fn work_for(&self, tenant: Tenant) {
        *lock(&self.tenant) = Some(tenant);
    }

    /// As the last listing has chosen it.
    pub fn name(&self, slot: Slot) -> String {
        slot.name(lock(&self.seen).name.as_deref().unwrap_or(Slot::USUAL_NAME))
    }

    pub fn scheduler_name(&self) -> String {
        self.name(Slot::Current).replacen(Slot::USUAL_NAME, SchedulerContainer::NAME, 1)
    }
}

#[cfg(test)]
mod tests {
    use quorate_adapters::util::to_versioned;
    use quorate_core::model::{Access, Definition, Image, MemberId, MemberInstance, Release, Storage};

    use super::*;

    fn tenant(cluster: u64, name: &str, port: u16, prefix: &str) -> Tenant {
        let storage =
            Storage { keys_root: format!("{prefix}/keys"), data_root: format!("{prefix}/data"), wal_root: None };
        let settings = Settings { client_port: port, peer_port: port + 1, storage, ..Settings::default() };
        Tenant { host: Access::default().id(), cluster: Some(ClusterId(cluster)), cluster_name: name.into(), settings }
    }

    fn container(tenant: &Tenant, name: &str, slot: Slot) -> ContainerSummary {
        let identity = Identity {
            cluster: tenant.cluster.unwrap(),
            definition: Definition::FIRST.number,
            has_peer_name: false,
            member: "a".into(),
            instance: MemberInstance::new(tenant.cluster.unwrap(), MemberId(1), &tenant.settings),
            release: Release::new(Image::official(), "3.5.1".parse().unwrap()),
            peer_url: format!("https://a.test:{}", tenant.settings.peer_port),
            client_port: tenant.settings.client_port,
            trust: String::new(),
            settings: String::new(),
            found_at: None,
        };
        let labels = [(IDENTITY.to_owned(), to_versioned(1, &identity)), (NAME.to_owned(), name.to_owned())];
        let names = Some(vec![format!("/{}", slot.name(name))]);
        ContainerSummary { id: Some(name.into()), names, labels: Some(labels.into()), ..Default::default() }
    }

    #[test]
    fn a_cluster_gets_a_name_of_its_own_only_beside_one_that_it_has_nothing_in_common_with() {
        let (main, events) = (tenant(1, "main", 2379, ""), tenant(2, "events", 2381, "/events"));
        let both = [container(&main, "etcd", Slot::Previous), container(&events, "etcd-events", Slot::Current)];
        let seen = |tenant: &Tenant, all: &[ContainerSummary]| {
            let (name, neighbours) = tenant.sort_out(all);
            format!("{name} beside {}", neighbours.len())
        };
        assert_eq!(seen(&events, &[]), "etcd beside 0");
        assert_eq!(seen(&events, &both[..1]), "etcd-events beside 1");
        assert_eq!(seen(&events, &both[1..]), "etcd-events beside 0");
        assert_eq!(seen(&main, &both), "etcd beside 1");
        assert_eq!(seen(&tenant(1, "main", 2381, "/moved"), &both), "etcd beside 1");
        for (clashing, name) in [(tenant(3, "c", 2380, "/c"), "etcd"), (tenant(3, "c", 2391, "/events"), "etcd-events")]
        {
            assert_eq!(clashing.sort_out(&both[usize::from(name != "etcd")..][..1]).0, name);
        }
        assert_eq!(seen(&tenant(3, "events", 2391, "/c"), &both), "etcd-events-2391 beside 2");
        assert_eq!(seen(&tenant(3, "the next", 2391, "/c"), &both), "etcd-the-next-2391 beside 2");
    }
}
