//! What went wrong, or why Quorate won't go on, in a form that people and JSON can read.

use std::fmt;

use serde::Serialize;

/// Which exit code an error leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Failed,
    Usage,
    Refused,
}

/// A stable name for a kind of error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Code {
    Unreachable,
    Docker,
    Image,
    Etcd,
    /// The member's container ended, or keeps ending.
    Exited,
    /// It exits because the cluster's version is above its own.
    Outgrown,
    /// A running member can't open its certificate or key.
    KeysUnreadable,
    Timeout,
    Alarm,
    Unhealthy,
    State,
    NoCluster,
    LockLost,
    Interrupted,
    Snapshot,
    Schedule,
    NotRevoked,
    Outdated,
    /// The command of `roll` has failed on a host.
    Command,
    Internal,
    Usage,
    BadFile,
    BadSnapshot,
    BadCertificate,
    Unsupported,
    HostKey,
    Locked,
    HostsNotReady,
    OtherCluster,
    RetiredCa,
    CaExpired,
    NoCaKey,
    OldClients,
    LockOut,
    AuthOff,
    CantAdopt,
    Unsettled,
    NewerFormat,
    Removing,
    DataLost,
    NoQuorum,
    Quorum,
    HasQuorum,
    NotGone,
    Restoring,
    DropMajority,
    Version,
    Downgrade,
    Revert,
    Quota,
    Retention,
    Encryption,
    NoRoom,
    Unmounted,
    Drained,
    Unconfirmed,
    SealedFile,
    NoIdentity,
    UntrustedCa,
    Uncommitted,
    StalePlan,
    CantAbort,
}

impl Code {
    pub fn word(self) -> &'static str {
        self.into()
    }

    pub fn class(self) -> Class {
        match self {
            Self::Unreachable
            | Self::Docker
            | Self::Image
            | Self::Etcd
            | Self::Exited
            | Self::Outgrown
            | Self::KeysUnreadable
            | Self::Timeout
            | Self::Alarm
            | Self::Unhealthy
            | Self::State
            | Self::NoCluster
            | Self::LockLost
            | Self::Interrupted
            | Self::Snapshot
            | Self::Schedule
            | Self::NotRevoked
            | Self::Outdated
            | Self::Command
            | Self::Internal => Class::Failed,
            Self::Usage | Self::BadFile | Self::BadSnapshot | Self::BadCertificate | Self::Unsupported => Class::Usage,
            Self::HostKey
            | Self::Locked
            | Self::HostsNotReady
            | Self::OtherCluster
            | Self::RetiredCa
            | Self::CaExpired
            | Self::NoCaKey
            | Self::OldClients
            | Self::LockOut
            | Self::AuthOff
            | Self::CantAdopt
            | Self::Unsettled
            | Self::NewerFormat
            | Self::Removing
            | Self::DataLost
            | Self::NoQuorum
            | Self::Quorum
            | Self::HasQuorum
            | Self::NotGone
            | Self::Restoring
            | Self::DropMajority
            | Self::Version
            | Self::Downgrade
            | Self::Revert
            | Self::Quota
            | Self::Retention
            | Self::Encryption
            | Self::NoRoom
            | Self::Unmounted
            | Self::Drained
            | Self::Unconfirmed
            | Self::SealedFile
            | Self::NoIdentity
            | Self::UntrustedCa
            | Self::Uncommitted
            | Self::StalePlan
            | Self::CantAbort => Class::Refused,
        }
    }
}

/// What happened and where, what led to it, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub code: Code,
    pub message: String,
    pub causes: Vec<String>,
    pub hints: Vec<String>,
}

impl Diagnostic {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), causes: Vec::new(), hints: Vec::new() }
    }

    /// The refusal for a lock that another run holds.
    pub fn locked(holder: &str) -> Self {
        Self::new(Code::Locked, format!("the cluster is locked by {holder}"))
            .hint("wait for that run to end; if it hangs or its machine is gone, add `--break-lock`")
    }

    /// The refusal for a file that names none of its state folder's hosts, as in a folder that was copied.
    pub fn other_file(cluster: Option<&str>, file: &str) -> Self {
        let cluster = cluster.map_or_else(|| "another cluster".to_owned(), |name| format!("cluster {name}"));
        Self::new(Code::OtherCluster, format!("the state folder is of {cluster}, and {file} names none of its hosts"))
            .hint("check `--config` and `--state-dir`; a new cluster needs a state folder of its own, not a copy")
            .hint(
                "to copy the data to other hosts, put their file and a snapshot in a folder with no state folder, \
                 and run `snapshot restore FILE` there",
            )
    }

    /// Whether a member's container ended, for whatever reason.
    pub fn is_exit(&self) -> bool {
        matches!(self.code, Code::Exited | Code::Outgrown)
    }

    /// For a member that keeps restarting, where the cause isn't known.
    pub fn drained(member: &str) -> Self {
        Self::new(Code::Drained, "it is drained").hint(format!("once its host is ready, run `quorate resume {member}`"))
    }

    pub fn keeps_exiting(member: &str) -> Self {
        Self::new(Code::Exited, "etcd keeps exiting").hint(format!("see `quorate logs {member}`"))
    }

    pub fn ca_expired() -> Self {
        Self::new(Code::CaExpired, "the cluster's CA has expired, so no member takes a new connection")
            .hint("if this machine's clock is right, run `quorate cert rotate`")
    }

    pub fn no_ca_key() -> Self {
        Self::new(Code::NoCaKey, "Quorate lacks the CA's key, so it can issue no certificate")
            .hint("bring finished certificates with `quorate up --custom-certs`, or the key with `quorate adopt --ca-key FILE`")
            .hint("or move to a new CA with `quorate cert rotate --rotate-ca`")
    }

    pub fn no_peer_name() -> Self {
        let message = format!(
            "members accept only peers with the common name {:?}, and a given certificate lacks it",
            super::PEER_NAME
        );
        Self::new(Code::BadCertificate, message)
            .hint("have the requests of `quorate cert generate-csr` signed as they are")
    }

    pub fn cause(mut self, cause: impl Into<String>) -> Self {
        self.causes.push(cause.into());
        self
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        let hint = hint.into();
        if !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
        self
    }

    /// Says where this happened.
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// Lists other troubles beneath this one, and takes over their hints.
    pub fn because(self, others: impl IntoIterator<Item = Diagnostic>) -> Self {
        others.into_iter().fold(self, |mut whole, other| {
            whole.causes.push(other.message);
            whole.causes.extend(other.causes.iter().map(|cause| format!("  {cause}")));
            other.hints.into_iter().fold(whole, Self::hint)
        })
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.causes.iter().try_for_each(|cause| write!(f, "\n  {cause}"))
    }
}

impl std::error::Error for Diagnostic {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_is_documented_with_its_exit_code() {
        for code in <Code as strum::VariantArray>::VARIANTS {
            let row = format!("| {} | `{}` |", code.class() as u8 + 1, code.word());
            assert!(include_str!("../../../../docs/output.md").contains(&row), "{row}");
        }
    }
}
