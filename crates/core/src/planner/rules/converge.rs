//! Makes the cluster match the file. Each rule breaks with the next stage or lets the next rule speak.

use super::drift::{is_moving, is_outdated, needs_reload, why_rebuild};
use super::inventory::{self, Urgency};
use super::restore::{Kind, cutover, rollback};
use super::{
    admit, adoption, alarms, bootstrap, certs, conditions, definition, join, leave, mounts, other_epochs, reload,
    repair, room, schedule, settle, tidy, upgrade, users, verdict,
};
use crate::model::{Diagnostic, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Decision, Flow, Operation, gate, stop};

/// Finishes whatever an earlier run began, founds the cluster if there is none, and makes it match the file.
pub fn cluster(view: &View) -> Flow {
    certs::prepare(view)?;
    if let Some(state) = view.state() {
        cutover::finish(view, state)?;
        rollback::discard(view, state)?;
        cutover::end_if_undone(view, state)?;
    }
    let state = bootstrap::advance(view)?;
    match_the_file(view, state)?;
    certs::end_phase(view)
}

/// The work that follows a restore. A host that the restore left out stays out, and `up` adds it once it is back.
pub fn after_restore(view: &View, state: &State, kind: Kind) -> Flow {
    let may_leave_out = view.observed.has_quorum() && view.nodes.reached().any(|(node, _)| node.in_file);
    let mut scoped = if may_leave_out { view.without_absent_newcomers() } else { view.clone() };
    if let Some(release) = kind.release_to_keep(view) {
        scoped = scoped.staying_on(release);
    }
    match_the_file(&scoped, state).map_break(|decision| {
        let Decision::Stop(diagnostic) = decision else { return decision };
        let hints = diagnostic.hints.iter().map(|hint| hint.replace("run the command again", "run `quorate up`"));
        Decision::Stop(
            Diagnostic::new(diagnostic.code, "the data is restored, but the work that follows is unfinished")
                .hint("finish it with `quorate up`: restoring again would replace what clients write from now on")
                .because([Diagnostic { hints: hints.collect(), ..diagnostic }]),
        )
    })
}

fn match_the_file(view: &View, state: &State) -> Flow {
    cutover::latecomers(view, state)?;
    view.sync_state(state)?;
    adoption::move_in(view, state)?;
    settle::settle(view, state)?;
    join::undo(view)?;
    repair::members(view, state)?;
    other_epochs::stop_and_save(view, state)?;
    tidy::members_hosts(view)?;
    view.end_if_halted()?;
    mounts::check(view, state)?;
    repair::require_quorum(view)?;

    check_first(view, state)?;
    // A host that is cleared can no longer show which certificates it had.
    inventory::update(view, Urgency::Revocations)?;
    certs::renew(view)?;
    definition::prepare(view)?;
    tidy::former_members(view)?;
    reload::move_the_only_voter(view, state)?;
    // If the last old member left first, the cluster's version would rise under the others.
    if view.upgrade_path.is_going_back {
        reload::next(view, state, &mut Vec::new())?;
    }
    let mut blocked = Vec::new();
    join::advance(view, state, &mut blocked)?;
    leave::remove_the_dead(view, state, &mut blocked)?;
    join::add(view, state, &mut blocked)?;
    leave::remove_the_living(view, &mut blocked)?;
    reload::next(view, state, &mut blocked)?;
    leave::rebuild(view, state, &mut blocked)?;
    users::converge(view, &mut blocked)?;
    inventory::update(view, Urgency::Everything)?;
    schedule::install(view)?;
    alarms::disarm_if_there_is_room(view, state)?;
    // A restore that ends in an error is run again, and must not then start afresh.
    if view.goal.operation == Operation::Converge {
        cutover::close(view, state)?;
    }
    blocked.extend(tidy::lost_before_clearing(view).chain(definition::blocked(view)));
    blocked.extend(view.nodes.iter().filter_map(|node| schedule::unmoved(view, node)));
    upgrade::advance(view, state, &mut blocked)?;
    verdict::of_file(view, blocked)?;
    cutover::close(view, state)
}

/// Finds whatever would stop the run half-way before its first change of membership or settings.
fn check_first(view: &View, state: &State) -> Flow {
    let newcomers = view.nodes.in_file().filter(|node| {
        let is_learning = node.member.is_some_and(|member| member.is_learner) && node.host.is_ok();
        node.member.is_none() || is_learning || why_rebuild(view, state, node).is_some()
    });
    let movers = view.nodes.in_file().filter(|node| node.host.is_ok() && is_moving(view, node));
    let movers = movers.filter(|node| view.serves(node) && why_rebuild(view, state, node).is_none());
    admit::hosts(view, newcomers.clone().chain(movers))?;
    refuse_to_rebuild_the_only_voter(view, state)?;
    // A learner that has its data has written most of what it will.
    let is_filled =
        |node: &NodeView| node.member.is_some_and(|it| it.is_learner) && node.holds_member() && view.has_data(node);
    room::for_members(view, newcomers.clone().filter(|node| !is_filled(node)))?;
    admit::quota(view, view.nodes.in_file().filter(|node| is_outdated(view, state, node)))?;
    if newcomers.clone().next().is_some() {
        admit::learners(view, newcomers.clone())?;
    }
    conditions::check(view)?;
    users::check(view)?;
    admit::removals(view)?;
    // Even an unchanged tag may have left the host, or may now name another version.
    let outdated = view.nodes.in_file().filter(|node| needs_reload(view, state, node));
    view.fetch_image(newcomers.chain(outdated))?;
    schedule::check(view)
}

/// No other member could hold its data meanwhile, so a reload that comes first would restart it for nothing.
fn refuse_to_rebuild_the_only_voter(view: &View, state: &State) -> Flow {
    let is_alone = view.nodes.in_file().count() == 1 && view.observed.voters().count() == 1;
    let mut due = view.nodes.in_file().filter(|node| is_alone && view.serves(node));
    let Some((node, reason)) = due.find_map(|node| Some((node, why_rebuild(view, state, node)?))) else {
        return Flow::Continue(());
    };
    let diagnostic = gate::Blocked::OnlyVoter.explain(view, "rebuild", node.name());
    stop(diagnostic.cause(format!("it must be removed first: {reason}")).hint(
        "or stop its clients, run `quorate snapshot save`, and then `quorate snapshot restore` with that snapshot",
    ))
}
