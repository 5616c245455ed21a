//! Replaces the cluster's data with a snapshot's: one that the operator names, the best that a recovery finds, or one of
//! all the data for a downgrade.
//!
//! New folders are filled beside the old ones, the old members are stopped, and one save of the state commits the
//! restore. Before that save, all that was made can be thrown away, so a run that was cut short starts over. From it
//! on, `switch` takes over, in this run or in any later one.

use std::collections::BTreeSet;

use super::{absent, admit, converge, found, put_back, recover, snapshot_owner, switch};
use crate::model::{
    Code, Eras, EtcdVersion, Filling, Holdings, Intent, KnownHost, Life, Phase, Record, Release, Slot, Source, State,
    Switch, Trouble, digest,
};
use crate::plan::tasks::{known_hosts, save, stop_for_good};
use crate::plan::view::{Site, View};
use crate::plan::{
    Action, Decision, Flow, HostStep, Question, Step, Task, Work, gate, guards, mounts, other_eras, room, run, salvage,
    stop,
};

/// More than clients can have written since any snapshot, so that no revision is used twice.
const BUMP: u64 = 1_000_000_000;

pub fn plan(view: &View) -> Flow {
    guards::check(view)?;
    guards::not_removing(view)?;
    let Some(state) = view.state() else { return begin(view) };
    if view.goal.work == Work::Recover {
        guards::no_unknown_restore(view)?;
    }
    crate::plan::certs::prepare(view)?;
    close_the_last_restore(view, state)?;
    switch::finish(view, state)?;
    let own_era = view.history.saved_for(Action::Fill).map(|begun| begun.eras.last);
    if own_era == Some(view.era) || (own_era.is_none() && was_cut_short_at_the_end(view, state)) {
        return match_the_file(view, state).map_break(|decision| match decision {
            Decision::Stop(trouble) => Decision::Stop(
                Trouble::new(trouble.code, "the data is restored, but the work that follows is unfinished")
                    .hint("finish it with `quorate up`: restoring again would replace what clients write from now on")
                    .because([Trouble { hints: without_reruns(&trouble.hints), ..trouble }]),
            ),
            other => other,
        });
    }
    let Some(era) = own_era else {
        put_back::discard(view, state)?;
        if switch::was_undone(view) {
            put_back::old_members(view)?;
        }
        return begin(view);
    };

    let trouble = if switch::was_committed(view) && !view.history.is_halted() {
        switch::never_formed(view)
    } else {
        match prepare(&founding(view), state, era) {
            Flow::Break(Decision::Stop(trouble)) => trouble,
            flow => return flow,
        }
    };
    put_back::discard(view, state)?;
    put_back::old_members(view)?;
    stop(put_back::report(view, trouble))
}

fn without_reruns(hints: &[String]) -> Vec<String> {
    hints.iter().map(|hint| hint.replace("run the command again", "run `quorate up`")).collect()
}

/// An earlier restore whose members serve already may have taken writes, so finishing it wouldn't give the snapshot's
/// data. Breaks until it counts as over, and this run restores anew.
fn close_the_last_restore(view: &View, state: &State) -> Flow {
    let has_started_them = view.history.events().iter().any(|it| matches!(it.action, Action::Restore | Action::Fill));
    let eras = view.eras(state);
    if view.goal.work != Work::Restore || eras.source.is_none() || has_started_them || !view.observed.has_quorum() {
        return Flow::Continue(());
    }
    view.end_if_halted()?;
    run([save(State { eras: Eras { source: None, ..eras }, ..state.clone() })])
}

/// Whether an earlier run had committed this very restore, and this one has only had to finish it.
fn was_cut_short_at_the_end(view: &View, state: &State) -> bool {
    let wanted = view.goal.source.as_ref().map(|source| &source.sha256);
    let is_same = view.eras(state).source.is_some_and(|it| view.goal.work == Work::Recover || Some(&it) == wanted);
    // A run that has gone on to match the file stays with that, even while one of its changes pauses the cluster.
    let is_matching = |action| {
        use Action::{Check, Clear, Join, Lead, Readdress, Reload, Remove, Repair, Schedule, Tidy, Wait};
        matches!(action, Join | Lead | Remove | Clear | Reload | Repair | Readdress | Schedule | Check | Wait | Tidy)
    };
    let has_gone_on = view.history.events().iter().any(|event| is_matching(event.action) && !event.member.is_empty());
    (is_same && view.observed.has_quorum()) || has_gone_on || switch::was_closed(view)
}

