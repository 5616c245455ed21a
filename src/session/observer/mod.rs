//! Takes one look at the state folder, the hosts and etcd.

mod diagnose;
mod more_hosts;
mod users;
pub mod version;

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{join_all, maybe_done};
use quorate_adapters::etcd::{Etcd, peer};
use quorate_adapters::net::Connector;
use quorate_adapters::net::TcpError;
use quorate_adapters::pki::Credentials;
use quorate_adapters::util::lock;
use quorate_core::model::HostId;
use quorate_core::model::{
    Address, Answer, Code, Diagnostic, HostStatus, Member, MemberId, Node, Observed, Run, Slot, State,
};
use quorate_core::planner::NodeViews;
use tokio::time::timeout;

use super::{Connections, RunOptions, Store, Target};
use crate::host::{Context, Depth, Host};
use crate::state::Keys;

/// For a host whose Docker is stuck. A dead link is noticed sooner.
const OBSERVE_TIME: Duration = Duration::from_secs(45);
/// For one host to take a connection from another. A member that is asked that way is most often dead.
const RELAY_TIME: Duration = Duration::from_secs(2);
/// A listing that takes longer has waited for another run to end, and what a member said before is out of date.
const EARLY_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub struct Observer<'a> {
    pub(super) target: &'a Target,
    pub(super) run_options: RunOptions,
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
struct Reply {
    id: MemberId,
    answer: Answer,
    members: Vec<Member>,
    client: Etcd,
}

/// What the state folder holds.
struct Local {
    state: Option<State>,
    keys: Option<Keys>,
    users: users::FirstReply,
}

impl Local {
    fn credentials(&self) -> Option<&Credentials> {
        self.keys.as_ref().map(|keys| &keys.credentials)
    }
}

