//! Makes one voter the leader.

use crate::model::{Code, Diagnostic};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::running;
use crate::planner::view::View;
use crate::planner::{Flow, stop};

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "lead")?;
    let chosen = running::chosen_voters(view)?;
    let Some((node, member)) = chosen.into_iter().find(|(_, member)| !view.is_leader(member)) else {
        return Flow::Continue(());
    };
    let cant = |code| Diagnostic::new(code, format!("can't make {} the leader", node.name()));
    if !view.works(member.id) {
        return stop(cant(Code::Quorum).because([view.fault(node)]));
    }
    let Some(leader) = view.observed.voters().find(|voter| view.is_leader(voter)) else {
        return stop(cant(Code::Unreachable).cause("the present leader can't be asked").hint("see `quorate status`"));
    };
    view.hand_over_to(leader, node)?;
    stop(cant(Code::Version).cause("etcd moves the leadership only from 3.3 on"))
}
