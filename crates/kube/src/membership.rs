//! Changes one member's place in the cluster. Each call follows a fresh observation, and only another observation confirms it.

use quorate_adapters::etcd::{CallError, Feed};
use quorate_core::model::{Code, Diagnostic, EtcdVersion, Member, MemberId};
use quorate_core::planner::pods::{Change, may, may_join_as};
use tokio::time::Instant;

use super::{Cluster, Endpoint, Observation, Run};

enum Next {
    Done,
    /// Holds what to say if the time runs out.
    Wait(Diagnostic),
    Add(String),
    Promote(MemberId),
    Lead(MemberId),
    Remove(MemberId),
}

/// Looks and acts until `decide` is content. A call that timed out may still commit, so none is taken at its word.
async fn settle(
    cluster: &mut Cluster,
    run: &Run<'_>,
    decide: impl Fn(&Observation) -> Next,
) -> Result<Observation, Diagnostic> {
    let (began, mut is_overdue) = (Instant::now(), false);
    loop {
        let why = match cluster.observe().await.and_then(Observation::with_quorum) {
            Err(diagnostic) => diagnostic,
            Ok(observation) => match decide(&observation) {
                Next::Done => return Ok(observation),
                Next::Wait(why) => why,
                change => match call(&observation, change, run).await {
                    Err(CallError::Final(diagnostic)) => return Err(diagnostic),
                    Err(CallError::Unsettled(diagnostic)) => diagnostic,
                    Ok(()) if is_overdue => Diagnostic::new(Code::Timeout, "etcd took the change, and doesn't show it"),
                    Ok(()) => {
                        is_overdue = began.elapsed() > run.timeout;
                        continue;
                    }
                },
            },
        };
        if began.elapsed() > run.timeout {
            return Err(why);
        }
        run.pause().await?;
    }
}

async fn call(observation: &Observation, change: Next, run: &Run<'_>) -> Result<(), CallError> {
    let leader = observation.observed.leader().and_then(|id| observation.client(id));
    let leader =
        leader.ok_or_else(|| CallError::Unsettled(Diagnostic::new(Code::Unreachable, "the leader doesn't answer")))?;
    run.will_change().map_err(CallError::Final)?;
    match change {
        Next::Add(peer_url) => leader.add_learner(&peer_url).await,
        Next::Promote(id) => leader.promote(id).await,
        Next::Lead(id) => leader.move_leader(id).await,
        Next::Remove(id) => leader.remove(id).await,
        Next::Done | Next::Wait(_) => Ok(()),
    }
}

/// Whether the cluster is fit to take a member that it doesn't list.
pub fn check_room(observation: &Observation, name: &str, version: EtcdVersion) -> Result<(), Diagnostic> {
    may(&observation.observed, Change::Add, name)?;
    may_join_as(&observation.observed, version)?;
    if let Some(alarm) = observation.observed.alarms().first() {
        return Err(Diagnostic::new(Code::Alarm, format!("the cluster has the alarm {alarm}"))
            .hint("remove its cause, and disarm it with etcdctl"));
    }
    Ok(())
}

pub fn check_name(observation: &Observation, name: &str, peer_url: &str) -> Result<(), Diagnostic> {
    let own = observation.at(peer_url).map(|member| member.id);
    let twin = observation.observed.members.iter().find(|member| member.name == name && Some(member.id) != own);
    twin.map_or(Ok(()), |twin| {
        let urls = twin.peer_urls.join(",");
        Err(Diagnostic::new(Code::Usage, format!("the member at {urls} is called {name} already"))
            .hint(format!("give this one another name, or run `quorate pod leave --peer-url {urls}`")))
    })
}

/// The refusal for a voter that would start again without what it has voted for.
pub fn data_lost(member: &Member) -> Diagnostic {
    let urls = member.peer_urls.join(",");
    Diagnostic::new(Code::DataLost, format!("the cluster lists {} at {urls}, and its data isn't here", member.name))
        .hint(format!("take it out with `quorate pod leave --peer-url {urls}`, and join again"))
}

/// Returns once a member with this peer URL is listed. There is one learner at a time, so it waits for another's turn.
pub async fn add(cluster: &mut Cluster, name: &str, peer_url: &str, run: &Run<'_>) -> Result<Observation, Diagnostic> {
    run.note(&format!("adding {name} as a learner"));
    let decide =
        |observation: &Observation| match observation.observed.members.iter().find(|member| member.is_learner) {
            _ if observation.at(peer_url).is_some() => Next::Done,
            Some(other) => {
                let urls = other.peer_urls.join(",");
                Next::Wait(
                    Diagnostic::new(Code::Timeout, format!("the learner at {urls} is still joining"))
                        .hint(format!("wait for it, or remove it with `quorate pod leave --peer-url {urls}`")),
                )
            }
            None => may(&observation.observed, Change::Add, name)
                .map_or_else(Next::Wait, |()| Next::Add(peer_url.to_owned())),
        };
    settle(cluster, run, decide).await
}

