//! One host of the model: its containers, keys and disks, and what Docker does with each step.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::disks::FileSystems;
use super::file::{BAD_BIND, BAD_FLAG, BAD_PATCH, BAD_REPOSITORY};
use super::foreign::disk_of;
use super::tls::HostCerts;
use crate::model::{
    Address, ClusterId, Code, ContainerSpec, Diagnostic, EtcdClusterId, Member, MemberId, MemberInstance, Minor,
    Position, Record, SchedulerSpec, Slot,
};
use crate::planner::HostStep;

#[derive(Default)]
pub struct Machine {
    pub conditions: BTreeSet<Condition>,
    pub containers: BTreeMap<Slot, Made>,
    /// The key folder's path, while anything is in it.
    pub keys_dir: Option<String>,
    pub keys: Option<BTreeSet<Address>>,
    pub certs: HostCerts,
    pub record: Option<Record>,
    /// Data folders, by path.
    pub disks: BTreeMap<String, Disk>,
    /// The etcd of the current container. A started container that has none is crash-looping.
    pub process: Option<Process>,
    pub scheduler: Option<SchedulerSpec>,
    pub has_rke_scheduler: bool,
    pub file_systems: FileSystems,
}

/// What can be wrong with a machine for a while.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Off,
    NoSsh,
    Partitioned,
    /// Its member's log trails the others' whenever a quorum can do without it.
    Lagging,
    LostPeerAddress,
    LostSshAddress,
    ForeignEtcd,
    Locked,
    NewHostKey,
    /// Its member exits every few seconds, until it gets a new container.
    KeepsRestarting,
    /// It can't run this executable.
    OtherCpu,
    /// A run has told the operator that it left things here.
    GivenUp,
}

/// A container.
#[expect(clippy::struct_excessive_bools, reason = "Docker keeps each of them apart")]
pub struct Made {
    pub spec: Rc<ContainerSpec>,
    pub restarts_itself: bool,
    pub is_drained: bool,
    pub is_started: bool,
    pub was_ever_started: bool,
    /// From `docker update`.
    pub memory: Option<i64>,
}

impl Made {
    pub fn has_bad_flag(&self) -> bool {
        let is_unknown = |flag: &String| {
            flag.contains(BAD_FLAG)
                || (flag.starts_with("--log-outputs=") && self.minor() < (3, 4))
                || (flag.starts_with("--log-output=") && self.minor() > (3, 4))
        };
        self.spec.identity.release.version.patch == BAD_PATCH || self.spec.command().iter().any(is_unknown)
    }

    pub fn minor(&self) -> Minor {
        self.spec.identity.release.version.minor()
    }

    /// Whether it runs in a cluster of this version.
    pub fn suits(&self, cluster: Minor) -> bool {
        let is_compatible = || self.spec.command().iter().any(|flag| flag == "--next-cluster-version-compatible=true");
        cluster <= self.minor() || (cluster == (3, 5) && self.minor() == (3, 4) && is_compatible())
    }
}

#[derive(Default)]
pub struct Disk {
    pub has_guards: bool,
    pub log: Option<Log>,
    /// It holds some of etcd's files, but no log that etcd could start on.
    pub is_partial: bool,
    /// A fault took the record that named this folder, so no run can be expected to clear it.
    pub is_untracked: bool,
}

impl Disk {
    pub fn lose_log(&mut self) {
        self.is_partial |= self.log.take().is_some();
        self.has_guards = false;
    }
}

/// A member's Raft log.
pub struct Log {
    pub raft: usize,
    pub member: MemberId,
    /// How many of the acknowledged writes it holds.
    pub writes: u64,
    /// The cluster version that a binary must know to run on it.
    pub minor: Minor,
    pub members: Rc<Vec<Member>>,
}

impl Log {
    /// Where it ends, and in which etcd cluster.
    pub fn end(&self) -> (EtcdClusterId, Position) {
        (
            EtcdClusterId(0xc0 + self.raft as u64),
            Position { term: if self.writes > 0 { 2 } else { 1 }, index: self.writes },
        )
    }
}

pub struct Process {
    pub raft: usize,
    pub member: MemberId,
    /// Until it has been part of a quorum, it answers nothing.
    pub is_ready: bool,
    pub sees_keys: bool,
    /// The member list as it last heard it.
    pub members: Rc<Vec<Member>>,
}

