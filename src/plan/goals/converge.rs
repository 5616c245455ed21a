//! Makes the cluster match the file. Each rule breaks with the next stage or lets the next rule speak.

use std::collections::BTreeSet;

use super::{admit, adopt, conditions, defrag, found, hop, join, put_back, restore, switch};
use crate::model::{Address, Age, Code, Holdings, Member, Record, Slot, State, Trouble};
use crate::plan::inventory::{self, Urgency};
use crate::plan::tasks::{clear, delete_containers};
use crate::plan::verdict::verdict;
use crate::plan::view::{Site, View};
use crate::plan::{
    Action, Flow, HostStep, MemberStep, Task, Work, certs, definition, gate, guards, mend, mounts, other_eras,
    raft_snapshot, room, run, schedule, settle, stop,
};

pub fn plan(view: &View) -> Flow {
    if view.history.saved_for(Action::Fill).is_some() {
        return hop::by_restore(view, restore::plan);
    }
    guards::check(view)?;
    guards::not_removing(view)?;
    guards::no_unknown_restore(view)?;
    certs::prepare(view)?;
    if let Some(state) = view.state() {
        switch::finish(view, state)?;
        put_back::discard(view, state)?;
        switch::end_if_undone(view, state)?;
    }
    let state = found::plan(view)?;
    match_the_file(view, state)?;
    certs::end_phase(view)
}

/// Brings a cluster that has been founded or restored in line with the file.
pub fn match_the_file(view: &View, state: &State) -> Flow {
    switch::latecomers(view, state)?;
    view.sync_state(state)?;
    adopt::move_in(view, state)?;
    settle::settle(view, state)?;
    join::undo(view)?;
    mend::mend(view, state)?;
    other_eras::stop_and_save(view, state)?;
    tidy(view)?;
    view.end_if_halted()?;
    mounts::check(view, state)?;
    mend::require_quorum(view)?;

    check_first(view, state)?;
    // A host that is cleared can no longer show which certificates it had.
    inventory::update(view, Urgency::Revocations)?;
    certs::renew(view)?;
    definition::prepare(view)?;
    clear_the_unlisted(view)?;
    move_the_only_voter(view, state)?;
    // If the last old member left first, the cluster's version would rise under the others.
    if view.course.is_going_back {
        reload(view, state, &mut Vec::new())?;
    }
    let mut blocked = Vec::new();
    join::advance(view, state, &mut blocked)?;
    remove_the_dead(view, state, &mut blocked)?;
    join::add(view, state, &mut blocked)?;
    remove_the_living(view, &mut blocked)?;
    reload(view, state, &mut blocked)?;
    rebuild(view, state, &mut blocked)?;
    inventory::update(view, Urgency::Everything)?;
    schedule::install(view)?;
    defrag::disarm_if_there_is_room(view, state)?;
    // A restore that ends in an error is run again, and must not then start afresh.
    if view.goal.work == Work::Converge {
        switch::close(view, state)?;
    }
    blocked.extend(lost_before_clearing(view).chain(definition::blocked(view)));
    blocked.extend(view.sites.iter().filter_map(|site| schedule::unmoved(view, site)));
    hop::advance(view, state, &mut blocked)?;
    verdict(view, view.sites.in_file(), blocked)?;
    switch::close(view, state)
}

fn lost_before_clearing<'a>(view: &'a View) -> impl Iterator<Item = Trouble> + 'a {
    let removed = view.sites.iter().filter(|site| !site.in_file && site.member.is_none());
    removed.filter(|site| view.observed.lost.contains(&site.id)).map(|site| {
        Trouble::new(Code::Unreachable, format!("{} has left the cluster, but isn't cleared yet", site.name()))
            .because([view.ailment(site)])
            .hint("run the command again; it clears the host, or gives it up if it is still unreachable")
    })
}

/// Why a voter of the file must be taken out and joined again, if it must.
fn why_rebuild(view: &View, state: &State, site: &Site) -> Option<&'static str> {
    let member = site.voter().filter(|_| site.in_file)?;
    let has_rejoined = view.history.on(&site.id).any(|event| matches!(event.action, Action::Join | Action::Found));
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

