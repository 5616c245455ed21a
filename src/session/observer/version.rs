//! Asks a member for what bears on a change of version.

use quorate_adapters::etcd::{Etcd, peer};
use quorate_adapters::pki::Credentials;
use quorate_core::model::{Answer, EtcdVersion, Identity};

use crate::host::Host;

/// Asks the peer port for the cluster's version, if the client port serves no plain HTTP.
pub async fn complete(answer: &mut Answer, host: &Host, identity: &Identity, credentials: &Credentials) {
    if answer.serves && answer.version_info.cluster.is_none() {
        let credentials = host.peer_credentials(identity, credentials).await;
        answer.version_info.cluster = peer::cluster_minor(&host.link, &identity.peer_url, &credentials).await;
    }
}

/// These questions leave lines in etcd's log, so they are put only when the image is about to change.
pub(super) async fn ask_for_features(answer: &mut Answer, client: &Etcd) {
    let (auth, v2_keys) = tokio::join!(client.has_auth(), client.has_v2_keys());
    // A cluster that can't tell is asked again after the next upgrade step.
    let can_tell = answer.version.is_none_or(EtcdVersion::tells_of_auth);
    let version_info = &mut answer.version_info;
    (version_info.has_auth, version_info.has_v2_keys) = (auth == Some(true) && can_tell, v2_keys == Some(true));
    version_info.is_unsure = auth.is_none() || v2_keys.is_none();
}
