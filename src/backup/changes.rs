//! The recorded changes in all places, and the data of any point that they reach.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_adapters::snapshot::changes::{
    Archive, Base, FileName, History, Located, Moment, OPEN_FILE, Places, Point, Span,
};
use quorate_adapters::snapshot::{Checked, Description, Identities, S3Store};
use quorate_core::engine::Event;
use quorate_core::model::{ClusterId, Code, Diagnostic};

use super::list::distinct;
use super::{Backups, Found, Place, at};
use crate::session::transfer;

/// All that the places hold.
#[derive(Default)]
pub struct Holdings {
    /// Every copy, of any cluster, oldest first.
    pub snapshots: Vec<Found>,
    pub(super) unread: Vec<(Place, Diagnostic)>,
    /// The state folder's, and any with the file's name, since that folder may have been lost.
    clusters: BTreeSet<ClusterId>,
    files: Vec<Located>,
    /// How to get each of those files, by its location.
    ways: BTreeMap<String, Way>,
    bucket: Option<S3Store>,
}

enum Way {
    Fetch(Place),
    /// A host's open file, which had to be read to be listed.
    Read(Vec<u8>),
}

/// The data of some point, as an ordinary snapshot.
pub struct Replayed {
    pub checked: Checked,
    pub history: History,
    /// Whether that history's newest snapshot is.
    pub was_encrypted: bool,
}

/// What an [`Archive`] reads through.
pub struct Fetcher<'a>(pub &'a Backups<'a>, pub &'a Holdings);

impl Holdings {
    /// Why some places couldn't be read.
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        distinct(&self.unread)
    }

    pub(super) fn is_ours(&self, cluster: ClusterId) -> bool {
        self.clusters.contains(&cluster)
    }

    /// Of each whole copy of the cluster's own snapshots.
    pub(super) fn descriptions(&self) -> impl Iterator<Item = &Description> {
        self.snapshots.iter().filter_map(|found| found.stored.whole()).filter(|it| self.is_ours(it.cluster))
    }

    pub(super) fn copies_of(&self, description: &Description) -> Vec<Found> {
        let is_it = |it: &Description| it.name == description.name && it.sha256 == description.sha256;
        self.snapshots.iter().filter(|found| found.stored.whole().is_some_and(is_it)).cloned().collect()
    }

    /// Those that are more than a snapshot, each with the places that have a part of it.
    pub fn spans(&self) -> Vec<(Span, Vec<String>)> {
        let spans = Span::all(self.descriptions().filter_map(Base::of), self.files.iter().map(|file| file.name));
        let with_places = |span: Span| {
            let is_part =
                |it: &FileName| it.history() == span.history && it.after <= span.last && it.last >= span.first;
            let mut places: Vec<_> =
                self.files.iter().filter(|it| is_part(&it.name)).map(|it| it.place.clone()).collect();
            places.dedup();
            (!places.is_empty()).then_some((span, places))
        };
        spans.into_iter().filter_map(with_places).collect()
    }
}

impl Fetcher<'_> {
    pub fn archive<'a>(&'a self, identities: &'a Identities) -> Archive<'a> {
        Archive {
            snapshots: self.1.descriptions().cloned().collect(),
            files: self.1.files.clone(),
            places: self,
            identities,
        }
    }
}

