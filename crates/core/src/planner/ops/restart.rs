//! Restarts every voter, one at a time, the leader last.

use crate::model::{Code, Member, Trouble};
use crate::planner::{Flow, HostStep, Patience, Purpose, Ready, Task, gate, run, stop};
use crate::planner::view::{Site, View};
use crate::planner::rules::guards::{Overrides, self};
use crate::planner::rules::tasks::{wait};
use crate::planner::rules::{running, verdict};

enum RestartPhase<'v> {
    /// This voter is next.
    Rolling(&'v Site<'v>, &'v Member),
    Done,
}

impl<'v> RestartPhase<'v> {
    fn of(view: &'v View) -> Self {
        let due = view.sites.iter().filter(|site| is_due(view, site)).filter_map(|site| Some((site, site.voter()?)));
        let next = due.min_by_key(|(site, member)| (view.serves(site), view.is_leader(member)));
        next.map_or(Self::Done, |(site, member)| Self::Rolling(site, member))
    }
}

fn is_due(view: &View, site: &Site) -> bool {
    site.holds_member() && site.current().is_some() && !view.memory.has_started(&site.id)
}

pub fn plan(view: &View) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    running::cluster(view, "restart")?;
    if let Some(site) = view.sites.iter().find(|site| view.has_lost_data(site)) {
        let message = format!("{} has lost its data, and wouldn't start again", site.title());
        return stop(Trouble::new(Code::DataLost, message).hint("run `quorate up` to rebuild it first"));
    }
    match RestartPhase::of(view) {
        RestartPhase::Rolling(site, member) => restart(view, site, member),
        RestartPhase::Done => verdict::of_voters(view),
    }
}

fn restart(view: &View, site: &Site, member: &Member) -> Flow {
    if let Err(why) = gate::may_stop(view, site) {
        return stop(why.explain(view, "restart", site.name()));
    }
    view.hand_over(member, |heir| is_due(view, heir))?;
    let steps = [HostStep::Restart, wait(member.id, Ready::Serving, Patience::Full)];
    let policy = site.current().filter(|container| !container.restarts_itself).map(|_| HostStep::Start);
    run([Task::on(site, Purpose::Restart, "as asked").doing(policy).doing(steps)])
}