fn is_outdated(view: &View, state: &State, site: &Site) -> bool {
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
fn needs_reload(view: &View, state: &State, site: &Site) -> bool {
    is_outdated(view, state, site)
        && (why_rebuild(view, state, site).is_none() || (view.serves(site) && !is_moving(view, site)))
}

fn is_moving(view: &View, site: &Site) -> bool {
    site.voter().is_some_and(|member| member.peer_urls != [view.peer_url(site)])
}

/// A lone voter serves even when its peer URL leads nowhere, but then no other member could join it.
fn move_the_only_voter(view: &View, state: &State) -> Flow {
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
        Some(Task::on(site, Action::Readdress, format!("it listens on port {port}")).then(step))
    }))
}

/// Finds whatever would stop the run half-way before its first change of membership or settings.
fn check_first(view: &View, state: &State) -> Flow {
    let newcomers = view.sites.in_file().filter(|site| {
        let is_learning = site.member.is_some_and(|member| member.is_learner) && site.host.is_ok();
        site.member.is_none() || is_learning || why_rebuild(view, state, site).is_some()
    });
    let movers = view.sites.in_file().filter(|site| site.host.is_ok() && is_moving(view, site));
    let movers = movers.filter(|site| view.serves(site) && why_rebuild(view, state, site).is_none());
    admit::hosts(view, newcomers.clone().chain(movers))?;
    refuse_to_rebuild_the_only_voter(view, state)?;
    // A learner that has its data has written most of what it will.
    let is_filled =
        |site: &Site| site.member.is_some_and(|it| it.is_learner) && site.holds_member() && view.has_data(site);
    room::for_members(view, newcomers.clone().filter(|site| !is_filled(site)))?;
    admit::quota(view, view.sites.in_file().filter(|site| is_outdated(view, state, site)))?;
    if newcomers.clone().next().is_some() {
        admit::learners(view, newcomers.clone())?;
    }
    conditions::check(view)?;
    admit::removals(view)?;
    // Even an unchanged tag may have left the host, or may now name another version.
    let outdated = view.sites.in_file().filter(|site| needs_reload(view, state, site));
    view.fetch_image(newcomers.chain(outdated))?;
    schedule::check(view)
}

/// No other member could hold its data meanwhile, so a reload that comes first would restart it for nothing.
fn refuse_to_rebuild_the_only_voter(view: &View, state: &State) -> Flow {
    let is_alone = view.spec.nodes.len() == 1 && view.observed.voters().count() == 1;
    let mut due = view.sites.in_file().filter(|site| is_alone && view.serves(site));
    let Some((site, reason)) = due.find_map(|site| Some((site, why_rebuild(view, state, site)?))) else {
        return Flow::Continue(());
    };
    let trouble = gate::Blocked::OnlyVoter.explain(view, "rebuild", site.name());
    stop(trouble.cause(format!("it must be removed first: {reason}")).hint(
        "or stop its clients, run `quorate snapshot save`, and then `quorate snapshot restore` with that snapshot",
    ))
}

/// Once a member is a healthy voter, its host can forget the founding and the lives before this one.
fn tidy(view: &View) -> Flow {
    let sites = view.sites.reached().filter(|(site, _)| {
        site.holds_member() && view.serves(site) && !view.history.has_failed(Some(&site.id), Action::Tidy)
    });
    run(sites.filter_map(|(site, host)| {
        // A folder whose disk isn't mounted stays in the record, to be emptied once it is.
        let away = mounts::former_away(host);
        let is_due =
            |record: &&Record| record.intent.is_some() || record.former.iter().any(|it| !away.contains_key(it));
        let record = host.record.as_ref().filter(is_due)?;
        let tidied = Record { former: away.into_keys().collect(), intent: None, ..record.clone() };
        let task = Task::on(site, Action::Tidy, "it is a healthy voter");
        Some(
            task.doing(record.former.iter().cloned().map(HostStep::EmptyFolder))
                .doing([HostStep::WriteRecord(Box::new(tidied))]),
        )
    }))
}

