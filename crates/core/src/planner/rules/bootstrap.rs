//! Founds a cluster, and finishes or abandons a founding that was cut short.
//!
//! A founding is abandoned only with proof that no quorum of its founders ever ran, because only a quorum
//! can acknowledge a write.

use super::tasks::{clear, founding_token, is_abandoned, known_hosts, save, wait};
use super::{admit, mounts, room, schedule};
use crate::model::{
    Bootstrap, ClusterId, Code, Data, Diagnostic, Founder, HostStatus, Intent, Phase, Run, State, digest,
};
use crate::planner::gate::quorum;
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, HostStep, Patience, Purpose, Ready, Step, Task, refuse_if_any, run, run_one, stop};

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
            |host: &HostStatus| founders(host).is_none() && (host.record.is_some() || host.data == Data::Present);
        let is_unfinished = state.phase != Phase::Running && !view.nodes.reached().any(|(_, host)| is_founded(host));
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

fn founders(host: &HostStatus) -> Option<&[Founder]> {
    match host.record.as_ref()?.intent.as_ref()? {
        Intent::Found { founders, .. } => Some(founders),
        Intent::Remove | Intent::Restore { .. } => None,
    }
}

fn check_hosts(view: &View) -> Flow {
    view.end_if_halted()?;
    admit::hosts(view, view.nodes.in_file())?;
    room::for_members(view, view.nodes.in_file())?;
    view.fetch_image(view.nodes.in_file())?;
    schedule::check(view)
}

fn begin<T>(view: &View) -> Flow<T> {
    check_hosts(view)?;
    make_state(view)
}

/// Breaks with the making of a CA, and of a state that names the file's hosts.
pub fn make_state<T>(view: &View) -> Flow<T> {
    let state =
        State { hosts: known_hosts(view.nodes.in_file()), ..State::new(ClusterId((view.goal.seed >> 64) as u64)) };
    let task = Task::local(Purpose::Save, "make the CA").then(Step::MakePki).then(Step::SaveState(Box::new(state)));
    run_one(task)
}

/// Makes every founder ready, and starts none: until one starts, all of this can be redone.
fn prepare(view: &View, state: &State) -> Flow {
    check_hosts(view)?;
    // A dropped host that can't be reached stays known until the operator has been told what is left there.
    let hosts = known_hosts(view.nodes.iter().filter(|node| node.in_file || node.host.is_err()));
    run((hosts != state.hosts).then(|| save(State { hosts, ..state.clone() })))?;

    let token = digest(format!("{}/{}", view.goal.seed, view.memory.events().len()).as_bytes());
    let founder = |node: &NodeView| view.founder(node, &token);
    let founders: Vec<_> = view.nodes.in_file().map(founder).collect();
    let members = founders.iter().map(Founder::entry).collect();
    let bootstrap = Bootstrap::Found { token: token.clone(), members };
    let intent = Intent::Found { token: token.clone(), founders };
    run(view.nodes.in_file().map(|node| {
        let steps = view.prepare(state, node, founder(node).member_id, bootstrap.clone(), Some(intent.clone()));
        Task::on(node, Purpose::Bootstrap, format!("a new cluster, on {}", view.image)).doing(steps)
    }))
}

/// Whether the hosts hold just the founding that the file asks for, and nothing has gone wrong with it.
fn is_intact(view: &View, state: &State) -> bool {
    let ids = || view.nodes.in_file().map(|node| node.instance.map(|instance| instance.member_id));
    let is_at = |node: &NodeView, founder: &Founder| founder.peer_url == view.peer_url(node);
    let is_ready = |node: &NodeView| {
        node.host.is_ok_and(|host| {
            founders(host).is_some_and(|founders| founders.iter().map(|founder| Some(founder.member_id)).eq(ids()))
                && founders(host).is_some_and(|founders| founders.iter().any(|founder| is_at(node, founder)))
                && node.instance.is_some_and(|instance| *instance == view.instance(state, instance.member_id))
                && view.is_up_to_date(state, node)
                && host.keys.is_some()
                && !is_abandoned(state, host)
                && (host.data == Data::Blank || view.observed.members.is_empty() || node.holds_member())
                && host.data != Data::Missing
                && !view.memory.has_started(&node.id)
        })
    };
    !view.memory.is_halted() && view.nodes.in_file().all(is_ready)
}

fn start(view: &View, state: &State) -> Flow {
    let release = view.nodes.in_file().find_map(NodeView::current).map(|container| container.identity.release.clone());
    let starting = State { phase: Phase::Starting, release, hosts: known_hosts(view.nodes.iter()), ..state.clone() };
    run((starting != *state).then(|| save(starting)))?;
    run(view.nodes.in_file().filter_map(|node| {
        let steps = [HostStep::Start, wait(node.instance?.member_id, Ready::Serving, Patience::Full)];
        Some(Task::on(node, Purpose::Bootstrap, "start it with the others").doing(steps))
    }))
}

