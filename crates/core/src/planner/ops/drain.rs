//! Stops a member for work on its host, and starts it again.

use crate::model::{Code, Data, Diagnostic, Member};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::{running, verdict};
use crate::planner::view::{NodeView, View};
use crate::planner::{Action, Flow, HostStep, Purpose, Task, gate, run, stop};

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "drain")?;
    let mut due = running::chosen_voters(view)?.into_iter().filter(|(node, _)| !view.is_drained(node));
    due.try_for_each(|(node, member)| drain(view, node, member))
}

fn drain(view: &View, node: &NodeView, member: &Member) -> Flow {
    let cant = |code| Diagnostic::new(code, format!("can't drain {}", node.name()));
    let Some(container) = node.current() else { return stop(cant(Code::Unhealthy).because([view.fault(node)])) };
    if container.identity.is_foreign() {
        return stop(cant(Code::Unsettled).cause("its adoption is unfinished").hint("run `quorate adopt` first"));
    }
    if let Err(why) = gate::may_drain(view, member) {
        return stop(why.explain(view, "drain", node.name()));
    }
    view.hand_over(member, |_| ())?;
    run([Task::on(node, Purpose::Drain, "as asked").doing([HostStep::Drain])])
}

/// The member no longer counts as drained, so the usual repairs start it. That needs no quorum, and may restore one.
pub fn resume(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    let chosen = || view.nodes.iter().filter(|node| view.is_chosen(node));
    // One that has lost its data must never start. It only loses its mark, so that `up` can rebuild it.
    let is_lost = |node: &&NodeView| {
        node.current().is_some_and(|it| it.is_drained)
            && node.host.is_ok_and(|host| host.data != Data::Present)
            && !view.memory.has_stopped(&node.id)
    };
    let unmark = |node| Task { action: Action::Resume, ..Task::on(node, Purpose::Repair, "its data is gone") };
    run(chosen().filter(is_lost).map(|node| unmark(node).doing([HostStep::Stop])))?;
    running::cluster(view, "resume")?;
    running::chosen_voters(view)?;
    running::all_would_start_again(view)?;
    verdict::of_voters(view)
}
