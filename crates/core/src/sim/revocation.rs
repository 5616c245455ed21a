//! The model's serial numbers, revocation lists and peer names, and what must hold of them.

use std::rc::Rc;

use super::file::letter;
use super::machine::{Condition, Machine};
use super::world::World;
use crate::model::{Certificate, Definition, HostStatus, Intent, Inventory, KeyFiles, MemberId};
use crate::planner::HostStep;

/// What a machine's set of leaves has. One certificate stands for all of the set.
#[derive(Default)]
pub struct Issued {
    serial: Option<String>,
    inventory: Inventory,
    /// Whether a release from before definition 2 wrote it.
    is_old: bool,
}

fn certificate(index: usize, members: impl IntoIterator<Item = MemberId>) -> Certificate {
    let name = format!("etcd-{}", letter(index));
    Certificate { name, members: members.into_iter().collect(), ..Certificate::default() }
}

impl World {
    /// Turns a healthy cluster into one that a release from before definition 2 founded.
    pub fn make_old(&mut self, file: &super::file::File) {
        self.authority.inventory = Inventory::default();
        self.state.iter_mut().for_each(|state| (state.definition, state.has_peer_name) = (1, false));
        for (index, node) in file.machines.iter().zip(&file.spec.nodes) {
            let machine = &mut self.machines[*index];
            let issued = &mut machine.certs.issued;
            (issued.inventory, issued.is_old) = (Inventory::default(), true);
            for made in machine.containers.values_mut() {
                let old = made.spec.identity.clone();
                let (cluster, settings) = ((old.cluster, Definition::FIRST), &file.spec.settings);
                let spec =
                    crate::model::ContainerSpec::new(cluster, &old.trust, settings, node, old.instance, old.release);
                made.spec = Rc::new(spec);
            }
        }
    }

    /// Gives a client a certificate.
    pub fn issue(&mut self, client: &str, lacks_common_name: bool) {
        let (serial, name) = (self.serial().to_string(), client.to_owned());
        self.authority.inventory.add(&serial, &Certificate { name, lacks_common_name, ..certificate(0, []) });
    }

    /// What a step does to a machine's lists.
    pub fn write_lists(&mut self, index: usize, step: &HostStep) {
        match step {
            HostStep::WriteKeys { .. } if !self.has_serials => self.machines[index].certs.issued.is_old = false,
            HostStep::WriteKeys { instance, .. } => {
                let serial = self.serial().to_string();
                let Machine { record, containers, certs, .. } = &mut self.machines[index];
                let before = record.iter().filter_map(|record| match &record.intent {
                    Some(Intent::Restore { before: Some(before), .. }) => Some(&before.instance),
                    _ => None,
                });
                let instances = containers.values().map(|made| &made.spec.identity.instance);
                let instances =
                    instances.chain(record.iter().map(|record| &record.instance)).chain(before).chain([instance]);
                let (entry, issued) =
                    (certificate(index, instances.map(|instance| instance.member_id)), &mut certs.issued);
                issued.inventory.merge(&self.authority.inventory);
                let unlisted = issued.serial.iter().filter(|old| !issued.inventory.certificates.contains_key(*old));
                for serial in unlisted.chain([&serial]).cloned().collect::<Vec<_>>() {
                    issued.inventory.add(&serial, &entry);
                }
                (issued.serial, issued.is_old) = (Some(serial), false);
                self.authority.inventory.merge(&issued.inventory);
            }
            HostStep::WriteInventory(_) => self.machines[index].certs.issued.inventory.merge(&self.authority.inventory),
            _ => {}
        }
    }

    /// What an observation finds of them.
    pub fn show_lists(&self, index: usize, host: &mut HostStatus) {
        let Issued { serial, inventory, is_old } = &self.machines[index].certs.issued;
        (host.leaves.lack_peer_name, host.leaves.lack_crl) = (*is_old, *is_old);
        let Some(serial) = serial else { return };
        let mut leaves = Inventory::default();
        host.instance.iter().for_each(|instance| leaves.add(serial, &certificate(index, [instance.member_id])));
        host.key_files = KeyFiles { inventory: inventory.clone(), leaves, token_key: None };
        if self.authority.inventory.is_revoked(serial) {
            host.keys = None;
        }
    }

    /// The machines whose container is that of a listed member of the cluster that matters.
    fn member_machines(&self) -> impl Iterator<Item = (usize, &Machine)> + Clone {
        let raft = self.raft();
        self.machines.iter().enumerate().filter(move |(_, machine)| {
            let member = machine.current().map(|made| made.spec.identity.instance.member_id);
            raft.zip(member).is_some_and(|(raft, member)| raft.member(member).is_some())
        })
    }
}

/// No member may refuse another, for its name or by its revocation list, or run without a file that its flags name.
pub fn check_world(world: &World) -> Result<(), String> {
    if !world.has_serials {
        return Ok(());
    }
    let members = world.member_machines();
    for (judge, judging) in members.clone() {
        let Some(definition) = judging.current().map(|made| made.spec.identity.definition()) else { continue };
        if definition.needs_crl() && judging.certs.issued.is_old {
            return Err(format!("gives {} a container that names a file which it lacks", letter(judge)));
        }
        for (holder, Machine { certs, .. }) in members.clone() {
            let is_revoked = certs.issued.serial.iter().any(|serial| judging.certs.issued.inventory.is_revoked(serial));
            if (definition.has_peer_name && certs.issued.is_old) || (definition.needs_crl() && is_revoked) {
                return Err(format!("has {} refuse the certificates of {}", letter(judge), letter(holder)));
            }
        }
    }
    Ok(())
}

/// Once `up` is done, each member refuses every certificate that was listed for a host with no member now.
pub fn check_converged(world: &World) -> Result<(), String> {
    let (Some(raft), true) = (world.raft(), world.has_serials) else { return Ok(()) };
    let certificates = world.authority.inventory.certificates.iter();
    let is_former = |it: &Certificate| !it.members.is_empty() && it.members.iter().all(|id| raft.member(*id).is_none());
    for (serial, former) in certificates.filter(|(_, it)| it.revoked || is_former(it)) {
        let judges = world.member_machines().filter(|(_, machine)| {
            machine.current().is_some_and(|made| made.spec.identity.definition().needs_crl())
                && !machine.is(Condition::GivenUp)
        });
        for (judge, machine) in judges {
            if !machine.certs.issued.inventory.is_revoked(serial) {
                return Err(format!("is done, but {} still accepts {}", letter(judge), former.name));
            }
        }
    }
    Ok(())
}

/// Once `cert revoke` is done, no member that runs takes a certificate of the client's.
pub fn check_revoked(world: &World, client: &str) -> Result<(), String> {
    let serials = world.authority.inventory.certificates.iter().filter(|(_, it)| it.is_of_client(client));
    let accepts =
        |machine: &Machine| serials.clone().any(|(serial, _)| !machine.certs.issued.inventory.is_revoked(serial));
    match world.member_machines().find(|(_, machine)| machine.process.is_some() && accepts(machine)) {
        Some((judge, _)) => Err(format!("is done, but {} still accepts {client}", letter(judge))),
        None => Ok(()),
    }
}

/// After a move to the newest definition, every member runs it.
pub fn check_moved(world: &World) -> Result<(), String> {
    let mut containers = world.member_machines().filter_map(|(_, machine)| machine.current());
    let is_moved = containers.all(|made| made.spec.identity.definition() == Definition::LATEST);
    is_moved.then_some(()).ok_or_else(|| "is done, but not every member runs the newest definition".to_owned())
}
