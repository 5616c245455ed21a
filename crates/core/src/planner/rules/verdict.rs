//! How a run ends once nothing more can be done: with success only if nothing is left to do and all is well.

use crate::model::{Code, Diagnostic};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, Purpose, stop};

/// Breaks with the changes that had to wait, else with whatever is still wrong on the file's hosts.
pub fn of_file(view: &View, blocked: Vec<Diagnostic>) -> Flow {
    verdict(view, view.nodes.in_file(), blocked)
}

/// For an operation that changes no membership. It has nothing to say of a member that is drained.
pub fn of_voters(view: &View) -> Flow {
    verdict(view, view.nodes.iter().filter(|node| node.voter().is_some() && !view.is_drained(node)), Vec::new())
}

fn verdict<'s>(view: &View, nodes: impl Iterator<Item = &'s NodeView<'s>>, blocked: Vec<Diagnostic>) -> Flow {
    let mut blocked = blocked.into_iter();
    if let Some(first) = blocked.next() {
        return stop(blocked.fold(first, |whole, other| whole.cause(other.message)));
    }
    let diagnostic = Diagnostic::new(Code::Unhealthy, format!("cluster {} has quorum, but isn't healthy", view.name));
    let diagnostic = view.with_alarms(diagnostic.because(nodes.filter_map(|node| complaint(view, node))));
    if diagnostic.causes.is_empty() { Flow::Continue(()) } else { stop(diagnostic) }
}

fn complaint(view: &View, node: &NodeView) -> Option<Diagnostic> {
    let name = node.name();
    let Ok(host) = node.host else {
        let hint = format!("bring {name} back, or drop it from {} and run `quorate up`", view.goal.file);
        return Some(view.fault(node).hint(hint));
    };
    if node.member.is_none() {
        return Some(view.fault(node).hint(format!("{name} can join once the others are healthy")));
    }
    if !view.serves(node) || host.keeps_restarting {
        let fault = view.fault(node);
        let is_explained = host.diagnosis.failure.is_some() || view.is_drained(node);
        return Some(if is_explained { fault } else { fault.hint(format!("see `quorate logs {name}`")) });
    }
    if let Some(full_disk) = host.diagnosis.full_disk() {
        return Some(full_disk.at(node.title()));
    }
    let tidying = [Purpose::Repair, Purpose::Tidy, Purpose::Clear, Purpose::Schedule, Purpose::Revoke];
    let mut chores = view.memory.on(&node.id).filter(|it| tidying.contains(&it.purpose) && !it.is_about_starting());
    let diagnostic = if let Some(failure) = chores.find_map(|event| event.failure()) {
        failure.clone()
    } else if host.current().is_some_and(|container| !container.restarts_itself) {
        Diagnostic::new(Code::Unhealthy, "its container wouldn't start after a reboot")
    } else {
        return None;
    };
    Some(diagnostic.at(node.title()).hint("fix the cause and run the command again"))
}
