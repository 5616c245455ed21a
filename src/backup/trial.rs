//! Proves a snapshot by starting a throwaway etcd from it on one of the hosts.

use quorate_adapters::snapshot::{Checked, key_hash};
use quorate_core::model::{Code, Diagnostic, EtcdVersion};

use super::Backups;
use crate::docker::Pace;
use crate::session::transfer;

/// A restore that worked.
#[derive(serde::Serialize)]
pub struct Trial {
    /// The member on whose host it ran.
    pub member: String,
    pub etcd_version: EtcdVersion,
    /// etcd's hash of the keys, which is also the file's.
    pub hash: u32,
}

impl Backups<'_> {
    /// Uses the release that the cluster runs, on the last of the file's hosts that answers.
    pub async fn try_restoring(&self, checked: &Checked) -> Result<Trial, Diagnostic> {
        let (spec, mut unreached) = (&self.target.spec, Vec::new());
        let running = self.target.folder.state().ok().flatten().and_then(|state| state.release);
        let image = running.map_or_else(|| spec.image.resolve(None), |release| release.image);
        for node in spec.nodes.iter().rev() {
            let host = match self.session.hosts.connect(&node.access).await {
                Ok(host) => host,
                Err(diagnostic) => {
                    unreached.push(diagnostic.at(&node.name));
                    continue;
                }
            };
            let trying = async {
                let version = self.session.preflight().fetch_image(&host, &image).await?;
                let progress = transfer(self.ui, format!("sending {} to {}", checked.source.name, node.name));
                let pace = Pace { stall: self.stall(), progress: &progress };
                Ok((version, host.hash_of_restored((&image, version), checked, pace).await?))
            };
            let (etcd_version, (hash, compacted)) =
                Box::pin(trying).await.map_err(|it: Diagnostic| it.at(&node.name))?;
            let expected = key_hash(checked, compacted).await?;
            if !expected.contains(&hash) {
                let message = format!("etcd {etcd_version} has other keys after restoring {}", checked.source.name);
                return Err(Diagnostic::new(Code::BadSnapshot, message)
                    .cause(format!("its hash is {hash}, and the file's is {}", expected[0])));
            }
            return Ok(Trial { member: node.name.clone(), etcd_version, hash });
        }
        Err(Diagnostic::new(Code::Unreachable, "no host answers, to start etcd on").because(unreached))
    }
}