fn docker(message: &str) -> Diagnostic {
    Diagnostic::new(Code::Docker, message)
}

impl Machine {
    pub fn is(&self, condition: Condition) -> bool {
        self.conditions.contains(&condition)
    }

    pub fn current(&self) -> Option<&Made> {
        self.containers.get(&Slot::Current)
    }

    /// Whether the current container's binary refuses its data.
    pub fn is_outgrown(&self) -> bool {
        self.current()
            .is_some_and(|made| self.log(&made.spec.identity.instance).is_ok_and(|log| !made.suits(log.minor)))
    }

    pub fn is_crashing(&self) -> bool {
        self.process.is_none() && self.current().is_some_and(|made| made.is_started)
    }

    /// The Quorate cluster whose things are here.
    pub fn cluster(&self) -> Option<ClusterId> {
        let labelled = self.containers.values().find(|made| !made.is_foreign()).map(|made| made.spec.identity.cluster);
        let labelled = labelled.or(self.scheduler.as_ref().map(|scheduler| scheduler.cluster));
        labelled.or_else(|| self.keys_dir.as_ref()?.rsplit('/').next()?.parse().ok())
    }

    pub fn has_guards(&self, made: &Made) -> bool {
        self.disks.get(&made.spec.identity.instance.data_dir).is_some_and(|disk| disk.has_guards)
    }

    pub fn log(&self, instance: &MemberInstance) -> Result<&Log, Diagnostic> {
        self.disks
            .get(&instance.data_dir)
            .and_then(|disk| disk.log.as_ref())
            .ok_or_else(|| Diagnostic::new(Code::DataLost, "no such folder"))
    }

    pub fn halt(&mut self) {
        self.process = None;
        self.containers.values_mut().for_each(|made| made.is_started = false);
    }

    pub fn boot(&mut self) {
        for made in self.containers.values_mut() {
            made.is_started = made.restarts_itself && made.was_ever_started;
        }
    }

    pub fn lose_keys(&mut self) {
        (self.keys, self.keys_dir, self.record) = (None, None, None);
        self.certs = HostCerts::default();
        let has_own = self.current().is_some_and(Made::is_foreign);
        self.process.iter_mut().for_each(|process| process.sees_keys = has_own);
    }

    fn current_mut(&mut self) -> Result<&mut Made, Diagnostic> {
        self.containers.get_mut(&Slot::Current).ok_or_else(|| docker("no such container"))
    }

    pub fn apply(&mut self, step: &HostStep) -> Result<(), Diagnostic> {
        match step {
            HostStep::FetchImage(image) if image.repository() == BAD_REPOSITORY => {
                return Err(Diagnostic::new(Code::Image, "the registry has no such image"));
            }
            HostStep::TryScheduler(spec) if spec.backup.bucket.is_some() => {
                return Err(Diagnostic::new(Code::Schedule, "the bucket refuses these keys"));
            }
            HostStep::FetchImage(_)
            | HostStep::Await(_)
            | HostStep::AwaitMinor(_)
            | HostStep::TryScheduler(_)
            | HostStep::MoveSnapshots(_)
            | HostStep::DeletePartialSnapshots(_)
            | HostStep::Defragment { .. } => {}
            HostStep::DeleteRkeScheduler => self.has_rke_scheduler = false,
            HostStep::ReadLog(instance) => drop(self.log(instance)?),
            HostStep::Salvage { instance, release, .. } => {
                if self.log(instance)?.minor > release.version.minor() && release.flag().is_none() {
                    return Err(Diagnostic::new(Code::BadSnapshot, "etcd can't open a copy of its data"));
                }
            }
            HostStep::Fill(filling) => self.make_folder(&filling.instance.data_dir).has_guards = true,
            HostStep::RunScheduler(spec) => self.scheduler = Some((**spec).clone()),
            HostStep::DeleteScheduler => self.scheduler = None,
            HostStep::WriteRecord(record) => {
                let adopted = self.disks.get_mut(&record.instance.data_dir).filter(|_| record.instance.is_adopted);
                if let Some(disk) = adopted {
                    disk.is_untracked = false;
                }
                (self.keys_dir, self.record) = (Some(record.instance.keys_dir.clone()), Some((**record).clone()));
            }
            HostStep::WriteKeys { instance, names, .. } => {
                (self.keys_dir, self.keys) = (Some(instance.keys_dir.clone()), Some(names.clone()));
            }
            HostStep::WriteTrust(instance) | HostStep::WriteInventory(instance) => {
                self.keys_dir = Some(instance.keys_dir.clone());
            }
            HostStep::MakeFolders(instance) => self.make_folder(&instance.data_dir).has_guards = true,
            HostStep::EmptyFolder(path) if self.keys_dir.as_ref() == Some(path) => self.lose_keys(),
            HostStep::EmptyFolder(path) => drop(self.disks.remove(disk_of(path))),
            HostStep::Create(slot, spec) => self.create(*slot, spec)?,
            HostStep::Rename { to, .. } if self.containers.contains_key(to) => return Err(docker("the name is taken")),
            HostStep::Rename { from, to } => {
                let made = self.containers.remove(from).ok_or_else(|| docker("no such container"))?;
                self.containers.insert(*to, made);
            }
            HostStep::Start => self.start()?,
            HostStep::Stop | HostStep::Drain => {
                self.set_policy(step)?;
                self.halt();
            }
            HostStep::RunCommand => {
                self.halt();
                self.boot();
            }
            HostStep::Restart => {
                self.halt();
                self.start()?;
            }
            HostStep::Delete(slot) => {
                if *slot == Slot::Current {
                    self.process = None;
                }
                self.containers.remove(slot);
            }
        }
        Ok(())
    }

