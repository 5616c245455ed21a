//! Gives the members containers with the file's settings, one member at a time.

use crate::model::{Address, Slot, State, Trouble};
use crate::planner::{Flow, MemberStep, Purpose, Task, gate, run};
use crate::planner::view::{Site, View, raft_snapshot};
use super::drift::{is_moving, is_outdated, needs_reload};
use super::{settle};

/// Followers go first, so that the leadership moves once. A member that is down goes when no other can.
pub fn next(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let mut outdated: Vec<_> = view
        .sites
        .reached()
        .filter(|(site, host)| needs_reload(view, state, site) && host.containers.keys().eq([&Slot::Current]))
        .filter_map(|(site, _)| Some((site, site.member?, site.life?)))
        .collect();
    outdated
        .sort_by_key(|(site, member, _)| (!view.serves(site), !raft_snapshot::is_taken(site), view.is_leader(member)));
    let mut first_refusal = None;
    for (site, member, life) in outdated {
        match gate::may_stop(view, site) {
            Ok(()) => {
                view.hand_over(member, |heir| needs_reload(view, state, heir))?;
                return run([settle::begin(view, state, site, life)]);
            }
            Err(why) => first_refusal = first_refusal.or(Some(why.explain(view, "reload", site.name()))),
        }
    }
    blocked.extend(first_refusal);
    Flow::Continue(())
}

/// A lone voter serves even when its peer URL leads nowhere, but then no other member could join it.
pub fn move_the_only_voter(view: &View, state: &State) -> Flow {
    let listens_elsewhere = |site: &Site| site.current().is_some_and(|it| it.identity.peer_url != view.peer_url(site));
    let movers = view.sites.in_file().filter(|site| view.observed.voters().count() == 1 && view.serves(site));
    let movers =
        movers.filter(|site| (is_moving(view, site) || listens_elsewhere(site)) && is_outdated(view, state, site));
    run(movers.filter_map(|site| Some(settle::begin(view, state, site, site.life?))))?;

    // One that is about to leave keeps its container, so a move that was cut short is undone in the list.
    let leavers = view.sites.iter().filter(|site| !site.in_file && view.observed.voters().count() == 1);
    run(leavers.filter_map(|site| {
        let member = site.voter()?;
        let (address, listed) = Address::of_url(member.peer_urls.first()?)?;
        let (_, port) = Address::of_url(&site.current()?.identity.peer_url).filter(|(_, port)| *port != listed)?;
        let step = view.call(None, MemberStep::SetPeerUrl(member.id, address.url(port)))?;
        Some(Task::on(site, Purpose::Readdress, format!("it listens on port {port}")).then(step))
    }))
}
