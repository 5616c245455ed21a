//! The word that plans, progress lines and JSON show for a task. No rule depends on it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Action {
    Found,
    Join,
    Lead,
    Remove,
    Clear,
    Reload,
    Restart,
    Drain,
    Resume,
    Run,
    Repair,
    Renew,
    Trust,
    Readdress,
    Snapshot,
    Fill,
    Stop,
    Restore,
    Schedule,
    Downgrade,
    Adopt,
    Defrag,
    Disarm,
    Grant,
    #[strum(serialize = "revoke")]
    RevokeAccess,
    Enable,
    Disable,
    RollBack,
    Pull,
    Check,
    Read,
    Wait,
    Tidy,
    Record,
    Revoke,
    Save,
}

impl Action {
    /// Its value in JSON.
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// For people, a restart in a new container is a restart too.
    pub fn verb(self) -> &'static str {
        if self == Self::Reload { Self::Restart.word() } else { self.word() }
    }

    /// What a progress line says before the member's name.
    pub fn progress(self) -> &'static str {
        match self {
            Self::Found => "creating",
            Self::Join => "adding",
            Self::Lead => "moving the leadership to",
            Self::Remove => "removing",
            Self::Clear | Self::Tidy => "cleaning up after",
            Self::Reload | Self::Restart => "restarting",
            Self::Drain => "draining",
            Self::Resume => "resuming",
            Self::Run => "running the command on",
            Self::Repair => "repairing",
            Self::Renew => "renewing the certificates of",
            Self::Trust => "updating the CAs of",
            Self::Readdress => "changing the address of",
            Self::Snapshot => "saving the data of",
            Self::Fill => "filling a new data folder for",
            Self::Stop => "stopping",
            Self::Restore => "restoring",
            Self::Schedule => "updating the scheduler of",
            Self::Downgrade => "changing the cluster's version through",
            Self::Adopt => "adopting",
            Self::Defrag => "defragmenting",
            Self::Disarm => "disarming the alarm through",
            Self::Grant => "granting access to",
            Self::RevokeAccess => "taking access from",
            Self::Enable => "turning on",
            Self::Disable => "turning off",
            Self::RollBack => "rolling back",
            Self::Pull => "getting the image for",
            Self::Check => "checking",
            Self::Read => "reading the log of",
            Self::Wait => "waiting for",
            Self::Record | Self::Save => "updating the record of",
            Self::Revoke => "updating the revocation list of",
        }
    }

    /// Whether plans and reports list it. The others leave the cluster as it is.
    pub fn is_listed(self) -> bool {
        use Action::{Check, Pull, Read, Record, Revoke, Save, Tidy, Wait};
        !matches!(self, Pull | Check | Read | Wait | Tidy | Record | Revoke | Save)
    }
}
