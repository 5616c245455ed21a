//! Takes a cluster's snapshots off a host that the file has dropped, and loses none that is still of use.

use quorate_adapters::snapshot::{Description, Kind, Saved, Stored};
use quorate_core::engine::Event;
use quorate_core::model::{BackupPolicy, Code, Diagnostic, Observed, Period};

use super::Backups;
use super::{Found, Place};
use crate::docker::Pace;
use crate::host::Host;
use crate::session::transfer;

impl Backups<'_> {
    /// Deletes each of them once a host of the file or the bucket has it, or has a newer one in place of a scheduled
    /// one. The others are moved first.
    pub async fn move_snapshots(&self, host: &Host, folder: &str, observed: &Observed) -> Result<(), Diagnostic> {
        // Hosts that are dropped together often have the same snapshots.
        let _turn = self.moving_snapshots.lock().await;
        let cluster = self.cluster_id()?;
        let mut own = host.snapshots(folder).await?;
        own.retain(|stored| stored.description.as_ref().is_some_and(|it| it.cluster == cluster));
        own.sort_by_key(|stored| std::cmp::Reverse(stored.time()));

        // The local folder doesn't count, since a pipeline throws it away.
        let mut places = self.places(&[folder]);
        places.retain(|place| match place {
            Place::Host(node, _) => self.target.spec.nodes.contains(node),
            other => *other == Place::S3,
        });
        let found = if own.is_empty() { Vec::new() } else { self.search(places.clone(), None).await.0 };
        let mut elsewhere: Vec<_> = found.iter().filter_map(|Found { stored, .. }| stored.whole().cloned()).collect();
        // A newer snapshot may then be a worse one.
        let may_prune = own.is_empty() || self.is_data_sound(observed).await;
        let policy = self.target.spec.backup.policy();
        for (stored, description) in own.iter().filter_map(|stored| Some((stored, stored.whole()?))) {
            if !elsewhere.iter().any(|other| replaces(other, description, may_prune.then_some(policy))) {
                let moving = Box::pin(self.move_one(host, (folder, stored), description, &places));
                moving.await.map_err(|diagnostic| diagnostic.at(format!("{folder}/{}", stored.file)))?;
                elsewhere.push(description.clone());
            }
        }
        host.delete_changes(folder, cluster).await?;
        host.delete_snapshots(folder, &own).await
    }

    /// To the first host that has room. Never to the bucket, which may be only for encrypted ones.
    async fn move_one(
        &self,
        from: &Host,
        (folder, stored): (&str, &Stored),
        description: &Description,
        places: &[Place],
    ) -> Result<(), Diagnostic> {
        let (local, name) = (self.target.snapshots(), &description.name);
        let (file, progress) = (local.scratch()?, transfer(self.ui, format!("fetching {name}")));
        from.get_snapshot(folder, stored, &file, Pace { stall: self.stall(), progress: &progress }).await?;
        let saved = Saved { description: description.clone(), file, compressed: None };
        for place in places.iter().filter(|place| **place != Place::S3) {
            match Box::pin(self.copy_to(place, &saved)).await {
                Ok(()) => {
                    self.ui.tell(Event::Note(&format!("moved the snapshot {name} to {place}")));
                    return Ok(());
                }
                Err(diagnostic) if diagnostic.code == Code::Interrupted => return Err(diagnostic),
                Err(diagnostic) => {
                    self.ui.tell(Event::Warning(&format!("can't move {name} to {}", diagnostic.message)));
                }
            }
        }
        if !local.find(name).iter().any(|it| it.whole() == Some(description)) {
            local.put(&saved).await?;
        }
        self.ui.tell(Event::Warning(&format!("the snapshot {name} is now only in {}", local.path().display())));
        Ok(())
    }
}

/// Whether one snapshot makes another needless. With no policy, nothing is pruned.
fn replaces(one: &Description, other: &Description, policy: Option<BackupPolicy>) -> bool {
    let is_same = one.name == other.name && one.sha256 == other.sha256;
    let is_newer = one.cluster == other.cluster && one.taken > other.taken;
    let stands_in = |(period, count): (Period, u32)| count < 2 || period.of(one.taken) == period.of(other.taken);
    is_same
        || (policy.is_some_and(|it| it.periods().into_iter().all(stands_in))
            && other.kind == Kind::Scheduled
            && is_newer)
}
