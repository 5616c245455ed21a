//! All of the quorum arithmetic. No other file decides whether a voter may stop, leave or be added.

use super::view::{NodeView, View};
use crate::model::{Code, Diagnostic, EtcdVersion, HostStatus, Member, MemberId, Observed};

/// The number of voters that must agree.
pub fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

/// How many voters there are, and how many are proven to work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Margin {
    pub voters: usize,
    pub healthy: usize,
}

impl Margin {
    pub fn of(observed: &Observed) -> Self {
        let healthy = observed.voters().filter(|member| observed.serves(member.id)).count();
        Self { voters: observed.voters().count(), healthy }
    }

    /// How many more voters could fail with quorum kept.
    pub fn can_lose(self) -> usize {
        self.healthy.saturating_sub(quorum(self.voters))
    }

    /// Whether those that are proven to work are a quorum by themselves.
    pub fn has_quorum(self) -> bool {
        self.healthy >= quorum(self.voters)
    }

    pub fn is_whole(self) -> bool {
        self.healthy == self.voters
    }
}

/// Why a change must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    /// Only `left` of `voters` would work afterwards.
    Shortfall {
        left: usize,
        voters: usize,
    },
    /// No quorum shows, but the member runs and may be part of one that we can't see.
    MayBeVoting,
    /// The change needs every voter.
    VoterDown,
    OnlyVoter,
}

impl Blocked {
    pub fn explain(self, view: &View, verb: &str, member: &str) -> Diagnostic {
        let file = &view.goal.file;
        let why = match self {
            Self::Shortfall { left, voters } => {
                format!("only {left} of {voters} voters would be left, and quorum is {}", quorum(voters))
            }
            Self::MayBeVoting => "it may be part of a quorum that can't be seen from here".to_owned(),
            Self::VoterDown => "that needs every voter to be healthy".to_owned(),
            Self::OnlyVoter => "it is the only voter, so no other has the data".to_owned(),
        };
        let hint = match self {
            Self::OnlyVoter => format!("first add a second node to {file} and run `quorate up`"),
            Self::Shortfall { .. } if view.ailing_voters().is_empty() => {
                format!("a cluster needs three voters to do without one: add nodes to {file} and run `quorate up`")
            }
            _ => bring_them_back(view),
        };
        Diagnostic::new(Code::Quorum, format!("can't {verb} {member}: {why}")).because(view.ailing_voters()).hint(hint)
    }
}

pub fn bring_them_back(view: &View) -> String {
    format!("bring the members that are down back, or drop them from {} and run `quorate up`", view.goal.file)
}

/// How many voters would still work without this one.
///
/// A member that can't read its keys answers nothing, yet keeps voting over the connections it has. It is counted
/// only when no working member is at stake, since otherwise a cluster with such members could never be fixed. The
/// same goes for one that answers between two exits.
fn working_without(view: &View, id: MemberId) -> usize {
    let observed = view.observed;
    let may_vote =
        |id| observed.serves(id) || view.nodes.of(id).is_some_and(|node| node.holds_member() && node.cant_read_keys());
    let others = observed.voters().map(|member| member.id).filter(|other| *other != id);
    others.filter(|other| view.works(*other) || (!view.works(id) && may_vote(*other))).count()
}

/// Whether the container on a node may stop.
pub fn may_stop(view: &View, node: &NodeView) -> Result<(), Blocked> {
    let observed = view.observed;
    if !node.host.is_ok_and(HostStatus::is_running) {
        return Ok(());
    }
    let gave_up = view.memory.gave_up(&node.id);
    if !observed.has_quorum() {
        // A member that can't read its keys answers no wait. It may be voting with one that we can't reach.
        let all_are_seen = view.nodes.iter().all(|other| other.host.is_ok() || other.instance.is_none());
        let is_idle = if node.cant_read_keys() { all_are_seen } else { gave_up.is_some() };
        return if is_idle { Ok(()) } else { Err(Blocked::MayBeVoting) };
    }
    let Some(member) = node.voter().filter(|_| node.holds_member()) else { return Ok(()) };
    let margin = Margin::of(observed);
    let left = working_without(view, member.id);
    // One or two voters have no margin to keep: they pause, or they could never be changed.
    let pauses_anyway = margin.voters <= 2 && left + 1 == margin.voters;
    let is_dead = gave_up.is_some_and(Diagnostic::is_exit) && !observed.serves(member.id);
    if left >= quorum(margin.voters) || pauses_anyway || is_dead {
        Ok(())
    } else {
        Err(Blocked::Shortfall { left, voters: margin.voters })
    }
}

