//! Founds a cluster, and finishes or abandons a founding that was cut short.
//!
//! A founding is abandoned only with proof that no quorum of its founders ever ran, because only a quorum
//! can acknowledge a write.

use crate::model::{Bootstrap, ClusterId, Code, Data, Founder, Holdings, Intent, Phase, Run, State, Trouble, digest};
use crate::planner::{Flow, HostStep, Patience, Purpose, Ready, Step, Task, refuse_if_any, run, run_one, stop};
use crate::planner::view::{Site, View};
use crate::planner::gate::{quorum};
use super::tasks::{clear, founding_token, is_abandoned, known_hosts, save, wait};
use super::{admit, mounts, room, schedule};

enum BootstrapPhase<'a> {
    NoState,
    /// Each host has its founder, and this run has started none.
    Prepared(&'a State),
    /// A founding was cut short, has failed or is yet to be prepared, and it can't have taken a write.
    NeverServed(&'a State),
    /// No quorum answers, and nothing proves that there never was one.
    MayHaveServed(&'a State),
    Serving(&'a State),
}

impl<'a> BootstrapPhase<'a> {
    fn of(view: &View<'a>) -> Self {
        let Some(state) = view.state() else { return Self::NoState };
        // A host that has lost its record speaks only through its data.
        let is_founded =
            |host: &Holdings| founders(host).is_none() && (host.record.is_some() || host.data == Data::Present);
        let is_unfinished = state.phase != Phase::Running && !view.sites.reached().any(|(_, host)| is_founded(host));
        if view.observed.has_quorum() {
            Self::Serving(state)
        } else if is_unfinished && is_intact(view, state) {
            Self::Prepared(state)
        } else if is_unfinished && never_served(view, state) {
            Self::NeverServed(state)
        } else {
            Self::MayHaveServed(state)
        }
    }
}

/// Continues with the state of a cluster that has been founded, or may have been.
pub fn advance<'a>(view: &View<'a>) -> Flow<&'a State> {
    match BootstrapPhase::of(view) {
        BootstrapPhase::NoState => begin(view),
        BootstrapPhase::Prepared(state) => start(view, state).map_continue(|()| state),
        BootstrapPhase::NeverServed(state) => {
            abandon(view, state)?;
            prepare(view, state).map_continue(|()| state)
        }
        BootstrapPhase::MayHaveServed(state) => {
            refuse_lost_data(view, state)?;
            if state.phase == Phase::Preparing {
                // The repairs that follow may start founders, and then the state folder must not say that none ever ran.
                view.end_if_halted()?;
                run([save(State { phase: Phase::Starting, ..state.clone() })])?;
            }
            Flow::Continue(state)
        }
        BootstrapPhase::Serving(state) => Flow::Continue(state),
    }
}

fn founders(host: &Holdings) -> Option<&[Founder]> {
    match host.record.as_ref()?.intent.as_ref()? {
        Intent::Found { founders, .. } => Some(founders),
        Intent::Remove | Intent::Restore { .. } => None,
    }
}

fn check_hosts(view: &View) -> Flow {
    view.end_if_halted()?;
    admit::hosts(view, view.sites.in_file())?;
    room::for_members(view, view.sites.in_file())?;
    view.fetch_image(view.sites.in_file())?;
    schedule::check(view)
}

fn begin<T>(view: &View) -> Flow<T> {
    check_hosts(view)?;
    make_state(view)
}

/// Breaks with the making of a CA, and of a state that names the file's hosts.
pub fn make_state<T>(view: &View) -> Flow<T> {
    let state =
        State { hosts: known_hosts(view.sites.in_file()), ..State::new(ClusterId((view.goal.seed >> 64) as u64)) };
    let task = Task::local(Purpose::Save, "make the CA").then(Step::MakePki).then(Step::SaveState(Box::new(state)));
    run_one(task)
}

/// Makes every founder ready, and starts none: until one starts, all of this can be redone.
fn prepare(view: &View, state: &State) -> Flow {
    check_hosts(view)?;
    // A dropped host that can't be reached stays known until the operator has been told what is left there.
    let hosts = known_hosts(view.sites.iter().filter(|site| site.in_file || site.host.is_err()));
    run((hosts != state.hosts).then(|| save(State { hosts, ..state.clone() })))?;

    let token = digest(format!("{}/{}", view.goal.seed, view.memory.events().len()).as_bytes());
    let founder = |site: &Site| view.founder(site, &token);
    let founders: Vec<_> = view.sites.in_file().map(founder).collect();
    let members = founders.iter().map(Founder::entry).collect();
    let bootstrap = Bootstrap::Found { token: token.clone(), members };
    let intent = Intent::Found { token: token.clone(), founders };
    run(view.sites.in_file().map(|site| {
        let steps = view.prepare(state, site, founder(site).member_id, bootstrap.clone(), Some(intent.clone()));
        Task::on(site, Purpose::Bootstrap, format!("a new cluster, on {}", view.image)).doing(steps)
    }))
}

/// Whether the hosts hold just the founding that the file asks for, and nothing has gone wrong with it.
fn is_intact(view: &View, state: &State) -> bool {
    let ids = || view.sites.in_file().map(|site| site.life.map(|life| life.member_id));
    let is_at = |site: &Site, founder: &Founder| founder.peer_url == view.peer_url(site);
    let is_ready = |site: &Site| {
        site.host.is_ok_and(|host| {
            founders(host).is_some_and(|founders| founders.iter().map(|founder| Some(founder.member_id)).eq(ids()))
                && founders(host).is_some_and(|founders| founders.iter().any(|founder| is_at(site, founder)))
                && site.life.is_some_and(|life| *life == view.life(state, life.member_id))
                && view.is_up_to_date(state, site)
                && host.keys.is_some()
                && !is_abandoned(state, host)
                && (host.data == Data::Blank || view.observed.members.is_empty() || site.holds_member())
                && host.data != Data::Missing
                && !view.memory.has_started(&site.id)
        })
    };
    !view.memory.is_halted() && view.sites.in_file().all(is_ready)
}

fn start(view: &View, state: &State) -> Flow {
    let release = view.sites.in_file().find_map(Site::current).map(|container| container.identity.release.clone());
    let starting = State { phase: Phase::Starting, release, hosts: known_hosts(view.sites.iter()), ..state.clone() };
    run((starting != *state).then(|| save(starting)))?;
    run(view.sites.in_file().filter_map(|site| {
        let steps = [HostStep::Start, wait(site.life?.member_id, Ready::Serving, Patience::Full)];
        Some(Task::on(site, Purpose::Bootstrap, "start it with the others").doing(steps))
    }))
}

/// An unreachable or emptied host proves nothing, unless the state folder shows that no start was ever due.
fn never_served(view: &View, state: &State) -> bool {
    let hosts = || view.sites.reached().map(|(_, host)| host);
    if state.phase == Phase::Preparing && hosts().all(|host| host.data != Data::Present || is_abandoned(state, host)) {
        return true;
    }
    let is_blank = |founder: &&Founder| {
        hosts().any(|host| {
            host.data == Data::Blank && host.life.as_ref().is_some_and(|life| life.member_id == founder.member_id)
        })
    };
    let mut foundings = hosts().filter(|host| !is_abandoned(state, host)).filter_map(founders);
    // A host that was away may hold an earlier founding, which proves nothing of the one that was started.
    let started = state.hosts.first().and_then(|it| it.life.as_ref()).filter(|_| state.phase == Phase::Starting);
    foundings
        .clone()
        .any(|founders| started.is_none_or(|life| founders.iter().any(|it| it.member_id == life.member_id)))
        && foundings.all(|founders| founders.iter().filter(|it| !is_blank(it)).count() < quorum(founders.len()))
}

fn abandon(view: &View, state: &State) -> Flow {
    let occupied = || view.sites.reached().filter(|(_, host)| host.is_occupied());
    if view.memory.has_failed(None, Purpose::Save)
        || view.sites.iter().any(|site| view.memory.has_failed(Some(&site.id), Purpose::RollBack))
    {
        return view.end_if_halted();
    }
    if !view.memory.is_halted() {
        admit::hosts(view, view.sites.in_file())?;
    }
    let reason = "the founding never formed a quorum";
    // A founder that runs may be about to form one, so the proof counts only once all have stopped.
    let unheard = occupied().filter(|(site, host)| host.is_running() && view.memory.waits(&site.id).next().is_none());
    run(unheard.filter_map(|(site, _)| {
        Some(Task::on(site, Purpose::Wait, reason).doing([wait(site.life?.member_id, Ready::Serving, Patience::Short)]))
    }))?;
    let live = occupied().filter(|(_, host)| host.current().is_some_and(|container| container.run != Run::Stopped));
    run(live.map(|(site, _)| Task::on(site, Purpose::RollBack, reason).doing([HostStep::Stop])))?;
    let mut given_up = State { phase: Phase::Preparing, release: None, ..state.clone() };
    given_up.abandoned.extend(occupied().filter_map(|(_, host)| founding_token(host)).cloned());
    run((given_up != *state).then(|| save(given_up)))?;

    // Blank founders are the proof, so they go last, and stay while a host that may have run is unseen.
    let undo = |(site, host)| clear(view, site, host, Purpose::RollBack, reason);
    run(occupied().filter(|(_, host)| host.data == Data::Present).map(undo))?;
    if view.sites.in_file().any(|site| site.host.is_err()) {
        view.end_if_halted()?;
    }
    run(occupied().map(undo))
}

/// When no host has any data left, only the operator can decide that an empty cluster will do.
fn refuse_lost_data(view: &View, state: &State) -> Flow {
    let may_hold_data = |site: &Site| match site.host {
        Ok(host) => host.data == Data::Present || (host.data == Data::Blank && founders(host).is_some()),
        Err(_) => site.in_file || !view.goal.new_cluster,
    };
    if view.sites.iter().any(may_hold_data) {
        return Flow::Continue(());
    }
    mounts::check(view, state)?;
    // A database without its log may be the last copy of the data, and its log may be on a disk that isn't mounted.
    let remains = view.sites.reached().flat_map(|(site, host)| {
        host.remains.iter().map(move |dir| {
            Trouble::new(Code::DataLost, format!("{} still has files in {dir}", site.title()))
                .hint("if the rest is on a disk that isn't mounted, mount it and run `quorate up` again")
                .hint("to start over with no data, move those folders away and run `quorate up --new-cluster`")
        })
    });
    refuse_if_any(Code::DataLost, "only parts of the cluster's data are left", remains)?;
    if !view.goal.new_cluster {
        return stop(
            Trouble::new(Code::DataLost, format!("cluster {} existed, but none of its hosts has its data", view.name))
                .cause("founding it again would give its clients an empty cluster")
                .hint("if the data is on a disk that isn't mounted, mount it and run `quorate up` again")
                .hint("to get the data back from a snapshot, run `quorate snapshot restore NAME`")
                .hint("to start over with no data, run `quorate up --new-cluster`"),
        );
    }
    check_hosts(&view.on_target())?;
    let leftovers = view.sites.reached().filter(|(_, host)| host.is_occupied());
    run(leftovers.map(|(site, host)| clear(view, site, host, Purpose::Bootstrap, "the old cluster's data is gone")))?;
    let warning = view.what_is_left(state, view.sites.iter().filter(|site| site.host.is_err()));
    run([Task { warning, ..Task::local(Purpose::Save, "set the old cluster's state aside").then(Step::ForgetState) }])
}
