//! What `plan`, `up` and `remove` return.

use quorate_core::engine::Ending;
use quorate_core::model::{Observed, Phase};
use quorate_core::planner::{Action, Operation, Preview, SavedPlan};
use serde::Serialize;

use super::{Difference, Error};

/// What `up` would do.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Empty when there is nothing to do.
    pub steps: Vec<PlannedStep>,
    /// How the members' settings and addresses would differ afterwards.
    pub changes: Vec<Difference>,
    /// What the operator should know first.
    pub warnings: Vec<String>,
    /// Why the cluster would still not match the file, or not be healthy, after these steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Error>,
    #[serde(skip)]
    pub(crate) saved: SavedPlan,
}

/// One step of a [`Plan`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlannedStep {
    /// A word such as `join` or `reload`. Later releases may add more.
    pub action: &'static str,
    /// The member's name.
    pub member: String,
    /// Why, in words for people.
    pub reason: String,
    /// The number of voters afterwards.
    pub voters: usize,
    /// How many of them could fail with quorum kept: during a step that stops the member, else afterwards.
    pub can_lose: usize,
}

impl Plan {
    pub(crate) fn of(preview: Preview, changes: Vec<Difference>, saved: SavedPlan) -> Self {
        let steps = preview.steps.into_iter().map(|plan_step| PlannedStep {
            action: plan_step.action.word(),
            member: plan_step.member,
            reason: plan_step.reason,
            voters: plan_step.margin.voters,
            can_lose: plan_step.margin.can_lose(),
        });
        Self {
            steps: steps.collect(),
            changes,
            warnings: Vec::new(),
            unfinished: preview.end.err().map(Error::from),
            saved,
        }
    }
}

/// What a run did.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Applied {
    /// Empty when there was nothing to do.
    pub steps: Vec<Change>,
    /// Whether the cluster is new, so that its state folder wants a backup.
    pub founded: bool,
    /// The client URLs of the cluster's voters.
    pub endpoints: Vec<String>,
    /// Whether clients need that new list.
    pub endpoints_changed: bool,
    /// What the operator should know.
    pub warnings: Vec<String>,
}

/// One thing that a run did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// As in [`PlannedStep::action`].
    pub action: &'static str,
    /// The member's name.
    pub member: String,
}

impl Applied {
    pub(crate) fn of(ending: &Ending, operation: Operation) -> Self {
        let mut steps: Vec<Change> = Vec::new();
        for event in ending.memory.events().iter().filter(|it| it.action.is_listed() && !it.member.is_empty()) {
            let change = Change { action: event.action.word(), member: event.member.clone() };
            let is_another = event.action == Action::Reload && event.step.begins_a_reload();
            if is_another || steps.iter().rfind(|earlier| earlier.member == change.member) != Some(&change) {
                steps.push(change);
            }
        }
        // The state folder has the endpoints that a quorum last showed.
        let saved = |observed: &Observed| observed.state.as_ref().map(|it| it.endpoints.clone()).unwrap_or_default();
        let (before, endpoints) = (saved(&ending.before), saved(&ending.after));
        // A cluster that ran before it had a state was adopted.
        let is_adopted = ending.before.state.is_none() && operation == Operation::Adopt;
        let was_running = is_adopted || ending.before.state.as_ref().is_some_and(|state| state.phase == Phase::Running);
        let has_founded = ending.memory.events().iter().any(|event| event.action == Action::Found);
        Self {
            steps,
            founded: !endpoints.is_empty() && (has_founded || !was_running),
            endpoints_changed: !is_adopted
                && (before.len() != endpoints.len() || before.iter().any(|url| !endpoints.contains(url))),
            endpoints,
            warnings: Vec::new(),
        }
    }
}
