//! The people who run a cluster from git, and the checkouts that they run it from.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A person or a pipeline for whom the cluster's keys are sealed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operator {
    pub name: String,
    /// A public key of age or SSH, with no comment.
    pub key: String,
}

/// Where in git a cluster file is from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkout {
    pub commit: String,
    /// When that was committed, in seconds since 1970.
    pub time: i64,
    pub branch: Option<String>,
    /// Git's id for the file's contents.
    pub blob: String,
    /// Whether those aren't the commit's.
    pub is_dirty: bool,
}

impl Checkout {
    /// Whether it is the better name for settings that both have. Other clones can find a commit, but not an edit.
    pub fn supersedes(&self, other: Option<&Self>) -> bool {
        !self.is_dirty && other.is_none_or(|other| other.is_dirty && other.time <= self.time)
    }
}

impl fmt::Display for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.10}{}", self.commit, if self.is_dirty { " with uncommitted edits" } else { "" })
    }
}

/// How a run's checkout stands to the one that was last applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ancestry {
    /// Git can't tell, so only the state folder says which changes were seen.
    #[default]
    Unknown,
    /// It builds on that one, and so has seen every change.
    Current,
    /// It is older, whatever the state folder has seen.
    Behind,
}
