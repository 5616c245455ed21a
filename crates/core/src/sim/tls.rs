//! The model's certificates: who signed what, who trusts whom, and what has expired.
//!
//! A CA is a word, and a bundle is its CAs' words with `+` between them.

use std::collections::BTreeSet;

use super::file::{letter, machine_of};
use super::machine::Machine;
use super::world::World;
use crate::model::{Age, CaPhase, HostStatus, Inventory, Leaves, Pki};
use crate::planner::{HostStep, Operation, PkiStep, Question, Rotation, Step};

/// The state folder's part.
#[derive(Clone, Default)]
pub struct Authority {
    /// Whether the admin's certificate is another user's than root's.
    pub lacks_root_name: bool,
    /// The phase, the old CA and the new one.
    pub rotation: Option<(CaPhase, String, String)>,
    /// Whether those two have changed places.
    is_aborted: bool,
    retired: BTreeSet<String>,
    admin: Age,
    pub inventory: Inventory,
}

/// A machine's part.
#[derive(Default)]
pub struct HostCerts {
    signer: String,
    age: Age,
    bundles: BTreeSet<String>,
    pub issued: super::revocation::Issued,
}

impl Authority {
    /// The bundle with both CAs of a rotation.
    fn both(&self) -> Option<String> {
        let (_, old, new) = self.rotation.as_ref()?;
        Some(if self.is_aborted { format!("{new}+{old}") } else { format!("{old}+{new}") })
    }
}

fn holds(bundle: &str, ca: &str) -> bool {
    bundle.split('+').any(|it| it == ca)
}

impl World {
    fn bundle(&self) -> &str {
        self.trust.as_deref().unwrap_or_default()
    }

    fn issuer(&self) -> &str {
        match &self.authority.rotation {
            Some((phase, old, _)) if *phase < CaPhase::Reissuing => old,
            Some((.., new)) => new,
            None => self.bundle(),
        }
    }

    fn known_bundles(&self) -> BTreeSet<String> {
        let Authority { rotation, is_aborted, .. } = &self.authority;
        let alone = rotation.iter().flat_map(|(_, old, new)| [Some(old), is_aborted.then_some(new)]);
        let earlier = alone.flatten().cloned().chain(self.authority.both());
        earlier.filter(|it| !self.authority.retired.contains(it)).chain(self.trust.clone()).collect()
    }

    /// Lets time pass until the leaves have this age.
    pub fn age_leaves(&mut self, age: Age) {
        self.expired_cas.get_or_insert_default();
        self.authority.admin = self.authority.admin.max(age);
        self.machines.iter_mut().for_each(|machine| machine.certs.age = machine.certs.age.max(age));
        self.tick();
    }

    /// The CA that signs expires, and so has any that is older.
    pub fn expire_ca(&mut self) {
        let mut cas = vec![self.issuer().to_owned()];
        cas.extend(self.authority.rotation.iter().map(|(_, old, _)| old.clone()));
        self.expired_cas.get_or_insert_default().extend(cas);
        self.tick();
    }

    fn has_expired(&self, ca: &str) -> bool {
        self.expired_cas.as_ref().is_some_and(|expired| expired.contains(ca))
    }

