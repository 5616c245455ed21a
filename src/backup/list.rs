//! What the places hold. None of it needs the state folder.

use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use quorate_adapters::snapshot::{Name, Stored};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic, Source, State};

use super::Backups;
use super::{Place, at};

/// One copy of a snapshot.
#[derive(Clone, Debug)]
pub struct Found {
    pub place: Place,
    pub stored: Stored,
}

impl Backups<'_> {
    /// The snapshot to recover from, going by descriptions alone: the one with this name, else the newest of the etcd
    /// cluster that the state names. One from before a restore has the data that was rejected.
    ///
    /// Hosts are expected to be down. Any other place that can't be read may have the newest data, so only the
    /// operator may pass it over, by naming the source.
    pub async fn snapshot_to_recover(&self, state: &State, name: Option<&str>) -> Result<Option<Source>, Diagnostic> {
        let mut hosts = self.places(&[&self.target.spec.backup.host_folder]);
        hosts.retain(|place| place.access().is_some());
        let bucket = self.target.bucket().map(|_| Place::S3).into_iter().collect();
        let (local, bucket, hosts) =
            tokio::join!(self.search(vec![Place::Local], None), self.search(bucket, None), self.search(hosts, None));
        let unread = [&local.1[..], &bucket.1].concat();
        if name.is_none() && !unread.is_empty() {
            return Err(Diagnostic::new(Code::DataLost, "a place that may have the newest snapshot can't be read")
                .because(unread)
                .hint("fix the cause, or name the member or snapshot to recover from with `--from`"));
        }
        self.warn_of_unread(&[unread, hosts.1].concat());
        if !bucket.1.is_empty() {
            self.is_without_bucket.store(true, Ordering::Relaxed);
            self.ui.tell(Event::Warning("the snapshots that this run saves stay in the local folder alone"));
        }
        Ok(self.newest_or_named(&[local.0, bucket.0, hosts.0].concat(), state, name))
    }

    fn newest_or_named(&self, all: &[Found], state: &State, name: Option<&str>) -> Option<Source> {
        let ours = all.iter().filter_map(|found| found.stored.whole()).filter(|it| it.cluster == state.cluster);
        let mut ours: Vec<_> = ours.map(|it| (it.taken, it.source(), it.etcd_cluster_id)).collect();
        ours.sort_by_key(|(taken, ..)| std::cmp::Reverse(*taken));
        if let Some((_, named, _)) = ours.iter().find(|(_, source, _)| Some(source.name.as_str()) == name) {
            return Some(named.clone());
        }
        if let Some((_, other, _)) = ours.first().filter(|(.., id)| *id != state.etcd_cluster_id) {
            let text =
                format!("the snapshot {} is the newest, but of another etcd cluster; `--from` picks it", other.name);
            self.ui.tell(Event::Warning(&text));
        }
        ours.into_iter().find(|(.., id)| *id == state.etcd_cluster_id).map(|(_, source, _)| source)
    }

    /// The copies in these places, of one name or of any, and why some places couldn't be read.
    pub(super) async fn search(&self, places: Vec<Place>, name: Option<&Name>) -> (Vec<Found>, Vec<Diagnostic>) {
        let (all, unread) = self.search_each(places, name).await;
        (all, distinct(&unread))
    }

    /// The same, with the place of each failure.
    pub(super) async fn search_each(
        &self,
        places: Vec<Place>,
        name: Option<&Name>,
    ) -> (Vec<Found>, Vec<(Place, Diagnostic)>) {
        // A host may be two places, and must be connected only once.
        let mut accesses: Vec<_> = places.iter().filter_map(Place::access).collect();
        accesses.sort_by_key(|access| access.id());
        accesses.dedup_by_key(|access| access.id());
        join_all(accesses.into_iter().map(|access| self.session.hosts.connect(access))).await;

        let results = join_all(places.iter().map(|place| Box::pin(self.look_in(place, name)))).await;
        let (mut all, mut diagnostics) = (Vec::new(), Vec::new());
        for (place, result) in places.iter().zip(results) {
            match result.map_err(|diagnostic| at(place, diagnostic)) {
                Ok(stored) => all.extend(stored.into_iter().map(|stored| Found { place: place.clone(), stored })),
                Err(diagnostic) => diagnostics.push((place.clone(), diagnostic)),
            }
        }
        (all, diagnostics)
    }

    async fn look_in(&self, place: &Place, name: Option<&Name>) -> Result<Vec<Stored>, Diagnostic> {
        let store = self.store(place).await?;
        match name {
            Some(name) => store.find(name).await,
            None => store.list().await,
        }
    }

    pub(super) fn warn_of_unread(&self, diagnostics: &[Diagnostic]) {
        for diagnostic in diagnostics {
            let hint = diagnostic.hints.first().map(|hint| format!("; {hint}")).unwrap_or_default();
            self.ui.tell(Event::Warning(&format!("snapshots may be missing: {}{hint}", diagnostic.message)));
        }
    }
}

/// A host that is two places fails alike as both.
pub(super) fn distinct(unread: &[(Place, Diagnostic)]) -> Vec<Diagnostic> {
    let is_first = |index: &usize| !unread[..*index].iter().any(|(_, it)| *it == unread[*index].1);
    (0..unread.len()).filter(is_first).map(|index| unread[index].1.clone()).collect()
}

impl Place {
    pub(super) fn access(&self) -> Option<&quorate_core::model::Access> {
        match self {
            Self::Host(node, _) => Some(&node.access),
            _ => None,
        }
    }
}