/// A host that was left out stays out: `up` adds it once it is back.
fn match_the_file(view: &View, state: &State) -> Flow {
    let is_left_out = |site: &Site| site.host.is_err() && site.member.is_none();
    let nodes: Vec<_> = view.sites.in_file().filter(|site| !is_left_out(site)).map(|site| site.node.clone()).collect();
    let mut spec = view.spec.clone();
    if !nodes.is_empty() && view.observed.has_quorum() {
        spec.nodes = nodes;
    }
    if let Some(release) = kept(view) {
        spec.stay_on(release);
    }
    converge::match_the_file(&View::new(view.goal, &spec, view.observed, view.history), state)
}

fn founders<'v, 'a>(view: &'v View<'a>) -> impl Iterator<Item = (&'v Site<'a>, &'a Holdings)> + Clone {
    view.sites.reached().filter(|(site, _)| site.in_file)
}

/// The release that a recovery stays with, if the file asks for another minor version. Changing that is left to `up`.
fn kept<'a>(view: &View<'a>) -> Option<&'a Release> {
    let is_other = view.course.target.is_some_and(|target| Some(target.line()) != view.course.line());
    view.course.held.filter(|_| view.goal.work == Work::Recover && (is_other || view.course.pending().is_some()))
}

/// Any other new era runs the file's image at once.
fn founding<'a>(view: &View<'a>) -> View<'a> {
    kept(view).map_or_else(|| view.on_target(), |running| view.on(running))
}

/// Checks, asks, and takes the next era's number.
pub fn begin(view: &View) -> Flow {
    view.end_if_halted()?;
    let view = &founding(view);
    let is_recovery = view.goal.work == Work::Recover;
    if is_recovery {
        recover::is_due(view)?;
    }
    let sites = || founders(view).map(|(site, _)| site);
    if sites().next().is_none() {
        admit::hosts(view, view.sites.in_file())?;
    }
    keeps_the_majority(view)?;
    absent::check(view)?;
    admit::hosts(view, sites())?;
    view.state().map_or(Flow::Continue(()), |state| mounts::check(view, state))?;
    guards::all_can_be_saved(view)?;
    room::for_restore(view, sites())?;
    let mut lines = if is_recovery { recover::proposal(view)? } else { proposal(view) };
    if let Some(source) = view.goal.source.as_ref().filter(|_| view.goal.work == Work::Restore) {
        lines.extend(snapshot_owner::check(view, source)?);
    }
    view.fetch_image(sites())?;
    admit::restore_tool(view)?;
    let is_agreed = view.goal.agreed.iter().any(|question| matches!(question, Question::Rewind(_)));
    if !is_agreed && view.goal.work != Work::Downgrade {
        lines.push(format!("the members will be {}", sites().map(Site::name).collect::<Vec<_>>().join(", ")));
        let versions = view.version.zip(view.course.running).filter(|(new, old)| new.line() != old.version.line());
        lines.extend(versions.map(|(new, old)| format!("they will run etcd {new}, not {}", old.version)));
        let later = kept(view).zip(view.course.target);
        lines.extend(
            later.map(|(now, file)| format!("they stay on etcd {}; `quorate up` takes them to {file}", now.version)),
        );
        let dropped = view.sites.reached().filter(|(site, host)| !site.in_file && host.is_occupied());
        lines.extend(dropped.map(|(site, _)| format!("{} isn't in the file, and will be cleared", site.title())));
        let unfinished = view.state().and_then(|state| view.eras(state).switch);
        lines.extend(unfinished.map(|it| format!("the unfinished restore from {} can no longer be undone", it.source)));
        lines.extend(absent::lines(view));
        return Flow::Break(Decision::Ask(Question::Rewind(lines)));
    }

    let Some(state) = view.state() else { return found::make_state(view) };
    other_eras::stop_and_save(view, state)?;
    let eras = view.eras(state);
    let last = view.sites.iter().filter_map(|site| Some(site.life?.era)).fold(eras.last, u32::max).saturating_add(1);
    let mut begun = State { eras: Eras { last, source: None, switch: None, ..eras }, ..state.clone() };
    // A member that has lost its data still counts, and with no member list only the state knows its peer URL.
    let keep_known = |host: KnownHost| {
        let mut known = state.hosts.iter().filter(|known| known.life.is_some());
        match known.find(|known| known.life == host.life || (host.life.is_none() && known.node == host.node)) {
            Some(known) => {
                KnownHost { node: host.node, peer_url: host.peer_url.or(known.peer_url.clone()), ..known.clone() }
            }
            None => host,
        }
    };
    let touched = view.sites.iter().filter(|site| site.host.is_ok() || state.knows(&site.id));
    begun.hosts = known_hosts(touched).into_iter().map(keep_known).collect();
    begun.etcd_cluster_id = state.etcd_cluster_id.filter(|_| state.eras.current == view.era);
    run([Task::local(Action::Fill, "begin the restore").then(Step::SaveState(Box::new(begun)))])
}

