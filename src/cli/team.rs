//! What every command does for a cluster file that lists operators.

use std::sync::Arc;

use quorate_adapters::sealing::{self, Ask};

use super::Invocation;
use crate::api::{Cluster, Error};
use crate::session::{RunOptions, Ui};
use crate::state::Scope;

impl Invocation {
    /// Gives a cluster the operator's keys, and has snapshots opened with them too.
    pub(super) fn with_operators_keys(&self, cluster: Cluster) -> Result<Cluster, Error> {
        let terminal = Arc::clone(&self.terminal);
        let ask: Ask = Arc::new(move |prompt| terminal.passphrase(prompt));
        let cluster = cluster.with_identities(&self.global.identities(), Some(&ask))?;
        sealing::offer(&cluster.target.team.keyring);
        Ok(cluster)
    }

    /// The same, and gives it what its sealed file has.
    pub(super) fn unseal(&self, cluster: Cluster) -> Result<Cluster, Error> {
        let cluster = self.with_operators_keys(cluster)?;
        cluster.target.open_sealed().map_err(|diagnostic| Error::from(diagnostic).unchanged())?;
        Ok(cluster)
    }

    /// Runs a command that works on the state folder alone. A clone that has news from git first fills that folder,
    /// which takes a look at the hosts, and what the command has issued then goes into the sealed file.
    pub(super) async fn on_state_folder(&self, command: impl FnOnce() -> Result<u8, Error>) -> Result<u8, Error> {
        let Some(cluster) = self.load(None).ok().filter(|it| it.target.sealed_file().is_some()) else {
            return command();
        };
        let cluster = self.unseal(cluster)?;
        let folder = &cluster.target.folder;
        folder.why_no_keys().map_or(Ok(()), Err)?;
        if folder.is_unsaved() {
            self.session(&cluster, RunOptions::default(), async |_| folder.save_unsaved()).await?;
        }
        let issued = || Some(folder.keys().ok()?.inventory().clone());
        let (before, result) = (issued(), command());
        if issued() != before {
            cluster.target.update_sealed(Scope::Lists, &*self.terminal);
        }
        result
    }
}

/// What to do so that the cluster's keys aren't lost, as the start of a sentence.
pub fn keep_the_keys(cluster: &Cluster) -> String {
    match cluster.target.sealed_file() {
        Some(path) => format!("Commit and push {}", path.display()),
        None => format!("Back up the state folder, {}", cluster.state_dir().display()),
    }
}
