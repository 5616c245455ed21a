//! What a joiner's init container does: it adds the member as a learner, unless the member has run before.

use std::path::Path;

use quorate_core::model::{Diagnostic, EtcdVersion, Settings};

use super::secret::{credentials, pod_address};
use crate::data::Data;
use crate::membership::{self, check_name, check_room, data_lost};
use crate::{Cluster, Endpoint, Run};

pub async fn add_member(
    name: &str,
    data_dir: &Path,
    version: EtcdVersion,
    endpoints: Vec<Endpoint>,
    run: &Run<'_>,
) -> Result<(), Diagnostic> {
    // After a power cut there is no cluster to ask until these very members have started.
    if Data::new(data_dir.to_owned(), None).has_log()? {
        run.note(&format!("{name} has its data, so there is nothing to add"));
        return Ok(());
    }
    let address = pod_address()?;
    let peer_url = address.url(Settings::default().peer_port);
    let mut cluster = Cluster::new(endpoints, credentials(&address)?);
    let observation = cluster.observe().await?.with_quorum()?;
    check_name(&observation, name, &peer_url)?;
    match observation.at(&peer_url) {
        Some(member) if member.name.is_empty() => {
            run.note(&format!("{name} is listed already"));
            return Ok(());
        }
        Some(member) if !member.is_learner || member.name != name => return Err(data_lost(member)),
        _ => check_room(&observation, name, version)?,
    }
    // A learner that has lost its data starts over under a new id.
    membership::remove_learner(&mut cluster, &peer_url, run).await?;
    membership::add(&mut cluster, name, &peer_url, run).await.map(drop)
}
