//! Every step to a goal, found by running the planner against predictions.

use std::collections::BTreeMap;

use super::view::NodeViews;
use super::{Action, Decision, Goal, HostStep, Margin, Operation, RunMemory, Step, plan, predict};
use crate::model::{Code, ContainerSpec, Diagnostic, HostId, Observed, Spec};

/// Far more stages than the largest cluster needs to replace every member.
const MOST_STAGES: usize = 2_000;

/// What a run would do, and how it would end.
#[derive(Clone, Debug)]
pub struct Preview {
    pub steps: Vec<PlanStep>,
    /// The last container that each host would be given.
    pub containers: BTreeMap<HostId, ContainerSpec>,
    pub end: Result<(), Diagnostic>,
}

/// One thing done to one member.
#[derive(Clone, Debug)]
pub struct PlanStep {
    pub action: Action,
    pub member: String,
    pub reason: String,
    /// While the member is down, if this takes it down; else afterwards.
    pub margin: Margin,
}

/// Follows the planner to its end, answering each question with yes.
pub fn preview(goal: &Goal, spec: &Spec, observed: &Observed) -> Preview {
    let (mut observed, mut memory) = (observed.clone(), RunMemory::default());
    // A machine that was seen under two addresses would otherwise be changed under only one.
    let ids: Vec<_> = NodeViews::new(spec, &observed).iter().map(|node| node.id.clone()).collect();
    observed.hosts.retain(|id, host| host.is_err() || ids.contains(id));
    let (mut steps, mut containers) = (Vec::<PlanStep>::new(), BTreeMap::new());
    for _ in 0..MOST_STAGES {
        let stage = match plan(goal, spec, &observed, &memory) {
            Decision::Run(stage) => stage,
            Decision::Ask(question) => {
                memory.agreed.push(question);
                continue;
            }
            Decision::Done | Decision::Interrupted => return Preview { steps, containers, end: Ok(()) },
            Decision::Stop(diagnostic) => return Preview { steps, containers, end: Err(diagnostic) },
        };
        // Tasks run side by side, so all have started before any wait ends.
        let mut in_order: Vec<_> =
            stage.tasks.iter().flat_map(|task| task.steps.iter().map(move |step| (task, step))).collect();
        in_order.sort_by_key(|(_, step)| matches!(step, Step::Host(_, HostStep::Await(_))));
        for (task, step) in in_order {
            if let Step::Host(host, HostStep::Create(_, container)) = step {
                containers.insert(host.clone(), (**container).clone());
            }
            memory.record(task, step, predict::apply(&mut observed, step, spec.settings.peer_port));
        }
        for task in stage.tasks.iter().filter(|task| task.action.is_listed() && !task.member.is_empty()) {
            let mut margin = Margin::of(&observed);
            margin.healthy = margin.healthy.saturating_sub(usize::from(task.takes_a_member_down()));
            match steps.iter_mut().rfind(|it| it.member == task.member).filter(|it| task.continues(it.action)) {
                Some(plan_step) => plan_step.margin = margin,
                None => steps.push(PlanStep {
                    action: task.action,
                    member: task.member.clone(),
                    reason: task.reason.clone(),
                    margin,
                }),
            }
        }
    }
    Preview { steps, containers, end: Err(Diagnostic::new(Code::Internal, "the plan doesn't come to an end")) }
}

/// The error of a run that was interrupted. It says where things stand.
pub fn interruption(goal: &Goal, spec: &Spec, observed: &Observed) -> Diagnostic {
    let Margin { voters, healthy } = Margin::of(observed);
    let mut diagnostic = Diagnostic::new(Code::Interrupted, "interrupted, and stopped at a safe point");
    if voters > 0 {
        diagnostic = diagnostic.cause(format!("{healthy} of {voters} voters are healthy"));
    }
    let has_road = matches!(goal.operation, Operation::Converge | Operation::Remove);
    let rest = if has_road { preview(&Goal { plan: None, ..goal.clone() }, spec, observed).steps } else { Vec::new() };
    let rest: Vec<_> =
        rest.iter().map(|plan_step| format!("{} {}", plan_step.action.verb(), plan_step.member)).collect();
    if !rest.is_empty() {
        diagnostic = diagnostic.cause(format!("still to do: {}", rest.join(", ")));
    }
    let is_restored = observed.has_quorum() && observed.state.as_ref().is_some_and(|it| it.epochs.source.is_some());
    diagnostic.hint(if is_restored {
        "the data is restored; run `quorate up` to finish"
    } else {
        "run the command again to finish"
    })
}