    /// What is left when a step is cut off in the middle.
    pub fn apply_half(&mut self, step: &HostStep) {
        match step {
            HostStep::WriteRecord(record) => self.keys_dir = Some(record.instance.keys_dir.clone()),
            HostStep::WriteKeys { instance, .. } => self.keys_dir = Some(instance.keys_dir.clone()),
            HostStep::MakeFolders(instance) => self.make_folder(&instance.data_dir).has_guards = false,
            HostStep::EmptyFolder(path) if self.keys_dir.as_ref() == Some(path) => self.keys = None,
            HostStep::EmptyFolder(path) => {
                self.disks.entry(disk_of(path).to_owned()).and_modify(Disk::lose_log);
            }
            HostStep::Start | HostStep::Stop | HostStep::Drain => drop(self.set_policy(step)),
            HostStep::Fill(filling) => self.make_folder(&filling.instance.data_dir).is_partial = true,
            HostStep::Restart | HostStep::RunCommand => self.halt(),
            _ => {}
        }
    }

    fn make_folder(&mut self, path: &str) -> &mut Disk {
        let is_untracked = self.record.is_none();
        self.disks.entry(path.to_owned()).or_insert(Disk { is_untracked, ..Disk::default() })
    }

    fn create(&mut self, slot: Slot, spec: &ContainerSpec) -> Result<(), Diagnostic> {
        if self.containers.contains_key(&slot) {
            return Err(docker("the name is taken"));
        }
        if spec.binds.iter().any(|bind| bind == BAD_BIND) {
            return Err(docker("invalid mode: no-such-option"));
        }
        let made = Made {
            spec: Rc::new(spec.clone()),
            // The machines from f on have Podman, where a container gets its policy with its first start.
            restarts_itself: spec.identity.member.as_str() < "etcd-f",
            is_drained: false,
            is_started: false,
            was_ever_started: false,
            memory: None,
        };
        self.containers.insert(slot, made);
        self.conditions.remove(&Condition::KeepsRestarting);
        Ok(())
    }

    /// The restart policy that a start, a stop or a drain sets first.
    fn set_policy(&mut self, step: &HostStep) -> Result<(), Diagnostic> {
        let made = self.current_mut()?;
        (made.restarts_itself, made.is_drained) = (*step == HostStep::Start, *step == HostStep::Drain);
        Ok(())
    }

    fn start(&mut self) -> Result<(), Diagnostic> {
        self.set_policy(&HostStep::Start)?;
        if self.process.is_none() && !self.current().is_some_and(|made| self.has_guards(made)) {
            return Err(Diagnostic::new(Code::Exited, "its data folder is gone"));
        }
        let made = self.current_mut()?;
        (made.is_started, made.was_ever_started) = (true, true);
        Ok(())
    }
}
