//! Brings one host into the cluster: as a learner first, and with a vote only once it has caught up.

use super::tasks::{clear, delete_containers, wait};
use crate::model::{Bootstrap, Data, Diagnostic, HostStatus, KnownHost, Member, State};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, MemberStep, Patience, Purpose, Ready, Step, Task, gate, run};

const REASON: &str = "as a learner, then promote";

/// The file's nodes that have no listed member.
pub fn joiners<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = &'v NodeView<'a>> + Clone {
    view.nodes.in_file().filter(|node| node.member.is_none())
}

/// Adds the next joiner as a learner. The state folder learns of the host first, so that it is never orphaned.
pub fn add(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    let Some(node) = joiners(view).find(|node| node.host.is_ok_and(|host| host.containers.is_empty())) else {
        return Flow::Continue(());
    };
    if view.observed.members.iter().any(|member| member.is_learner) {
        return Flow::Continue(());
    }
    if let Err(why) = gate::may_add(view) {
        blocked.push(why.explain(view, "add", node.name()));
        return Flow::Continue(());
    }
    let mut task = Task::on(node, Purpose::Join, REASON);
    if !state.knows(&node.id) {
        let mut state = state.clone();
        state.hosts.push(KnownHost { node: node.spec.clone(), instance: None, peer_url: None });
        task = task.then(Step::SaveState(Box::new(state)));
    }
    run(view.call(None, MemberStep::AddLearner { peer_url: view.peer_url(node) }).map(|step| task.then(step)))
}

/// Takes the listed learner, if there is one, a step further or out again.
pub fn advance(view: &View, state: &State, blocked: &mut Vec<Diagnostic>) -> Flow {
    for learner in view.observed.members.iter().filter(|member| member.is_learner) {
        let Some(node) = view.nodes.of(learner.id).filter(|node| node.in_file) else {
            return run(view.remove_member(
                learner,
                Purpose::Remove,
                &format!("a learner that isn't in {}", view.goal.file),
            ));
        };
        let Ok(host) = node.host else { continue };
        let task = Task::on(node, Purpose::Join, REASON);
        let catch_up = wait(learner.id, Ready::CaughtUp, Patience::Full);
        let is_at_its_url = learner.peer_urls == [view.peer_url(node)];

        // An earlier run's learner may have had a log that is now gone, even if it never got as far as its name.
        let last_call = view.memory.on(&node.id).rfind(|event| matches!(event.step, Step::Member(..)));
        let is_new =
            last_call.is_some_and(|event| matches!(event.step, Step::Member(_, MemberStep::AddLearner { .. })));
        if is_new && is_at_its_url && !node.holds_member() && learner.name.is_empty() && host.containers.is_empty() {
            let steps = view.prepare(state, node, learner.id, bootstrap(view, node, learner), None);
            return run([task.doing(steps).doing([HostStep::Start, catch_up])]);
        }
        if !is_at_its_url || !can_go_on(view, state, node, host) {
            return run(view.remove_member(learner, Purpose::Remove, "its join was cut short, so it starts over"));
        }
        let has_caught_up = view.memory.waits(&node.id).next().is_some_and(Result::is_ok);
        let follows = view.observed.answers.get(&learner.id).is_some_and(|answer| answer.leader.is_some());
        if !has_caught_up || !follows {
            return run([task.doing([HostStep::Start, catch_up])]);
        }
        match gate::may_promote(view.observed) {
            Ok(()) => {
                return run(view.call(Some(learner.id), MemberStep::Promote(learner.id)).map(|step| task.then(step)));
            }
            Err(why) => blocked.push(why.explain(view, "promote", node.name())),
        }
    }
    Flow::Continue(())
}

fn can_go_on(view: &View, state: &State, node: &NodeView, host: &HostStatus) -> bool {
    // Without a log, its container would have to join with the members as they were when it was made.
    host.data == Data::Present
        && node.holds_member()
        && node.instance.is_some_and(|instance| *instance == view.instance(state, instance.member_id))
        && view.is_up_to_date(state, node)
        && host.keys.is_some()
        && !node.cant_read_keys()
}

/// etcd wants exactly the listed peer URLs.
fn bootstrap(view: &View, node: &NodeView, learner: &Member) -> Bootstrap {
    let members = view.observed.members.iter().flat_map(|member| {
        let is_own = member.id == learner.id;
        let name = if is_own { node.name().to_owned() } else { view.observed.name_for_joiner(member, node.name()) };
        member.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    Bootstrap::Join { members: members.collect() }
}

/// Takes a learner whose join failed out of the list, and then off its host.
pub fn undo(view: &View) -> Flow {
    let failed = view.nodes.in_file().filter(|node| {
        view.memory.has_failed(Some(&node.id), Purpose::Join)
            && !view.memory.has_failed(Some(&node.id), Purpose::RollBack)
    });
    let reason = "its join failed";
    run(failed.filter(|_| view.observed.has_quorum()).filter_map(|node| match (node.member, node.host) {
        (Some(member), _) if member.is_learner => view.remove_member(member, Purpose::RollBack, reason),
        (None, Ok(host)) if view.is_stale(node) => {
            // Data of an earlier instance stays until a later one is healthy.
            let is_only_the_learners = host.record.as_ref().is_some_and(|record| record.former.is_empty())
                && view.memory.on(&node.id).any(|event| matches!(event.step, Step::Host(_, HostStep::MakeFolders(_))));
            let task = if is_only_the_learners {
                clear(view, node, host, Purpose::RollBack, reason)
            } else {
                Task::on(node, Purpose::RollBack, reason).doing(delete_containers(host))
            };
            (!task.steps.is_empty()).then_some(task)
        }
        _ => None,
    }))
}
