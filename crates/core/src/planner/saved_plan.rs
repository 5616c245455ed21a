//! Keeps a run to a plan that was saved and reviewed.
//!
//! The loop still plans afresh at each stage. The saved plan only says when it may begin, and what it may do to whom.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::view::{NodeViews, View};
use super::{Action, Decision, Flow, Goal, Preview, Step, preview, stop};
use crate::model::{Code, Diagnostic, Observed, Phase, Spec, Trace, digest};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedPlan {
    pub id: String,
    /// What must still be so when it is applied, by the name that messages give it.
    observed: BTreeMap<String, String>,
    steps: Vec<SavedStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct SavedStep {
    action: String,
    member: String,
    reason: String,
}

impl SavedPlan {
    pub fn new(goal: &Goal, spec: &Spec, observed: &Observed, preview: &Preview) -> Self {
        let steps = preview.steps.iter().map(|step| SavedStep {
            action: step.action.word().to_owned(),
            member: step.member.clone(),
            reason: step.reason.clone(),
        });
        Self { id: goal.id(), observed: facts(spec, observed), steps: steps.collect() }
    }

    fn lists(&self, action: Action, member: &str) -> bool {
        self.steps.iter().any(|step| step.action == action.word() && step.member == member)
    }

    fn touches(&self, member: &str) -> bool {
        self.steps.iter().any(|step| step.member == member)
    }

    fn allows(&self, action: Action, member: &str) -> bool {
        match action {
            _ if !action.is_listed() || member.is_empty() || self.lists(action, member) => true,
            Action::RollBack => true,
            // Each state folder has an admin's certificate of its own.
            Action::Renew => member == "admin",
            // An election decides who these are for, and whether a hand-over is needed at all.
            Action::Lead => !self.steps.is_empty(),
            Action::Snapshot | Action::Downgrade | Action::Disarm => {
                self.steps.iter().any(|step| step.action == action.word())
            }
            // The rest finish a listed step that was cut short.
            Action::Repair => self.touches(member),
            Action::Remove | Action::Clear => self.lists(Action::Join, member),
            Action::Reload => self.lists(Action::Readdress, member),
            _ => false,
        }
    }
}

/// Until a founding has a quorum there is nothing to keep, and any run may have to begin it again.
fn facts(spec: &Spec, observed: &Observed) -> BTreeMap<String, String> {
    let Some(state) = observed.state.as_ref().filter(|it| !matches!(it.phase, Phase::Preparing | Phase::Starting))
    else {
        return BTreeMap::new();
    };
    let nodes = NodeViews::new(spec, observed);
    let applied = observed.trace().map(|trace| digest(&serde_json::to_vec(&trace.settings).unwrap_or_default()));
    let cluster = [
        ("the cluster's id or number of restores", format!("{} {}", state.cluster, observed.epoch())),
        ("the set of CAs", observed.trust.clone().unwrap_or_default()),
        ("the file that was last applied", applied.unwrap_or_default()),
    ];
    let members = observed.members.iter().map(|member| {
        let role = if member.is_learner { "learner" } else { "voter" };
        (Trace::member(&nodes.name_of(member)), format!("{} {role} {}", member.id, member.peer_urls.join(",")))
    });
    let containers = nodes.reached().filter_map(|(node, host)| {
        let (settings, limits) = (&host.current()?.identity.settings, host.limits);
        let limits = [limits.nano_cpus, limits.memory].map(Option::unwrap_or_default);
        Some((format!("the container of {}", node.name()), format!("{settings} {} {}", limits[0], limits[1])))
    });
    cluster.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(members).chain(containers).collect()
}

/// Breaks with a refusal unless the decision keeps to the goal's saved plan, if it has one.
pub(super) fn check(view: &View, file: &Spec, decision: &Decision) -> Flow {
    let Some(plan) = view.goal.plan.as_deref().filter(|_| !matches!(decision, Decision::Stop(_))) else {
        return Flow::Continue(());
    };
    let (observed, memory) = (view.observed, view.memory);
    let has_begun = memory.changed_cluster()
        || memory.has_tried_step(&Step::ForgetState)
        || observed.history.unfinished_plan() == Some(&plan.id);
    if !has_begun {
        let now = facts(file, observed);
        let names: BTreeSet<_> = now.keys().chain(plan.observed.keys()).collect();
        let differing = names.into_iter().filter_map(|name| match (plan.observed.get(name), now.get(name)) {
            (then, now) if then == now => None,
            (None, _) => Some(format!("{name} is new")),
            (_, None) => Some(format!("{name} is gone, or can't be seen")),
            _ => Some(format!("{name} has changed")),
        });
        refuse("the cluster is no longer as it was when the plan was saved", differing)?;
        // What would come up half-way is refused now, while nothing has changed.
        let steps = preview(&Goal { plan: None, ..view.goal.clone() }, file, observed).steps;
        refuse_unlisted(plan, steps.iter().map(|step| (step.action, &step.member, &step.reason)))?;
    }
    let Decision::Run(stage) = decision else { return Flow::Continue(()) };
    // Repairs come in a fixed order, so refusing another member's could leave down the one that this plan has stopped.
    let is_down = || observed.voters().any(|it| !observed.serves(it.id) && plan.touches(&view.nodes.name_of(it)));
    let must_repair = has_begun && (!observed.has_quorum() || is_down());
    let tasks = stage.tasks.iter().filter(|task| !(must_repair && task.action == Action::Repair));
    refuse_unlisted(plan, tasks.map(|task| (task.action, &task.member, &task.reason)))
}

fn refuse_unlisted<'a>(plan: &SavedPlan, steps: impl Iterator<Item = (Action, &'a String, &'a String)>) -> Flow {
    let unlisted = steps.filter(|(action, member, _)| !plan.allows(*action, member));
    let lines = unlisted.map(|(action, member, reason)| format!("{} {member}: {reason}", action.word()));
    refuse("the cluster now needs steps that the saved plan doesn't list", lines)
}

fn refuse(message: &str, causes: impl Iterator<Item = String>) -> Flow {
    let diagnostic = causes.fold(Diagnostic::new(Code::StalePlan, message), Diagnostic::cause);
    if diagnostic.causes.is_empty() {
        return Flow::Continue(());
    }
    stop(diagnostic.hint("save a new plan with `quorate plan --out FILE`, and review it"))
}