    pub fn change_pki(&mut self, step: PkiStep) {
        self.expired_cas.get_or_insert_default();
        let (fresh, issuer, known) = (format!("ca{}", self.serial()), self.issuer().to_owned(), self.known_bundles());
        let authority = &mut self.authority;
        authority.rotation = match (step, authority.rotation.take()) {
            (PkiStep::RenewAdmin | PkiStep::Import, rotation) => rotation,
            (PkiStep::Enter(phase), None) => Some((phase, issuer, fresh)),
            (PkiStep::Enter(phase), Some((_, old, new))) => Some((phase, old, new)),
            (PkiStep::Abort(phase), rotation) => rotation.map(|(_, old, new)| (phase, new, old)),
            (PkiStep::Finish, _) => None,
            (PkiStep::ReplaceExpired, Some((phase, _, new))) if phase < CaPhase::Reissuing => {
                Some((CaPhase::Dropping, issuer, new))
            }
            (PkiStep::ReplaceExpired, _) => Some((CaPhase::Dropping, issuer, fresh)),
        };
        match step {
            PkiStep::Abort(_) => authority.is_aborted = true,
            PkiStep::Finish | PkiStep::ReplaceExpired => authority.is_aborted = false,
            _ => {}
        }
        match &authority.rotation {
            Some((CaPhase::Dropping, _, new)) => self.trust = Some(new.clone()),
            Some(_) => self.trust = authority.both(),
            None => {}
        }
        if matches!(step, PkiStep::Finish | PkiStep::ReplaceExpired) {
            authority.retired.extend(known.into_iter().filter(|it| Some(it) != self.trust.as_ref()));
        }
        if let (PkiStep::ReplaceExpired, Some((_, old, new))) = (step, &authority.rotation) {
            authority.retired.remove(&format!("{old}+{new}"));
        }
        if matches!(
            step,
            PkiStep::RenewAdmin | PkiStep::ReplaceExpired | PkiStep::Abort(_) | PkiStep::Enter(CaPhase::Reissuing)
        ) {
            authority.admin = Age::Fresh;
        }
    }

    /// What a step does to a machine's certificates.
    pub fn write_certs(&mut self, index: usize, step: &HostStep) {
        match step {
            HostStep::WriteKeys { .. } => {
                let (signer, needed) = (self.issuer().to_owned(), self.needed_bundles(&self.machines[index]));
                let certs = &mut self.machines[index].certs;
                (certs.signer, certs.age) = (signer, Age::Fresh);
                certs.bundles.extend(needed.into_iter().chain(self.trust.clone()));
            }
            HostStep::WriteTrust(_) => self.machines[index].certs.bundles.extend(self.trust.clone()),
            _ => {}
        }
    }

    fn needed_bundles(&self, machine: &Machine) -> BTreeSet<String> {
        let named = machine.containers.values().map(|made| made.spec.identity.trust.clone()).collect();
        &self.known_bundles() & &named
    }

    /// Whether new connections between this machine's member and the others get through their handshakes. The model
    /// has no old connections: one that has expired is cut off at once.
    pub fn shakes_hands(&self, machine: &Machine) -> bool {
        let Some(made) = machine.current().filter(|_| self.expired_cas.is_some()) else { return true };
        let (trust, HostCerts { signer, age, .. }) = (&made.spec.identity.trust, &machine.certs);
        let has_valid_leaves = *age != Age::Expired && !self.has_expired(signer) && holds(trust, signer);
        trust.split('+').any(|ca| !self.has_expired(ca)) && (machine.keys.is_none() || has_valid_leaves)
    }

    /// Whether the state folder's admin can talk to this machine's member.
    pub fn admits_admin(&self, machine: &Machine) -> bool {
        let Some(made) = machine.current().filter(|_| self.expired_cas.is_some()) else { return true };
        self.shakes_hands(machine)
            && self.authority.admin != Age::Expired
            && !self.has_expired(self.issuer())
            && holds(&made.spec.identity.trust, self.issuer())
            && (machine.keys.is_none() || holds(self.bundle(), &machine.certs.signer))
    }

    pub fn pki(&self) -> Pki {
        let inventory = self.authority.inventory.clone();
        if self.expired_cas.is_none() || self.state.is_none() {
            return Pki { inventory, lacks_root_name: self.authority.lacks_root_name, ..Pki::default() };
        }
        Pki {
            has_expired: self.has_expired(self.issuer()),
            admin: self.authority.admin,
            phase: self.authority.rotation.as_ref().map(|(phase, ..)| *phase),
            is_aborted: self.authority.is_aborted,
            can_abort: self.authority.rotation.as_ref().is_some_and(|(_, old, _)| !self.has_expired(old)),
            earlier: self.known_bundles().into_iter().filter(|it| it != self.bundle()).collect(),
            retired: self.authority.retired.clone(),
            inventory,
            ..Pki::default()
        }
    }

