//! The whole road to a goal, found by running the planner against predictions.

use crate::model::{Code, Observed, Spec, Trouble};
use super::{Action, Decision, Goal, HostStep, Margin, RunMemory, Step, Work, plan, predict};
use super::view::{Sites};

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
    let (mut observed, mut memory) = (observed.clone(), RunMemory::default());
    // A machine that was seen under two addresses would otherwise be changed under only one.
    let ids: Vec<_> = Sites::new(spec, &observed).iter().map(|site| site.id.clone()).collect();
    observed.hosts.retain(|id, host| host.is_err() || ids.contains(id));
    let mut legs: Vec<Leg> = Vec::new();
    for _ in 0..MOST_STAGES {
        let stage = match plan(goal, spec, &observed, &memory) {
            Decision::Run(stage) => stage,
            Decision::Ask(question) => {
                memory.agreed.push(question);
                continue;
            }
            Decision::Done | Decision::Interrupted => return Road { legs, end: Ok(()) },
            Decision::Stop(trouble) => return Road { legs, end: Err(trouble) },
        };
        // Tasks run side by side, so all have started before any wait ends.
        let mut steps: Vec<_> =
            stage.tasks.iter().flat_map(|task| task.steps.iter().map(move |step| (task, step))).collect();
        steps.sort_by_key(|(_, step)| matches!(step, Step::Host(_, HostStep::Await(_))));
        for (task, step) in steps {
            memory.record(task, step, predict::apply(&mut observed, step, spec.settings.peer_port));
        }
        for task in stage.tasks.iter().filter(|task| task.action.is_listed() && !task.member.is_empty()) {
            let mut margin = Margin::of(&observed);
            margin.healthy = margin.healthy.saturating_sub(usize::from(task.takes_a_member_down()));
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

/// The error of a run that was interrupted. It says where things stand.
pub fn interruption(goal: &Goal, spec: &Spec, observed: &Observed) -> Trouble {
    let Margin { voters, healthy } = Margin::of(observed);
    let mut trouble = Trouble::new(Code::Interrupted, "interrupted, and stopped at a safe point");
    if voters > 0 {
        trouble = trouble.cause(format!("{healthy} of {voters} voters are healthy"));
    }
    let has_road = matches!(goal.work, Work::Converge | Work::Remove);
    let rest = if has_road { road(goal, spec, observed).legs } else { Vec::new() };
    let rest: Vec<_> = rest.iter().map(|leg| format!("{} {}", leg.action.word(), leg.member)).collect();
    if !rest.is_empty() {
        trouble = trouble.cause(format!("still to do: {}", rest.join(", ")));
    }
    trouble.hint("run the command again to finish")
}