impl Observer<'_> {
    /// Fails only if the state folder can't be read. What fails on hosts is part of the result.
    pub async fn observe(&self, depth: Depth) -> Result<Observed, Diagnostic> {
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
            let is_held = known.instance.is_some()
                && observed.hosts.values().flatten().any(|host| host.instance == known.instance);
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
        self.add_users(&local, depth, &mut observed).boxed().await;
        Ok(observed)
    }

    /// A node's host, if its member is this cluster's and answers a linearizable read.
    pub async fn serving_host(&self, node: &Node) -> Result<Arc<Host>, Diagnostic> {
        let host = self.hosts.connect(&node.access).await?;
        let local = self.local()?;
        let (host_status, heard) = Box::pin(self.visit(&host, node, &local, Depth::Containers)).await?;
        let epochs =
            host_status.current().zip(local.state).map(|(it, state)| (it.identity.instance.epoch, state.epochs));
        match host_status.reply {
            _ if epochs.is_some_and(|(epoch, epochs)| epoch != epochs.current && epoch <= epochs.last) => {
                Err(Diagnostic::new(Code::Unhealthy, "it holds a member that a restore has replaced"))
            }
            _ if heard.is_some_and(|heard| heard.answer.serves) => Ok(host),
            Some(Ok(_)) => Err(Diagnostic::new(Code::Unhealthy, "it answers no linearizable read")),
            Some(Err(diagnostic)) => Err(diagnostic),
            None => Err(Diagnostic::new(Code::Unhealthy, "it isn't running")),
        }
    }

    /// The way to a member that answered at the last observation.
    pub fn client(&self, member: MemberId) -> Option<Etcd> {
        lock(self.memory).clients.get(&member).cloned()
    }

    fn local(&self) -> Result<Local, Diagnostic> {
        let state = self.store.state()?;
        let keys = state.as_ref().map(|_| self.store.keys()).transpose()?;
        Ok(Local { state, keys, users: users::FirstReply::new() })
    }

    /// The client port of the member that the state folder remembers on a node's host, and the way in.
    fn expected_member<'l>(&self, node: &Node, local: &'l Local) -> Option<(u16, &'l Credentials)> {
        let mut known = local.state.iter().flat_map(|state| &state.hosts);
        let is_expected = known.any(|known| known.node.access.id() == node.access.id() && known.instance.is_some());
        Some((self.target.spec.settings.client_port, local.credentials().filter(|_| is_expected)?))
    }

    async fn visit_all(&self, nodes: Vec<&Node>, local: &Local, depth: Depth, observed: &mut Observed) -> Vec<Reply> {
        let visits = join_all(nodes.iter().map(|node| async move {
            let host = self.hosts.connect_expecting(&node.access, self.expected_member(node, local)).await?;
            if depth == Depth::Files {
                host.docker.watch();
            }
            let visit = async {
                // Containers come and go under an observation, so one failure proves little.
                match Box::pin(self.visit(&host, node, local, depth)).await {
                    Err(diagnostic) if diagnostic.code == Code::Docker => {
                        host.docker.doubt_helpers();
                        Box::pin(self.visit(&host, node, local, depth)).await
                    }
                    result => result,
                }
            };
            let stuck = |_| Err(Diagnostic::new(Code::Timeout, "Docker doesn't answer"));
            // Reading files may mean a long download, and the watch above notices a Docker that is stuck.
            let result = match depth {
                Depth::Files => visit.await,
                Depth::Containers => timeout(OBSERVE_TIME, visit).await.unwrap_or_else(stuck),
            };
            result.map_err(|diagnostic| self.hosts.give_up(&node.access.id(), diagnostic))
        }));
        let mut all = Vec::new();
        for (node, visit) in nodes.iter().zip(visits.await) {
            let host_status = visit.map(|(host_status, heard)| {
                all.extend(heard);
                host_status
            });
            observed.hosts.insert(node.access.id(), host_status);
        }
        all
    }

    async fn visit(
        &self,
        host: &Host,
        node: &Node,
        local: &Local,
        depth: Depth,
    ) -> Result<(HostStatus, Option<Reply>), Diagnostic> {
        let (spec, state) = (&self.target.spec, local.state.as_ref());
        host.docker.recognise(state);
        let listing = async {
            if depth == Depth::Files && !self.run_options.break_lock {
                host.docker.list_settled().await
            } else {
                host.docker.list().await
            }
        };
        // The member is asked while the containers are listed. Its reply counts only if the listing shows it there.
        let guess = match host.docker.identity() {
            Ok(identity) => Some((identity.address().clone(), identity.client_port)),
            Err(_) => self.expected_member(node, local).map(|(port, _)| (Address::LOOPBACK, port)),
        };
        let ask = |(address, port): (Address, u16)| async move {
            Some(probe(host.etcd(&address, port, local.credentials()?).await).boxed().await)
        };
        let began = Instant::now();
        let mut early = pin!(maybe_done(async { ask(guess.clone()?).await }));
        let listing = {
            let mut listing = pin!(listing);
            tokio::select! {
                listing = &mut listing => listing,
                () = &mut early => listing.await,
            }
        }?;
        let is_early_fresh = began.elapsed() < EARLY_TIME;
        let cluster = state.map(|state| state.cluster);
        let running = listing
            .members
            .get(&Slot::Current)
            .filter(|it| it.run == Run::Running && Some(it.identity.cluster) == cluster);
        let identity = running.map(|container| container.identity.clone());
        let wanted = spec.image.resolve(state.and_then(|state| Some(&state.release.as_ref()?.image)));
        let hearing = async {
            let (identity, credentials) = identity.as_ref().zip(local.credentials())?;
            let place = (identity.address().clone(), identity.client_port);
            let mut heard = if is_early_fresh && guess.as_ref() == Some(&place) {
                early.as_mut().await;
                early.take_output()??
            } else {
                ask(place).await?
            };
            if let Ok(Reply { id, client, .. }) = &heard {
                self.ask_for_users(local, *id, client, depth).await;
            }
            if let (Ok(Reply { answer, client, .. }), Depth::Files) = (&mut heard, depth)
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
            cluster_name: &spec.name,
            keys: local.keys.as_ref(),
            leaf_lifetime: spec.certificates.leaf_lifetime,
            storage: &spec.settings.storage,
            backup: &spec.backup,
            node,
            state,
            needs_own_word: !spec.operators.is_empty() && !spec.nodes.contains(node),
            image: &image,
        };
        let (host_status, heard) = tokio::join!(host.observe(listing, context), hearing);
        let reply = heard.as_ref().map(|heard| heard.as_ref().map(|heard| heard.id).map_err(Diagnostic::clone));
        Ok((HostStatus { reply, ..host_status? }, heard.and_then(Result::ok)))
    }

    async fn members_from_peer_ports(&self, observed: &Observed, credentials: &Credentials) -> Vec<Member> {
        let running = observed.hosts.iter().filter_map(|(id, host)| {
            let container = host.as_ref().ok().filter(|host| host.is_running())?.current()?;
            let container =
                Some(container).filter(|container| container.identity.instance.epoch == observed.epoch())?;
            Some((self.hosts.get(id).ok()?, &container.identity))
        });
        let running: Vec<_> = running.collect();
        let lists = join_all(running.iter().map(|(host, identity)| async move {
            let credentials = host.peer_credentials(identity, credentials).boxed().await;
            let list = peer::members(&host.link, &identity.peer_url, &credentials).await;
            list.map(|list| (identity.instance.member_id, list))
        }));
        Member::without_quorum(lists.await.iter().flatten().map(|(owner, list)| (*owner, list.as_slice())))
    }

    /// Asks the members that no reached host holds, through a host that was reached. One may well be the leader.
    async fn relay(&self, observed: &Observed, credentials: &Credentials) -> Vec<Reply> {
        let nodes = NodeViews::new(&self.target.spec, observed);
        let is_held =
            |id| nodes.reached().any(|(node, _)| node.instance.is_some_and(|instance| instance.member_id == id));
        let is_serving = |node: &quorate_core::planner::NodeView| {
            node.holds_member() && node.member.is_some_and(|it| observed.serves(it.id))
        };
        let Some(Ok(via)) =
            nodes.reached().max_by_key(|(node, _)| is_serving(node)).map(|(node, _)| self.hosts.get(&node.id))
        else {
            return Vec::new();
        };
        let silent = lock(self.memory).silent.clone();
        let unheard = observed.members.iter().filter(|member| !is_held(member.id) && !silent.contains(&member.id));
        let asking = unheard.filter_map(|member| Some((member.id, Address::of_url(member.client_urls.first()?)?)));
        // With no list, the state folder says who may be running on a host that refuses SSH.
        let unseen = nodes.iter().filter(|node| observed.members.is_empty() && node.host.is_err());
        let presumed = unseen.filter_map(|node| {
            let instance = node
                .instance
                .filter(|instance| instance.epoch == observed.epoch() && !silent.contains(&instance.member_id))?;
            Some((instance.member_id, (node.spec.peer_address.clone(), self.target.spec.settings.client_port)))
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
            Box::pin(probe(via.etcd(&address, port, credentials).await)).await.ok().filter(|heard| heard.id == id)
        }));
        heard.await.into_iter().flatten().collect()
    }
}