/// etcd wants exactly the listed peer URLs.
pub fn initial_cluster(observation: &Observation, name: &str, peer_url: &str) -> String {
    let (members, own) = (&observation.observed.members, observation.at(peer_url).map(|member| member.id));
    let others = members.iter().filter(|member| Some(member.id) != own).flat_map(|member| {
        let name = observation.observed.name_for_joiner(member, name);
        member.peer_urls.iter().map(move |url| format!("{name}={url}"))
    });
    let mut all: Vec<_> = others.chain([format!("{name}={peer_url}")]).collect();
    all.sort();
    all.join(",")
}

/// Waits until a member serves, or as a learner has applied all that the leader had when it first answered.
pub async fn await_member(
    cluster: &mut Cluster,
    id: MemberId,
    endpoints: &[Endpoint],
    run: &Run<'_>,
) -> Result<(), Diagnostic> {
    cluster.know(endpoints.iter().cloned());
    let (mut progressed, mut mark, mut applied, mut feed) = (Instant::now(), None, 0, None::<Feed>);
    loop {
        let why = match cluster.observe().await {
            Err(diagnostic) => diagnostic,
            Ok(observation) if observation.observed.serves(id) => return Ok(()),
            Ok(observation) if observation.observed.has_quorum() && observation.observed.member(id).is_none() => {
                return Err(removed());
            }
            Ok(observation) => {
                let leader = observation.observed.leader();
                if let Some(answer) = observation.observed.answers.get(&id) {
                    mark = mark.or_else(|| Some(observation.observed.answers.get(&leader?)?.commit_index));
                    if answer.is_learner && mark.is_some_and(|mark| answer.applied_index >= mark) {
                        return Ok(());
                    }
                    // Keeping up with new writes is no progress towards health.
                    let reached = answer.applied_index.min(mark.unwrap_or(0));
                    if reached > std::mem::replace(&mut applied, reached) {
                        progressed = Instant::now();
                    }
                } else if let Some(leader) = leader.and_then(|leader| observation.client(leader)) {
                    // A member that is being sent a large database is silent meanwhile.
                    let earlier = std::mem::replace(&mut feed, leader.feed(id).await);
                    if feed.zip(earlier).is_some_and(|(now, earlier)| now.is_ahead_of(earlier)) {
                        progressed = Instant::now();
                    }
                }
                let failure = endpoints.iter().find_map(|endpoint| observation.failure(endpoint));
                failure
                    .unwrap_or_else(|| Diagnostic::new(Code::Unhealthy, "it answers, and is behind or has no leader"))
            }
        };
        if progressed.elapsed() > run.timeout {
            let message = format!("the member isn't healthy, and has made no progress for {}s", run.timeout.as_secs());
            return Err(Diagnostic::new(Code::Timeout, message)
                .because([why])
                .hint("check that the kubelet runs and has the image, and read etcd's log in /var/log/pods"));
        }
        run.pause().await?;
    }
}

fn removed() -> Diagnostic {
    Diagnostic::new(Code::Etcd, "someone has removed the member from the cluster")
}

/// Gives a learner that has caught up its vote, and returns once it serves.
pub async fn promote(cluster: &mut Cluster, id: MemberId, name: &str, run: &Run<'_>) -> Result<(), Diagnostic> {
    let decide = |observation: &Observation| {
        let follows = observation.observed.answers.get(&id).is_some_and(|answer| answer.leader.is_some());
        match observation.observed.member(id) {
            None => Next::Done,
            Some(_) if observation.observed.serves(id) => Next::Done,
            Some(member) if member.is_learner && follows => {
                may(&observation.observed, Change::Promote, name).map_or_else(Next::Wait, |()| Next::Promote(id))
            }
            Some(_) => Next::Wait(Diagnostic::new(Code::Timeout, format!("{name} has stopped answering"))),
        }
    };
    settle(cluster, run, decide).await?.observed.member(id).map(drop).ok_or_else(removed)
}

/// Returns once a quorum no longer lists the member. A leader hands over first.
pub async fn remove(cluster: &mut Cluster, id: MemberId, name: &str, run: &Run<'_>) -> Result<(), Diagnostic> {
    let decide = |observation: &Observation| {
        let Some(member) = observation.observed.member(id) else { return Next::Done };
        let others = observation.observed.answers.iter().filter(|(other, answer)| **other != id && answer.serves);
        let heir =
            others.max_by_key(|(_, answer)| answer.applied_index).filter(|_| observation.observed.leader() == Some(id));
        may(&observation.observed, Change::Remove(member), name)
            .map_or_else(Next::Wait, |()| heir.map_or(Next::Remove(id), |(heir, _)| Next::Lead(*heir)))
    };
    settle(cluster, run, decide).await.map(drop)
}

/// Takes out the member at a peer URL unless it is a voter, and says whether one is still listed.
pub async fn remove_learner(cluster: &mut Cluster, peer_url: &str, run: &Run<'_>) -> Result<bool, Diagnostic> {
    let learner =
        |observation: &Observation| observation.at(peer_url).filter(|member| member.is_learner).map(|member| member.id);
    let observation = settle(cluster, run, |observation| learner(observation).map_or(Next::Done, Next::Remove)).await?;
    Ok(observation.at(peer_url).is_some())
}
