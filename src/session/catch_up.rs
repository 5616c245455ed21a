//! Checks a clone's sealed file against the hosts, and takes from them the state that the last run left there.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_adapters::pki::{self, Finished, Pair};
use quorate_core::model::{Code, Diagnostic, Node, State};

use super::Session;
use crate::host::{Holding, Stored};

/// For a host whose Docker is stuck. A dead link is noticed sooner.
const READING_TIME: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
enum Through {
    Member,
    Helper,
}

/// What each host that was asked holds.
pub type Holdings = Vec<(Node, Result<Holding, Diagnostic>)>;

fn ours(holdings: &Holdings) -> impl Iterator<Item = (&Node, &Stored)> + Clone {
    holdings.iter().filter_map(|(node, holding)| match holding {
        Ok(Holding::Ours(stored)) => Some((node, &**stored)),
        _ => None,
    })
}

impl Session<'_> {
    async fn holding(&self, node: &Node, state: &State, through: Through) -> Result<Holding, Diagnostic> {
        let (host, spec) = (self.hosts.connect(&node.access).await?, &self.target.spec);
        let image = spec.image.resolve(state.release.as_ref().map(|release| &release.image)).to_string();
        let reading = match through {
            Through::Member => host.holding(state).boxed(),
            Through::Helper => host.holding_in(&spec.settings.storage.keys_root, state.cluster, &image).boxed(),
        };
        let stuck = |_| Err(Diagnostic::new(Code::Timeout, "Docker doesn't answer"));
        match (tokio::time::timeout(READING_TIME, reading).await.unwrap_or_else(stuck), through) {
            (Err(diagnostic), Through::Member) if diagnostic.code == Code::Docker => Ok(Holding::Nothing),
            // A host that had no say in the check of the CAs must not be given them.
            (Err(diagnostic), _) => Err(self.hosts.give_up(&node.access.id(), diagnostic)),
            (holding, _) => holding,
        }
    }

    /// Asks the file's hosts. If none has a member, it asks those that the state knows too, and then looks more closely.
    pub async fn holdings(&self, state: &State) -> Holdings {
        let (listed, all) = (&self.target.spec.nodes, &self.target.spec.all_nodes(Some(state.clone())));
        let mut holdings = Vec::new();
        for (nodes, through) in [(listed, Through::Member), (all, Through::Member), (all, Through::Helper)] {
            let found = join_all(nodes.iter().map(|node| self.holding(node, state, through).boxed())).await;
            holdings = nodes.iter().cloned().zip(found).collect();
            let is_foreign =
                |(node, it): &(Node, _)| matches!(it, Ok(Holding::OtherCluster(_))) && listed.contains(node);
            if ours(&holdings).next().is_some() || holdings.iter().any(is_foreign) {
                break;
            }
        }
        holdings
    }

    /// Does nothing for a file with no operators. A folder that can't be written stays unsaved, and serves for reading.
    pub async fn catch_up(&self) -> Result<(), Diagnostic> {
        let (folder, spec) = (self.store.folder(), &self.target.spec);
        let Some(path) = self.target.sealed_file() else { return Ok(()) };
        let Some(state) = folder.state()? else { return Ok(()) };
        let name = if path.exists() { path.display() } else { folder.path().display() };
        let holdings = self.holdings(&state).await;
        let stored = ours(&holdings).map(|(_, stored)| stored);
        for (node, holding) in holdings.iter().filter(|(node, _)| spec.nodes.contains(node)) {
            match holding {
                Err(diagnostic) if diagnostic.code == Code::NewerFormat => {
                    return Err(diagnostic.clone().at(&node.name));
                }
                Ok(Holding::OtherCluster(other)) if stored.clone().next().is_none() => {
                    let message =
                        format!("{name} is of cluster {}, and {} of cluster {other}", state.cluster, node.name);
                    return Err(Diagnostic::new(Code::OtherCluster, message)
                        .hint(format!("run `git pull`, and check the addresses in {}", self.target.file)));
                }
                _ => {}
            }
        }

        let copy = stored.clone().filter_map(|stored| stored.state.as_ref()).max_by_key(|copy| copy.rank());
        let bundles = stored.map(|stored| stored.bundle.as_str()).filter(|bundle| pki::fingerprint(bundle).is_some());
        let (bundles, none) = (bundles.collect::<Vec<_>>(), BTreeSet::new());
        folder.check_cas(name, (&bundles, copy.map_or(&none, |copy| &copy.retired)), self.target.team.allow_new_ca)?;
        copy.map_or(Ok(()), |copy| folder.take_copy(copy, spec))?;
        if folder.save_unsaved().is_err() { self.borrow_certificates(&holdings) } else { Ok(()) }
    }

    /// Each host has a certificate of etcd's root, so a login to one is all that looking at the cluster takes.
    fn borrow_certificates(&self, holdings: &Holdings) -> Result<(), Diagnostic> {
        let (folder, stored) = (self.store.folder(), ours(holdings));
        let cas = folder.credentials()?.ca_cert;
        let is_revoked = |serial: String| stored.clone().any(|(_, it)| it.inventory.is_revoked(&serial));
        let works = |pair: &&Pair| {
            pki::names_if_sound(pair, &cas).is_some()
                && pki::Facts::of(&pair.cert).is_some_and(|it| !is_revoked(it.serial))
        };
        let clients = stored.clone().filter_map(|(_, stored)| stored.client.as_ref()).filter(works);
        let Some(admin) = clients.max_by_key(|pair| pki::seconds_left(&pair.cert)).cloned() else { return Ok(()) };
        let members = stored.clone().filter_map(|(node, it)| Some((node.peer_address.clone(), it.leaves.clone()?)));
        let container = stored.clone().find_map(|(_, stored)| stored.container.as_ref());
        folder.borrow(&Finished { admin, is_admin_borrowed: true, members: members.collect() }, container)
    }
}
