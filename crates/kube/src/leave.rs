//! Takes a member out of its cluster, and then its Pod off this node. Its data stays.

use quorate_core::model::{Code, Diagnostic};
use quorate_core::planner::pods::{Change, may};

use super::{Cluster, Done, Manifest, ManifestFile, Observation, Outcome, Run, membership};

pub struct Leaver {
    pub peer_url: String,
    /// Only for this node's own member.
    pub file: Option<ManifestFile>,
}

pub async fn leave(leaver: &Leaver, cluster: &mut Cluster, run: &Run<'_>) -> Result<Done, Diagnostic> {
    let Leaver { peer_url, file } = leaver;
    let mut observation = cluster.observe().await?.with_quorum()?;
    let own = file.as_ref().and_then(|file| Some((file, file.current.as_ref()?)));
    if let Some((file, manifest)) = own {
        cluster.know(manifest.endpoints());
        observation = cluster.observe().await?.with_quorum()?;
        check_own(&observation, manifest, peer_url).map_err(|diagnostic| diagnostic.at(file.path().display()))?;
    }
    let member = observation.at(peer_url);
    let name = member.map(|member| member.name.clone()).filter(|name| !name.is_empty());
    let shown = name.clone().unwrap_or_else(|| peer_url.clone());
    let outcome = match member {
        None => Outcome::Absent,
        Some(member) if !member.is_learner && observation.observed.voters().count() == 1 => Outcome::LastMember,
        Some(member) => may(&observation.observed, Change::Remove(member), &shown).map(|()| Outcome::Removed)?,
    };
    let done = Done { outcome, id: member.map(|member| member.id), name, peer_url: peer_url.clone(), manifest: None };
    if run.is_dry || outcome == Outcome::LastMember {
        return Ok(done);
    }
    if let (Some((_, manifest)), true) = (own, member.is_some_and(|member| !member.is_learner)) {
        // A join that was killed may have left its mark on what is a voter's data.
        manifest.data().map_or(Ok(()), |data| data.unmark())?;
    }
    if let Some(id) = done.id {
        run.note(&format!("removing {shown}"));
        membership::remove(cluster, id, &shown, run).await?;
    }
    if let Some((file, manifest)) = own {
        run.will_change()?;
        file.delete()?;
        run.note(&format!("deleted {}", file.path().display()));
        manifest.data().inspect(|data| run.note(&format!("the data stays in {}", data.folder.display()))).ok();
    }
    Ok(done)
}

/// Wrong endpoints or a wrong address must never stop a member that some cluster still counts on.
fn check_own(observation: &Observation, manifest: &Manifest, peer_url: &str) -> Result<(), Diagnostic> {
    if observation.at(&manifest.peer_url()) != observation.at(peer_url) {
        return Err(Diagnostic::new(Code::Usage, format!("its member is {}, not {peer_url}", manifest.peer_url()))
            .hint("check the node's address; `--peer-url` removes another node's member"));
    }
    let mut failures = manifest.endpoints().into_iter().filter_map(|endpoint| observation.failure(&endpoint));
    // A member that has been removed ends at once.
    let is_anothers = observation.at(peer_url).is_none() && manifest.port_in_use().is_some();
    if is_anothers || failures.any(|error| error.code == Code::OtherCluster) {
        return Err(Diagnostic::new(
            Code::OtherCluster,
            "its member runs, and isn't of the cluster at these endpoints",
        )
        .hint("check `--endpoints` or `--kubeconfig`; if it has only just been removed, run this again"));
    }
    Ok(())
}