/// A host that stays in the file keeps its old data until its next life is healthy.
fn clear_the_unlisted(view: &View) -> Flow {
    let stale = view
        .sites
        .reached()
        .filter(|(site, _)| view.is_stale(site) && !view.history.has_failed(Some(&site.id), Action::Clear));
    run(stale.filter_map(|(site, host)| {
        if !site.in_file {
            let step = HostStep::MoveSnapshots(view.spec.backup.host_folder.clone());
            let task = clear(view, site, host, "delete its container, keys and data");
            return Some(schedule::with_snapshots(task, host, step));
        }
        let task = Task::on(site, Action::Clear, "delete the removed member's container");
        (!host.containers.is_empty()).then(|| task.doing(delete_containers(host)))
    }))
}

/// A dead voter goes before any other joins: it adds to the quorum's size and nothing to its strength.
fn remove_the_dead(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let dropped = format!("no longer in {}", view.goal.file);
    let leavers = view.leavers().map(|member| (member, dropped.as_str()));
    let rebuilt = view.sites.in_file().filter_map(|site| site.member.zip(why_rebuild(view, state, site)));
    for (member, reason) in leavers.chain(rebuilt).filter(|(member, _)| !view.observed.serves(member.id)) {
        match gate::may_remove(view, member) {
            Ok(()) => return run(view.remove_member(member, Action::Remove, reason)),
            Err(why) => blocked.push(why.explain(view, "remove", &view.sites.name_of(member))),
        }
    }
    Flow::Continue(())
}

fn is_leader(view: &View, member: &Member) -> bool {
    view.observed.leader() == Some(member.id)
}

fn all_have_joined(view: &View) -> bool {
    view.sites.in_file().all(|site| site.voter().is_some())
}

/// A healthy voter goes only after all that join have their votes, so the margin never dips.
fn remove_the_living(view: &View, blocked: &mut Vec<Trouble>) -> Flow {
    let living = view.leavers().filter(|member| view.observed.serves(member.id) && all_have_joined(view));
    let Some(member) = living.min_by_key(|member| is_leader(view, member)) else { return Flow::Continue(()) };
    if let Err(why) = gate::may_remove(view, member) {
        blocked.push(why.explain(view, "remove", &view.sites.name_of(member)));
        return Flow::Continue(());
    }
    view.hand_over(member, |_| ())?;
    run(view.remove_member(member, Action::Remove, &format!("no longer in {}", view.goal.file)))
}

/// Followers go first, so that the leadership moves once. A member that is down goes when no other can.
pub fn reload(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let mut outdated: Vec<_> = view
        .sites
        .reached()
        .filter(|(site, host)| needs_reload(view, state, site) && host.containers.keys().eq([&Slot::Current]))
        .filter_map(|(site, _)| Some((site, site.member?, site.life?)))
        .collect();
    outdated
        .sort_by_key(|(site, member, _)| (!view.serves(site), !raft_snapshot::is_taken(site), is_leader(view, member)));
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

/// Takes out one working voter that needs a new life. The rules above then join it again.
fn rebuild(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let due = view.sites.in_file().filter(|site| view.serves(site) && all_have_joined(view));
    let due = due.filter_map(|site| Some((site, site.member?, why_rebuild(view, state, site)?)));
    let Some((site, member, reason)) =
        due.min_by_key(|(site, member, _)| (!view.has_lost_data(site), is_leader(view, member)))
    else {
        return Flow::Continue(());
    };
    if let Err(why) = gate::may_rebuild(view, member) {
        blocked.push(why.explain(view, "rebuild", site.name()).cause(format!("it must be removed first: {reason}")));
        return Flow::Continue(());
    }
    view.hand_over(member, |heir| why_rebuild(view, state, heir).is_some())?;
    run(view.remove_member(member, Action::Remove, reason))
}
