//! One etcd cluster of the model: its true membership, and etcd's own refusals to change it.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::auth::Store;
use crate::model::{ClusterId, EtcdVersion, Member, MemberId, Minor, Source};
use crate::planner::MemberStep;

pub struct Raft {
    pub cluster: ClusterId,
    pub token: String,
    pub epoch: u32,
    /// What it was restored from.
    pub source: Option<Source>,
    /// The clusters that it took the place of, with its first write.
    pub replaced: Vec<usize>,
    pub members: Rc<Vec<Member>>,
    pub leader: Option<MemberId>,
    /// The members that run and can talk to their peers.
    pub connected: BTreeSet<MemberId>,
    /// The members that have ever written a log.
    pub have_logged: BTreeSet<MemberId>,
    /// The members whose peer URL was changed by hand, and not by a run since.
    pub misdirected: BTreeSet<MemberId>,
    /// How many writes clients were told had succeeded.
    pub acknowledged: u64,
    /// How many of them a flag has given up unsaved.
    pub forfeited: u64,
    /// The operator has given its data up, with `remove`, `--new-cluster` or a restore.
    pub is_written_off: bool,
    /// The cluster's version, and the highest that it has had. They are 0.0 until it has a leader.
    pub minor: Minor,
    pub highest: Minor,
    /// Whether the Downgrade call holds the version down.
    pub is_lowered: bool,
    /// The cluster's version when its last snapshot was saved.
    pub saved_at: Minor,
    pub auth: Store,
    /// Whether its v2 store has keys.
    pub has_v2_keys: bool,
}

pub fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

pub fn unstarted(id: MemberId, peer_url: &str, is_learner: bool) -> Member {
    Member { id, name: String::new(), peer_urls: vec![peer_url.to_owned()], client_urls: Vec::new(), is_learner }
}

impl Raft {
    pub fn new(cluster: ClusterId, token: &str, urls: impl Iterator<Item = String>) -> Self {
        let founder = |url: String| unstarted(MemberId::of_founder(&url, token), &url, false);
        Self {
            cluster,
            token: token.to_owned(),
            epoch: 0,
            source: None,
            replaced: Vec::new(),
            members: Rc::new(urls.map(founder).collect()),
            leader: None,
            connected: BTreeSet::new(),
            have_logged: BTreeSet::new(),
            misdirected: BTreeSet::new(),
            acknowledged: 0,
            forfeited: 0,
            is_written_off: false,
            minor: (0, 0),
            highest: (0, 0),
            is_lowered: false,
            saved_at: (0, 0),
            auth: Store::default(),
            has_v2_keys: false,
        }
    }

    pub fn member(&self, id: MemberId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = MemberId> {
        self.members.iter().filter(|member| !member.is_learner).map(|member| member.id)
    }

    pub fn voting(&self) -> impl Iterator<Item = MemberId> {
        self.voters().filter(|id| self.connected.contains(id))
    }

    pub fn serves(&self, id: MemberId) -> bool {
        self.leader.is_some() && self.voting().any(|voter| voter == id)
    }

    /// Whether it holds writes that somebody still relies on.
    pub fn matters(&self) -> bool {
        self.acknowledged > 0 && !self.is_written_off
    }

    pub fn elect(&mut self) {
        let has_quorum = self.voting().count() >= majority(self.voters().count());
        let sitting = self.voting().find(|id| Some(*id) == self.leader);
        let leader = sitting.or(self.voting().next());
        self.leader = leader.filter(|_| has_quorum);
    }

    /// What a leader does now and then with the versions of the members that it reaches.
    pub fn agree_on_version(&mut self, minors: &[Minor]) {
        let Some(lowest) = minors.iter().copied().min() else { return };
        let is_due = minors.len() == self.members.len() && self.acknowledged.is_multiple_of(3);
        if is_due && self.is_lowered {
            self.is_lowered = minors.iter().any(|minor| *minor != self.minor);
        } else if is_due || self.minor == (0, 0) {
            (self.minor, self.highest) = (lowest, self.highest.max(lowest));
        }
    }

    pub fn edit(&mut self, id: MemberId, change: impl FnOnce(&mut Member)) {
        if let Some(member) = Rc::make_mut(&mut self.members).iter_mut().find(|member| member.id == id) {
            change(member);
        }
    }

    /// Why etcd would turn a call down, as it does with its strict check on.
    pub fn refusal(&self, step: &MemberStep, version: EtcdVersion) -> Option<&'static str> {
        let (voters, voting) = (self.voters().count(), self.voting().count());
        let is_taken = |url: &String| self.members.iter().any(|member| member.peer_urls.contains(url));
        let is_learner = |id: &MemberId| self.member(*id).is_some_and(|member| member.is_learner);
        Some(match step {
            _ if self.leader.is_none() => "no leader",
            MemberStep::Auth(step) => return self.auth.clone().apply(step).err(),
            MemberStep::AddLearner { peer_url } if is_taken(peer_url) => "Peer URLs already exists",
            MemberStep::AddLearner { .. } if self.members.len() > voters => "too many learner members in cluster",
            MemberStep::AddLearner { .. } => {
                let needed = if version >= EtcdVersion::new(3, 5, 30) { majority(voters + 1) } else { voters };
                return (voting < needed.min(voters)).then_some("unhealthy cluster");
            }
            MemberStep::Promote(id) if !is_learner(id) => "can only promote a learner member",
            MemberStep::Promote(id) if !self.connected.contains(id) => "the learner isn't in sync with the leader",
            MemberStep::Remove(id) | MemberStep::SetPeerUrl(id, _) if self.member(*id).is_none() => "member not found",
            MemberStep::Remove(id) if self.serves(*id) && voting - 1 < majority(voters - 1) => "unhealthy cluster",
            MemberStep::SetPeerUrl(_, url) if is_taken(url) => "Peer URLs already exists",
            MemberStep::MoveLeader(_) if version.minor() < (3, 3) => "unknown method MoveLeader",
            MemberStep::Downgrade(_) if self.is_lowered => "cluster has a downgrade job in progress",
            MemberStep::Downgrade((major, minor)) if (*major, minor + 1) != self.minor => {
                "invalid downgrade target version"
            }
            MemberStep::CancelDowngrade if !self.is_lowered => "no inflight downgrade job",
            MemberStep::MoveLeader(id) if !self.serves(*id) => "bad leader transferee",
            _ => return None,
        })
    }

    /// `fresh` is the id of a member that this adds.
    pub fn commit(&mut self, step: &MemberStep, fresh: MemberId) {
        match step {
            MemberStep::AddLearner { peer_url } => {
                Rc::make_mut(&mut self.members).push(unstarted(fresh, peer_url, true));
            }
            MemberStep::Promote(id) => self.edit(*id, |member| member.is_learner = false),
            MemberStep::Remove(id) => Rc::make_mut(&mut self.members).retain(|member| member.id != *id),
            MemberStep::SetPeerUrl(id, url) => {
                self.misdirected.remove(id);
                self.edit(*id, |member| member.peer_urls = vec![url.clone()]);
            }
            MemberStep::MoveLeader(id) => self.leader = Some(*id),
            MemberStep::Downgrade(minor) => (self.minor, self.is_lowered) = (*minor, true),
            MemberStep::CancelDowngrade => self.is_lowered = false,
            MemberStep::Auth(step) => self.auth.apply(step).unwrap(),
            MemberStep::DisarmAlarms | MemberStep::Compact(_) | MemberStep::TryWrite => {}
        }
    }
}
