//! Restarts the voters that are named, or all, one at a time, the leader last.

use crate::model::Member;
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::tasks::wait;
use crate::planner::rules::{running, verdict};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Patience, Purpose, Ready, Task, gate, run, stop};

enum RestartPhase<'v> {
    /// This voter is next.
    Rolling(&'v NodeView<'v>, &'v Member),
    Done,
}

impl<'v> RestartPhase<'v> {
    fn of(view: &'v View) -> Self {
        let due = view.nodes.iter().filter(|node| is_due(view, node)).filter_map(|node| Some((node, node.voter()?)));
        let next = due.min_by_key(|(node, member)| (view.serves(node), view.is_leader(member)));
        next.map_or(Self::Done, |(node, member)| Self::Rolling(node, member))
    }
}

fn is_due(view: &View, node: &NodeView) -> bool {
    // Unless it is named, a drained member is passed over: it starts afresh when it is resumed.
    let is_meant = view.is_chosen(node) && !(view.is_drained(node) && view.goal.members.is_empty());
    is_meant && node.holds_member() && node.current().is_some() && !view.memory.has_started(&node.id)
}

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "restart")?;
    running::chosen_voters(view)?;
    running::all_would_start_again(view)?;
    match RestartPhase::of(view) {
        RestartPhase::Rolling(node, member) => restart(view, node, member),
        RestartPhase::Done => verdict::of_voters(view),
    }
}

fn restart(view: &View, node: &NodeView, member: &Member) -> Flow {
    if let Err(why) = gate::may_stop(view, node) {
        return stop(why.explain(view, "restart", node.name()));
    }
    view.hand_over(member, |heir| is_due(view, heir))?;
    let steps = [HostStep::Restart, wait(member.id, Ready::Serving, Patience::Full)];
    let policy = node.current().filter(|container| !container.restarts_itself).map(|_| HostStep::Start);
    run([Task::on(node, Purpose::Restart, "as asked").doing(policy).doing(steps)])
}
