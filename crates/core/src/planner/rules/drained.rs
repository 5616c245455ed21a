//! Keeps every operation away from a drained member, on whose host somebody is at work.

use crate::model::{Code, Diagnostic, Slot};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, HostStep, MemberStep, Operation, Step, refuse_if_any};

/// Breaks with a refusal if the decision would start, replace or remove one.
pub fn check(view: &View, decision: &Decision) -> Flow {
    let is_needed = |node: &&NodeView| match (view.goal.operation, decision) {
        (Operation::Remove | Operation::UndoRestore, _) => false,
        // These would get to it only after they have begun.
        (Operation::Restore | Operation::Recover, Decision::Run(_) | Decision::Ask(_)) => true,
        (_, Decision::Run(stage)) => stage.steps().any(|step| disturbs(step, node)),
        _ => false,
    };
    let needed = view.nodes.iter().filter(|node| view.is_drained(node)).filter(is_needed);
    let causes = needed.map(|node| Diagnostic::drained(node.name()).at(node.title()));
    refuse_if_any(Code::Drained, "the next step needs a member that must stay stopped", causes)
}

fn disturbs(step: &Step, node: &NodeView) -> bool {
    use HostStep::{Create, Delete, Fill, Restart, RunCommand, Start, Stop};
    match step {
        Step::Host(host, Start | Stop | Restart | RunCommand | Create(..) | Delete(Slot::Current) | Fill(_)) => {
            *host == node.id
        }
        Step::Member(_, MemberStep::Remove(id)) => node.member.is_some_and(|member| member.id == *id),
        _ => false,
    }
}
