//! A cluster as its client ports show it, starting from a few endpoints.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use futures_util::future::join_all;
use quorate_adapters::etcd::Etcd;
use quorate_adapters::net::Direct;
use quorate_adapters::pki::Credentials;
use quorate_core::model::{Address, Answer, Code, Diagnostic, EtcdClusterId, Member, MemberId, Observed};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub address: Address,
    pub port: u16,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().trim_end_matches('/');
        let rest = text.strip_prefix("https://").unwrap_or(text);
        let bare = rest.parse().ok().map(|address| (address, 2379));
        let found = bare.or_else(|| Address::of_url(&format!("https://{rest}")));
        found.map(|(address, port)| Self { address, port }).ok_or("not a URL such as https://192.0.2.11:2379")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address.url(self.port))
    }
}

/// One look at the members. Only those that are listed have answers.
pub struct Observation {
    pub id: EtcdClusterId,
    pub observed: Observed,
    clients: BTreeMap<MemberId, Etcd>,
    failures: BTreeMap<Endpoint, Diagnostic>,
}

impl Observation {
    /// The member that has any of these peer URLs, which have commas between them.
    pub(super) fn at(&self, peer_urls: &str) -> Option<&Member> {
        let is_same =
            |one: &str, other: &str| one == other || one.parse::<Endpoint>().is_ok_and(|one| Ok(one) == other.parse());
        let has_it =
            |member: &&Member| member.peer_urls.iter().any(|one| peer_urls.split(',').any(|it| is_same(one, it)));
        self.observed.members.iter().find(has_it)
    }

    pub(super) fn client(&self, id: MemberId) -> Option<&Etcd> {
        self.clients.get(&id)
    }

    /// Why a member isn't healthy.
    pub fn problem(&self, member: &Member) -> Option<String> {
        let failure = member.client_urls.iter().find_map(|url| self.failures.get(&url.parse().ok()?));
        match self.observed.answers.get(&member.id) {
            Some(answer) if answer.serves => None,
            Some(answer) if answer.leader.is_none() => Some("it knows no leader".to_owned()),
            Some(_) if member.is_learner => None,
            Some(_) => Some("it answers no linearizable read".to_owned()),
            None if member.name.is_empty() => Some("it has never started".to_owned()),
            None => Some(failure.map_or("it doesn't answer", |diagnostic| &diagnostic.message).to_owned()),
        }
    }

    /// Why nothing answers at an endpoint.
    pub(super) fn failure(&self, endpoint: &Endpoint) -> Option<Diagnostic> {
        self.failures.get(endpoint).map(|diagnostic| diagnostic.clone().at(endpoint))
    }

    pub(super) fn with_quorum(self) -> Result<Self, Diagnostic> {
        if self.observed.has_quorum() {
            return Ok(self);
        }
        let problems = self.observed.voters().filter_map(|it| Some(format!("{}: {}", it.name, self.problem(it)?)));
        let diagnostic = problems.fold(Diagnostic::new(Code::NoQuorum, "the cluster has no quorum"), Diagnostic::cause);
        Err(diagnostic.hint("bring the members that are down back"))
    }
}

pub struct Cluster {
    credentials: Credentials,
    /// Every endpoint that it has heard of, so that it outlives the member that it began with.
    endpoints: BTreeMap<Endpoint, Option<Etcd>>,
    id: Option<EtcdClusterId>,
}

type Replies = BTreeMap<Endpoint, Result<(MemberId, Answer, Etcd), Diagnostic>>;

impl Cluster {
    pub fn new(endpoints: Vec<Endpoint>, credentials: Credentials) -> Self {
        Self { credentials, endpoints: endpoints.into_iter().map(|endpoint| (endpoint, None)).collect(), id: None }
    }

    pub(super) fn know(&mut self, endpoints: impl IntoIterator<Item = Endpoint>) {
        for endpoint in endpoints {
            self.endpoints.entry(endpoint).or_default();
        }
    }

    pub async fn observe(&mut self) -> Result<Observation, Diagnostic> {
        let mut replies = Replies::new();
        self.ask_the_rest(&mut replies).await?;
        let mut members = list(&replies).await;
        let urls = members.iter().flatten().flat_map(|member| &member.client_urls);
        self.know(urls.filter_map(|url| url.parse().ok()));
        if replies.len() < self.endpoints.len() {
            self.ask_the_rest(&mut replies).await?;
            // The first list may have come from a member that is cut off.
            members = list(&replies).await;
        }
        let failures =
            replies.iter().filter_map(|(endpoint, reply)| Some((endpoint.clone(), reply.as_ref().err()?.clone())));
        let failures: BTreeMap<_, _> = failures.collect();
        let (Some(members), Some(id)) = (members, self.id) else {
            return Err(Diagnostic::new(Code::Unreachable, "no voter of the cluster answers")
                .because(failures.into_iter().map(|(endpoint, diagnostic)| diagnostic.at(endpoint)))
                .hint("name working members with `--endpoints`, and check that the certificates are this cluster's"));
        };
        let mut observation = Observation {
            id,
            observed: Observed { members, ..Observed::default() },
            clients: BTreeMap::new(),
            failures,
        };
        for (member, answer, client) in replies.into_values().flatten() {
            if observation.observed.member(member).is_some() {
                observation.observed.answers.insert(member, answer);
                observation.clients.insert(member, client);
            }
        }
        Ok(observation)
    }

    async fn ask_the_rest(&mut self, replies: &mut Replies) -> Result<(), Diagnostic> {
        let credentials = &self.credentials;
        let rest = self.endpoints.iter_mut().filter(|(endpoint, _)| !replies.contains_key(endpoint));
        let asked =
            join_all(rest.map(async |(endpoint, client)| {
                (endpoint.clone(), Box::pin(ask(endpoint, client, credentials)).await)
            }));
        let is_first = self.id.is_none();
        for (endpoint, mut reply) in asked.await {
            let id = reply.as_ref().ok().map(|(_, answer, _)| answer.cluster_id);
            self.id = self.id.or(id);
            if let Some((theirs, ours)) = id.zip(self.id).filter(|(theirs, ours)| theirs != ours) {
                let diagnostic =
                    Diagnostic::new(Code::OtherCluster, format!("it is of the cluster {theirs}, not {ours}"));
                if is_first {
                    return Err(diagnostic.at(endpoint).hint("name the members of one cluster with `--endpoints`"));
                }
                reply = Err(diagnostic);
            }
            replies.insert(endpoint, reply);
        }
        Ok(())
    }
}

async fn ask(
    endpoint: &Endpoint,
    kept: &mut Option<Etcd>,
    credentials: &Credentials,
) -> Result<(MemberId, Answer, Etcd), Diagnostic> {
    let client = match kept.take() {
        Some(client) => client,
        // Docker's socket is never opened.
        None => Etcd::new(&Direct, &endpoint.address, endpoint.port, credentials).await?,
    };
    let (id, answer) = client.ask().await?;
    *kept = Some(client.clone());
    Ok((id, answer, client))
}

/// The list of a member that has just answered a linearizable read, if there is one. Only then is it current.
async fn list(replies: &Replies) -> Option<Vec<Member>> {
    let has_quorum = replies.values().flatten().any(|(_, answer, _)| answer.serves);
    for (_, _, client) in replies.values().flatten().filter(|(_, answer, _)| answer.serves == has_quorum) {
        if let Ok(members) = client.members().await {
            return Some(members);
        }
    }
    None
}
