//! Brings one host into the cluster: as a learner first, and with a vote only once it has caught up.

use crate::model::{Bootstrap, Data, Holdings, KnownHost, Member, State, Trouble};
use crate::planner::{Flow, HostStep, MemberStep, Patience, Purpose, Ready, Step, Task, gate, run};
use crate::planner::view::{Site, View};
use super::tasks::{clear, delete_containers, wait};

const REASON: &str = "as a learner, then promote";

/// The file's sites that have no listed member.
pub fn joiners<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = &'v Site<'a>> + Clone {
    view.sites.in_file().filter(|site| site.member.is_none())
}

/// Adds the next joiner as a learner. The state folder learns of the host first, so that it is never orphaned.
pub fn add(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    let Some(site) = joiners(view).find(|site| site.host.is_ok_and(|host| host.containers.is_empty())) else {
        return Flow::Continue(());
    };
    if view.observed.members.iter().any(|member| member.is_learner) {
        return Flow::Continue(());
    }
    if let Err(why) = gate::may_add(view) {
        blocked.push(why.explain(view, "add", site.name()));
        return Flow::Continue(());
    }
    let mut task = Task::on(site, Purpose::Join, REASON);
    if !state.knows(&site.id) {
        let mut state = state.clone();
        state.hosts.push(KnownHost { node: site.node.clone(), life: None, peer_url: None });
        task = task.then(Step::SaveState(Box::new(state)));
    }
    run(view.call(None, MemberStep::AddLearner { peer_url: view.peer_url(site) }).map(|step| task.then(step)))
}

/// Takes the listed learner, if there is one, a step further or out again.
pub fn advance(view: &View, state: &State, blocked: &mut Vec<Trouble>) -> Flow {
    for learner in view.observed.members.iter().filter(|member| member.is_learner) {
        let Some(site) = view.sites.of(learner.id).filter(|site| site.in_file) else {
            return run(view.remove_member(
                learner,
                Purpose::Remove,
                &format!("a learner that isn't in {}", view.goal.file),
            ));
        };
        let Ok(host) = site.host else { continue };
        let task = Task::on(site, Purpose::Join, REASON);
        let catch_up = wait(learner.id, Ready::CaughtUp, Patience::Full);
        let is_at_its_url = learner.peer_urls == [view.peer_url(site)];

        // An earlier run's learner may have had a log that is now gone, even if it never got as far as its name.
        let last_call = view.memory.on(&site.id).rfind(|event| matches!(event.step, Step::Member(..)));
        let is_new =
            last_call.is_some_and(|event| matches!(event.step, Step::Member(_, MemberStep::AddLearner { .. })));
        if is_new && is_at_its_url && !site.holds_member() && learner.name.is_empty() && host.containers.is_empty() {
            let steps = view.prepare(state, site, learner.id, bootstrap(view, site, learner), None);
            return run([task.doing(steps).doing([HostStep::Start, catch_up])]);
        }
        if !is_at_its_url || !can_go_on(view, state, site, host) {
            return run(view.remove_member(learner, Purpose::Remove, "its join was cut short, so it starts over"));
        }
        let has_caught_up = view.memory.waits(&site.id).next().is_some_and(Result::is_ok);
        let follows = view.observed.answers.get(&learner.id).is_some_and(|answer| answer.leader.is_some());
        if !has_caught_up || !follows {
            return run([task.doing([HostStep::Start, catch_up])]);
        }
        match gate::may_promote(view.observed) {
            Ok(()) => {
                return run(view.call(Some(learner.id), MemberStep::Promote(learner.id)).map(|step| task.then(step)));
            }
            Err(why) => blocked.push(why.explain(view, "promote", site.name())),
        }
    }
    Flow::Continue(())
}

fn can_go_on(view: &View, state: &State, site: &Site, host: &Holdings) -> bool {
    // Without a log, its container would have to join with the members as they were when it was made.
    host.data == Data::Present
        && site.holds_member()
        && site.life.is_some_and(|life| *life == view.life(state, life.member_id))
        && view.is_up_to_date(state, site)
        && host.keys.is_some()
        && !site.cant_read_keys()
}

/// etcd wants exactly the listed peer URLs.
fn bootstrap(view: &View, site: &Site, learner: &Member) -> Bootstrap {
    let members = view.observed.members.iter().flat_map(|member| {
        let is_own = member.id == learner.id;
        let name = if is_own { site.name().to_owned() } else { view.observed.name_for_joiner(member, site.name()) };
        member.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    Bootstrap::Join { members: members.collect() }
}

/// Takes a learner whose join failed out of the list, and then off its host.
pub fn undo(view: &View) -> Flow {
    let failed = view.sites.in_file().filter(|site| {
        view.memory.has_failed(Some(&site.id), Purpose::Join)
            && !view.memory.has_failed(Some(&site.id), Purpose::RollBack)
    });
    let reason = "its join failed";
    run(failed.filter(|_| view.observed.has_quorum()).filter_map(|site| match (site.member, site.host) {
        (Some(member), _) if member.is_learner => view.remove_member(member, Purpose::RollBack, reason),
        (None, Ok(host)) if view.is_stale(site) => {
            // Data of an earlier life stays until a later one is healthy.
            let is_only_the_learners = host.record.as_ref().is_some_and(|record| record.former.is_empty())
                && view.memory.on(&site.id).any(|event| matches!(event.step, Step::Host(_, HostStep::MakeFolders(_))));
            let task = if is_only_the_learners {
                clear(view, site, host, Purpose::RollBack, reason)
            } else {
                Task::on(site, Purpose::RollBack, reason).doing(delete_containers(host))
            };
            (!task.steps.is_empty()).then_some(task)
        }
        _ => None,
    }))
}