    /// What an observation finds of a machine's certificates.
    pub fn show_certs(&self, machine: &Machine, host: &mut HostStatus) {
        if self.expired_cas.is_none() {
            return;
        }
        let HostCerts { signer, age, bundles, .. } = &machine.certs;
        let (needed, lack_bundle) = (self.needed_bundles(machine), !bundles.contains(self.bundle()));
        if !holds(self.bundle(), signer) || !needed.is_subset(bundles) || (needed.is_empty() && lack_bundle) {
            host.keys = None;
        } else if host.keys.is_some() {
            host.leaves = Leaves {
                age: if self.has_expired(signer) { Age::Expired } else { *age },
                are_of_old_ca: self.authority.rotation.as_ref().is_some_and(|(.., new)| new != signer),
                lack_bundle,
                ..host.leaves
            };
        }
    }
}

/// Judges a step by what it would do to clients, and to a container that starts.
pub fn check_step(world: &World, operation: Operation, agreed: &[Question], step: &Step) -> Result<(), String> {
    let is_allowed = match step {
        Step::Pki(PkiStep::Enter(CaPhase::Reissuing)) => {
            matches!(operation, Operation::Rotate(Rotation::Reissue | Rotation::Drop))
        }
        Step::Pki(PkiStep::Enter(CaPhase::Dropping)) => {
            operation == Operation::Rotate(if world.authority.is_aborted { Rotation::Abort } else { Rotation::Drop })
        }
        Step::Pki(PkiStep::Abort(_)) => operation == Operation::Rotate(Rotation::Abort),
        Step::Pki(PkiStep::ReplaceExpired) => world.has_expired(world.issuer()) && !agreed.is_empty(),
        Step::Host(host, HostStep::Create(_, spec)) if world.expired_cas.is_some() => {
            let machine = &world.machines[machine_of(host)];
            let has_bundle = machine.keys.is_none() || machine.certs.bundles.contains(&spec.identity.trust);
            return has_bundle.then_some(()).ok_or_else(|| format!("makes a container on {host} without its CAs"));
        }
        _ => true,
    };
    is_allowed.then_some(()).ok_or_else(|| "locks clients out unasked".to_owned())
}

/// Every container of a member, running or not, must accept every member's leaves, until their CA expires.
pub fn check_world(world: &World) -> Result<(), String> {
    let Some(raft) = world.raft().filter(|_| world.expired_cas.is_some()) else { return Ok(()) };
    let containers = world.machines.iter().enumerate().flat_map(|(index, machine)| {
        let identities = machine.containers.values().map(|made| &made.spec.identity);
        identities.filter(|it| raft.member(it.instance.member_id).is_some()).map(move |it| (index, machine, &it.trust))
    });
    let signed = containers.clone().filter(|(_, it, _)| it.keys.is_some() && !world.has_expired(&it.certs.signer));
    for (holder, machine, _) in signed {
        for (index, _, trust) in containers.clone().filter(|(.., it)| !it.split('+').any(|ca| world.has_expired(ca))) {
            if !holds(trust, &machine.certs.signer) {
                return Err(format!("has {} refuse the certificates of {}", letter(index), letter(holder)));
            }
        }
    }
    Ok(())
}

/// Once a rotation is over, the members have nothing of another CA.
pub fn check_rotated(world: &World) -> Result<(), String> {
    let is_member = |it: &&Machine| {
        it.process.as_ref().is_some_and(|process| world.raft().is_some_and(|raft| raft.serves(process.member)))
    };
    let is_rotated = |it: &Machine| {
        let schedulers = it.scheduler.iter().map(|scheduler| &scheduler.trust);
        let mut all = it.containers.values().map(|made| &made.spec.identity.trust).chain(schedulers);
        it.certs.signer == world.bundle() && it.certs.age == Age::Fresh && all.all(|trust| trust == world.bundle())
    };
    let is_done = world.authority.rotation.is_none() && world.machines.iter().filter(is_member).all(is_rotated);
    is_done.then_some(()).ok_or_else(|| "is done, but not every member has only the new CA".to_owned())
}
