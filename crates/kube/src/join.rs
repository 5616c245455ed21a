//! Brings this node's member into a cluster: as a learner first, and with a vote only once it has caught up.

use quorate_core::model::{Code, Diagnostic, EtcdClusterId, MemberId};
use tokio::time::Instant;

use super::certificates::{self, Certificates};
use super::data::Data;
use super::draft::Start;
use super::init::prepare;
use super::membership::{self, check_name, check_room, data_lost, initial_cluster};
use super::{Cluster, Done, Draft, Endpoint, Manifest, ManifestFile, Observation, Outcome, Run};

/// How far an earlier run got.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Nothing is listed that can go on, though a learner's remains may be here or in the list.
    Outside,
    Listed,
    Voter(MemberId),
}

struct Join<'a> {
    draft: &'a Draft,
    /// The Pod, but for the member list.
    pod: &'a Manifest,
    file: &'a ManifestFile,
    data: Data,
    cluster: Cluster,
    cluster_id: EtcdClusterId,
    run: &'a Run<'a>,
}

/// With no endpoints, a dry run lists this member alone.
pub async fn join(
    draft: &Draft,
    file: &mut ManifestFile,
    endpoints: Vec<Endpoint>,
    run: &Run<'_>,
) -> Result<Done, Diagnostic> {
    let alone = draft.manifest(Start::Alone, run)?;
    let (name, peer_url) = (alone.name(), alone.peer_url());
    let pod = draft.manifest(Start::Joining(&format!("{name}={peer_url}")), run)?;
    if !pod.is_of_a_joiner() || peer_url.contains(',') {
        return Err(Diagnostic::new(Code::BadFile, "a joiner needs `initial-cluster-state=existing` and one peer URL")
            .hint("remove the extra argument or patch that says otherwise"));
    }
    if run.is_dry && endpoints.is_empty() {
        run.warn("with no --endpoints or --kubeconfig, `initial-cluster` lacks the other members");
        return Ok(Done::of(Outcome::Joined, None, pod));
    }
    let mut certificates = Certificates::open(&draft.settings.cert_dir, certificates::Cluster::Existing)?;
    certificates.complete(&draft.settings, &pod)?;
    file.current.as_ref().map_or(Ok(()), |current| pod.check_follows(current))?;

    let mut cluster = Cluster::new(endpoints, certificates.credentials()?);
    let observation = cluster.observe().await?.with_quorum()?;
    let stage = stage(&observation, draft, &pod, file)?;
    let listed = draft.manifest(Start::Joining(&initial_cluster(&observation, &name, &peer_url)), run)?;
    if run.is_dry {
        return Ok(Done::of(Outcome::Joined, None, listed));
    }
    let data = pod.data()?;
    if let (Stage::Voter(id), Some(current)) = (stage, &file.current) {
        membership::await_member(&mut cluster, id, &current.endpoints(), run).await?;
        data.unmark()?;
        return Ok(Done::of(Outcome::Unchanged, Some(id), current.clone()));
    }

    prepare(draft, &pod, &mut certificates, file, run)?;
    let mut join = Join { draft, pod: &pod, file, data, cluster, cluster_id: observation.id, run };
    match Box::pin(join.advance(stage)).await {
        Ok((id, manifest)) => Ok(Done::of(Outcome::Joined, Some(id), manifest)),
        Err(diagnostic) => Err(join.undo(diagnostic).await),
    }
}

