//! Other clusters that have members on a host. A reboot for one cluster's sake stops theirs too.

use futures_util::TryStreamExt;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic, KeyPaths};

use super::Host;
use crate::docker::Neighbour;

impl Host {
    pub fn running_neighbours(&self) -> Vec<Neighbour> {
        lock(&self.memory).listing.neighbours.iter().filter(|it| it.is_running).cloned().collect()
    }

    /// Fails unless each of their clusters has all of its members, wherever they are.
    pub async fn check_whole(&self, neighbours: &[Neighbour]) -> Result<(), Diagnostic> {
        for neighbour in neighbours {
            if !self.is_whole(neighbour).await? {
                let message = format!("its host also runs {}, whose cluster has a member down", neighbour.name);
                return Err(Diagnostic::new(Code::Quorum, message)
                    .hint("bring that member back; that cluster's own status says which it is"));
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