/// Whether a voter may stay stopped for as long as the operator likes. Even one or two voters must then keep their quorum.
pub fn may_drain(view: &View, member: &Member) -> Result<(), Blocked> {
    let (left, voters) = (working_without(view, member.id), Margin::of(view.observed).voters);
    if left >= quorum(voters) { Ok(()) } else { Err(Blocked::Shortfall { left, voters }) }
}

/// Whether a command that may do anything to a host may run. The last one must have left every voter at work.
pub fn may_roll(view: &View) -> Result<(), Blocked> {
    if view.observed.voters().all(|member| view.works(member.id)) { Ok(()) } else { Err(Blocked::VoterDown) }
}

/// Whether a listed member may be taken out of the cluster.
pub fn may_remove(view: &View, member: &Member) -> Result<(), Blocked> {
    if member.is_learner {
        return Ok(());
    }
    let voters = Margin::of(view.observed).voters - 1;
    let left = working_without(view, member.id);
    if voters == 0 {
        Err(Blocked::OnlyVoter)
    } else if left < quorum(voters) {
        Err(Blocked::Shortfall { left, voters })
    } else {
        Ok(())
    }
}

/// Whether a working voter may be taken out in order to join it again. It must be sure to get back in.
pub fn may_rebuild(view: &View, member: &Member) -> Result<(), Blocked> {
    may_remove(view, member)?;
    if Margin::of(view.observed).is_whole() { Ok(()) } else { Err(Blocked::VoterDown) }
}

/// Whether a working voter's peer URL can change in place. Of two voters, a move that failed would end the quorum
/// that is needed to undo it.
pub fn may_readdress(observed: &Observed) -> bool {
    observed.voters().count() != 2
}

/// Whether etcd would take a learner now.
pub fn may_add(view: &View) -> Result<(), Blocked> {
    let margin = Margin::of(view.observed);
    let is_lenient =
        view.observed.answers.values().all(|answer| answer.version.is_some_and(EtcdVersion::adds_with_a_voter_down));
    if margin.is_whole() || (is_lenient && margin.healthy >= quorum(margin.voters + 1)) {
        Ok(())
    } else {
        Err(Blocked::VoterDown)
    }
}

/// One or two voters have no margin to keep: they pause, or they could never be changed.
pub fn may_restart_pod(margin: Margin) -> Result<(), Blocked> {
    if margin.can_lose() > 0 || (margin.voters <= 2 && margin.is_whole()) {
        Ok(())
    } else {
        Err(Blocked::Shortfall { left: margin.healthy.saturating_sub(1), voters: margin.voters })
    }
}

/// Whether a caught-up learner may get a vote.
pub fn may_promote(observed: &Observed) -> Result<(), Blocked> {
    let margin = Margin::of(observed);
    let (left, voters) = (margin.healthy + 1, margin.voters + 1);
    if left >= quorum(voters) { Ok(()) } else { Err(Blocked::Shortfall { left, voters }) }
}

/// How many members the state folder knows in the cluster's epoch. One may be a learner.
pub fn known_members(view: &View) -> usize {
    let instances = view.state().into_iter().flat_map(|state| &state.hosts).filter_map(|known| known.instance.as_ref());
    instances.filter(|instance| instance.epoch == view.epoch).count()
}

/// Whether this many members might be a quorum. With none to vouch for the member list, the smaller count holds.
pub fn might_be_quorum(view: &View, members: usize) -> bool {
    let listed = Some(view.observed.voters().count()).filter(|voters| *voters > 0);
    members >= quorum(known_members(view).saturating_sub(1).min(listed.unwrap_or(usize::MAX)))
}

/// Whether the file drops more than half of the voters.
pub fn drops_majority(dropped: usize, voters: usize) -> bool {
    dropped >= quorum(voters)
}
