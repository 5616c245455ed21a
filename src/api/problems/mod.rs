//! The one list of what is wrong with a cluster. `status` and `doctor` both print it, and fail if it has a failure.

mod cluster;
mod definition;
mod hashes;
mod members;
mod versions;

use std::time::Duration;

use futures_util::FutureExt;
use serde::Serialize;

pub use hashes::Hashes;

use quorate_core::model::{Code, Diagnostic, Observed};
use quorate_core::planner::{NodeViews, outdated_users, unmanaged_users};

use super::{Status, certificates, schedulers};
use crate::export::Exports;
use crate::session::Session;

/// `status` compares the members' data only up to this size, since each member reads all of its database for that.
const LARGEST_TO_HASH: u64 = 100 << 20;
const HASH_TIME: Duration = Duration::from_secs(10);

/// Something that is wrong with a cluster, and what to do about it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// The member that it is about. `None` is the whole cluster.
    pub member: Option<String>,
    /// The check of `doctor` that it belongs to, such as `health` or `snapshots`.
    pub check: &'static str,
    /// Whether it makes the cluster unhealthy. Otherwise it is a warning.
    pub fails: bool,
    #[serde(flatten)]
    pub(crate) diagnostic: Diagnostic,
}

impl Problem {
    pub(crate) fn failure(check: &'static str, diagnostic: Diagnostic) -> Self {
        Self { member: None, check, fails: true, diagnostic }
    }

    pub(crate) fn warning(check: &'static str, diagnostic: Diagnostic) -> Self {
        Self { fails: false, ..Self::failure(check, diagnostic) }
    }

    pub(crate) fn of_member(self, name: &str) -> Self {
        Self { member: Some(name.to_owned()), ..self }
    }

    /// A stable word for the kind of problem, as [`Error::code`](super::Error::code) is for errors.
    pub fn code(&self) -> &'static str {
        self.diagnostic.code.word()
    }

    /// What is wrong.
    pub fn message(&self) -> &str {
        &self.diagnostic.message
    }

    /// What to do about it.
    pub fn hints(&self) -> &[String] {
        &self.diagnostic.hints
    }

    /// The member, the message and the hints, on one line.
    pub(crate) fn line(&self) -> String {
        let member = self.member.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
        member + &[std::slice::from_ref(&self.diagnostic.message), self.hints()].concat().join("; ")
    }
}

/// What the rules go by.
pub struct Evidence<'a> {
    pub observed: &'a Observed,
    pub nodes: &'a NodeViews<'a>,
    /// It has its members and its state, and no problems yet.
    pub status: &'a Status,
}

/// The rules that need only an observation of the cluster, the gravest first. An observation for `status` has read no files.
const RULES: &[fn(&Evidence) -> Vec<Problem>] = &[
    cluster::unfinished_work,
    cluster::second_cluster,
    cluster::quorum,
    cluster::mixed_ids,
    cluster::alarms,
    versions::unfinished_change,
    members::unhealthy,
    members::disks,
    members::missing,
    members::intruders,
    cluster::lock,
    definition::outdated,
];

pub fn seen_in(evidence: &Evidence) -> Vec<Problem> {
    RULES.iter().flat_map(|rule| rule(evidence)).collect()
}

/// The status with every problem: those that the observation shows, and those that take more questions.
pub async fn assess(session: &Session<'_>, observed: &Observed) -> Result<Status, Diagnostic> {
    let hashing = async {
        let is_small = observed.answers.values().all(|answer| answer.db_size <= LARGEST_TO_HASH);
        let comparing = is_small.then(|| Hashes::compare(session, observed).boxed())?;
        tokio::time::timeout(HASH_TIME, comparing).await.ok()
    };
    let (status, hashes) = tokio::join!(assess_without_hashes(session, observed), hashing);
    let mut status = status?;
    status.add(hashes.iter().flat_map(Hashes::problems));
    Ok(status)
}

/// `status` waits for the slowest of these questions, so a dear one belongs in `checkup`.
pub async fn assess_without_hashes(session: &Session<'_>, observed: &Observed) -> Result<Status, Diagnostic> {
    let spec = &*session.target.spec.with_inherited(observed.state.as_ref());
    let observer = session.observer();
    let (diagnosed, heard, expiring) = tokio::join!(
        observer.diagnose(observed).boxed(),
        schedulers::probe(session, observed).boxed(),
        certificates::warnings(session, observed).boxed()
    );
    let mut status = Status::of(spec, &diagnosed).with_schedule(spec, &heard);
    status.add(expiring?.iter().map(|text| {
        let (what, fix) = text.split_once("; ").unwrap_or((text, "see `quorate cert check`"));
        Problem::warning("certificates", unhealthy(what, fix))
    }));
    let users = outdated_users(spec, observed).into_iter().chain(unmanaged_users(spec, observed));
    status.add(users.map(|diagnostic| Problem::warning("users", diagnostic)));
    let exports = observed.state.iter().flat_map(|state| Exports { target: session.target, state }.complaints());
    status.add(exports.map(|diagnostic| Problem::warning("exports", diagnostic)));
    status
        .add(session.target.team_complaints().into_iter().map(|diagnostic| Problem::warning("operators", diagnostic)));
    Ok(status)
}

pub fn unhealthy(message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::Unhealthy, message).hint(hint)
}