/// Refuses whatever would put a voter, or data that isn't a learner's, at risk.
fn stage(observation: &Observation, draft: &Draft, pod: &Manifest, file: &ManifestFile) -> Result<Stage, Diagnostic> {
    let (data, listed) = (pod.data()?, observation.at(&pod.peer_url()));
    check_name(observation, &pod.name(), &pod.peer_url())?;
    let own = file.current.as_ref().and_then(|current| observation.at(&current.peer_url()));
    if let Some(own) = own.filter(|own| Some(*own) != listed) {
        let message = format!("this node has a member already, at {}", own.peer_urls.join(","));
        return Err(
            Diagnostic::new(Code::HostsNotReady, message).hint("check the address, or run `quorate pod leave` first")
        );
    }
    let started = listed.filter(|member| !member.name.is_empty());
    match (started, data.has_log()?) {
        (Some(member), true) => return Ok(if member.is_learner { Stage::Listed } else { Stage::Voter(member.id) }),
        (Some(member), false) if !member.is_learner => return Err(data_lost(member)),
        _ => {}
    }
    if data.holds_anything()? && !data.is_marked(observation.id)? {
        let message = format!("{} holds the data of a member that this cluster doesn't list", data.folder.display());
        return Err(Diagnostic::new(Code::HostsNotReady, message)
            .hint("check the endpoints; if the member has left, move that data away"));
    }
    if file.current.is_none() && !data.is_marked(observation.id)? {
        pod.check_ports()?;
    }
    if listed.is_some() && started.is_none() {
        return Ok(Stage::Listed);
    }
    pod.check_quota(observation.observed.answers.values().map(|answer| answer.db_size).max())?;
    check_room(observation, &pod.name(), draft.version(pod)).map(|()| Stage::Outside)
}

impl Join<'_> {
    async fn advance(&mut self, stage: Stage) -> Result<(MemberId, Manifest), Diagnostic> {
        let (name, peer_url, run) = (self.pod.name(), self.pod.peer_url(), self.run);
        if stage == Stage::Outside {
            if membership::remove_learner(&mut self.cluster, &peer_url, run).await? {
                return Err(Diagnostic::new(Code::Etcd, format!("a voter has appeared at {peer_url}")));
            }
            self.clear().await?;
        }
        if !self.data.holds_anything()? {
            self.data.mark(self.cluster_id)?;
        }
        let observation = match stage {
            Stage::Outside => membership::add(&mut self.cluster, &name, &peer_url, run).await?,
            Stage::Listed | Stage::Voter(_) => self.cluster.observe().await?.with_quorum()?,
        };
        let gone = || Diagnostic::new(Code::Etcd, format!("the cluster no longer lists {peer_url}"));
        let id = observation.at(&peer_url).ok_or_else(gone)?.id;
        let manifest = self.draft.manifest(Start::Joining(&initial_cluster(&observation, &name, &peer_url)), run)?;
        run.will_change()?;
        self.file.write(&manifest)?;
        run.note(&format!("wrote {}; waiting for {name} to catch up", self.file.path().display()));
        membership::await_member(&mut self.cluster, id, &manifest.endpoints(), run).await?;
        run.note(&format!("promoting {name}"));
        membership::promote(&mut self.cluster, id, &name, run).await?;
        self.data.unmark()?;
        Ok((id, manifest))
    }

    /// The Pod stops only once a quorum has shown that its member is gone: a promotion may have committed unseen.
    async fn undo(&mut self, diagnostic: Diagnostic) -> Diagnostic {
        self.run.begin_undo();
        self.run.note("undoing the join");
        let undone = match membership::remove_learner(&mut self.cluster, &self.pod.peer_url(), self.run).await {
            Ok(true) => {
                let diagnostic =
                    diagnostic.cause("the member is a voter, so it stays").because(self.data.unmark().err());
                return diagnostic.hint("run the command again");
            }
            Ok(false) => self.clear().await,
            Err(other) => Err(other),
        };
        match undone {
            Ok(()) => diagnostic.cause("the join is undone: the cluster doesn't list the member, and its Pod is gone"),
            Err(other) => diagnostic.cause(format!("the join can't be undone: {}", other.message)).hint("run it again"),
        }
    }

    /// Stops the Pod of a member that isn't listed, and deletes its data if it was only ever a learner.
    async fn clear(&self) -> Result<(), Diagnostic> {
        self.file.delete()?;
        let began = Instant::now();
        while let Err(diagnostic) = self.pod.check_ports() {
            if began.elapsed() > self.run.timeout {
                return Err(diagnostic);
            }
            self.run.pause().await?;
        }
        self.data.clear_learner(self.cluster_id)
    }
}
