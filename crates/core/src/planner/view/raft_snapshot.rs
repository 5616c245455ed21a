//! Has a member take a Raft snapshot before it goes up to a line that can't replay all of its log.
//!
//! etcd has no call for that, so the member first restarts on its own release with `snapshot-count=1`. That slows it,
//! which is why only the member whose turn it is does so. Its container's label says that it has.

use crate::model::{EtcdVersion, Life, Release, Settings};
use super::{Site, View};

/// What this life must run for now in place of `due`, if anything.
pub fn release(view: &View, site: &Site, life: &Life, due: &Release) -> Option<Release> {
    let own = &site.current().filter(|container| container.identity.life == *life)?.identity.release;
    let next = own.version.next_line().filter(|next| next.needs_raft_snapshot_first())?;
    if own.is_snapshotting {
        // The first member waits like this while the cluster's data is saved.
        let is_waiting = due.version.line() == own.version.line()
            && view.course.target.is_some_and(|target| target.line() >= next.line());
        return is_waiting.then(|| Release { is_snapshotting: true, ..due.clone() });
    }
    // One that is down may be so because of its release, or may have been left behind by the cluster's version.
    (due.version.line() == next.line() && view.serves(site)).then(|| Release { is_snapshotting: true, ..own.clone() })
}

pub fn is_taken(site: &Site) -> bool {
    site.current().is_some_and(|container| container.identity.release.is_snapshotting)
}

/// The file's settings, for a release on the way to the file's.
pub fn settings(view: &View, settings: &Settings, release: &Release) -> Settings {
    let mut settings = settings.fitted_to(release.version);
    // An adopted cluster may have kept the v2 API, whose next request would end a member that has gone on to 3.6.
    if release.version.line() == (3, 5) && !view.course.target.is_none_or(EtcdVersion::has_v2_api) {
        settings.unset("enable-v2");
    }
    if release.is_snapshotting {
        settings.unset("snapshot-count");
        settings.args.insert("snapshot-count".to_owned(), vec!["1".to_owned()]);
    }
    settings
}
