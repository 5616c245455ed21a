//! The backup that `recover` weighs against the members that survive.

use std::sync::atomic::Ordering;

use quorate_adapters::snapshot::changes::History;
use quorate_core::engine::Event;
use quorate_core::model::{Diagnostic, Source, State};

use super::changes::Holdings;
use super::{Backups, Place};

impl Backups<'_> {
    /// The backup to recover from, going by names and descriptions alone: the snapshot with this name, else the newest
    /// data of the etcd cluster that the state names. A snapshot from before a restore has the data that was rejected.
    ///
    /// Hosts are expected to be down. Any other place that can't be read may have the newest data, so only the
    /// operator may pass it over, by naming the source.
    pub async fn snapshot_to_recover(&self, state: &State, name: Option<&str>) -> Result<Option<Source>, Diagnostic> {
        let holdings = Box::pin(self.holdings()).await;
        if name.is_none() {
            self.check_newest_is_known(&holdings, false, "name the member or snapshot to recover from with `--from`")?;
        }
        self.warn_of_unread(&holdings.diagnostics());
        if holdings.unread.iter().any(|(place, _)| *place == Place::S3) {
            self.is_without_bucket.store(true, Ordering::Relaxed);
            self.ui.tell(Event::Warning("the snapshots that this run saves stay in the local folder alone"));
        }
        let mut ours: Vec<_> = holdings.descriptions().filter(|it| it.cluster == state.cluster).collect();
        ours.sort_by_key(|it| std::cmp::Reverse(it.taken));
        if let Some(named) = ours.iter().find(|it| Some(it.name.as_str()) == name) {
            return Ok(Some(named.source()));
        }
        if let Some(other) = ours.first().filter(|it| it.etcd_cluster_id != state.etcd_cluster_id) {
            let text =
                format!("the snapshot {} is the newest, but of another etcd cluster; `--from` picks it", other.name);
            self.ui.tell(Event::Warning(&text));
        }
        let newest = ours.iter().find(|it| it.etcd_cluster_id == state.etcd_cluster_id).map(|it| it.source());
        Ok(newest.map(|newest| recorded_after(&newest, &holdings, state).unwrap_or(newest)))
    }
}

/// The end of the recorded changes, if they have more than the newest snapshot. Its size stands in for theirs.
fn recorded_after(newest: &Source, holdings: &Holdings, state: &State) -> Option<Source> {
    let history = History { cluster: state.cluster, etcd: state.etcd_cluster_id? };
    let spans = holdings.spans().into_iter().map(|(span, _)| span);
    let span = spans.filter(|it| it.history == history && it.last > newest.revision).max_by_key(|it| it.last)?;
    let [_, until] = span.times();
    Some(Source {
        name: Source::name_of_replay(span.last),
        sha256: String::new(),
        revision: span.last,
        origin: Some((history.etcd, newest.origin.map(|(_, position)| position).unwrap_or_default())),
        taken: Some(until),
        is_replayed: true,
        ..newest.clone()
    })
}