impl Backups<'_> {
    /// With no changes.
    pub(super) async fn snapshots_in(&self, places: Vec<Place>) -> Holdings {
        let mut all = Holdings::default();
        (all.snapshots, all.unread) = self.search_each(places, None).await;
        all.snapshots.sort_by_key(|found| (found.stored.time(), found.stored.name.clone()));
        let descriptions = all.snapshots.iter().filter_map(|found| found.stored.whole());
        let named = descriptions.filter(|it| it.cluster_name == self.target.spec.name).map(|it| it.cluster);
        all.clusters = named.chain(self.cluster_id().ok()).collect();
        all
    }

    /// It needs no state folder.
    pub async fn holdings(&self) -> Holdings {
        let mut readable = self.places(&[&self.target.spec.backup.host_folder]);
        let mut all = self.snapshots_in(readable.clone()).await;
        readable.retain(|place| !all.unread.iter().any(|(unread, _)| unread == place));
        if let Some(bucket) = self.target.bucket().filter(|_| readable.contains(&Place::S3)) {
            let store = S3Store::connect(bucket, self.stall()).await;
            all.bucket = store.map_err(|diagnostic| all.unread.push((Place::S3, diagnostic))).ok();
        }
        let listings = join_all(readable.iter().map(|place| self.changes_in(place, &all).boxed())).await;
        for (place, listing) in readable.into_iter().zip(listings) {
            let files = listing.map_err(|diagnostic| all.unread.push((place.clone(), at(&place, diagnostic))));
            for (name, path, way) in files.unwrap_or_default() {
                let location = self.target.location(&place, &path);
                all.files.push(Located { name, place: place.to_string(), location: location.clone() });
                all.ways.insert(location, way);
            }
        }
        all
    }

    /// Each file with its path from the place's top.
    async fn changes_in(&self, place: &Place, all: &Holdings) -> Result<Vec<(FileName, String, Way)>, Diagnostic> {
        let mut files = Vec::new();
        for &cluster in &all.clusters {
            let closed = match (place, &all.bucket) {
                (Place::S3, Some(bucket)) => bucket.list_changes(cluster).await?,
                (Place::Host(node, folder), _) => {
                    let changes = self.session.hosts.connect(&node.access).await?.changes(folder, cluster).await?;
                    let path = format!("{}/{OPEN_FILE}", FileName::folder(cluster));
                    if let Some(fault) = changes.damage {
                        let location = self.target.location(place, &path);
                        self.ui.tell(Event::Warning(&format!("{location}: {fault}; only its sound start is used")));
                    }
                    files.extend(changes.open.map(|(name, bytes)| (name, path, Way::Read(bytes))));
                    changes.closed
                }
                _ => Vec::new(),
            };
            files.extend(closed.into_iter().map(|name| (name, name.path(), Way::Fetch(place.clone()))));
        }
        Ok(files)
    }

    /// The history that the state folder names.
    pub fn current_history(&self) -> Option<History> {
        let state = self.target.folder.state().ok()??;
        Some(History { cluster: state.cluster, etcd: state.etcd_cluster_id? })
    }

    /// Fails if the newest data may be in a place that can't be read. Hosts are expected to be down, unless `needs_hosts`.
    pub(super) fn check_newest_is_known(
        &self,
        all: &Holdings,
        needs_hosts: bool,
        hint: &str,
    ) -> Result<(), Diagnostic> {
        let unread = all.unread.iter().filter(|(place, _)| needs_hosts || place.access().is_none());
        let diagnostic = Diagnostic::new(Code::DataLost, "a place that may have the newest data can't be read")
            .because(unread.map(|(_, it)| it.clone()));
        if !diagnostic.causes.is_empty() {
            return Err(diagnostic.hint(format!("fix the cause, or {hint}")));
        }
        self.warn_of_unread(&all.diagnostics());
        Ok(())
    }

    /// Changes nothing, and asks no member.
    pub async fn replay(&self, point: Point, identities: &Identities) -> Result<Replayed, Diagnostic> {
        let holdings = self.holdings().await;
        if point == Point::Latest {
            self.check_newest_is_known(&holdings, false, "name a `--revision` that `quorate snapshot list` shows")?;
        } else {
            self.warn_of_unread(&holdings.diagnostics());
        }
        let fetcher = Fetcher(self, &holdings);
        let archive = fetcher.archive(identities);
        let moment = archive.find(point, self.current_history()).await?;
        let checked = self.replay_from(&archive, moment).await?;
        let newest = archive.snapshots.iter().rfind(|it| it.cluster == moment.history.cluster);
        Ok(Replayed { checked, history: moment.history, was_encrypted: newest.is_some_and(|it| it.encrypted) })
    }

    pub(super) async fn replay_from(&self, archive: &Archive<'_>, moment: Moment) -> Result<Checked, Diagnostic> {
        let progress = transfer(self.ui, format!("replaying up to revision {}", moment.revision));
        archive.replay(moment, &self.target.snapshots(), &progress).await
    }
}

#[async_trait]
impl Places for Fetcher<'_> {
    async fn changes(&self, file: &Located) -> Result<Vec<u8>, Diagnostic> {
        let Self(backups, holdings) = self;
        match (holdings.ways.get(&file.location), &holdings.bucket) {
            (Some(Way::Read(bytes)), _) => Ok(bytes.clone()),
            (Some(Way::Fetch(Place::Host(node, folder))), _) => {
                backups.session.hosts.connect(&node.access).await?.get_changes(folder, &file.name).await
            }
            (Some(_), Some(bucket)) => bucket.get_changes(&file.name).await,
            _ => Err(Diagnostic::new(Code::Internal, "no place has listed it")),
        }
    }

    async fn snapshot(&self, description: &Description, identities: &Identities) -> Result<Checked, Diagnostic> {
        self.0.open_one_of(&description.name, self.1.copies_of(description), identities).await
    }

    fn warn(&self, text: &str) {
        self.0.ui.tell(Event::Warning(text));
    }
}
