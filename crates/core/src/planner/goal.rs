//! What a run is for, and what the planner can answer.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{SavedPlan, Stage};
use crate::model::{Checkout, Diagnostic, MemberId, Secret, Source, State};

/// What the operator asked for and agreed to.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a wish of its own")]
pub struct Goal {
    pub operation: Operation,
    /// The source of a new cluster's id and token.
    pub seed: u128,
    /// The cluster file's name, for messages.
    pub file: String,
    /// Who runs the command and when, for the hosts' trace.
    pub author: String,
    /// Where in git the file is from, if it lists operators.
    pub checkout: Option<Checkout>,
    /// The reviewed plan that the run must keep to.
    pub plan: Option<Box<SavedPlan>>,
    pub allow_drop_majority: bool,
    pub allow_downgrade: bool,
    /// Undo changes that the state folder hasn't seen.
    pub allow_revert: bool,
    /// Turn off the authentication that an earlier file turned on.
    pub allow_auth_off: bool,
    /// Replace the cluster's data with another cluster's snapshot.
    pub allow_other_cluster: bool,
    /// Found a cluster although one existed and its data is gone.
    pub new_cluster: bool,
    /// Move the members to the newest definition.
    pub upgrade_definition: bool,
    /// The client to revoke.
    pub client: String,
    /// Names of members to rebuild from the others.
    pub replace: BTreeSet<String>,
    /// The names of the members that the operation is for. With none, a restart or a roll is for all.
    pub members: BTreeSet<String>,
    /// What a roll runs on each host.
    pub command: Option<HostCommand>,
    /// Members whose hosts can't be reached and won't come back.
    pub gone: Vec<String>,
    /// The snapshot to restore or, for a recovery, the newest one.
    pub source: Option<Source>,
    /// The member or snapshot that a recovery must use.
    pub from: Option<String>,
    /// What an adoption found on the hosts, if the state folder lacks any of it.
    pub adopted: Option<Box<Adopted>>,
    /// Destroy data without saving a snapshot of it first.
    pub no_snapshot: bool,
}

impl Goal {
    /// What the hosts' trace and history call this run.
    pub fn id(&self) -> String {
        format!("{:016x}", self.seed & u128::from(u64::MAX))
    }
}

/// The goals that change a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Operation {
    /// Make the cluster match the file.
    #[default]
    Converge,
    Restart,
    MoveLeader,
    /// Stop a member until it is resumed.
    Drain,
    Resume,
    /// Run a command on one host after another.
    Roll,
    Remove,
    /// Replace the data with a snapshot's.
    Restore,
    /// Found the cluster anew from the best copy of its data.
    Recover,
    /// Put the old data back, after a restore that didn't finish.
    UndoRestore,
    Rotate(Rotation),
    /// Shut a client out.
    Revoke,
    /// Take over a cluster that runs already, with its members and image as they are.
    Adopt,
    Defrag(Defrag),
}

/// An operator's command, which may reboot the host.
#[derive(Clone, Debug)]
pub struct HostCommand {
    /// For the account's shell. It may hold a password.
    pub line: Secret,
    pub must_reboot: bool,
    /// How long the host may be away.
    pub reboot_timeout: Duration,
}

/// The state of a cluster as its hosts show it.
#[derive(Clone, Debug)]
pub struct Adopted {
    pub state: State,
    /// What taking it over comes to. The first line is a heading.
    pub lines: Vec<String>,
}

/// How far a defragmentation goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Defrag {
    /// Members with little to gain too.
    pub all: bool,
    /// No offer to compact, under the quota's alarm.
    pub no_compact: bool,
}

/// Which certificates to replace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    Leaves,
    /// The CA, until members trust both.
    Begin,
    /// The CA whose rotation is under way, until members have leaves from the new one.
    Reissue,
    /// The same, to the end.
    Drop,
    /// Give the CA's rotation up, until members trust only the CA that they began with.
    Abort,
}

/// The planner's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Run(Stage),
    Ask(Question),
    Done,
    /// The operator has asked the run to end, and nothing that it began is left to finish.
    Interrupted,
    /// A refusal, or the end of a run that failed.
    Stop(Diagnostic),
}

/// Something that the operator must agree to first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// Take these members, each with a line about it, out of the cluster.
    Drop(Vec<(MemberId, String)>),
    /// Delete these clients' users, and revoke their certificates.
    DropClients(Vec<String>),
    /// Destroy the cluster. There is a line for each host.
    Destroy(Vec<String>),
    /// Replace the cluster's data. The first line says with what.
    Rewind(Vec<String>),
    /// Go on with what the goal can't do without. The first line says what, and the rest what comes of it.
    Proceed(Vec<String>),
}
