//! What can go wrong: faults that strike a machine, and mishaps that strike a run at one of its steps.

use strum::{EnumString, IntoStaticStr, VariantArray};

use super::file::peer_addresses;
use super::machine::{Condition, Disk, Machine};
use super::world::World;
use crate::model::Slot;
use crate::planner::{HostStep, MemberStep};

/// Something that happens to a machine or to its member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    PowerOff,
    Reboot,
    CutSsh,
    Partition,
    Lag,
    /// Ends a power cut, a partition, a lag or a loss of SSH.
    Heal,
    /// The machine is reinstalled.
    Wipe,
    /// The data folders go. An etcd that runs doesn't notice.
    DeleteData,
    /// The log goes, and the database stays.
    DeleteLog,
    DeleteKeys,
    DeleteContainer,
    StopContainer,
    NoRestart,
    Elect,
    #[strum(serialize = "etcdctl-remove")]
    RemoveByHand,
    #[strum(serialize = "etcdctl-add-learner")]
    AddByHand,
    #[strum(serialize = "etcdctl-update")]
    UpdateByHand,
    LosePeerAddress,
    LoseSshAddress,
}

/// Something that happens to a run at one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Mishap {
    KillBefore,
    KillDuring,
    KillAfter,
    CtrlC,
    Fail,
    FailHalfway,
    /// The step takes effect, and the run doesn't learn that it did.
    LoseReply,
    /// A membership call times out, and commits later.
    CommitLate,
}

impl Fault {
    /// Whether a run's connection to the machine ends.
    pub fn drops_link(self) -> bool {
        matches!(self, Self::PowerOff | Self::Reboot | Self::CutSsh | Self::Wipe)
    }

    pub fn strike(self, world: &mut World, index: usize) {
        let machine = &mut world.machines[index];
        match self {
            Self::PowerOff => {
                machine.halt();
                machine.conditions.insert(Condition::Off);
            }
            Self::Reboot => {
                machine.halt();
                machine.conditions.remove(&Condition::Off);
                machine.boot();
            }
            Self::CutSsh => drop(machine.conditions.insert(Condition::NoSsh)),
            Self::Partition => drop(machine.conditions.insert(Condition::Partitioned)),
            Self::Lag => drop(machine.conditions.insert(Condition::Lagging)),
            Self::LosePeerAddress => drop(machine.conditions.insert(Condition::LostPeerAddress)),
            Self::LoseSshAddress => drop(machine.conditions.insert(Condition::LostSshAddress)),
            Self::Heal => {
                if machine.is(Condition::Off) {
                    machine.boot();
                }
                machine.conditions.retain(|it| {
                    ![Condition::Off, Condition::NoSsh, Condition::Partitioned, Condition::Lagging].contains(it)
                });
            }
            Self::Wipe => *machine = Machine { conditions: machine.conditions.clone(), ..Machine::default() },
            Self::DeleteData => machine.disks.clear(),
            Self::DeleteLog => machine.disks.values_mut().for_each(Disk::lose_log),
            Self::DeleteKeys => {
                machine.lose_keys();
                machine.disks.values_mut().for_each(|disk| disk.is_untracked = true);
            }
            Self::DeleteContainer => drop(machine.apply(&HostStep::Delete(Slot::Current))),
            Self::StopContainer => machine.halt(),
            Self::NoRestart => machine.apply_half(&HostStep::Stop),
            Self::Elect | Self::RemoveByHand | Self::AddByHand | Self::UpdateByHand => self.call(world, index),
        }
        world.tick();
    }

    /// Does what an operator with etcdctl would, if etcd lets it happen.
    fn call(self, world: &mut World, index: usize) {
        let Some(raft) = world.rafts.iter().rposition(super::raft::Raft::matters) else { return };
        let member = world.rafts[raft].members.iter().find(|member| World::home(member) == Some(index));
        let [first, second] = peer_addresses(index);
        let step = match (self, member) {
            (Self::Elect, Some(member)) => MemberStep::MoveLeader(member.id),
            (Self::RemoveByHand, Some(member)) => MemberStep::Remove(member.id),
            (Self::UpdateByHand, Some(member)) => MemberStep::SetPeerUrl(member.id, second.url(2380)),
            (Self::AddByHand, None) => MemberStep::AddLearner { peer_url: first.url(2380) },
            _ => return,
        };
        if let (Ok(()), MemberStep::SetPeerUrl(id, _)) = (world.call(raft, &step), step) {
            world.rafts[raft].misdirected.insert(id);
        }
    }
}
