//! Finds the snapshot that `latest` names.

use quorate_adapters::snapshot::{Description, Kind};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic};

use super::{Backups, Found, Place, keys};

pub const LATEST: &str = "latest";
/// The automatic snapshots of data that an operator has rejected. A restore that is run twice must not bring it back.
const REJECTED: [&str; 4] = ["before-restore", "before-undo", "second-cluster", keys::LABEL];

impl Backups<'_> {
    /// The copies of the cluster's newest snapshot in these places.
    pub(super) async fn latest(&self, places: Vec<Place>) -> Result<Vec<Found>, Diagnostic> {
        let is_one_place = Self::only_place(&places).is_some();
        let holdings = self.snapshots_in(places).await;
        self.check_newest_is_known(&holdings, is_one_place, "name the snapshot")?;
        let is_rejected = |it: &Description| {
            it.kind == Kind::Automatic && REJECTED.iter().any(|label| it.name.as_str().starts_with(label))
        };
        let newest =
            holdings.descriptions().filter(|it| !is_rejected(it)).max_by_key(|it| it.taken).ok_or_else(|| {
                Diagnostic::new(
                    Code::BadSnapshot,
                    format!("no snapshot of cluster {} was found", self.target.spec.name),
                )
                .hint("`quorate snapshot list` shows the snapshots")
            })?;
        self.ui.tell(Event::Note(&format!("the latest snapshot is {}", newest.name)));
        Ok(holdings.copies_of(newest))
    }

    /// What `recover --from` means, unless a member or a snapshot has that very name.
    pub async fn resolve_latest(&self, from: String) -> Result<String, Diagnostic> {
        if from != LATEST || self.target.spec.nodes.iter().any(|node| node.is_called(LATEST)) {
            return Ok(from);
        }
        let places = self.places(&[&self.target.spec.backup.host_folder]);
        let name = from.parse().map_err(|why| Diagnostic::new(Code::Usage, why))?;
        Ok(self.copies(places, name).await?.0.to_string())
    }
}
