//! Runs the operator's command on one host after another, the leader's last.

use crate::model::{Code, Diagnostic};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::{running, verdict};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, HostStep, Purpose, Task, gate, refuse_if_any, run, stop};

pub fn plan(view: &View) -> Flow {
    advance(view).map_break(|decision| match decision {
        Decision::Stop(diagnostic) if view.memory.has_tried(Purpose::Roll) => {
            Decision::Stop(with_rest(view, diagnostic))
        }
        decision => decision,
    })
}

fn advance(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "roll")?;
    let due = running::chosen_voters(view)?.into_iter().filter(|(node, _)| is_due(view, node));
    let Some((node, member)) = due.min_by_key(|(_, member)| view.is_leader(member)) else {
        members_match_the_file(view)?;
        return verdict::of_file(view, Vec::new());
    };
    if let Err(why) = gate::may_roll(view).and_then(|()| gate::may_stop(view, node)) {
        return stop(why.explain(view, "run the command on", node.name()));
    }
    members_match_the_file(view)?;
    running::all_would_start_again(view)?;
    let unreached = view.nodes.in_file().filter(|node| node.host.is_err()).map(|node| view.fault(node));
    refuse_if_any(Code::HostsNotReady, "a roll needs every host", unreached)?;

    view.hand_over(member, |heir| is_due(view, heir))?;
    let has_margin = gate::may_drain(view, member).is_ok();
    let warning = (!has_margin).then(|| "with fewer than three voters, clients pause while a host is down".to_owned());
    let reason = format!("its host is {}", node.id);
    run([Task { warning, ..Task::on(node, Purpose::Roll, reason) }.doing([HostStep::RunCommand])])
}

fn is_due(view: &View, node: &NodeView) -> bool {
    view.is_chosen(node) && !view.memory.has_tried_on(&node.id, Purpose::Roll)
}

/// With another file than the cluster's, a roll would leave hosts out, and say that it is done.
fn members_match_the_file(view: &View) -> Flow {
    let joiners = view.nodes.in_file().filter(|node| node.voter().is_none() || !node.holds_member());
    let joiners = joiners.map(|node| format!("{} isn't a voter", node.name()));
    let leavers = view.leavers().map(|member| format!("{} isn't in the file", view.nodes.name_of(member)));
    let causes = joiners.chain(leavers).map(|message| {
        Diagnostic::new(Code::Unsettled, message).hint("check that the file is current, and see `quorate plan`")
    });
    refuse_if_any(Code::Unsettled, &format!("{} and the cluster have different members", view.goal.file), causes)
}

/// Hosts keep no note of a roll, so the same command would begin again at the first.
fn with_rest(view: &View, mut diagnostic: Diagnostic) -> Diagnostic {
    diagnostic.hints.retain(|hint| !hint.contains("run the command again"));
    let is_left = |node: &&NodeView| is_due(view, node) || view.memory.has_failed(Some(&node.id), Purpose::Roll);
    let left: Vec<_> = view.nodes.in_file().filter(is_left).map(NodeView::name).collect();
    if left.is_empty() {
        return diagnostic;
    }
    let reboot = if view.goal.command.as_ref().is_some_and(|command| command.must_reboot) { " --reboot" } else { "" };
    diagnostic.hint(format!("fix the cause, and go on with `quorate roll {}{reboot} -- COMMAND`", left.join(" ")))
}
