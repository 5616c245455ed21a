//! Writes the manifest of a first member, or a new one for a member that exists.

use std::time::Duration;

use tokio::time::Instant;

use super::certificates::{self, Certificates};
use super::data::Data;
use super::draft::Start;
use super::{Cluster, Done, Draft, Manifest, ManifestFile, Outcome, Run, membership};
use crate::etcd::Etcd;
use crate::model::{Code, MemberId, Trouble};
use crate::plan::Margin;
use crate::plan::pods::{Change, may, may_upgrade};

/// A kubelet that misses a change reads its folder again within 20 s.
const NOTICE_TIME: Duration = Duration::from_secs(30);

pub async fn init(draft: &Draft, file: &mut ManifestFile, run: &Run<'_>) -> Result<Done, Trouble> {
    let current = file.current.clone();
    let manifest = manifest(draft, current.as_ref(), run)?;
    let outcome = if current.as_ref() == Some(&manifest) { Outcome::Unchanged } else { Outcome::Written };
    if run.is_dry {
        return Ok(Done::of(outcome, None, manifest));
    }
    let is_new = !manifest.data()?.holds_anything()? && !manifest.is_of_a_joiner();
    let kind = if is_new { certificates::Cluster::New } else { certificates::Cluster::Existing };
    let mut certificates = Certificates::open(&draft.settings.cert_dir, kind)?;
    certificates.complete(&draft.settings, &manifest)?;
    let working = match &current {
        None => manifest.check_ports().map(|()| None)?,
        Some(current) if outcome == Outcome::Written && !is_new => {
            let mut cluster = Cluster::new(current.endpoints(), certificates.credentials()?);
            check_restart(&mut cluster, draft, current, &manifest, run).await?.map(|member| (cluster, member))
        }
        Some(_) => None,
    };
    if current.is_none() && !is_new {
        run.warn(&format!("{} holds data, so etcd starts as the member it was", manifest.data()?.folder.display()));
    }

    prepare(draft, &manifest, &mut certificates, file, run)?;
    if outcome == Outcome::Written {
        file.write(&manifest)?;
    }
    let Some((mut cluster, (id, client))) = working else { return Ok(Done::of(outcome, None, manifest)) };
    // Only this run has the old manifest, so a first signal must not end it before the member is back.
    run.begin_undo();
    if let Err(trouble) = await_restart(&mut cluster, id, &client, draft, &manifest, run).await {
        file.put_back()?;
        run.note("the new manifest doesn't work; waiting for the member under the old one");
        let back = membership::await_member(&mut cluster, id, &[], run).await;
        let state = if back.is_ok() { "the member is healthy again" } else { "the member isn't healthy yet" };
        return Err(trouble.cause(format!("the old manifest is back, and {state}")));
    }
    Ok(Done::of(outcome, Some(id), manifest))
}

/// A member keeps the way in which it started. A joiner that lost its data would otherwise found a cluster.
fn manifest(draft: &Draft, current: Option<&Manifest>, run: &Run) -> Result<Manifest, Trouble> {
    let alone = draft.manifest(Start::Alone, run)?;
    let Some(current) = current else {
        let own = format!("{}={}", alone.name(), alone.peer_url());
        return if alone.data()?.has_log()? { draft.manifest(Start::Joining(&own), run) } else { Ok(alone) };
    };
    alone.check_follows(current)?;
    match (current.option("initial-cluster"), current.is_of_a_joiner(), alone.data()?.has_log()?) {
        (Some(members), true, _) => draft.manifest(Start::Joining(&members), run),
        (Some(members), false, true) => draft.manifest(Start::Founding(&members), run),
        _ => Ok(alone),
    }
}

/// Makes all that the Pod needs before its manifest appears.
pub(super) fn prepare(
    draft: &Draft,
    manifest: &Manifest,
    certificates: &mut Certificates,
    file: &mut ManifestFile,
    run: &Run,
) -> Result<(), Trouble> {
    run.will_change()?;
    file.prepare()?;
    manifest.data()?.make(draft.settings.run_as)?;
    // etcd makes its log beside its place and renames it, so it must own the folder above.
    if let Some(root) = &draft.settings.etcd.storage.wal_root {
        Data::new(root.into(), None).make(draft.settings.run_as)?;
    }
    certificates.save(run)?;
    draft.settings.run_as.map_or(Ok(()), |owner| certificates.give(owner))
}

/// Fails if the cluster can't spare the member, or can't take its version. Returns its id and client if it works now.
async fn check_restart(
    cluster: &mut Cluster,
    draft: &Draft,
    current: &Manifest,
    manifest: &Manifest,
    run: &Run<'_>,
) -> Result<Option<(MemberId, Etcd)>, Trouble> {
    let version = draft.version(manifest);
    let may_be_voting = |why: Trouble| match current.port_in_use() {
        Some(_) => Err(Trouble::new(Code::Quorum, "the member runs, and may be part of a quorum that can't be seen")
            .because([why])
            .hint("mend the cause; or, if a pause will do, move etcd.yaml out of its folder and run this again")),
        None => Ok(()),
    };
    let look = match cluster.look().await {
        Ok(look) => look,
        Err(trouble) => {
            may_be_voting(trouble)?;
            // Going down may be the way back from an upgrade that never started.
            let was = current.image().and_then(|image| image.version()).filter(|was| *was < version);
            return was.map_or(Ok(None), |was| may_upgrade(was, version).map(|_| None));
        }
    };
    if let Some(oldest) = look.observed.answers.values().filter_map(|answer| answer.version).min() {
        may_upgrade(oldest, version)?.inspect(|warning| run.warn(warning));
    }
    let listed = look.at(&current.peer_url());
    if let Some(member) = listed.filter(|member| look.at(&manifest.peer_url()) != Some(member)) {
        let message =
            format!("the cluster knows {} as {}, not {}", member.name, current.peer_url(), manifest.peer_url());
        return Err(Trouble::new(Code::Quorum, message)
            .hint("keep the address, or run `quorate pod leave` and join again with the new one"));
    }
    let Some(member) = listed.filter(|member| look.observed.serves(member.id)) else {
        // With a quorum among the others, it is not needed.
        if !Margin::of(&look.observed).has_quorum() {
            may_be_voting(Trouble::new(Code::Unhealthy, "it answers no linearizable read"))?;
        }
        return Ok(None);
    };
    may(&look.observed, Change::Restart, &member.name)
        .map(|()| look.client(member.id).map(|it| (member.id, it.clone())))
}

/// Sees the member stop and come back, so that the next node's turn can't overlap with this one's.
async fn await_restart(
    cluster: &mut Cluster,
    id: MemberId,
    client: &Etcd,
    draft: &Draft,
    manifest: &Manifest,
    run: &Run<'_>,
) -> Result<(), Trouble> {
    run.note("waiting for the kubelet to restart the member");
    let began = Instant::now();
    while client.ask().await.is_ok() {
        if began.elapsed() > NOTICE_TIME.min(run.timeout) {
            return Err(Trouble::new(Code::Timeout, "the member hasn't restarted").hint("check that the kubelet runs"));
        }
        run.pause().await?;
    }
    // The old process may have made files since they were given away.
    manifest.data()?.make(draft.settings.run_as)?;
    membership::await_member(cluster, id, &manifest.endpoints(), run).await
}
