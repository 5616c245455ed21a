//! The primitives that a backend knows.

use std::collections::BTreeSet;
use std::fmt;

use crate::model::{
    Address, CaPhase, ContainerSpec, Filling, HostId, Image, MemberId, MemberInstance, Minor, Position, Record,
    Release, SchedulerSpec, Slot, Source, State,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Puts a CA and an admin certificate in the state folder: those that the run was given, or new ones.
    MakePki,
    Pki(PkiStep),
    SaveState(Box<State>),
    /// Adds to the state folder's list of certificates.
    SaveInventory(Box<crate::model::Inventory>),
    /// Sets the state and its keys aside, so that the folder names no cluster.
    ForgetState,
    /// Saves a snapshot from a member on the operator's machine, under a name that starts with the label.
    SaveSnapshot(MemberId, &'static str),
    /// Fetches a snapshot and checks all of it, on the hosts where they can and else on the operator's machine.
    OpenSnapshot(Box<Source>),
    Host(HostId, HostStep),
    /// A call to the cluster, through the given member.
    Member(MemberId, MemberStep),
}

/// A change to the state folder's certificates. Each is atomic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PkiStep {
    RenewAdmin,
    /// Takes the certificates, or the key, that the run was given for the present CA.
    Import,
    /// The next phase of the CA's rotation. The first makes the new CA.
    Enter(CaPhase),
    Finish,
    /// Has the two CAs change places, and goes on from this phase.
    Abort(CaPhase),
    /// Goes straight to the last phase, with the old CA retired.
    ReplaceExpired,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostStep {
    /// Gets the image if the host lacks it, and asks its binary for its version.
    FetchImage(Image),
    WriteRecord(Box<Record>),
    WriteKeys {
        member: String,
        /// Its peer address, which picks its finished certificates.
        address: Address,
        instance: MemberInstance,
        names: BTreeSet<Address>,
        /// Goes up in the same archive, ahead of the keys.
        record: Option<Box<Record>>,
    },
    /// Puts the bundle that a new container names beside those in use.
    WriteTrust(MemberInstance),
    /// Adds the state folder's list of certificates to the host's, and makes its revocation list anew.
    WriteInventory(MemberInstance),
    /// Makes an instance's guarded folders. This happens once, before its first start.
    MakeFolders(MemberInstance),
    EmptyFolder(String),
    Create(Slot, Box<ContainerSpec>),
    Rename {
        from: Slot,
        to: Slot,
    },
    /// Starts the current container, and has Docker keep it running.
    Start,
    /// Stops the current container, and keeps it stopped through a reboot.
    Stop,
    /// The same, and marks it as drained. A start or a stop takes the mark off.
    Drain,
    Restart,
    /// Runs the goal's command, and waits until the host is back from any reboot.
    RunCommand,
    Delete(Slot),
    Await(Wait),
    /// Waits until the cluster's version, as the member sees it, and the member's storage are of this minor.
    AwaitMinor(Minor),
    /// Makes a new instance's data from a snapshot.
    Fill(Box<Filling>),
    /// Finds where an instance's log ends.
    ReadLog(MemberInstance),
    /// Makes a snapshot from a copy of a stopped instance's data, with its whole log applied, and saves it under the label.
    Salvage {
        instance: MemberInstance,
        release: Release,
        label: &'static str,
    },
    /// Proves that the host could run this scheduler.
    TryScheduler(Box<SchedulerSpec>),
    RunScheduler(Box<SchedulerSpec>),
    DeleteScheduler,
    DeleteRkeScheduler,
    /// Takes the cluster's snapshots out of this folder of a dropped host. Those that no other replaces are moved.
    MoveSnapshots(String),
    /// Deletes what killed runs have left in this folder for snapshots.
    DeletePartialSnapshots(String),
    /// Rewrites the member's database without its free pages. `bytes` is about how much that writes.
    Defragment {
        instance: MemberInstance,
        bytes: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberStep {
    AddLearner {
        peer_url: String,
    },
    Promote(MemberId),
    Remove(MemberId),
    SetPeerUrl(MemberId, String),
    /// Must go through the leader.
    MoveLeader(MemberId),
    DisarmAlarms,
    /// Drops the history before a revision, and returns once this member has.
    Compact(u64),
    /// Writes a key and deletes it again.
    TryWrite,
    /// Has etcd lower the cluster's version. Never for 3.5, whose members don't start again after it.
    Downgrade(Minor),
    CancelDowngrade,
    Auth(super::AuthStep),
}

/// A wait for the member on a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub member: MemberId,
    pub ready: Ready,
    pub patience: Patience,
    /// Alarms that the cluster had already. Any other fails the wait.
    pub known_alarms: Option<BTreeSet<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ready {
    /// It answers a linearizable read.
    Serving,
    /// That, or it is a learner and has applied what the leader had committed.
    CaughtUp,
    /// It serves, and the other voters can dial the peer URL that the file gives it.
    Dialled,
    /// It serves, and has run for a while with no exit.
    Steady,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// For a member that this run didn't start: long enough for an election.
    Short,
    /// The run's timeout.
    Full,
}

/// What a step has found out or made, which no later observation would show.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Output {
    #[default]
    Nothing,
    /// From [`HostStep::ReadLog`].
    LogEnd(Position),
    /// From [`HostStep::Salvage`] and [`Step::OpenSnapshot`].
    Snapshot(Box<Source>),
}

impl Step {
    /// Whether it needs the lock. Pulls and waits leave nothing that another run could trip over.
    pub fn writes(&self) -> bool {
        use HostStep::{Await, AwaitMinor, FetchImage, ReadLog, Salvage, TryScheduler};
        !matches!(
            self,
            Self::SaveSnapshot(..)
                | Self::OpenSnapshot(_)
                | Self::Host(
                    _,
                    FetchImage(_) | Await(_) | AwaitMinor(_) | ReadLog(_) | Salvage { .. } | TryScheduler(_)
                )
        )
    }

    /// Whether an interruption may end it half-way.
    pub fn can_be_cut_short(&self) -> bool {
        !self.writes() || matches!(self, Self::Host(_, HostStep::Fill(_)))
    }

    pub fn begins_a_reload(&self) -> bool {
        matches!(self, Self::Host(_, HostStep::Create(Slot::Next, _)))
    }

    pub fn changes_cluster(&self) -> bool {
        self.writes() && matches!(self, Self::Host(..) | Self::Member(..) | Self::Pki(_))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MakePki => f.write_str("store the CA"),
            Self::Pki(PkiStep::RenewAdmin) => f.write_str("renew the admin certificate"),
            Self::Pki(PkiStep::Import) => f.write_str("save the given certificates"),
            Self::Pki(PkiStep::Enter(phase)) => write!(f, "save the phase {}", phase.word()),
            Self::Pki(PkiStep::Finish) => f.write_str("retire the old CA"),
            Self::Pki(PkiStep::Abort(_)) => f.write_str("give up the new CA"),
            Self::Pki(PkiStep::ReplaceExpired) => f.write_str("replace the CA"),
            Self::SaveState(_) => f.write_str("save the state"),
            Self::SaveInventory(_) => f.write_str("save the list of certificates"),
            Self::ForgetState => f.write_str("set the state aside"),
            Self::OpenSnapshot(_) => f.write_str("check the snapshot"),
            Self::SaveSnapshot(..) => f.write_str("save a snapshot"),
            Self::Member(_, MemberStep::DisarmAlarms) => f.write_str("disarm the alarms"),
            Self::Member(_, MemberStep::Compact(_)) => f.write_str("compact the history"),
            Self::Member(_, MemberStep::TryWrite) => f.write_str("try a write"),
            Self::Member(_, MemberStep::Downgrade(_)) => f.write_str("lower the cluster's version"),
            Self::Member(_, MemberStep::CancelDowngrade) => f.write_str("call the downgrade off"),
            Self::Member(_, MemberStep::Auth(step)) => step.fmt(f),
            Self::Host(_, step) => step.fmt(f),
            Self::Member(_, MemberStep::AddLearner { peer_url }) => write!(f, "add a learner at {peer_url}"),
            Self::Member(_, MemberStep::Promote(_)) => f.write_str("promote the learner"),
            Self::Member(_, MemberStep::Remove(_)) => f.write_str("remove the member"),
            Self::Member(_, MemberStep::SetPeerUrl(_, url)) => write!(f, "set the peer URL to {url}"),
            Self::Member(_, MemberStep::MoveLeader(_)) => f.write_str("move the leadership"),
        }
    }
}

impl fmt::Display for HostStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FetchImage(image) => write!(f, "fetch the image {image}"),
            Self::WriteRecord(_) => f.write_str("write the record"),
            Self::WriteKeys { record: Some(_), .. } => f.write_str("write the keys and the record"),
            Self::WriteKeys { .. } => f.write_str("write the keys"),
            Self::WriteTrust(_) => f.write_str("write the CAs"),
            Self::WriteInventory(_) => f.write_str("write the revocation list"),
            Self::MakeFolders(_) => f.write_str("make the data folders"),
            Self::EmptyFolder(path) => write!(f, "empty the folder {path}"),
            Self::Create(slot, _) => write!(f, "create the container {}", slot.name(Slot::USUAL_NAME)),
            Self::Rename { from, to } => {
                write!(f, "rename {} to {}", from.name(Slot::USUAL_NAME), to.name(Slot::USUAL_NAME))
            }
            Self::Start => f.write_str("start the container"),
            Self::Stop => f.write_str("stop the container"),
            Self::Drain => f.write_str("stop the container until it is resumed"),
            Self::RunCommand => f.write_str("run the command"),
            Self::Restart => f.write_str("restart the container"),
            Self::Delete(slot) => write!(f, "delete the container {}", slot.name(Slot::USUAL_NAME)),
            Self::Await(_) => f.write_str("wait for the member"),
            Self::AwaitMinor(_) => f.write_str("wait for the cluster's version"),
            Self::Fill(_) => f.write_str("fill the data folders"),
            Self::ReadLog(_) => f.write_str("read the log"),
            Self::Salvage { .. } => f.write_str("copy the data"),
            Self::TryScheduler(_) => f.write_str("try the scheduler"),
            Self::RunScheduler(_) => f.write_str("run the scheduler"),
            Self::MoveSnapshots(_) => f.write_str("move the snapshots"),
            Self::DeletePartialSnapshots(_) => f.write_str("delete partial snapshots"),
            Self::DeleteScheduler => f.write_str("delete the scheduler"),
            Self::DeleteRkeScheduler => f.write_str("delete RKE's scheduler"),
            Self::Defragment { .. } => f.write_str("defragment the database"),
        }
    }
}
