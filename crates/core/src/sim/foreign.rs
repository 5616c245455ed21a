//! A cluster of the model that somebody else runs, and what an adoption finds of it.

use std::rc::Rc;

use super::file::File;
use super::machine::Made;
use super::world::World;
use crate::model::{Address, Adoption, Inherited, KnownHost, MemberInstance, Phase, State};
use crate::planner::Adopted;

/// The one folder that every such member has.
const FOLDER: &str = "/var/lib/etcd";
pub const TUNING: &str = "--election-timeout=5000";

/// The model keeps a disk under the instance's `data_dir`.
pub fn disk_of(folder: &str) -> &str {
    folder.strip_suffix("/member").unwrap_or(folder)
}

impl Made {
    pub fn is_foreign(&self) -> bool {
        self.spec.identity.is_foreign()
    }

    fn id(&self) -> String {
        self.spec.identity.instance.member_id.to_string()
    }
}

impl World {
    /// Turns a healthy cluster into one that Quorate has never seen.
    pub fn disown(&mut self) {
        (self.state, self.trust) = (None, None);
        for machine in &mut self.machines {
            let Some(made) = machine.containers.values_mut().next() else { continue };
            let identity = &mut Rc::make_mut(&mut made.spec).identity;
            let mut disk = machine.disks.remove(&identity.instance.data_dir).unwrap();
            disk.is_untracked = true;
            machine.disks.insert(FOLDER.to_owned(), disk);
            identity.instance =
                MemberInstance { data_dir: FOLDER.to_owned(), is_adopted: true, ..identity.instance.clone() };
            (identity.found_at, identity.settings) = (Some(Address::LOOPBACK), String::new());
            identity.has_peer_name = false;
            machine.certs.issued = super::revocation::Issued::default();
            (machine.keys, machine.keys_dir, machine.record) = (None, None, None);
            machine.has_rke_scheduler = machine.scheduler.take().is_some();
        }
    }

    /// Whether an observation takes the container for a member's.
    pub fn recognises(&self, made: &Made) -> bool {
        let adoption = self.state.as_ref().and_then(|state| state.adoption.as_ref());
        !made.is_foreign() || adoption.is_some_and(|adoption| adoption.containers.contains_key(&made.id()))
    }

    /// What reading the hosts gives, if there is no state and each of the file's has a container.
    pub fn adopted(&self, file: &File) -> Option<Box<Adopted>> {
        let all: Vec<_> = file.machines.iter().map(|index| self.machines[*index].current()).collect::<Option<_>>()?;
        let first = &all.first().filter(|_| self.state.is_none())?.spec.identity;
        let hosts = file.spec.nodes.iter().zip(&all).map(|(node, made)| KnownHost {
            node: node.clone(),
            instance: Some(made.spec.identity.instance.clone()),
            peer_url: Some(made.spec.identity.peer_url.clone()),
        });
        let foreign = all.iter().filter(|made| made.is_foreign());
        let adoption = Adoption {
            inherited: Inherited {
                args: [("election-timeout".to_owned(), vec!["5000".to_owned()])].into(),
                ..Inherited::default()
            },
            containers: foreign.map(|made| (made.id(), made.spec.identity.clone())).collect(),
        };
        let state = State {
            phase: Phase::Running,
            release: Some(first.release.clone()),
            hosts: hosts.collect(),
            adoption: (!adoption.containers.is_empty()).then(|| Box::new(adoption)),
            ..State::new(first.cluster)
        };
        Some(Box::new(Adopted { state, lines: vec!["take it over".to_owned()] }))
    }

    /// The CAs that the running members trust.
    pub fn members_trust(&self) -> Option<String> {
        self.machines.iter().find_map(|machine| Some(machine.current()?.spec.identity.trust.clone()))
    }
}
