//! Remembers hosts that a run uses before the state knows them. If it is killed and the file then drops them, only this
//! leads the next run to the helpers that it left there.

use futures_util::future::join_all;

use super::Fleet;
use crate::model::{Access, Node};

impl Fleet<'_> {
    /// Returns all that are noted. Only litter is at stake, so a folder that can't be read or written is no failure.
    pub(super) fn note_visits(&self) -> Vec<Access> {
        let folder = &self.target.folder;
        let (mut visits, state) = (folder.visits(), folder.state().ok().flatten());
        let is_new = |node: &&Node| {
            !state.as_ref().is_some_and(|state| state.knows(&node.access.id())) && !visits.contains(&node.access)
        };
        let new: Vec<_> = self.target.spec.nodes.iter().filter(is_new).map(|node| node.access.clone()).collect();
        if !new.is_empty() {
            visits.extend(new);
            let _ = folder.save_visits(&visits);
        }
        visits
    }

    /// Connects, once, to those that this run had no reason to. Returns those that it reached and has lost.
    pub(super) async fn revisit(&self, visits: Vec<Access>) -> Vec<Access> {
        let lost = join_all(visits.into_iter().map(|access| async move {
            if self.has_opened(&access.id()) {
                return self.host(&access.id()).is_err().then_some(access);
            }
            self.connect(&access).await.ok()?.find_litter().await;
            None
        }));
        lost.await.into_iter().flatten().collect()
    }
}
