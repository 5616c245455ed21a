//! Checks that the file and the state folder mean one cluster, for the commands that run no planner.

use futures_util::future::join_all;

use super::Fleet;
use crate::model::{Node, Phase, State, Trouble};

impl Fleet<'_> {
    /// Makes one of the checks below, and disconnects if it fails.
    pub async fn checked(self, check: impl AsyncFnOnce(&Self) -> Result<(), Trouble>) -> Result<Self, Trouble> {
        let Err(trouble) = check(&self).await else { return Ok(self) };
        self.close().await;
        Err(trouble)
    }

    /// Fails if the file names none of the state folder's hosts. The state folder alone would lead to those.
    pub async fn check_file(&self) -> Result<(), Trouble> {
        let nodes = &self.target.spec.nodes;
        let Some(state) = self.state()?.filter(|state| state.phase == Phase::Running && !state.knows_any(nodes)) else {
            return Ok(());
        };
        // Every host may have a new address.
        if join_all(nodes.iter().map(|node| Box::pin(self.has_member(node, &state)))).await.contains(&true) {
            return Ok(());
        }
        Err(Trouble::other_file(state.name.as_deref(), &self.target.file))
    }

    /// The same for a command that only reads snapshots. After the loss of all hosts, the file names new ones.
    pub async fn check_file_or_name(&self) -> Result<(), Trouble> {
        let name = self.state()?.and_then(|state| state.name);
        if name.is_none_or(|name| name == self.target.spec.name) { Ok(()) } else { self.check_file().await }
    }

    async fn has_member(&self, node: &Node, state: &State) -> bool {
        let Ok(host) = self.connect(&node.access).await else { return false };
        host.docker.recognise(Some(state));
        let listing = host.docker.list().await;
        listing.is_ok_and(|listing| listing.members.values().any(|it| it.identity.cluster == state.cluster))
    }
}
