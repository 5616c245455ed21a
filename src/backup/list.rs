//! What the places hold. None of it needs the state folder.

use futures_util::future::join_all;
use quorate_adapters::snapshot::{Name, Stored};
use quorate_core::engine::Event;
use quorate_core::model::Diagnostic;

use super::Backups;
use super::{Place, at};

/// One copy of a snapshot.
#[derive(Clone, Debug)]
pub struct Found {
    pub place: Place,
    pub stored: Stored,
}

impl Backups<'_> {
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
