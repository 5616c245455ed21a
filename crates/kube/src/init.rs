//! Writes the manifest of a first member, or a new one for a member that exists.

use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use super::certificates::{self, Certificates};
use super::data::Data;
use super::draft::Start;
use super::restart::Restart;
use super::{Cluster, Done, Draft, Manifest, ManifestFile, Outcome, Run};

pub async fn init(draft: &Draft, file: &mut ManifestFile, run: &Run<'_>) -> Result<Done, Diagnostic> {
    let current = file.current.clone();
    let manifest = manifest(draft, current.as_ref(), run)?;
    let outcome = if current.as_ref() == Some(&manifest) { Outcome::Unchanged } else { Outcome::Written };
    let (data, version) = (manifest.data()?, draft.version(&manifest));
    if outcome == Outcome::Written {
        manifest.check_quota(data.database_size()?)?;
    }
    if run.is_dry {
        return Ok(Done::of(outcome, None, manifest));
    }
    let is_new = !data.holds_anything()? && !manifest.is_of_a_joiner();
    let kind = if is_new { certificates::Cluster::New } else { certificates::Cluster::Existing };
    let mut certificates = Certificates::open(&draft.settings.cert_dir, kind)?;
    certificates.complete(&draft.settings, &manifest)?;
    let working = match &current {
        None => manifest.check_ports().map(|()| None)?,
        Some(current) if outcome == Outcome::Written && !is_new => {
            let cluster = Cluster::new(current.endpoints(), certificates.credentials()?);
            let mut restart = Restart { cluster, draft, current, manifest: &manifest, run };
            restart.check().await?.map(|member| (restart, member))
        }
        Some(_) => None,
    };
    if working.is_none() && outcome == Outcome::Written && !data.is_replayable_by(version)? {
        return Err(unreadable_log(&data, version));
    }
    if current.is_none() && !is_new {
        run.warn(&format!("{} holds data, so etcd starts as the member it was", data.folder.display()));
    }

    prepare(draft, &manifest, &mut certificates, file, run)?;
    let id = working.as_ref().map(|(_, (id, _))| *id);
    match working {
        Some((mut restart, (id, client))) => Box::pin(restart.apply(file, id, client)).await?,
        None if outcome == Outcome::Written => file.write(&manifest)?,
        None => {}
    }
    Ok(Done::of(outcome, id, manifest))
}

fn unreadable_log(data: &Data, version: EtcdVersion) -> Diagnostic {
    let message = format!("etcd {version} can't replay the requests of the v2 API in {}", data.log.display());
    Diagnostic::new(Code::Version, message)
        .hint("start the member on the minor version before that one; once it is healthy, run this again")
}

/// A member keeps the way in which it started. A joiner that lost its data would otherwise found a cluster.
fn manifest(draft: &Draft, current: Option<&Manifest>, run: &Run) -> Result<Manifest, Diagnostic> {
    let alone = draft.manifest(Start::Alone, run)?;
    let Some(current) = current else {
        let own = format!("{}={}", alone.name(), alone.peer_url());
        return if alone.data()?.has_log()? { draft.manifest(Start::Joining(&own), run) } else { Ok(alone) };
    };
    alone.check_follows(current)?;
    let (log, has_log) = (current.data()?.log, alone.data()?.has_log()?);
    if !current.is_of_a_joiner() && !has_log && !log.exists() {
        return Err(Diagnostic::new(
            Code::DataLost,
            format!("the member's data is gone: {} is missing", log.display()),
        )
        .hint("mount its disk, or restore a snapshot there; with other members, `quorate pod leave` and join again")
        .hint("to found a new, empty cluster, delete etcd.yaml first"));
    }
    let manifest = match (current.option("initial-cluster"), current.is_of_a_joiner(), has_log) {
        (Some(members), true, _) => draft.manifest(Start::Joining(&members), run)?,
        (Some(members), false, true) => draft.manifest(Start::Founding(&members), run)?,
        _ => alone,
    };
    let guarded = current.guarded()?;
    if !guarded.is_like(&manifest) {
        for name in current.options().filter(|name| manifest.options().all(|other| other != *name)) {
            run.warn(&format!("the member has `{name}` now, and the new manifest doesn't"));
        }
        return Ok(manifest);
    }
    // Neither the order of flags nor the guard is worth a restart that nobody asked for.
    if guarded != *current {
        run.warn(
            "this manifest founds an empty cluster if its data is lost. Its next change ends that; \
             so does moving it out of its folder and running this again, which restarts the member",
        );
    }
    Ok(current.clone())
}

/// Makes all that the Pod needs before its manifest appears.
pub(super) fn prepare(
    draft: &Draft,
    manifest: &Manifest,
    certificates: &mut Certificates,
    file: &mut ManifestFile,
    run: &Run,
) -> Result<(), Diagnostic> {
    run.will_change()?;
    file.prepare()?;
    let data = manifest.data()?;
    if !manifest.is_of_a_joiner() {
        data.make_log_folder()?;
    }
    data.make(draft.settings.run_as)?;
    // etcd makes its log beside its place and renames it, so it must own the folder above.
    if let Some(root) = &draft.settings.etcd.storage.wal_root {
        Data::new(root.into(), None).make(draft.settings.run_as)?;
    }
    certificates.save(run)?;
    draft.settings.run_as.map_or(Ok(()), |owner| certificates.give(owner))
}
