//! Runs the checks that a host must pass before it gets a member.

use futures_util::FutureExt;
use futures_util::future::join_all;

use super::Fleet;
use crate::docker::ImageSources;
use crate::host::{Check, Finding, Host};
use crate::model::{Code, Data, EtcdVersion, HostId, Image, Observed, Trouble};
use crate::plan::{Site, Sites};
use crate::util::lock;

/// Whether to dial ports before a member is placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChecks {
    Run,
    Skip,
}

impl Fleet<'_> {
    /// Fills in the obstacles of each host that may get a new member.
    pub async fn find_obstacles(&self, observed: &mut Observed) {
        let sites = Sites::new(&self.target.spec, observed);
        let is_candidate = |site: &&Site| {
            let keeps_its_member = |data| data == Data::Present && (site.holds_member() || !observed.has_quorum());
            // A member that nobody can dial still serves over the connections that it makes, so a move is checked too.
            let is_moving =
                site.voter().is_some_and(|it| it.peer_urls != [self.target.spec.settings.peer_url(site.node)]);
            site.host.is_ok_and(|host| if host.is_running() { is_moving } else { !keeps_its_member(host.data) })
        };
        let candidates: Vec<_> = sites.in_file().filter(is_candidate).collect();
        let (sites, seen) = (&sites, &*observed);
        let found = join_all(candidates.into_iter().map(|site| async move {
            let host = self.host(&site.id).ok()?;
            let failures = |findings: Vec<Finding>| {
                findings.into_iter().filter_map(|(_, result)| result.err()).collect::<Vec<_>>()
            };
            let known = lock(&self.memory).network_checks.get(&site.id).cloned();
            let mut troubles = match known {
                Some(troubles) => troubles,
                None => failures(self.check_network(&host, site, sites, seen).await),
            };
            lock(&self.memory).network_checks.insert(site.id.clone(), troubles.clone());
            troubles.extend(failures([vec![host.check_clock()], host.check_data()].concat()));
            // Only a run that holds the lock starts a container, and by then the host has the image.
            let image = site.host.ok().and_then(|it| it.images.keys().next()).filter(|_| host.docker.has_locked());
            if let Some(image) = image.filter(|_| troubles.is_empty()) {
                troubles = self.check_firewall(site, sites, seen, image).boxed().await;
            }
            Some((site.id.clone(), troubles))
        }));
        for (id, troubles) in found.await.into_iter().flatten() {
            if let Some(Ok(host)) = observed.hosts.get_mut(&id) {
                host.obstacles = troubles;
            }
        }
        // Without the CA's key, a host can get only the certificates that were made for it.
        let Some(keys) = observed.state.as_ref().and_then(|_| self.keys().ok()) else { return };
        for node in &self.target.spec.nodes {
            if let Some(Ok(host)) = observed.hosts.get_mut(&node.access.id()) {
                host.obstacles.extend(keys.authority().and_then(|_| keys.finished_for(&node.peer_address)).err());
            }
        }
    }

    /// Fills in what the planner needs to tell whether each host has room for a copy of data.
    pub(super) async fn measure_for_copies(&self, observed: &mut Observed) {
        let hosts = observed.hosts.iter_mut().filter_map(|(id, it)| Some((self.host(id).ok()?, it.as_mut().ok()?)));
        let measuring: Vec<_> =
            hosts.map(|(host, it)| async move { host.measure_for_copies(it).await }.boxed()).collect();
        let _ = tokio::time::timeout(self.manner.timeout, join_all(measuring)).await;
    }

    /// Every check on one of the file's hosts, for `doctor`.
    pub async fn examine(
        &self,
        site: &Site<'_>,
        sites: &Sites<'_>,
        observed: &Observed,
        image: &Image,
    ) -> Vec<Finding> {
        let (host, holdings) = match self.host(&site.id).and_then(|host| Ok((host, site.host.map_err(Trouble::clone)?)))
        {
            Ok(reached) => reached,
            Err(trouble) if matches!(trouble.code, Code::Unreachable | Code::HostKey) => {
                return vec![(Check::Login, Err(trouble))];
            }
            Err(trouble) => return vec![(Check::Login, Ok("logged in".to_owned())), (Check::Docker, Err(trouble))],
        };
        let (version, network) =
            tokio::join!(self.fetch_image(&host, image), self.check_network(&host, site, sites, observed));
        let mut findings = vec![
            (Check::Login, Ok("logged in".to_owned())),
            (Check::Docker, Ok(host.docker.server.clone())),
            (Check::Image, version.map(|version| format!("etcd {version} from {image} runs on this CPU"))),
            host.check_clock(),
        ];
        findings.extend(network);
        findings.extend(match &holdings.other_cluster {
            Some(other) => {
                let trouble = Trouble::new(Code::OtherCluster, format!("it belongs to cluster {other}"));
                vec![(
                    Check::Data,
                    Err(trouble.hint("check the addresses in the file, and `--config` and `--state-dir`")),
                )]
            }
            None => host.check_data(),
        });
        if findings.iter().all(|(_, result)| result.is_ok()) {
            let turned_away = self.check_firewall(site, sites, observed, image).boxed().await;
            findings.retain(|(check, _)| *check != Check::Peers || turned_away.is_empty());
            findings.extend(turned_away.into_iter().map(|trouble| (Check::Peers, Err(trouble))));
        }
        findings.sort_by_key(|(check, _)| *check);
        findings
    }

    /// With this machine's clock far ahead, a sound CA looks expired, and what it issues is valid on no host.
    pub(super) fn check_clocks(&self) -> Result<(), Trouble> {
        let hosts = self.working();
        if hosts.is_empty() {
            return Err(Trouble::new(Code::Unreachable, "no host answers, to compare this machine's clock with"));
        }
        hosts.iter().try_for_each(|(id, host)| host.check_clock().1.map(drop).map_err(|trouble| trouble.at(id)))
    }

    pub(super) fn image_sources(&self) -> ImageSources<'_> {
        let spec = &self.target.spec;
        ImageSources { archive: spec.image_archive.as_deref(), registries: &spec.registries }
    }

    pub(super) async fn fetch_image(&self, host: &Host, image: &Image) -> Result<EtcdVersion, Trouble> {
        let version = host.docker.fetch_image(image, self.image_sources(), self.manner.timeout).await?;
        host.has_fetched(image, version);
        Ok(version)
    }

    async fn check_network(
        &self,
        host: &Host,
        site: &Site<'_>,
        sites: &Sites<'_>,
        observed: &Observed,
    ) -> Vec<Finding> {
        let settings = &self.target.spec.settings;
        if self.manner.port_checks == PortChecks::Skip {
            return vec![host.check_forwarding(settings).await];
        }
        let ports = async {
            match site.current() {
                Some(container) if container.run != crate::model::Run::Stopped => {
                    vec![(Check::Ports, Ok("its member has them".to_owned()))]
                }
                _ => host.check_ports(site.node, settings).await,
            }
        };
        let (forwarding, ports, paths) =
            tokio::join!(host.check_forwarding(settings), ports, self.check_paths(host, site, sites, observed));
        // Without forwarding, the other two have seen nothing.
        if forwarding.1.is_err() { vec![forwarding] } else { [vec![forwarding], ports, paths].concat() }
    }

    /// Fails unless each other voter that works can dial a member at the peer URL that it has just moved to.
    pub(super) async fn check_move(&self, id: &HostId, observed: &Observed) -> Result<(), Trouble> {
        let sites = Sites::new(&self.target.spec, observed);
        let Some(site) =
            sites.iter().find(|site| site.id == *id).filter(|_| self.manner.port_checks == PortChecks::Run)
        else {
            return Ok(());
        };
        let url = &self.target.spec.settings.peer_url(site.node);
        let peers = sites.iter().filter(|peer| peer.id != *id && peer.member.is_some_and(|it| observed.serves(it.id)));
        let peers: Vec<_> = peers.filter_map(|peer| Some((peer.name(), self.host(&peer.id).ok()?))).collect();
        join_all(peers.iter().map(|(peer, host)| host.check_path(peer, site.name(), url, true)))
            .await
            .into_iter()
            .collect()
    }

    /// Dials both ways between a host and each peer that works. Before there is a cluster, all are peers.
    async fn check_paths(&self, host: &Host, site: &Site<'_>, sites: &Sites<'_>, observed: &Observed) -> Vec<Finding> {
        let settings = &self.target.spec.settings;
        let peers = sites.reached().filter(|(peer, _)| peer.id != site.id).filter_map(|(peer, holdings)| {
            let serving = peer.member.filter(|member| peer.holds_member() && observed.serves(member.id));
            let is_newcomer = peer.in_file && (!observed.has_quorum() || !holdings.is_occupied());
            let url = serving
                .and_then(|member| member.peer_urls.first().cloned())
                .or(is_newcomer.then(|| settings.peer_url(peer.node)))?;
            Some((peer.name(), url, serving.is_some(), self.host(&peer.id).ok()?))
        });
        let peers: Vec<_> = peers.collect();
        let (name, own_url) = (site.name(), &settings.peer_url(site.node));
        let results = join_all(peers.iter().map(|(peer, url, is_serving, peer_host)| async move {
            // A newcomer dials us in its own check.
            let back =
                async { if *is_serving { peer_host.check_path(peer, name, own_url, false).await } else { Ok(()) } };
            <[_; 2]>::from(tokio::join!(host.check_path(name, peer, url, *is_serving), back))
        }));
        let failed: Vec<_> = results
            .await
            .into_iter()
            .flatten()
            .filter_map(Result::err)
            .map(|trouble| (Check::Peers, Err(trouble)))
            .collect();
        if failed.is_empty() {
            vec![(Check::Peers, Ok(format!("reaches {} of its peers", peers.len())))]
        } else {
            failed
        }
    }
}
