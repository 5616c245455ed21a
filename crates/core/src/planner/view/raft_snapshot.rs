//! Has a member take a Raft snapshot before it goes up to a minor that can't replay all of its log.
//!
//! etcd has no call for that, so the member first restarts on its own release with `snapshot-count=1`. That slows it,
//! which is why only the member whose turn it is does so. Its container's label says that it has.

use super::{NodeView, View};
use crate::model::{EtcdVersion, MemberInstance, Release, Settings};

/// What this instance must run for now in place of `due`, if anything.
pub fn release(view: &View, node: &NodeView, instance: &MemberInstance, due: &Release) -> Option<Release> {
    let own = &node.current().filter(|container| container.identity.instance == *instance)?.identity.release;
    let next = own.version.next_minor().filter(|next| next.needs_raft_snapshot_first())?;
    if own.is_snapshotting {
        // The first member waits like this while the cluster's data is saved.
        let is_waiting = due.version.minor() == own.version.minor()
            && view.upgrade_path.target.is_some_and(|target| target.minor() >= next.minor());
        return is_waiting.then(|| Release { is_snapshotting: true, ..due.clone() });
    }
    // One that is down may be so because of its release, or may have been left behind by the cluster's version.
    (due.version.minor() == next.minor() && view.serves(node)).then(|| Release { is_snapshotting: true, ..own.clone() })
}

pub fn is_taken(node: &NodeView) -> bool {
    node.current().is_some_and(|container| container.identity.release.is_snapshotting)
}

/// The file's settings, for a release on the way to the file's.
pub fn settings(view: &View, settings: &Settings, release: &Release) -> Settings {
    let mut settings = settings.fitted_to(release.version);
    // An adopted cluster may have kept the v2 API, whose next request would end a member that has gone on to 3.6.
    if release.version.minor() == (3, 5) && !view.upgrade_path.target.is_none_or(EtcdVersion::has_v2_api) {
        settings.unset("enable-v2");
    }
    if release.is_snapshotting {
        settings.unset("snapshot-count");
        settings.args.insert("snapshot-count".to_owned(), vec!["1".to_owned()]);
    }
    settings
}
