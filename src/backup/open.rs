//! Finds the snapshot that an operator means, and checks it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use quorate_adapters::snapshot::{Checked, Identities, LocalStore, Name, check, check_path};
use quorate_core::engine::Event;
use quorate_core::model::{Code, Diagnostic};

use super::Backups;
use super::latest::LATEST;
use super::{Found, Place};
use crate::host::snapshots::RKE_FOLDER;
use crate::session::{Ui, transfer};

/// Checks a file of this machine. It needs no cluster.
pub async fn open_file(
    path: &Path,
    identities: &Identities,
    scratch: &LocalStore,
    ui: &dyn Ui,
) -> Result<Checked, Diagnostic> {
    let progress = transfer(ui, format!("checking {}", path.display()));
    Box::pin(check_path(path, identities, scratch, &progress)).await
}

impl Found {
    /// RKE has each host take its own snapshot under one name, so any of those is the one that is meant.
    fn is_rkes(&self) -> bool {
        let is_archive = Path::new(&self.stored.file).extension().is_some_and(|ending| ending == "zip");
        is_archive || matches!(&self.place, Place::Host(_, folder) if folder == RKE_FOLDER)
    }
}

impl Backups<'_> {
    /// Opens `FILE`, `NAME`, `PLACE/NAME` or a location on a host. A copy that is damaged gives way to the next. No state is needed.
    pub async fn open_snapshot(&self, wanted: &Path, identities: &Identities) -> Result<Checked, Diagnostic> {
        let Some((places, name)) = self.read_wanted(wanted) else {
            return open_file(wanted, identities, &self.target.snapshots(), self.ui).await;
        };
        let (name, copies) = self.copies(places, name).await?;
        Box::pin(self.open_one_of(&name, copies, identities)).await
    }

    /// The copies that have a name, of which there is at least one. Unless a snapshot is called that, `latest` is the newest's.
    pub(super) async fn copies(&self, places: Vec<Place>, name: Name) -> Result<(Name, Vec<Found>), Diagnostic> {
        let (copies, unread) = self.copies_named(places.clone(), &name).await;
        if copies.is_empty() && name.as_str() == LATEST {
            let copies = Box::pin(self.latest(places)).await?;
            return Ok((copies.first().map_or(name, |copy| copy.stored.name.clone()), copies));
        }
        let only = Self::only_place(&places).map(|place| format!("{place}/")).unwrap_or_default();
        if copies.is_empty() {
            let diagnostic = if unread.is_empty() {
                Diagnostic::new(Code::BadSnapshot, format!("there is no snapshot or file named {only}{name}"))
            } else {
                Diagnostic::new(Code::Snapshot, format!("no place that can be read has a snapshot named {name}"))
            };
            return Err(diagnostic.because(unread).hint("`quorate snapshot list` shows the snapshots"));
        }
        self.warn_of_unread(&unread);
        Ok((name, copies))
    }

    /// The copies in these places, and why some places couldn't be read.
    async fn copies_named(&self, places: Vec<Place>, name: &Name) -> (Vec<Found>, Vec<Diagnostic>) {
        let (mut copies, unread) = self.search(places.clone(), Some(name)).await;
        copies.retain(|copy| copy.stored.name == *name);
        // People also give the name of a file, with its ending. Its description is under the name without.
        if let Some(shorter) = Name::of_file(name.as_str()).filter(|_| copies.is_empty()) {
            copies = self.search(places, Some(&shorter)).await.0;
            copies.retain(|copy| copy.stored.file.trim_start_matches('/').starts_with(name.as_str()));
        }
        (copies, unread)
    }

    /// The places to search and the name, unless a file is meant.
    pub(super) fn read_wanted(&self, wanted: &Path) -> Option<(Vec<Place>, Name)> {
        let text = wanted.to_str().filter(|_| !wanted.exists() || wanted.is_dir())?;
        let mut folders = vec![self.target.spec.backup.host_folder.as_str(), RKE_FOLDER];
        folders.dedup();
        self.read_name(text, &folders)
    }

    /// What people call these places, if they are all one. A host may have two folders.
    pub(super) fn only_place(places: &[Place]) -> Option<String> {
        Some(places.first()?.to_string()).filter(|first| places.iter().all(|place| place.to_string() == *first))
    }

    /// The places to search and the name, if the text is `NAME`, `PLACE/NAME` or a location.
    pub(super) fn read_name(&self, text: &str, host_folders: &[&str]) -> Option<(Vec<Place>, Name)> {
        let mut places = self.places(host_folders);
        let name = text.rsplit_once('/').map_or(text, |(chosen, name)| {
            places.retain(|place| place.to_string() == chosen || self.target.location(place, name) == text);
            name
        });
        name.parse().ok().filter(|_| !places.is_empty()).map(|name| (places, name))
    }

    pub(super) async fn open_one_of(
        &self,
        name: &Name,
        copies: Vec<Found>,
        identities: &Identities,
    ) -> Result<Checked, Diagnostic> {
        let (described, others): (Vec<_>, Vec<_>) = copies.iter().partition(|copy| copy.stored.description.is_some());
        let sources = described.iter().filter_map(|copy| Some((*copy, copy.stored.description.as_ref()?.source())));
        let mut sources: Vec<_> = sources.collect();
        let (mut good, mut diagnostics) = (None, Vec::new());
        // Only reading tells what a copy with no description is.
        for copy in others {
            if copy.is_rkes() && sources.iter().any(|(other, _)| other.is_rkes()) {
                continue;
            }
            match self.open_copy(copy, identities).await {
                Ok(checked) => {
                    sources.push((copy, checked.source.clone()));
                    good.get_or_insert(checked);
                }
                Err(diagnostic) => diagnostics.push(diagnostic),
            }
        }
        if sources.iter().map(|(_, source)| &source.sha256).collect::<BTreeSet<_>>().len() > 1 {
            let diagnostic = Diagnostic::new(Code::BadSnapshot, format!("different snapshots are named {name}"));
            let lines = sources.iter().map(|(Found { place, stored }, source)| {
                let taken = source.taken.as_ref().map(|time| format!(", taken {time}")).unwrap_or_default();
                format!("{place}/{}: revision {}{taken}", stored.file, source.revision)
            });
            return Err(lines.fold(diagnostic, Diagnostic::cause).hint("name one of them as it is shown here"));
        }
        for copy in &described {
            if good.is_none() {
                good = self.open_copy(copy, identities).await.map_err(|diagnostic| diagnostics.push(diagnostic)).ok();
            }
        }
        match good {
            Some(checked) => {
                for diagnostic in diagnostics {
                    self.ui.tell(Event::Warning(&format!("{}; another copy is used", diagnostic.message)));
                }
                checked.described(described.first().and_then(|copy| copy.stored.description.as_ref()))
            }
            None if diagnostics.len() == 1 => Err(diagnostics.remove(0)),
            None => {
                let is_bad = diagnostics.iter().all(|error| error.code == Code::BadSnapshot);
                let code = if is_bad { Code::BadSnapshot } else { Code::Snapshot };
                Err(Diagnostic::new(code, format!("no copy of {name} can be used")).because(diagnostics))
            }
        }
    }

    async fn open_copy(&self, copy: &Found, identities: &Identities) -> Result<Checked, Diagnostic> {
        let (stored, location) = (&copy.stored, self.target.location(&copy.place, &copy.stored.file));
        let opening = async {
            if stored.description.as_ref().is_some_and(|description| description.encrypted) {
                identities.require_some()?;
            }
            let file = self.fetch(copy, &location).await?;
            let progress = transfer(self.ui, format!("checking {location}"));
            let checked = check(file, stored.name.as_str(), identities, &self.target.snapshots(), &progress).await?;
            checked.described(stored.description.as_ref())
        };
        Box::pin(opening).await.map_err(|diagnostic| diagnostic.at(&location))
    }

    pub(super) async fn fetch(&self, Found { place, stored }: &Found, location: &str) -> Result<File, Diagnostic> {
        let progress = transfer(self.ui, format!("fetching {location}"));
        self.store(place).await?.get(stored, &self.target.snapshots(), &progress).await
    }
}
