//! Asks a member how the cluster's version stands, and waits for that to change.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Fleet;
use crate::etcd::{Etcd, peer};
use crate::host::Host;
use crate::model::{Answer, Code, EtcdVersion, Identity, Minor, Trouble};
use crate::state::Credentials;

const ASK_EVERY: Duration = Duration::from_millis(100);
/// A leader looks at its members' versions every 4 or 5 s, so no timeout may be shorter than a few of those.
const LEAST_PATIENCE: Duration = Duration::from_secs(15);

/// Asks the peer port for the cluster's version, if the client port serves no plain HTTP.
pub(super) async fn complete(answer: &mut Answer, host: &Host, identity: &Identity, credentials: &Credentials) {
    if answer.serves && answer.standing.cluster.is_none() {
        let credentials = host.peer_credentials(identity, credentials).await;
        answer.standing.cluster = peer::cluster_line(&host.link, &identity.peer_url, &credentials).await;
    }
}

/// These questions leave lines in etcd's log, so they are put only when the image is about to change.
pub(super) async fn ask_for_features(answer: &mut Answer, client: &Etcd) {
    let (auth, v2_keys) = tokio::join!(client.has_auth(), client.has_v2_keys());
    // A cluster that can't tell is asked again after the next hop.
    let can_tell = answer.version.is_none_or(EtcdVersion::tells_of_auth);
    let standing = &mut answer.standing;
    (standing.has_auth, standing.has_v2_keys) = (auth == Some(true) && can_tell, v2_keys == Some(true));
    standing.is_unsure = auth.is_none() || v2_keys.is_none();
}

impl Fleet<'_> {
    pub(super) async fn await_line(&self, host: &Host, line: Minor) -> Result<(), Trouble> {
        let (identity, credentials) = (host.identity().await?, self.target.folder.credentials()?);
        let client = host.member(&identity, &credentials).await?;
        let deadline = Instant::now() + self.manner.timeout.max(LEAST_PATIENCE);
        loop {
            let why_not = match tokio::join!(client.ask(), client.cluster_line()) {
                (Ok((_, mut answer)), cluster) => {
                    answer.standing.cluster = cluster;
                    complete(&mut answer, host, &identity, &credentials).await;
                    if answer.is_on(line) {
                        return Ok(());
                    }
                    let name = |line: Option<Minor>| line.map_or("unknown".to_owned(), |(x, y)| format!("{x}.{y}"));
                    let storage = answer.standing.storage.map(|it| format!(", and its storage's {}", name(Some(it))));
                    let message = format!("the cluster's version is {}", name(answer.standing.cluster));
                    Trouble::new(Code::Timeout, message + &storage.unwrap_or_default())
                }
                (Err(trouble), _) => trouble,
            };
            if Instant::now() > deadline {
                return Err(why_not.hint("see `quorate status` and `quorate logs`"));
            }
            sleep(ASK_EVERY).await;
        }
    }
}