/// An unreachable or emptied host proves nothing, unless the state folder shows that no start was ever due.
fn never_served(view: &View, state: &State) -> bool {
    let hosts = || view.nodes.reached().map(|(_, host)| host);
    if state.phase == Phase::Preparing && hosts().all(|host| host.data != Data::Present || is_abandoned(state, host)) {
        return true;
    }
    let is_blank = |founder: &&Founder| {
        hosts().any(|host| {
            host.data == Data::Blank
                && host.instance.as_ref().is_some_and(|instance| instance.member_id == founder.member_id)
        })
    };
    let mut foundings = hosts().filter(|host| !is_abandoned(state, host)).filter_map(founders);
    // A host that was away may hold an earlier founding, which proves nothing of the one that was started.
    let started = state.hosts.first().and_then(|it| it.instance.as_ref()).filter(|_| state.phase == Phase::Starting);
    foundings
        .clone()
        .any(|founders| started.is_none_or(|instance| founders.iter().any(|it| it.member_id == instance.member_id)))
        && foundings.all(|founders| founders.iter().filter(|it| !is_blank(it)).count() < quorum(founders.len()))
}

fn abandon(view: &View, state: &State) -> Flow {
    let occupied = || view.nodes.reached().filter(|(_, host)| host.is_occupied());
    if view.memory.has_failed(None, Purpose::Save)
        || view.nodes.iter().any(|node| view.memory.has_failed(Some(&node.id), Purpose::RollBack))
    {
        return view.end_if_halted();
    }
    if !view.memory.is_halted() {
        admit::hosts(view, view.nodes.in_file())?;
    }
    let reason = "the founding never formed a quorum";
    // A founder that runs may be about to form one, so the proof counts only once all have stopped.
    let unheard = occupied().filter(|(node, host)| host.is_running() && view.memory.waits(&node.id).next().is_none());
    run(unheard.filter_map(|(node, _)| {
        Some(Task::on(node, Purpose::Wait, reason).doing([wait(
            node.instance?.member_id,
            Ready::Serving,
            Patience::Short,
        )]))
    }))?;
    let live = occupied().filter(|(_, host)| host.current().is_some_and(|container| container.run != Run::Stopped));
    run(live.map(|(node, _)| Task::on(node, Purpose::RollBack, reason).doing([HostStep::Stop])))?;
    let mut given_up = State { phase: Phase::Preparing, release: None, ..state.clone() };
    given_up.abandoned.extend(occupied().filter_map(|(_, host)| founding_token(host)).cloned());
    run((given_up != *state).then(|| save(given_up)))?;

    // Blank founders are the proof, so they go last, and stay while a host that may have run is unseen.
    let undo = |(node, host)| clear(view, node, host, Purpose::RollBack, reason);
    run(occupied().filter(|(_, host)| host.data == Data::Present).map(undo))?;
    if view.nodes.in_file().any(|node| node.host.is_err()) {
        view.end_if_halted()?;
    }
    run(occupied().map(undo))
}

/// When no host has any data left, only the operator can decide that an empty cluster will do.
fn refuse_lost_data(view: &View, state: &State) -> Flow {
    let may_hold_data = |node: &NodeView| match node.host {
        Ok(host) => host.data == Data::Present || (host.data == Data::Blank && founders(host).is_some()),
        Err(_) => node.in_file || !view.goal.new_cluster,
    };
    if view.nodes.iter().any(may_hold_data) {
        return Flow::Continue(());
    }
    mounts::check(view, state)?;
    // A database without its log may be the last copy of the data, and its log may be on a disk that isn't mounted.
    let remains = view.nodes.reached().flat_map(|(node, host)| {
        host.remains.iter().map(move |dir| {
            Diagnostic::new(Code::DataLost, format!("{} still has files in {dir}", node.title()))
                .hint("if the rest is on a disk that isn't mounted, mount it and run `quorate up` again")
                .hint("to start over with no data, move those folders away and run `quorate up --new-cluster`")
        })
    });
    refuse_if_any(Code::DataLost, "only parts of the cluster's data are left", remains)?;
    if !view.goal.new_cluster {
        return stop(
            Diagnostic::new(
                Code::DataLost,
                format!("cluster {} existed, but none of its hosts has its data", view.name),
            )
            .cause("founding it again would give its clients an empty cluster")
            .hint("if the data is on a disk that isn't mounted, mount it and run `quorate up` again")
            .hint("to get the data back from a snapshot, run `quorate snapshot restore NAME`")
            .hint("to start over with no data, run `quorate up --new-cluster`"),
        );
    }
    check_hosts(&view.on_target())?;
    let leftovers = view.nodes.reached().filter(|(_, host)| host.is_occupied());
    run(leftovers.map(|(node, host)| clear(view, node, host, Purpose::Bootstrap, "the old cluster's data is gone")))?;
    let warning = view.what_is_left(state, view.nodes.iter().filter(|node| node.host.is_err()));
    run([Task { warning, ..Task::local(Purpose::Save, "set the old cluster's state aside").then(Step::ForgetState) }])
}
