//! Takes members out of the cluster: those that the file has dropped, and those that must join again.

use super::drift::why_rebuild;
use crate::model::{Diagnostic, State};
use crate::planner::view::View;
use crate::planner::{Flow, Purpose, gate, run};

/// A dead voter goes before any other joins: it adds to the quorum's size and nothing to its strength.
pub fn remove_the_dead(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    let dropped = format!("no longer in {}", view.goal.file);
    let leavers = view.leavers().map(|member| (member, dropped.as_str()));
    let rebuilt = view.nodes.in_file().filter_map(|node| node.member.zip(why_rebuild(view, state, node)));
    for (member, reason) in leavers.chain(rebuilt).filter(|(member, _)| !view.observed.serves(member.id)) {
        match gate::may_remove(view, member) {
            Ok(()) => return run(view.remove_member(member, Purpose::Remove, reason)),
            Err(why) => blocked.push(why.explain(view, "remove", &view.nodes.name_of(member))),
        }
    }
    Flow::Continue(())
}

fn all_have_joined(view: &View) -> bool {
    view.nodes.in_file().all(|node| node.voter().is_some())
}

/// A healthy voter goes only after all that join have their votes, so the margin never dips.
pub fn remove_the_living(view: &View, blocked: &mut Vec<Diagnostic>) -> Flow {
    let living = view.leavers().filter(|member| view.observed.serves(member.id) && all_have_joined(view));
    let Some(member) = living.min_by_key(|member| view.is_leader(member)) else { return Flow::Continue(()) };
    if let Err(why) = gate::may_remove(view, member) {
        blocked.push(why.explain(view, "remove", &view.nodes.name_of(member)));
        return Flow::Continue(());
    }
    view.hand_over(member, |_| ())?;
    run(view.remove_member(member, Purpose::Remove, &format!("no longer in {}", view.goal.file)))
}

/// Takes out one working voter that needs a new instance. The rules above then join it again.
pub fn rebuild(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    let due = view.nodes.in_file().filter(|node| view.serves(node) && all_have_joined(view));
    let due = due.filter_map(|node| Some((node, node.member?, why_rebuild(view, state, node)?)));
    let Some((node, member, reason)) =
        due.min_by_key(|(node, member, _)| (!view.has_lost_data(node), view.is_leader(member)))
    else {
        return Flow::Continue(());
    };
    if let Err(why) = gate::may_rebuild(view, member) {
        blocked.push(why.explain(view, "rebuild", node.name()).cause(format!("it must be removed first: {reason}")));
        return Flow::Continue(());
    }
    view.hand_over(member, |heir| why_rebuild(view, state, heir).is_some())?;
    run(view.remove_member(member, Purpose::Remove, reason))
}
