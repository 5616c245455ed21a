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
    pub fn word(self) -> &'static str {
        self.into()
    }

    /// Whether plans and reports list it. The others leave the cluster as it is.
    pub fn is_listed(self) -> bool {
        use Action::{Check, Pull, Read, Record, Revoke, Save, Tidy, Wait};
        !matches!(self, Pull | Check | Read | Wait | Tidy | Record | Revoke | Save)
    }
}
