//! The three reasons to start a cluster anew from a snapshot.

use crate::model::Release;
use crate::planner::view::View;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From the snapshot that the operator names.
    Restore,
    /// From the best copy that is left after a loss of quorum.
    Recover,
    /// From all of the data, on an older version that etcd can't go back to while it runs.
    Downgrade,
}

impl Kind {
    /// The release that a recovery stays with, if the file asks for another minor version. Changing that is left to `up`.
    pub fn release_to_keep<'a>(self, view: &View<'a>) -> Option<&'a Release> {
        let is_other = view.upgrade_path.target.is_some_and(|target| Some(target.minor()) != view.upgrade_path.minor());
        view.upgrade_path.held.filter(|_| self == Self::Recover && (is_other || view.upgrade_path.pending().is_some()))
    }

    /// The view with the release that the restored members will run.
    pub fn view<'a>(self, view: &View<'a>) -> View<'a> {
        self.release_to_keep(view).map_or_else(|| view.on_target(), |running| view.on(running))
    }
}