/// Breaks with a refusal if the file leaves out most of the hosts that have the data, since they would be erased.
fn keeps_the_majority(view: &View) -> Flow {
    let dropped: Vec<_> = salvage::with_data(view).filter(|site| !site.in_file).map(Site::name).collect();
    let members = gate::known_members(view).max(salvage::with_data(view).count());
    if view.goal.allow_drop_majority || !gate::drops_majority(dropped.len(), members) {
        return Flow::Continue(());
    }
    let message = format!("{} drops {} of {members} members: {}", view.goal.file, dropped.len(), dropped.join(", "));
    stop(Trouble::new(Code::DropMajority, message).hint("if the file is right, add `--allow drop-majority`"))
}

fn proposal(view: &View) -> Vec<String> {
    let source = view.goal.source.as_ref().map(recover::describe).unwrap_or_default();
    let mut lines = vec![format!("This replaces all data of cluster {} with {source}:", view.spec.name)];
    let revision = view.observed.answers.values().map(|answer| answer.revision).max();
    lines.extend(revision.map(|revision| format!("the cluster is at revision {revision} now")));
    if revision.is_some() || view.sites.iter().any(|site| view.has_data(site)) {
        let fate = if view.goal.no_snapshot {
            "won't be saved"
        } else {
            "is saved as a snapshot, once its members have stopped"
        };
        lines.push(format!("the present data {fate}"));
    }
    lines
}

/// Everything up to the commit. A stop from here means that the restore must be taken back.
fn prepare(view: &View, state: &State, era: u32) -> Flow {
    view.end_if_halted()?;
    if view.goal.is_interrupted {
        return stop(Trouble::new(Code::Interrupted, "interrupted before the restore took effect"));
    }
    let lost = view.sites.iter().filter(|site| view.observed.lost.contains(&site.id)).map(|site| view.ailment(site));
    guards::refuse_if_any(Code::Unreachable, "a host was lost before the restore took effect", lost)?;
    // Once the old members are being brought back, there is no going forward again.
    let since_begin =
        view.history.events().iter().rev().take_while(|it| it.action != Action::Fill || it.host.is_some());
    if since_begin.clone().any(|event| event.action == Action::RollBack) {
        salvage::failure(view, since_begin).map_or(Flow::Continue(()), |cause| stop(recover::explain(view, cause)))?;
        if view.goal.work == Work::Recover {
            recover::is_due(view)?;
        }
        return stop(Trouble::new(Code::Docker, "the hosts changed while the restore was being prepared"));
    }
    let ending = (Action::Stop, "the old cluster ends");
    let stop_the_old = || stop_for_good(view.sites.iter(), ending.0, ending.1);

    let filling = if view.goal.work == Work::Recover {
        // A survivor that ran on could win a quorum back, and take writes that the copy lacks.
        recover::is_due(view)?;
        stop_the_old()?;
        fill(view, state, era, &recover::source(view)?)?
    } else if view.goal.work == Work::Downgrade {
        // With every member stopped, no client can write what the snapshot would lack.
        stop_the_old()?;
        fill(view, state, era, &recover::all_that_was_written(view)?)?
    } else {
        let Some(source) = &view.goal.source else { return stop(Trouble::new(Code::Internal, "no snapshot is named")) };
        let filling = fill(view, state, era, source)?;
        salvage::stop_and_save(view, view.sites.iter(), ending, "before-restore")?;
        filling
    };
    commit(view, state, filling)
}

/// Whether clients may have seen writes that the snapshot lacks.
fn goes_back(view: &View) -> bool {
    view.goal.work != Work::Downgrade
}

