//! Restarts every voter, one at a time, the leader last.

use super::put_back;
use crate::model::{Code, Phase, State, Trouble};
use crate::plan::tasks::wait;
use crate::plan::verdict::verdict;
use crate::plan::view::{Site, View};
use crate::plan::{Action, Flow, HostStep, Patience, Ready, Task, certs, gate, guards, mend, run, settle, stop};

pub fn plan(view: &View) -> Flow {
    working_cluster(view, "restart")?;
    if let Some(site) = view.sites.iter().find(|site| view.has_lost_data(site)) {
        let message = format!("{} has lost its data, and wouldn't start again", site.title());
        return stop(Trouble::new(Code::DataLost, message).hint("run `quorate up` to rebuild it first"));
    }
    let is_due = |site: &Site| site.holds_member() && site.current().is_some() && !view.history.has_started(&site.id);
    let due = view.sites.iter().filter(|site| is_due(site)).filter_map(|site| Some((site, site.voter()?)));
    if let Some((site, member)) =
        due.min_by_key(|(site, member)| (view.serves(site), view.observed.leader() == Some(member.id)))
    {
        if let Err(why) = gate::may_stop(view, site) {
            return stop(why.explain(view, "restart", site.name()));
        }
        view.hand_over(member, is_due)?;
        let steps = [HostStep::Restart, wait(member.id, Ready::Serving, Patience::Full)];
        let policy = site.current().filter(|container| !container.restarts_itself).map(|_| HostStep::Start);
        run([Task::on(site, Action::Restart, "as asked").doing(policy).doing(steps)])?;
    }
    verdict(view, view.sites.iter().filter(|site| site.voter().is_some()), Vec::new())
}

/// Breaks until there is a cluster with quorum, and with every member up that can be.
pub fn working_cluster<'a>(view: &View<'a>, verb: &str) -> Flow<&'a State> {
    guards::check(view)?;
    guards::not_removing(view)?;
    let Some(state) = view.state().filter(|state| state.phase != Phase::Preparing) else {
        let trouble = Trouble::new(Code::NoCluster, format!("there is no cluster to {verb}"));
        return stop(trouble.hint("run `quorate up` to found one"));
    };
    guards::no_unknown_restore(view)?;
    guards::not_restoring(view, state)?;
    certs::prepare(view)?;
    put_back::discard(view, state)?;
    settle::settle(view, state)?;
    mend::mend(view, state)?;
    view.end_if_halted()?;
    mend::require_quorum(view)?;
    Flow::Continue(state)
}
