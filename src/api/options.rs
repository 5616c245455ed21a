//! What a caller can ask of `up` and `remove`.

use std::time::Duration;

/// Options for [`Cluster::up`](super::Cluster::up) and [`Cluster::plan`](super::Cluster::plan).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[expect(clippy::struct_excessive_bools, reason = "each is a wish of its own")]
pub struct UpOptions {
    /// Lets the file drop more than half of the voters.
    pub allow_drop_majority: bool,
    /// Lets the file take the cluster back one minor version.
    pub allow_downgrade: bool,
    /// Lets the file undo a change that the state folder hasn't seen.
    pub allow_revert: bool,
    /// Lets a file that has lost its `clients` turn authentication off.
    pub allow_auth_off: bool,
    /// Saves no snapshot before a change of minor version that can do without.
    pub no_snapshot: bool,
    /// Founds an empty cluster where one existed and all of its data is gone.
    pub new_cluster: bool,
    /// Moves a cluster that an older release founded to the newest defaults, one member at a time.
    pub upgrade_definition: bool,
    /// Members to rebuild from the others.
    pub replace: Vec<String>,
    /// Hosts that a restore gave up and that can never return, so that runs needn't look for them.
    pub gone: Vec<String>,
    /// Takes the lock from a run that has gone silent.
    pub break_lock: bool,
    /// How long to wait for another run to end. The default is not to wait.
    pub lock_timeout: Option<Duration>,
    /// How long a wait may go without progress. The default is a minute.
    pub timeout: Option<Duration>,
}

/// Options for [`Cluster::remove`](super::Cluster::remove).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RemoveOptions {
    /// Members whose hosts can't be reached and won't come back.
    pub gone: Vec<String>,
    /// Saves no last snapshot.
    pub no_snapshot: bool,
    /// Takes the lock from a run that has gone silent.
    pub break_lock: bool,
    /// How long to wait for another run to end. The default is not to wait.
    pub lock_timeout: Option<Duration>,
    /// How long a wait may go without progress. The default is a minute.
    pub timeout: Option<Duration>,
}
