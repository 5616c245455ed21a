//! Says which definition members must run, and moves a cluster to the newest when asked.
//!
//! A member that demands the peers' name refuses every peer without it, so all get their keys before the first restarts.
//! From then on that member's container makes the others out of date, and any `up` finishes the move. If the first one
//! fails and is put back, nothing is left of the move but the keys.

use super::view::{Site, Sites, View};
use super::{Action, Flow, Goal, certs};
use crate::model::{Age, Code, DEFINITION, Definition, Holdings, Observed, Phase, Slot, State, Trouble};

/// The latest that the state folder or any container has. Only a founding, or the operator's wish, goes beyond that.
pub fn wanted(goal: &Goal, observed: &Observed, sites: &Sites) -> Definition {
    let Some(state) = &observed.state else { return Definition::LATEST };
    let containers = sites.reached().flat_map(|(_, host)| host.containers.values());
    let held = containers.map(|container| container.identity.definition()).fold(state.definition(), Ord::max);
    let is_founding = matches!(state.phase, Phase::Preparing | Phase::Starting) && held.number == DEFINITION;
    let is_ready = || {
        let mut members = observed.members.iter().map(|member| sites.of(member.id));
        observed.has_quorum() && members.all(|site| site.is_some_and(|it| is_joining(it) || is_ready(observed, it)))
    };
    if is_founding || (goal.upgrade_definition && is_ready()) {
        held.max(Definition { number: DEFINITION, has_peer_name: !observed.pki.lacks_peer_name })
    } else {
        held
    }
}

/// What the state folder should remember: the definition of a container that has passed its trial.
pub fn settled(view: &View, state: &State) -> Definition {
    let hosts = view.sites.reached().filter(|(_, host)| host.containers.keys().eq([&Slot::Current]));
    hosts.filter_map(|(site, _)| Some(site.current()?.identity.definition())).fold(state.definition(), Ord::max)
}

/// Whether a host lacks a file that definition 2 needs, or has another key for tokens than the rest.
pub fn lacks_files(observed: &Observed, host: &Holdings) -> bool {
    host.leaves.lack_crl || host.key_files.token_key.as_ref() != observed.token_key()
}

fn needs_keys(observed: &Observed, host: &Holdings) -> bool {
    lacks_files(observed, host) || (host.leaves.lack_peer_name && !observed.pki.lacks_peer_name)
}

/// A learner that was just added gets its keys before its container.
fn is_joining(site: &Site) -> bool {
    site.voter().is_none() && !site.holds_member() && site.host.is_ok_and(|host| host.containers.is_empty())
}

/// An adopted container shows its old certificates, whatever the key folder has.
fn is_ready(observed: &Observed, site: &Site) -> bool {
    site.holds_member()
        && site.host.is_ok_and(|host| {
            host.keys.is_some()
                && host.leaves.age != Age::Expired
                && !needs_keys(observed, host)
                && host.containers.values().all(|container| !container.identity.is_foreign())
        })
}

/// Breaks until each member has the keys that the newest definition needs, if the operator has asked for that.
pub fn prepare(view: &View) -> Flow {
    let why = |_: &Site, host: &Holdings| {
        (view.goal.upgrade_definition && needs_keys(view.observed, host))
            .then_some("the new definition needs other keys")
    };
    super::run(certs::new_leaves(view, Action::Renew, why))
}

/// Why the move that was asked for can't begin, if it can't.
pub fn blocked(view: &View) -> Option<Trouble> {
    let reachable = Definition { number: DEFINITION, has_peer_name: !view.observed.pki.lacks_peer_name };
    if !view.goal.upgrade_definition || view.definition >= reachable {
        return None;
    }
    let unready = view.sites.iter().filter(|site| site.member.is_some() && !is_ready(view.observed, site));
    let message = format!("can't move to definition {DEFINITION}: every member must have its new keys first");
    let hint = format!("bring those members back, or drop them from {}, and run the command again", view.goal.file);
    Some(Trouble::new(Code::Unsettled, message).because(unready.map(|site| view.ailment(site))).hint(hint))
}
