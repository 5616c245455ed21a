//! Deletes a snapshot that an operator names.

use std::path::Path;

use quorate_adapters::snapshot::changes::Base;
use quorate_adapters::snapshot::{Name, S3Store};
use quorate_core::model::{Code, Diagnostic};
use quorate_core::planner::Question;

use super::changes::Holdings;
use super::{Backups, Found, Place, at};

/// What a deletion may do that it otherwise refuses.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum AllowDeletion {
    /// Delete the cluster's last snapshot
    LastSnapshot,
    /// Delete another cluster's snapshot
    OtherCluster,
}

impl Backups<'_> {
    /// The copies of `NAME` or `PLACE/NAME`, once the operator has agreed to lose them.
    pub async fn copies_to_delete(&self, wanted: &Path, allowed: &[AllowDeletion]) -> Result<Vec<Found>, Diagnostic> {
        let folder = self.target.spec.backup.host_folder.as_str();
        let (places, name) = wanted.to_str().and_then(|text| self.read_name(text, &[folder])).ok_or_else(|| {
            Diagnostic::new(Code::Usage, format!("{} is neither NAME nor PLACE/NAME", wanted.display()))
                .hint("`quorate snapshot list` shows the snapshots and their places")
        })?;
        let ((name, copies), mut holdings) = (self.copies(places.clone(), name).await?, self.holdings().await);
        let unread = holdings.unread.iter().filter(|(place, _)| places.contains(place)).map(|(_, it)| it.clone());
        let unread = Diagnostic::new(Code::Snapshot, format!("not every place that may have {name} can be read"))
            .because(unread);
        if !unread.causes.is_empty() {
            return Err(unread.hint(format!("fix the cause, or name one place, as in local/{name}")));
        }
        let (had_some, spans) = (holdings.descriptions().next().is_some(), holdings.spans());
        holdings.snapshots.retain(|found| {
            !copies.iter().any(|it| (&it.place, &it.stored.file) == (&found.place, &found.stored.file))
        });
        Self::check_deletion(&name, &copies, (&holdings, had_some), allowed)?;

        let mut lines = vec![format!("This deletes the snapshot {name}:")];
        lines.extend(copies.iter().map(|copy| self.target.location(&copy.place, &copy.stored.file)));
        let left = holdings.spans();
        for (span, _) in spans {
            let rest = left.iter().map(|(it, _)| it).find(|it| it.history == span.history && span.has(it.first));
            if rest.is_none_or(|rest| rest.first > span.first) {
                let (from, until) =
                    (&span.times()[0], rest.map_or(span.times()[1].clone(), |it| it.times()[0].clone()));
                lines.push(format!("the times from {from} to {until} can then no longer be restored"));
            }
        }
        self.ui.confirm(&Question::Proceed(lines))?;
        Ok(copies)
    }

    fn check_deletion(
        name: &Name,
        copies: &[Found],
        (left, had_some): (&Holdings, bool),
        allowed: &[AllowDeletion],
    ) -> Result<(), Diagnostic> {
        let descriptions: Vec<_> = copies.iter().filter_map(|copy| copy.stored.description.as_ref()).collect();
        if descriptions.windows(2).any(|pair| pair[0].sha256 != pair[1].sha256) {
            return Err(Diagnostic::new(Code::Usage, format!("different snapshots are named {name}"))
                .hint(format!("name one place, as in {}/{name}", copies[0].place)));
        }
        let other = descriptions.first().filter(|it| !left.is_ours(it.cluster));
        if let Some(other) = other.filter(|_| !allowed.contains(&AllowDeletion::OtherCluster)) {
            let message =
                format!("{name} is a snapshot of another cluster, {} ({})", other.cluster_name, other.cluster);
            return Err(
                Diagnostic::new(Code::OtherCluster, message).hint("if that is meant, add `--allow other-cluster`")
            );
        }
        if had_some && left.descriptions().next().is_none() && !allowed.contains(&AllowDeletion::LastSnapshot) {
            return Err(Diagnostic::new(Code::Retention, format!("{name} is the cluster's last snapshot"))
                .hint("run `quorate snapshot save` first, or add `--allow last-snapshot`"));
        }
        Ok(())
    }

    pub async fn delete(&self, Found { place, stored }: &Found) -> Result<(), Diagnostic> {
        let deleting = async { self.store(place).await?.delete(stored).await };
        deleting.await.map_err(|diagnostic| at(place, diagnostic))?;
        // No scheduler prunes the changes from before a restore, so they go with the last snapshot that needs them.
        let gone = stored.whole().and_then(Base::of).filter(|base| Some(base.history) != self.current_history());
        let (Some(gone), Some(bucket), Place::S3) = (gone, self.target.bucket(), place) else { return Ok(()) };
        let store = S3Store::connect(bucket, self.stall()).await?;
        let bases: Vec<_> = store.list().await?.iter().filter_map(|it| Base::of(it.whole()?)).collect();
        let mut files = store.list_changes(gone.history.cluster).await?;
        files.retain(|file| gone.needs(file) && !bases.iter().any(|base| base.needs(file)));
        store.delete_changes(&files).await
    }
}