/// The list is asked for after the read, so that it is current if the member serves.
async fn probe(client: Result<Etcd, Diagnostic>) -> Result<Reply, Diagnostic> {
    let client = client?;
    let (id, mut answer) = client.ask().await?;
    let mut members = Vec::new();
    if !answer.is_learner || answer.serves {
        let (list, line) = tokio::join!(client.members(), client.cluster_minor());
        (members, answer.version_info.cluster) = (list?, line);
    }
    Ok(Reply { id, answer, members, client })
}

/// Sets the answers of other epochs' members aside, and merges the rest.
fn sort_out(heard: &mut Vec<Reply>, observed: &mut Observed) {
    let others = observed.ignore_other_epochs();
    observed.replaced.extend(heard.extract_if(.., |heard| others.contains(&heard.id)).map(|it| (it.id, it.answer)));
    merge(heard, observed);
}

fn merge(heard: &[Reply], observed: &mut Observed) {
    let mut lists: Vec<_> = heard.iter().filter(|heard| !heard.members.is_empty()).collect();
    lists.sort_by_key(|heard| (heard.answer.serves, heard.answer.applied_index));
    match lists.last() {
        Some(best) if best.answer.serves => observed.members.clone_from(&best.members),
        Some(_) => observed.members = Member::without_quorum(lists.iter().rev().map(|it| (it.id, &it.members[..]))),
        None => {}
    }
    observed.answers = heard.iter().map(|heard| (heard.id, heard.answer.clone())).collect();
}
