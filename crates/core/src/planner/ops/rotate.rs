//! Replaces the leaves, or the CA.
//!
//! The state folder records which CAs members should trust. Each phase of the CA's rotation changes that record, and the
//! usual rules then restart each member that trusts a different set.

use crate::model::{Age, CaPhase, Code, Diagnostic, Phase, Release, State};
use crate::planner::rules::guards::{self, Overrides};
use crate::planner::rules::inventory::{self, Urgency};
use crate::planner::rules::{certs, converge, running, verdict};
use crate::planner::view::{NodeView, View};
use crate::planner::{Flow, PkiStep, Rotation, Step, stop};

enum RotatePhase<'a> {
    NoCluster,
    /// No member takes a new connection, for the reason that this heading gives.
    Expired(&'static str),
    /// The members are yet to get what the present phase of the CA's rotation asks for.
    Rolling(&'a State),
    /// No rotation of the CA is under way, or it waits for the clients.
    Paused(&'a State),
}

impl<'a> RotatePhase<'a> {
    fn of(view: &View<'a>, wish: Rotation) -> Self {
        let pki = &view.observed.pki;
        let cant_be_renewed = wish == Rotation::Begin && pki.is_finished && pki.admin == Age::Expired && !pki.has_news;
        match view.state() {
            Some(_) if pki.has_expired => Self::Expired("The CA has expired, so it can't be replaced step by step:"),
            Some(_) if cant_be_renewed => Self::Expired(
                "The certificates have expired and Quorate lacks their CA's key, so it can't be replaced step by step:",
            ),
            None | Some(State { phase: Phase::Preparing, .. }) => Self::NoCluster,
            Some(state) if pki.phase.is_some_and(|phase| !phase.is_pause()) => Self::Rolling(state),
            Some(state) => Self::Paused(state),
        }
    }
}

pub fn plan(view: &View, wish: Rotation) -> Flow {
    guards::preamble(view, Overrides::Nothing)?;
    abort(view, wish)?;
    match RotatePhase::of(view, wish) {
        RotatePhase::NoCluster => {
            stop(Diagnostic::new(Code::NoCluster, "there is no cluster").hint("run `quorate up` to found one"))
        }
        RotatePhase::Expired(heading) => replace_expired_ca(view, heading),
        RotatePhase::Rolling(state) => {
            prepare(view, state, wish)?;
            converge::cluster(view)
        }
        RotatePhase::Paused(state) => {
            prepare(view, state, wish)?;
            running::members(view, state)?;
            go_on(view, state, wish)
        }
    }
}

/// Breaks until a rotation that is to be given up leads back to the first CA. The usual phases then take it there.
fn abort(view: &View, wish: Rotation) -> Flow {
    let pki = &view.observed.pki;
    let refuse = |message: &str, hint: &str| stop(Diagnostic::new(Code::CantAbort, message).hint(hint));
    let finish = "finish it with `quorate cert rotate --continue drop`";
    match (wish, view.state().zip(pki.phase)) {
        (Rotation::Abort, Some((state, phase))) if !pki.is_aborted => {
            view.end_if_halted()?;
            guards::not_restoring(view, state)?;
            if phase == CaPhase::Dropping {
                return refuse("the rotation's last step has begun, so it can't be given up", finish);
            } else if !pki.can_abort {
                return refuse("the old CA has expired or Quorate lacks its key, so there is no way back", finish);
            }
            // Another copy of the state folder may have gone further than this one.
            let has_new_leaves = view.nodes.reached().any(|(_, it)| it.keys.is_some() && !it.leaves.are_of_old_ca);
            let is_unused = phase == CaPhase::Trusting && !has_new_leaves;
            let next = if is_unused { CaPhase::Dropping } else { CaPhase::Reissuing };
            certs::take(PkiStep::Abort(next), "the rotation is given up")
        }
        (Rotation::Abort, _) if pki.has_expired => stop(Diagnostic::ca_expired()),
        (Rotation::Begin | Rotation::Reissue | Rotation::Drop, _) if pki.is_aborted && !pki.has_expired => {
            let diagnostic = Diagnostic::new(Code::Unsettled, "the CA's rotation was given up, and isn't undone yet");
            stop(diagnostic.hint("run `quorate cert rotate --abort` to finish that"))
        }
        _ => Flow::Continue(()),
    }
}

/// New leaves need no quorum, and may be what brings one back.
fn prepare(view: &View, state: &State, wish: Rotation) -> Flow {
    guards::not_restoring(view, state)?;
    certs::prepare(view)?;
    if wish == Rotation::Leaves && !view.memory.is_interrupted {
        certs::renew_all(view)?;
    }
    Flow::Continue(())
}

/// Enters the next phase of the CA's rotation, if the operator has asked for it.
fn go_on(view: &View, state: &State, wish: Rotation) -> Flow {
    if wish == Rotation::Leaves {
        certs::renew_all(view)?;
    }
    certs::renew(view)?;
    if let Some((phase, reason)) = next_phase(view, wish) {
        spare_the_clients(view, wish)?;
        require_settled(view, state)?;
        if let Some(Release { version, .. }) = view.upgrade_path.oldest.filter(|it| !it.version.rereads_leaves()) {
            let message = format!("etcd {version} reads its leaves only when it starts, so its CA can't be rotated");
            return stop(Diagnostic::new(Code::Version, message).hint("upgrade etcd first"));
        }
        certs::take(PkiStep::Enter(phase), reason)?;
    }
    inventory::update(view, Urgency::Everything)?;
    verdict::of_voters(view)
}

/// A wish names the last step that the operator allows, so running a command twice never goes further than once.
fn next_phase(view: &View, wish: Rotation) -> Option<(CaPhase, &'static str)> {
    let has_finished = view.memory.has_tried_step(&Step::Pki(PkiStep::Finish));
    match (view.observed.pki.phase, wish) {
        (None, Rotation::Begin) if !has_finished => Some((CaPhase::Trusting, "members are to trust a new CA too")),
        (Some(CaPhase::Trusted), Rotation::Reissue | Rotation::Drop) => {
            Some((CaPhase::Reissuing, "the new CA signs from now on"))
        }
        (Some(CaPhase::Reissued), Rotation::Drop) => Some((CaPhase::Dropping, "members are to drop the old CA")),
        (Some(CaPhase::Reissued), Rotation::Abort) => Some((CaPhase::Dropping, "members are to drop the new CA")),
        _ => None,
    }
}

/// Breaks with a refusal, before either of the steps that end a rotation, while it would lock a listed client out.
fn spare_the_clients(view: &View, wish: Rotation) -> Flow {
    let clients = &view.observed.pki.clients_of_old_ca;
    if !matches!(wish, Rotation::Drop | Rotation::Abort) || clients.is_empty() {
        return Flow::Continue(());
    }
    let which = if wish == Rotation::Abort { "new" } else { "old" };
    let message = format!("dropping the {which} CA would lock out these clients: {}", clients.join(", "));
    stop(
        Diagnostic::new(Code::OldClients, message)
            .hint("give each a new certificate, from `quorate cert issue NAME --out DIR` or the `export` that made it")
            .hint("for one that is out of use, run `quorate cert forget NAME`"),
    )
}

/// A phase reloads members with the file's settings, so it must have no other change to carry along.
fn require_settled(view: &View, state: &State) -> Flow {
    let differs = |node: &&NodeView| {
        node.member.is_some_and(|member| {
            !view.is_up_to_date(state, node)
                || member.peer_urls != [view.peer_url(node)]
                || !view.has_right_instance(state, node, member.id)
        })
    };
    let differing = view.nodes.in_file().filter(|node| node.host.is_ok() && view.serves(node)).filter(differs);
    let differing = differing
        .map(|node| Diagnostic::new(Code::Unsettled, format!("it isn't as {} asks", view.goal.file)).at(node.title()));
    let message = format!("the CA's rotation needs every member to be healthy, and as {} asks", view.goal.file);
    let diagnostic = Diagnostic::new(Code::Unsettled, message).because(certs::laggards(view)).because(differing);
    let version = view.upgrade_path.pending().map(|version| format!("the members don't run etcd {version} yet"));
    let diagnostic = view.with_alarms(version.into_iter().fold(diagnostic, Diagnostic::cause));
    if diagnostic.causes.is_empty() { Flow::Continue(()) } else { stop(diagnostic.hint("run `quorate up` first")) }
}

/// Under an expired CA no member takes a new connection, so one that restarts can't rejoin the rest: all restart together.
/// So too when finished certificates have expired, and there is no key to renew them.
fn replace_expired_ca(view: &View, heading: &str) -> Flow {
    view.end_if_halted()?;
    view.ask_once(|| {
        let lines = [
            heading,
            "every member restarts at once, on its own data, and connections that are still open end",
            "every client then needs the new CA and a new certificate",
        ];
        let away = view.nodes.iter().filter(|node| node.host.is_err());
        let away = away.map(|node| format!("{} can't be reached, and stays cut off until a later run", node.title()));
        let is_tried = view.state().is_some_and(|state| view.nodes.iter().any(|node| view.is_up_to_date(state, node)));
        let untried = (!is_tried).then(|| {
            format!(
                "no member runs as {} asks now, and this can't be rolled back; take untried edits out first",
                view.goal.file
            )
        });
        lines.map(str::to_owned).into_iter().chain(untried).chain(away).collect()
    })?;
    certs::take(PkiStep::ReplaceExpired, "a new CA takes the place of the expired one")
}