/// Breaks until each founder has its data and a container that is ready to start.
fn fill<'a>(view: &View<'a>, state: &State, era: u32, source: &Source) -> Flow<&'a Filling> {
    let done = view.history.events().iter().find_map(|event| match &event.step {
        Step::Host(_, HostStep::Fill(filling)) => Some(&**filling),
        _ => None,
    });
    if let Some(filling) = done {
        let is_ready = |host: &Holdings| host.containers.get(&Slot::Next).is_some_and(|it| it.identity.life.era == era);
        let unready = founders(view).filter(|(_, host)| !is_ready(host));
        let causes = unready.map(|(site, _)| Trouble::new(Code::Docker, "its new container is gone").at(site.title()));
        guards::refuse_if_any(Code::Docker, "something else is changing the hosts", causes)?;
        return Flow::Continue(filling);
    }

    // With an old token, the old members' ids would come back, and one that survived would pass for a peer.
    let token = digest(format!("{}/era {era}", view.goal.seed).as_bytes());
    let founder = |site: &Site| view.founder(site, &token);
    let all: Vec<_> = founders(view).map(|(site, _)| founder(site)).collect();
    let versions = founders(view).filter_map(|(_, host)| host.images.get(&view.image).copied());
    let version = versions.min().unwrap_or(EtcdVersion::DEFAULT);
    let highest = view.observed.answers.values().map(|answer| answer.revision).fold(state.eras.revision, u64::max);
    let bump = if goes_back(view) { highest.saturating_sub(source.revision) + BUMP } else { 0 };
    let tasks = founders(view).map(|(site, host)| {
        let life = Life { era, ..view.life(state, founder(site).member_id) };
        let container = view.container(state, site, &life);
        let (source, release) = (source.clone(), container.identity.release.clone());
        let filling = Filling { source, release, life, token: token.clone(), founders: all.clone(), bump };
        let on = if goes_back(view) { String::new() } else { format!(", for etcd {version}") };
        let task = Task::on(site, Action::Fill, format!("a new data folder, from {}{on}", filling.source.name));
        Task { warning: caveats(view, &filling), ..task }
            .doing(make_room(view, state, site, host, &filling))
            .doing([HostStep::Fill(Box::new(filling)), HostStep::Create(Slot::Next, Box::new(container))])
    });
    run(tasks)?;
    stop(Trouble::new(Code::Internal, "there is no host to fill"))
}

/// Records the new folders before they are made, and leaves the host's present member working.
fn make_room(view: &View, state: &State, site: &Site, host: &Holdings, filling: &Filling) -> Vec<HostStep> {
    let life = &filling.life;
    let mut steps: Vec<_> =
        host.containers.get(&Slot::Next).map(|_| HostStep::Delete(Slot::Next)).into_iter().collect();
    let record = match site.life {
        Some(old) => {
            let record = host.record.clone().unwrap_or_else(|| view.record(state, old));
            let keys_dir = (life.keys_dir != old.keys_dir).then(|| life.keys_dir.clone());
            let staged = record.staged.iter().cloned().chain(life.data_folders()).chain(keys_dir).collect();
            Record { staged, ..record }
        }
        None => Record {
            intent: Some(Intent::Restore { source: filling.source.name.clone(), before: None }),
            ..view.record(state, life)
        },
    };
    steps.push(HostStep::WriteRecord(Box::new(record)));
    steps.extend(site.life.is_none_or(|old| switch::shares_keys(old, life)).then(|| view.write_keys(site, life)));
    steps
}

fn caveats(view: &View, Filling { source, .. }: &Filling) -> Option<String> {
    (source.size >= admit::quota_in_force(view)).then(|| {
        format!(
            "the snapshot has {} bytes, so etcd will take no writes until quota-backend-bytes is raised",
            source.size
        )
    })
}

fn commit(view: &View, state: &State, filling: &Filling) -> Flow {
    let era = filling.life.era;
    let hosts = state.hosts.iter().map(|known| {
        let next = view.sites.reached().find(|(site, _)| site.id == known.node.access.id());
        let next = next.and_then(|(_, host)| host.containers.get(&Slot::Next)).map(|container| &container.identity);
        match next.filter(|next| next.life.era == era) {
            Some(next) => {
                KnownHost { life: Some(next.life.clone()), peer_url: Some(next.peer_url.clone()), ..known.clone() }
            }
            None => known.clone(),
        }
    });
    let switch =
        Switch { source: filling.source.name.clone(), founders: filling.founders.clone(), before: state.clone() };
    let eras = Eras {
        current: era,
        last: era,
        revision: state.eras.revision.max(filling.source.revision.saturating_add(filling.bump)),
        source: Some(filling.source.sha256.clone()),
        undone: BTreeSet::new(),
        saved: other_eras::reached_members(view).collect(),
        former_members: snapshot_owner::known_members(view),
        switch: Some(Box::new(switch)),
    };
    let release = Some(filling.release.clone());
    let committed =
        State { phase: Phase::Running, etcd_cluster_id: None, release, hosts: hosts.collect(), eras, ..state.clone() };
    let warning = absent::lines(view).into_iter().reduce(|all, line| format!("{all}\n{line}"));
    run([Task {
        warning,
        ..Task::local(Action::Stop, "commit the restore").then(Step::SaveState(Box::new(committed)))
    }])
}
