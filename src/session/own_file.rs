//! Checks that the file and the state folder mean one cluster, for the commands that run no planner.

use futures_util::future::join_all;
use quorate_core::model::{Diagnostic, Node, Phase, State};

use super::Session;

/// Fails if the file names none of the state folder's hosts. The state folder alone would lead to those.
pub async fn check_file(session: &Session<'_>) -> Result<(), Diagnostic> {
    let nodes = &session.target.spec.nodes;
    let Some(state) = session.store.state()?.filter(|state| state.phase == Phase::Running && !state.knows_any(nodes))
    else {
        return Ok(());
    };
    // Every host may have a new address.
    if join_all(nodes.iter().map(|node| Box::pin(has_member(session, node, &state)))).await.contains(&true) {
        return Ok(());
    }
    Err(Diagnostic::other_file(state.name.as_deref(), &session.target.file))
}

/// The same for a command that only reads snapshots. After the loss of all hosts, the file names new ones.
pub async fn check_file_or_name(session: &Session<'_>) -> Result<(), Diagnostic> {
    let name = session.store.state()?.and_then(|state| state.name);
    if name.is_none_or(|name| name == session.target.spec.name) { Ok(()) } else { check_file(session).await }
}

async fn has_member(session: &Session<'_>, node: &Node, state: &State) -> bool {
    let Ok(host) = session.hosts.connect(&node.access).await else { return false };
    host.docker.recognise(Some(state));
    let listing = host.docker.list().await;
    listing.is_ok_and(|listing| listing.members.values().any(|it| it.identity.cluster == state.cluster))
}
