//! The steps that move a cluster's data between its hosts and the operator's machine.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use quorate_adapters::snapshot::changes::Point;
use quorate_adapters::snapshot::{Checked, Identities, Name, copy_at_revision, unwritable};
use quorate_core::model::{Code, Diagnostic, Filling, MemberInstance, Observed, Position, Release, Source};
use quorate_core::planner::Task;

use super::{Backups, Found};
use crate::docker::Pace;
use crate::host::{Host, Supply};
use crate::session::transfer;

/// The snapshots that a run has checked, by their SHA-256, and the keys for any that it has yet to open.
#[derive(Default)]
pub(super) struct Opened {
    files: BTreeMap<String, Arc<File>>,
    identities: Identities,
    /// The copies of the one to restore. The operator may have narrowed the places, and `latest` may come to mean another.
    copies: Option<(Name, Vec<Found>)>,
}

impl Backups<'_> {
    /// Gives the run a snapshot to restore.
    pub async fn keep_open(&self, Checked { source, file }: Checked) -> Source {
        self.opened.lock().await.files.insert(source.sha256.clone(), Arc::new(file));
        Source { is_checked: true, ..source }
    }

    pub async fn keep_identities(&self, identities: Identities) {
        self.opened.lock().await.identities = identities;
    }

    /// Makes the snapshot that a source of recorded changes stands for. `recover` puts that off until it needs it.
    pub(super) async fn replay_here(&self, source: &Source) -> Result<Source, Diagnostic> {
        let point = Point::Revision(source.revision);
        let replayed =
            Box::pin(self.replay(point, &self.opened.lock().await.identities)).await.map_err(|diagnostic| {
                diagnostic.at(source.title()).hint("to do without them, name a member or a snapshot with `--from`")
            })?;
        Ok(self.keep_open(replayed.checked).await)
    }

    pub(super) async fn open_later(&self, copies: (Name, Vec<Found>), identities: Identities) {
        let mut opened = self.opened.lock().await;
        (opened.copies, opened.identities) = (Some(copies), identities);
    }

    pub(super) async fn copies_of(&self, source: &Source) -> Result<Vec<Found>, Diagnostic> {
        self.copies_in(&mut *self.opened.lock().await, source).await.map(|(_, copies)| copies)
    }

    async fn copies_in(&self, opened: &mut Opened, source: &Source) -> Result<(Name, Vec<Found>), Diagnostic> {
        if let Some(known) = opened.copies.as_ref().filter(|(name, _)| name.as_str() == source.name) {
            return Ok(known.clone());
        }
        let name = source.name.parse().map_err(|why| Diagnostic::new(Code::BadSnapshot, why).at(&source.name))?;
        let found = Box::pin(self.copies(self.places(&[&self.target.spec.backup.host_folder]), name)).await?;
        Ok(opened.copies.insert(found).clone())
    }

    /// Downloads and checks a snapshot that is known by its description.
    pub(super) async fn open_here(&self, source: &Source) -> Result<Source, Diagnostic> {
        self.open_into(&mut *self.opened.lock().await, source).await.map(|(source, _)| source)
    }

    async fn open_into(&self, opened: &mut Opened, source: &Source) -> Result<(Source, Arc<File>), Diagnostic> {
        let (name, copies) = self.copies_in(opened, source).await?;
        let checked = Box::pin(self.open_one_of(&name, copies, &opened.identities)).await?;
        if checked.source.sha256 != source.sha256 {
            return Err(Diagnostic::new(Code::BadSnapshot, format!("{} isn't what its description says", source.name)));
        }
        let file = Arc::new(checked.file);
        opened.files.insert(source.sha256.clone(), Arc::clone(&file));
        Ok((Source { is_checked: true, ..checked.source }, file))
    }

    /// The lock makes hosts that are filled side by side share one download.
    async fn file_of(&self, source: &Source) -> Result<Arc<File>, Diagnostic> {
        let mut opened = self.opened.lock().await;
        match opened.files.get(&source.sha256) {
            Some(file) => Ok(Arc::clone(file)),
            None => self.open_into(&mut opened, source).await.map(|(_, file)| file),
        }
    }

    /// A copy with a higher revision, for a release whose restore tool can't raise it. All hosts share one.
    async fn bumped(&self, source: &Source, file: Arc<File>, bump: u64) -> Result<Arc<File>, Diagnostic> {
        let (mut opened, key) = (self.opened.lock().await, format!("{}+{bump}", source.sha256));
        if let Some(copy) = opened.files.get(&key) {
            return Ok(Arc::clone(copy));
        }
        let (copy, size, revision) =
            (self.target.snapshots().scratch()?, source.size, source.revision.saturating_add(bump));
        let copying =
            tokio::task::spawn_blocking(move || copy_at_revision(&file, size, revision, &copy).map(|()| copy));
        let copy = Arc::new(copying.await.map_err(|error| Diagnostic::new(Code::Internal, error.to_string()))??);
        opened.files.insert(key, Arc::clone(&copy));
        Ok(copy)
    }

    pub async fn fill(&self, task: &Task, host: &Host, filling: &Filling) -> Result<(), Diagnostic> {
        let Filling { source, bump, release, .. } = filling;
        let (stall, is_bumped_here) =
            (self.session.run_options.timeout(), *bump > 0 && !release.version.can_bump_revision());
        match host.take_fetched(source).await? {
            Some(id) if is_bumped_here => host.docker.delete(&id).await?,
            Some(id) => {
                host.fill(filling, Supply::Fetched(&id), Pace { stall, progress: &|_, _| {} }).await?;
                // Without a schedule, nothing else would take the agent's image away.
                let is_scheduled = self.target.spec.backup.schedule.is_some();
                return if is_scheduled { Ok(()) } else { host.docker.prune_scheduler_images().await };
            }
            None => {}
        }
        let mut file = self.file_of(source).await?;
        if is_bumped_here {
            file = self.bumped(source, file, *bump).await?;
        }
        let progress = transfer(self.ui, format!("sending {} to {}", source.name, task.member));
        host.fill(filling, Supply::Upload(&file), Pace { stall, progress: &progress }).await
    }

    pub async fn read_log(&self, task: &Task, host: &Host, instance: &MemberInstance) -> Result<Position, Diagnostic> {
        let (store, progress) = (self.target.snapshots(), transfer(self.ui, format!("reading {}'s log", task.member)));
        host.read_log(
            instance,
            &|| store.scratch(),
            Pace { stall: self.session.run_options.timeout(), progress: &progress },
        )
        .await
    }

    pub async fn salvage(
        &self,
        task: &Task,
        host: &Host,
        (instance, release, label): (&MemberInstance, &Release, &str),
        observed: &Observed,
    ) -> Result<Source, Diagnostic> {
        let (store, progress) = (self.target.snapshots(), transfer(self.ui, format!("copying {}'s data", task.member)));
        let pace = Pace { stall: self.session.run_options.timeout(), progress: &progress };
        let (database, end) = host.salvage(instance, release, &|| store.scratch(), pace).await?;
        // A place in another epoch's log says nothing of this cluster's.
        let states = observed.state.iter().flat_map(|it| [Some(it), it.epochs.cutover.as_ref().map(|it| &it.before)]);
        let state = states.flatten().find(|state| state.epochs.current == instance.epoch);
        let origin = state.and_then(|state| state.etcd_cluster_id).map(|id| (id, end));
        let source = self.save_database(&database, &task.member, origin, label).await?;

        // What is stored may be encrypted to keys that aren't here, so the run goes on with this copy.
        let trailer = hex::decode(&source.sha256).unwrap_or_default();
        database.write_all_at(&trailer, source.size).map_err(|error| unwritable(store.path(), &error))?;
        Ok(self.keep_open(Checked { source, file: database }).await)
    }
}
