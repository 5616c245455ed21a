//! The steps that move a cluster's data between its hosts and the operator's machine.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use quorate_adapters::snapshot::{Checked, Identities, copy_at_revision, unwritable};
use quorate_core::model::{Code, Diagnostic, Filling, MemberInstance, Observed, Position, Release, Source};
use quorate_core::planner::Task;

use super::Backups;
use crate::docker::Pace;
use crate::host::Host;
use crate::session::transfer;

/// The snapshots that a run has checked, by their SHA-256, and the keys for any that it has yet to open.
#[derive(Default)]
pub(super) struct Opened {
    files: BTreeMap<String, Arc<File>>,
    identities: Identities,
}

impl Backups<'_> {
    /// Gives the run a snapshot to restore.
    pub async fn keep_open(&self, Checked { source, file }: Checked) -> Source {
        self.opened.lock().await.files.insert(source.sha256.clone(), Arc::new(file));
        source
    }

    pub async fn keep_identities(&self, identities: Identities) {
        self.opened.lock().await.identities = identities;
    }

    /// The lock makes hosts that are filled side by side share one download.
    pub async fn file_of(&self, source: &Source) -> Result<Arc<File>, Diagnostic> {
        let mut opened = self.opened.lock().await;
        if !opened.files.contains_key(&source.sha256) {
            let checked = Box::pin(self.open_snapshot(Path::new(&source.name), &opened.identities)).await?;
            opened.files.insert(checked.source.sha256, Arc::new(checked.file));
        }
        let changed = || Diagnostic::new(Code::BadSnapshot, format!("{} isn't what its description says", source.name));
        opened.files.get(&source.sha256).cloned().ok_or_else(changed)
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
        let mut file = self.file_of(&filling.source).await?;
        if filling.bump > 0 && !filling.release.version.can_bump_revision() {
            file = self.bumped(&filling.source, file, filling.bump).await?;
        }
        let progress = transfer(self.ui, format!("sending {} to {}", filling.source.name, task.member));
        host.fill(filling, &file, Pace { stall: self.session.run_options.timeout(), progress: &progress }).await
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
        let state = observed.state.as_ref().filter(|state| state.epochs.current == instance.epoch);
        let origin = state.and_then(|state| state.etcd_cluster_id).map(|id| (id, end));
        let source = self.save_database(&database, &task.member, origin, label).await?;

        // What is stored may be encrypted to keys that aren't here, so the run goes on with this copy.
        let trailer = hex::decode(&source.sha256).unwrap_or_default();
        database.write_all_at(&trailer, source.size).map_err(|error| unwritable(store.path(), &error))?;
        Ok(self.keep_open(Checked { source, file: database }).await)
    }
}
