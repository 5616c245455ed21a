//! Other clusters that have members on a host. A reboot for one cluster's sake stops theirs too.

use std::time::Duration;

use futures_util::TryStreamExt;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic, KeyPaths};
use tokio::time::{Instant, sleep};

use super::Host;
use crate::docker::Neighbour;

const ASK_EVERY: Duration = Duration::from_millis(250);

impl Host {
    /// Waits until each of those that runs here has all of its members, wherever they are.
    pub async fn await_neighbours(&self, patience: Duration) -> Result<(), Diagnostic> {
        let (neighbours, deadline) = (lock(&self.memory).listing.neighbours.clone(), Instant::now() + patience);
        for neighbour in neighbours.iter().filter(|it| it.is_running) {
            while !self.is_whole(neighbour).await? {
                if Instant::now() > deadline {
                    let message = format!("its host also runs {}, whose cluster has a member down", neighbour.name);
                    return Err(Diagnostic::new(Code::Quorum, message)
                        .hint("bring that member back; that cluster's own status says which it is"));
                }
                sleep(ASK_EVERY).await;
            }
        }
        Ok(())
    }

    /// This run has no certificate for that cluster, so the member's own etcdctl is asked.
    async fn is_whole(&self, Neighbour { id, identity, .. }: &Neighbour) -> Result<bool, Diagnostic> {
        let leaf = |ending| KeyPaths(&identity.instance.keys_dir).leaf(&format!("{}{ending}", KeyPaths::CLIENT));
        let env = vec![format!("ETCDCTL_CERT={}", leaf(".pem")), format!("ETCDCTL_KEY={}", leaf("-key.pem"))];
        let command = ["/usr/local/bin/etcdctl", "endpoint", "health", "--cluster"].map(str::to_owned).into();
        let mut exec = self.docker.exec_in(id, command, env, false).await?;
        while exec.output.try_next().await?.is_some() {}
        Ok(self.docker.exit_code(&exec.id).await? == Some(0))
    }
}
