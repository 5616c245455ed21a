//! Remembers hosts that a run uses while the state doesn't know them. If it is killed and the file then drops them,
//! only this leads the next run to the helpers that it left there.

use futures_util::future::join_all;
use quorate_core::model::{Access, Node};

use super::{Session, unless_interrupted};

pub struct Cleanup<'a>(pub &'a Session<'a>);

impl Cleanup<'_> {
    /// Deletes this run's helpers and locks, and the helpers of runs that died, and disconnects.
    pub async fn sweep(&self) {
        let pending_cleanup = self.0.target.folder.pending_cleanup();
        let unswept = unless_interrupted(&*self.0.ui, Box::pin(self.revisit(pending_cleanup.clone()))).await.ok();
        self.0.hosts.close(true).await;
        if let Some(unswept) = unswept.filter(|unswept| *unswept != pending_cleanup) {
            let _ = self.0.store.folder().save_pending_cleanup(&unswept);
        }
    }

    /// Notes the file's hosts that the state doesn't know yet.
    pub fn note_new_hosts(&self) {
        let state = self.0.target.folder.state().ok().flatten();
        let is_new = |node: &&Node| !state.as_ref().is_some_and(|state| state.knows(&node.access.id()));
        self.note(self.0.target.spec.nodes.iter().filter(is_new).map(|node| node.access.clone()));
    }

    /// Notes the hosts that this run has reached, before the state that knows them is set aside.
    pub fn note_known_hosts(&self) {
        let known = self.0.target.folder.state().ok().flatten().into_iter().flat_map(|state| state.hosts);
        self.note(known.map(|known| known.node.access).filter(|access| self.0.hosts.has_opened(&access.id())));
    }

    /// At worst some helper containers stay, so a folder that can't be read or written is no failure.
    fn note(&self, hosts: impl Iterator<Item = Access>) {
        let pending_cleanup = self.0.target.folder.pending_cleanup();
        let new: Vec<_> = hosts.filter(|access| !pending_cleanup.contains(access)).collect();
        if !new.is_empty() {
            let _ = self.0.store.folder().save_pending_cleanup(&[pending_cleanup, new].concat());
        }
    }

    /// Connects, once, to those that this run had no reason to. Returns those that it reached and has lost.
    async fn revisit(&self, pending_cleanup: Vec<Access>) -> Vec<Access> {
        let lost = join_all(pending_cleanup.into_iter().map(|access| async move {
            if self.0.hosts.has_opened(&access.id()) {
                return self.0.hosts.get(&access.id()).is_err().then_some(access);
            }
            self.0.hosts.connect(&access).await.ok()?.find_orphans().await;
            None
        }));
        lost.await.into_iter().flatten().collect()
    }
}
