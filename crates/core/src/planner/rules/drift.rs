//! How a member differs from what the file asks for, and so what it needs.

use std::collections::{BTreeSet};

use crate::model::{Address, Age, Holdings, Slot, State};
use crate::planner::{Purpose, gate};
use crate::planner::view::{Site, View};

/// Why a voter of the file must be taken out and joined again, if it must.
pub fn why_rebuild(view: &View, state: &State, site: &Site) -> Option<&'static str> {
    let member = site.voter().filter(|_| site.in_file)?;
    let has_rejoined =
        view.memory.on(&site.id).any(|event| matches!(event.purpose, Purpose::Join | Purpose::Bootstrap));
    if view.has_lost_data(site) && member.name.is_empty() {
        Some("it never took part, so it will join afresh")
    } else if view.has_lost_data(site) {
        Some("its data is gone, so it will join again")
    } else if view.goal.replace.contains(site.name()) && !has_rejoined {
        Some("to rebuild it from the others, as asked")
    } else if site.host.is_ok() && !view.has_right_life(state, site, member.id) {
        Some("its folders or their owner changed, so it will join again")
    } else if is_moving(view, site) && view.serves(site) && site.host.is_ok() && !gate::may_readdress(view.observed) {
        Some("its peer URL changes, and with two voters it is safer to join again")
    } else {
        None
    }
}

pub fn is_outdated(view: &View, state: &State, site: &Site) -> bool {
    let is_settled = site.in_file && site.voter().is_some() && site.current().is_some() && !view.has_lost_data(site);
    // No peer would accept it at an address that its certificates lack, so their repair must succeed first.
    let lists_it = |names: &BTreeSet<Address>, host: &Holdings| {
        if view.observed.pki.is_finished {
            host.leaves.age == Age::Fresh
        } else {
            names.contains(&site.node.peer_address)
        }
    };
    let has_keys = || site.host.is_ok_and(|host| host.keys.iter().any(|names| lists_it(names, host)));
    is_settled && has_keys() && (!view.is_up_to_date(state, site) || is_moving(view, site))
}

/// A working member tries new settings on its old life even if it is to be rebuilt, since only a reload can be undone.
pub fn needs_reload(view: &View, state: &State, site: &Site) -> bool {
    is_outdated(view, state, site)
        && (why_rebuild(view, state, site).is_none() || (view.serves(site) && !is_moving(view, site)))
}

pub fn is_moving(view: &View, site: &Site) -> bool {
    site.voter().is_some_and(|member| member.peer_urls != [view.peer_url(site)])
}

/// Whether the members are just the file's, all healthy and alike.
pub fn is_settled(view: &View, state: &State) -> bool {
    let is_ready = |site: &Site| {
        site.holds_member()
            && view.serves(site)
            && site.host.is_ok_and(|host| host.containers.keys().eq([&Slot::Current]))
            && view.is_up_to_date(state, site)
    };
    view.leavers().next().is_none() && view.sites.in_file().all(is_ready)
}
