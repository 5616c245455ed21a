//! What can go wrong: faults that strike a machine, and mishaps that strike a run at one of its steps.

use super::file::peer_addresses;
use super::machine::{Condition, Machine};
use super::world::World;
use crate::model::Slot;
use crate::plan::{HostStep, MemberStep};

/// Declares an enum whose variants each have a word in scenarios and traces.
macro_rules! worded {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$note])* $variant,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub fn word(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)+
                }
            }

            pub fn called(word: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|it| it.word() == word)
            }
        }
    };
}

worded! {
    /// Something that happens to a machine or to its member.
    Fault {
        PowerOff = "power-off",
        Reboot = "reboot",
        CutSsh = "cut-ssh",
        Partition = "partition",
        /// Ends a power cut, a partition or a loss of SSH.
        Heal = "heal",
        /// The machine is reinstalled.
        Wipe = "wipe",
        /// The data folders go. An etcd that runs doesn't notice.
        DeleteData = "delete-data",
        DeleteKeys = "delete-keys",
        DeleteContainer = "delete-container",
        StopContainer = "stop-container",
        NoRestart = "no-restart",
        Elect = "elect",
        RemoveByHand = "etcdctl-remove",
        AddByHand = "etcdctl-add-learner",
        UpdateByHand = "etcdctl-update",
        LosePeerAddress = "lose-peer-address",
        LoseSshAddress = "lose-ssh-address",
    }
}

worded! {
    /// Something that happens to a run at one step.
    Mishap {
        KillBefore = "kill-before",
        KillDuring = "kill-during",
        KillAfter = "kill-after",
        CtrlC = "ctrl-c",
        Fail = "fail",
        FailHalfway = "fail-halfway",
        /// The step takes effect, and the run doesn't learn that it did.
        LoseReply = "lose-reply",
        /// A membership call times out, and commits later.
        CommitLate = "commit-late",
    }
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
            Self::LosePeerAddress => drop(machine.conditions.insert(Condition::LostPeerAddress)),
            Self::LoseSshAddress => drop(machine.conditions.insert(Condition::LostSshAddress)),
            Self::Heal => {
                if machine.is(Condition::Off) {
                    machine.boot();
                }
                machine
                    .conditions
                    .retain(|it| ![Condition::Off, Condition::NoSsh, Condition::Partitioned].contains(it));
            }
            Self::Wipe => *machine = Machine { conditions: machine.conditions.clone(), ..Machine::default() },
            Self::DeleteData => machine.disks.clear(),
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
