//! The whole road to a goal, found by running the planner against predictions.

use super::{Action, Decision, Goal, History, HostStep, Margin, Sites, Step, plan, predict};
use crate::model::{Code, Observed, Spec, Trouble};

/// Far more stages than the largest cluster needs to replace every member.
const MOST_STAGES: usize = 2_000;

/// What a run would do, and how it would end.
#[derive(Clone, Debug)]
pub struct Road {
    pub legs: Vec<Leg>,
    pub end: Result<(), Trouble>,
}

/// One thing done to one member.
#[derive(Clone, Debug)]
pub struct Leg {
    pub action: Action,
    pub member: String,
    pub reason: String,
    /// While the member is down, if this takes it down; else afterwards.
    pub margin: Margin,
}

/// Follows the planner to its end, answering each question with yes.
pub fn road(goal: &Goal, spec: &Spec, observed: &Observed) -> Road {
    let (mut goal, mut observed, mut history) = (goal.clone(), observed.clone(), History::default());
    // A machine that was seen under two addresses would otherwise be changed under only one.
    let ids: Vec<_> = Sites::new(spec, &observed).iter().map(|site| site.id.clone()).collect();
    observed.hosts.retain(|id, host| host.is_err() || ids.contains(id));
    let mut legs: Vec<Leg> = Vec::new();
    for _ in 0..MOST_STAGES {
        let stage = match plan(&goal, spec, &observed, &history) {
            Decision::Run(stage) => stage,
            Decision::Ask(question) => {
                goal.agreed.push(question);
                continue;
            }
            Decision::Done => return Road { legs, end: Ok(()) },
            Decision::Stop(trouble) => return Road { legs, end: Err(trouble) },
        };
        // Tasks run side by side, so all have started before any wait ends.
        let mut steps: Vec<_> =
            stage.tasks.iter().flat_map(|task| task.steps.iter().map(move |step| (task, step))).collect();
        steps.sort_by_key(|(_, step)| matches!(step, Step::Host(_, HostStep::Await(_))));
        for (task, step) in steps {
            history.push(task, step, predict::apply(&mut observed, step, spec.settings.peer_port));
        }
        for task in stage.tasks.iter().filter(|task| task.action.is_listed() && !task.member.is_empty()) {
            let mut margin = Margin::of(&observed);
            margin.healthy = margin.healthy.saturating_sub(usize::from(task.action.takes_a_member_down()));
            match legs.iter_mut().rfind(|leg| leg.member == task.member).filter(|leg| task.continues(leg.action)) {
                Some(leg) => leg.margin = margin,
                None => legs.push(Leg {
                    action: task.action,
                    member: task.member.clone(),
                    reason: task.reason.clone(),
                    margin,
                }),
            }
        }
    }
    Road { legs, end: Err(Trouble::new(Code::Internal, "the plan doesn't come to an end")) }
}
