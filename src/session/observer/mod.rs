//! Takes one look at the state folder, the hosts and etcd.

mod diagnose;
mod more_hosts;
pub mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::Arc;
use std::time::Duration;

use quorate_adapters::net::Connector;
use quorate_core::model::HostId;
use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::timeout;
use quorate_adapters::etcd::{Etcd, peer};
use quorate_adapters::net::TcpError;
use quorate_core::model::{Address, Answer, Code, Holdings, Member, MemberId, Node, Observed, Run, Slot, State, Trouble};
use quorate_core::planner::Sites;
use quorate_adapters::pki::Credentials;
use quorate_adapters::util::lock;

use super::{Connections, Manner, Store, Target};
use crate::host::{Context, Depth, Host};
use crate::state::{Keys};

/// For a host whose Docker is stuck. A dead link is noticed sooner.
const LOOK_TIME: Duration = Duration::from_secs(45);
/// For one host to take a connection from another. A member that is asked that way is most often dead.
const RELAY_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub(super) target: &'a Target,
    pub(super) manner: Manner,
    pub(super) hosts: &'a Connections<'a>,
    pub(super) store: &'a Store<'a>,
    pub(super) memory: &'a Mutex<Memory>,
}

/// What a run's observations leave for the next.
#[derive(Default)]
pub(super) struct Memory {
    /// Every host that has been reached.
    seen: BTreeSet<HostId>,
    /// The way to each member that answered last time.
    clients: BTreeMap<MemberId, Etcd>,
    /// Members that didn't answer through another member's host.
    silent: BTreeSet<MemberId>,
}

/// What one member said, and the way to it.
struct Heard {
    id: MemberId,
    answer: Answer,
    members: Vec<Member>,
    client: Etcd,
}

/// What the state folder holds.
struct Local {
    state: Option<State>,
    keys: Option<Keys>,
}

impl Local {
    fn credentials(&self) -> Option<&Credentials> {
        self.keys.as_ref().map(|keys| &keys.credentials)
    }
}

