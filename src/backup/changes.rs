//! The recorded changes in all places, and the data of any point that they reach.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_adapters::snapshot::changes::{Archive, Base, FileName, History, Located, OPEN_FILE, Places, Point, Span};
use quorate_adapters::snapshot::{Checked, Description, Identities, S3Store};
use quorate_core::engine::Event;
use quorate_core::model::{ClusterId, Code, Diagnostic};

use super::{Backups, Found, Place, at};
use crate::session::transfer;

/// All that the places hold.
#[derive(Default)]
pub struct Holdings {
    /// Every copy, of any cluster, oldest first.
    pub snapshots: Vec<Found>,
    /// Why some places couldn't be read.
    pub unread: Vec<(Place, Diagnostic)>,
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
    fn descriptions(&self) -> impl Iterator<Item = &Description> {
        self.snapshots.iter().filter_map(|found| found.stored.whole()).filter(|it| self.clusters.contains(&it.cluster))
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
    /// It needs no state folder.
    pub async fn holdings(&self) -> Holdings {
        let (places, mut all) = (self.places(&[&self.target.spec.backup.host_folder]), Holdings::default());
        let searches = join_all(places.iter().map(|place| self.search(vec![place.clone()], None).boxed())).await;
        let mut readable = Vec::new();
        for (place, (found, mut unread)) in places.into_iter().zip(searches) {
            all.snapshots.extend(found);
            match unread.pop() {
                Some(diagnostic) => all.unread.push((place, diagnostic)),
                None => readable.push(place),
            }
        }
        all.snapshots.sort_by_key(|found| (found.stored.time(), found.stored.name.clone()));
        let descriptions = all.snapshots.iter().filter_map(|found| found.stored.whole());
        let named = descriptions.filter(|it| it.cluster_name == self.target.spec.name).map(|it| it.cluster);
        all.clusters = named.chain(self.cluster_id().ok()).collect();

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

    /// Fails if the newest data may be in a place that can't be read. Hosts are expected to be down.
    pub(super) fn check_newest_is_known(holdings: &Holdings, hint: &str) -> Result<(), Diagnostic> {
        let unread = holdings.unread.iter().filter(|(place, _)| place.access().is_none()).map(|(_, it)| it.clone());
        let diagnostic =
            Diagnostic::new(Code::DataLost, "a place that may have the newest data can't be read").because(unread);
        if diagnostic.causes.is_empty() { Ok(()) } else { Err(diagnostic.hint(format!("fix the cause, or {hint}"))) }
    }

    /// Changes nothing, and asks no member.
    pub async fn replay(&self, point: Point, identities: &Identities) -> Result<Replayed, Diagnostic> {
        let holdings = self.holdings().await;
        if point == Point::Latest {
            Self::check_newest_is_known(&holdings, "name a `--revision` that `quorate snapshot list` shows")?;
        }
        self.warn_of_unread(&holdings.unread.iter().map(|(_, it)| it.clone()).collect::<Vec<_>>());
        let fetcher = Fetcher(self, &holdings);
        let archive = fetcher.archive(identities);
        let moment = archive.find(point, self.current_history()).await?;
        let progress = transfer(self.ui, format!("replaying up to revision {}", moment.revision));
        let checked = archive.replay(moment, &self.target.snapshots(), &progress).await?;
        let newest = archive.snapshots.iter().rfind(|it| it.cluster == moment.history.cluster);
        Ok(Replayed { checked, history: moment.history, was_encrypted: newest.is_some_and(|it| it.encrypted) })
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
        let is_it = |it: &Description| it.name == description.name && it.sha256 == description.sha256;
        let copies = self.1.snapshots.iter().filter(|found| found.stored.whole().is_some_and(is_it));
        self.0.open_one_of(&description.name, copies.cloned().collect(), identities).await
    }

    fn warn(&self, text: &str) {
        self.0.ui.tell(Event::Warning(text));
    }
}
