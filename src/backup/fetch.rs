//! Lets the hosts get a snapshot themselves, from their own folders or from the bucket, so that a restore needn't pass
//! through the operator's machine.

use std::path::Path;

use futures_util::future::join_all;
use quorate_adapters::secrets;
use quorate_adapters::snapshot::{Description, Identities, S3Store, Stored};
use quorate_agent::Origin;
use quorate_core::engine::Event;
use quorate_core::model::{Diagnostic, Node, Source};

use super::{Backups, Found, Place};
use crate::host::{Fetching, Host};

/// The description of a copy that a host could open. No host has the keys to an encrypted one.
fn openable(copy: &Found) -> Option<&Description> {
    copy.stored.whole().filter(|description| !description.encrypted)
}

impl Backups<'_> {
    /// The snapshot that a restore is to use. If the hosts may be able to fetch it, it is left to
    /// [`check_source`](Self::check_source), which comes after the planner's guards. Any other is opened here.
    pub async fn source_to_restore(&self, wanted: &Path, identities: Identities) -> Result<Source, Diagnostic> {
        let Some((places, name)) = self.read_wanted(wanted) else {
            return Ok(self.keep_open(self.open_snapshot(wanted, &identities).await?).await);
        };
        let (name, copies) = self.copies(places, name).await?;
        let remote = |copy| openable(copy).filter(|_| copy.place != Place::Local);
        let descriptions: Option<Vec<_>> = copies.iter().map(remote).collect();
        match descriptions.as_deref() {
            Some([first, others @ ..]) if others.iter().all(|other| other.sha256 == first.sha256) => {
                let (name, source) = (first.name.clone(), first.source());
                self.open_later((name, copies), identities).await;
                Ok(source)
            }
            _ => Ok(self.keep_open(Box::pin(self.open_one_of(&name, copies, &identities)).await?).await),
        }
    }

    /// Has each of the file's hosts that was reached fetch and check a snapshot. If any can't, that is done here too.
    pub async fn check_source(&self, source: &Source) -> Result<Source, Diagnostic> {
        if source.is_replayed {
            return self.replay_here(source).await;
        }
        let mut copies = self.copies_of(source).await?;
        copies.retain(|copy| openable(copy).is_some_and(|description| description.sha256 == source.sha256));
        let nodes = self.target.spec.nodes.iter();
        let hosts: Vec<_> = nodes.filter_map(|it| Some((it, self.session.hosts.get(&it.access.id()).ok()?))).collect();
        let fetched = join_all(hosts.iter().map(|(node, host)| async {
            let fetching = Box::pin(self.fetch_on(node, host, source, &copies)).await;
            fetching.inspect_err(|diagnostic| self.warn_of_fetch(node, source, diagnostic)).ok().flatten()
        }));
        match fetched.await.into_iter().collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()) {
            Some(Source { has_auth, .. }) => Ok(Source { has_auth, is_checked: true, ..source.clone() }),
            None => self.open_here(source).await,
        }
    }

    /// `None` if the host has no way to it.
    async fn fetch_on(
        &self,
        node: &Node,
        host: &Host,
        source: &Source,
        copies: &[Found],
    ) -> Result<Option<Source>, Diagnostic> {
        let spec = &self.target.spec;
        let own = Place::Host(Box::new(node.clone()), spec.backup.host_folder.clone());
        let copy_in = |place: &Place| copies.iter().find(|copy| copy.place == *place);
        let Some(Found { place, stored }) = copy_in(&own).or(copy_in(&Place::S3)) else { return Ok(None) };
        let fetching = Fetching {
            source,
            backup: &spec.backup,
            data_root: &spec.settings.storage.data_root,
            images: self.session.preflight().image_sources(),
            stall: self.stall(),
        };
        let Some(image) = host.agent_for(fetching).await? else { return Ok(None) };
        let from = if *place == own { Origin::File(stored.file.clone()) } else { self.in_bucket(host, stored).await? };
        self.ui.tell(Event::Note(&format!("{} fetches {}", node.name, self.target.location(place, &stored.file))));
        host.fetch(&image, from, fetching).await.map(Some)
    }

    async fn in_bucket(&self, host: &Host, stored: &Stored) -> Result<Origin, Diagnostic> {
        let bucket = self.target.bucket().ok_or_else(|| self.target.no_bucket())?;
        let mut url = S3Store::connect(bucket, self.stall()).await?.signed_url(stored).await?;
        url.ca.clone_from(&bucket.ca);
        url.proxy = bucket.proxy.as_ref().and_then(|it| secrets::read(it).ok()).or(host.docker.proxy().await?);
        Ok(Origin::Bucket(url))
    }

    fn warn_of_fetch(&self, node: &Node, source: &Source, why: &Diagnostic) {
        let text =
            format!("{} can't fetch {} itself, so it is sent from here: {}", node.name, source.name, why.message);
        self.ui.tell(Event::Warning(&text));
    }
}