impl Observer<'_> {
    /// Fails only if the state folder can't be read. What fails on hosts is part of the result.
    pub async fn observe(&self, depth: Depth) -> Result<Observed, Trouble> {
        let local = self.local()?;
        let trust = local.credentials().map(|credentials| credentials.trust.clone());
        let pki = local
            .keys
            .as_ref()
            .map(|keys| keys.standing_for(&self.target.spec.certificates, &self.target.spec.nodes))
            .unwrap_or_default();
        let mut observed = Observed { state: local.state.clone(), trust, pki, ..Observed::default() };

        let mut heard = self.visit_all(self.target.spec.nodes.iter().collect(), &local, depth, &mut observed).await;
        // A host that has only changed its SSH address isn't dialled at the old one.
        let formers = local.state.iter().flat_map(|state| &state.hosts).filter(|known| {
            let is_held = known.life.is_some() && observed.hosts.values().flatten().any(|host| host.life == known.life);
            !is_held && !observed.hosts.contains_key(&known.node.access.id())
        });
        let formers = formers.map(|known| &known.node).collect();
        heard.extend(self.visit_all(formers, &local, depth, &mut observed).await);

        sort_out(&mut heard, &mut observed);
        let mut more_hosts = observed.traced_hosts(&self.target.spec);
        more_hosts.extend(self.returned_hosts(&observed).boxed().await);
        heard
            .extend(self.visit_all(more_hosts.iter().map(|it| &it.node).collect(), &local, depth, &mut observed).await);
        observed.more_hosts = more_hosts;
        sort_out(&mut heard, &mut observed);

        let failed = observed.hosts.iter().filter(|(_, host)| host.is_err()).map(|(id, _)| id.clone());
        observed.lost = failed.filter(|id| lock(self.memory).seen.contains(id)).collect();
        let reached = observed.hosts.iter().filter(|(_, host)| host.is_ok()).map(|(id, _)| id.clone());
        lock(self.memory).seen.extend(reached);

        if let Some(credentials) = local.credentials() {
            if observed.members.is_empty() {
                observed.members = self.members_from_peer_ports(&observed, credentials).await;
            }
            heard.extend(self.relay(&observed, credentials).await);
            merge(&heard, &mut observed);
            self.ask_replaced_members(&mut observed, credentials).boxed().await;
        }
        lock(self.memory).clients = heard.into_iter().map(|heard| (heard.id, heard.client)).collect();
        Ok(observed)
    }

    /// A node's host, if its member is this cluster's and answers a linearizable read.
    pub async fn serving_host(&self, node: &Node) -> Result<Arc<Host>, Trouble> {
        let host = self.hosts.connect(&node.access).await?;
        let local = self.local()?;
        let (holdings, heard) = Box::pin(self.visit(&host, node, &local, Depth::Containers)).await?;
        let eras = holdings.current().zip(local.state).map(|(it, state)| (it.identity.life.era, state.eras));
        match holdings.reply {
            _ if eras.is_some_and(|(era, eras)| era != eras.current && era <= eras.last) => {
                Err(Trouble::new(Code::Unhealthy, "it holds a member that a restore has replaced"))
            }
            _ if heard.is_some_and(|heard| heard.answer.serves) => Ok(host),
            Some(Ok(_)) => Err(Trouble::new(Code::Unhealthy, "it answers no linearizable read")),
            Some(Err(trouble)) => Err(trouble),
            None => Err(Trouble::new(Code::Unhealthy, "it isn't running")),
        }
    }

    /// The way to a member that answered at the last look.
    pub fn client(&self, member: MemberId) -> Option<Etcd> {
        lock(self.memory).clients.get(&member).cloned()
    }

    fn local(&self) -> Result<Local, Trouble> {
        let state = self.store.state()?;
        let keys = state.as_ref().map(|_| self.store.keys()).transpose()?;
        Ok(Local { state, keys })
    }

    async fn visit_all(&self, nodes: Vec<&Node>, local: &Local, depth: Depth, observed: &mut Observed) -> Vec<Heard> {
        let visits = join_all(nodes.iter().map(|node| async move {
            let host = self.hosts.connect(&node.access).await?;
            if depth == Depth::Files {
                host.docker.watch();
            }
            let visit = async {
                // Containers come and go under a look, so one failure proves little.
                match Box::pin(self.visit(&host, node, local, depth)).await {
                    Err(trouble) if trouble.code == Code::Docker => {
                        host.docker.doubt_helpers();
                        Box::pin(self.visit(&host, node, local, depth)).await
                    }
                    result => result,
                }
            };
            let stuck = |_| Err(Trouble::new(Code::Timeout, "Docker doesn't answer"));
            timeout(LOOK_TIME, visit)
                .await
                .unwrap_or_else(stuck)
                .map_err(|trouble| self.hosts.give_up(&node.access.id(), trouble))
        }));
        let mut all = Vec::new();
        for (node, visit) in nodes.iter().zip(visits.await) {
            let holdings = visit.map(|(holdings, heard)| {
                all.extend(heard);
                holdings
            });
            observed.hosts.insert(node.access.id(), holdings);
        }
        all
    }

    async fn visit(
        &self,
        host: &Host,
        node: &Node,
        local: &Local,
        depth: Depth,
    ) -> Result<(Holdings, Option<Heard>), Trouble> {
        let (spec, state) = (&self.target.spec, local.state.as_ref());
        host.docker.recognise(state);
        let listing = if depth == Depth::Files && !self.manner.break_lock {
            host.docker.list_settled().await?
        } else {
            host.docker.list().await?
        };
        let cluster = state.map(|state| state.cluster);
        let running = listing
            .members
            .get(&Slot::Current)
            .filter(|it| it.run == Run::Running && Some(it.identity.cluster) == cluster);
        let identity = running.map(|container| container.identity.clone());
        let wanted = spec.image.resolve(state.and_then(|state| Some(&state.release.as_ref()?.image)));
        let hearing = async {
            let (identity, credentials) = identity.as_ref().zip(local.credentials())?;
            let mut heard = hear(host.member(identity, credentials).await).boxed().await;
            if let (Ok(Heard { answer, client, .. }), Depth::Files) = (&mut heard, depth)
                && answer.serves
            {
                version::complete(answer, host, identity, credentials).boxed().await;
                if identity.release.image != wanted {
                    version::ask_for_features(answer, client).boxed().await;
                }
            }
            Some(heard)
        };

        let image = wanted.to_string();
        let context = Context {
            depth,
            keys: local.keys.as_ref(),
            leaf_lifetime: spec.certificates.leaf_lifetime,
            storage: &spec.settings.storage,
            backup: &spec.backup,
            node,
            state,
            image: &image,
        };
        let (holdings, heard) = tokio::join!(host.look(listing, context), hearing);
        let reply = heard.as_ref().map(|heard| heard.as_ref().map(|heard| heard.id).map_err(Trouble::clone));
        Ok((Holdings { reply, ..holdings? }, heard.and_then(Result::ok)))
    }

    async fn members_from_peer_ports(&self, observed: &Observed, credentials: &Credentials) -> Vec<Member> {
        let running = observed.hosts.iter().filter_map(|(id, host)| {
            let container = host.as_ref().ok().filter(|host| host.is_running())?.current()?;
            let container = Some(container).filter(|container| container.identity.life.era == observed.era())?;
            Some((self.hosts.get(id).ok()?, &container.identity))
        });
        let running: Vec<_> = running.collect();
        let lists = join_all(running.iter().map(|(host, identity)| async move {
            let credentials = host.peer_credentials(identity, credentials).boxed().await;
            peer::members(&host.link, &identity.peer_url, &credentials).await
        }));
        lists.await.into_iter().flatten().next().unwrap_or_default()
    }

    /// Asks the members that no reached host holds, through a host that was reached. One may well be the leader.
    async fn relay(&self, observed: &Observed, credentials: &Credentials) -> Vec<Heard> {
        let sites = Sites::new(&self.target.spec, observed);
        let is_held = |id| sites.reached().any(|(site, _)| site.life.is_some_and(|life| life.member_id == id));
        let is_serving =
            |site: &quorate_core::planner::Site| site.holds_member() && site.member.is_some_and(|it| observed.serves(it.id));
        let Some(Ok(via)) =
            sites.reached().max_by_key(|(site, _)| is_serving(site)).map(|(site, _)| self.hosts.get(&site.id))
        else {
            return Vec::new();
        };
        let silent = lock(self.memory).silent.clone();
        let unheard = observed.members.iter().filter(|member| !is_held(member.id) && !silent.contains(&member.id));
        let asking = unheard.filter_map(|member| Some((member.id, Address::of_url(member.client_urls.first()?)?)));
        // With no list, the state folder says who may be running on a host that refuses SSH.
        let unseen = sites.iter().filter(|site| observed.members.is_empty() && site.host.is_err());
        let presumed = unseen.filter_map(|site| {
            let life = site.life.filter(|life| life.era == observed.era() && !silent.contains(&life.member_id))?;
            Some((life.member_id, (site.node.peer_address.clone(), self.target.spec.settings.client_port)))
        });
        let asking: Vec<_> = asking.chain(presumed).collect();
        let via = &via;
        let heard = join_all(asking.into_iter().map(|(id, (address, port))| async move {
            // Only a host that doesn't even take a connection is given up, and spares later looks the wait.
            if self.client(id).is_none()
                && timeout(RELAY_TIME, via.link.open_tcp(&address.to_string(), port))
                    .await
                    .map_or(true, |result| matches!(result, Err(TcpError::Failed(_))))
            {
                lock(self.memory).silent.insert(id);
                return None;
            }
            Box::pin(hear(via.etcd(&address, port, credentials).await)).await.ok().filter(|heard| heard.id == id)
        }));
        heard.await.into_iter().flatten().collect()
    }
}

/// The list is asked for after the read, so that it is current if the member serves.
async fn hear(client: Result<Etcd, Trouble>) -> Result<Heard, Trouble> {
    let client = client?;
    let (id, mut answer) = client.ask().await?;
    let mut members = Vec::new();
    if !answer.is_learner || answer.serves {
        let (list, line) = tokio::join!(client.members(), client.cluster_line());
        (members, answer.standing.cluster) = (list?, line);
    }
    Ok(Heard { id, answer, members, client })
}

/// Sets the answers of other eras' members aside, and merges the rest.
fn sort_out(heard: &mut Vec<Heard>, observed: &mut Observed) {
    let others = observed.ignore_other_eras();
    observed.replaced.extend(heard.extract_if(.., |heard| others.contains(&heard.id)).map(|it| (it.id, it.answer)));
    merge(heard, observed);
}

fn merge(heard: &[Heard], observed: &mut Observed) {
    let lists = heard.iter().filter(|heard| !heard.members.is_empty());
    let best = lists.max_by_key(|heard| (heard.answer.serves, heard.answer.applied_index));
    if let Some(best) = best {
        observed.members.clone_from(&best.members);
    }
    observed.answers = heard.iter().map(|heard| (heard.id, heard.answer.clone())).collect();
}
