//! Runs the checks that a host must pass before it gets a member.

mod firewall;

use std::collections::BTreeMap;
use std::sync::Mutex;

use futures_util::FutureExt;
use futures_util::future::join_all;
use quorate_adapters::util::lock;
use quorate_core::model::{Code, Diagnostic, EtcdVersion, HostId, Image, Observed};
use quorate_core::planner::preflight;
use quorate_core::planner::{NodeView, NodeViews};

use super::{Connections, RunOptions, Store, Target};
use crate::docker::ImageSources;
use crate::host::{Check, Finding, Host};

/// Whether to dial ports before a member is placed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChecks {
    Run,
    Skip,
}

#[derive(Clone, Copy)]
pub struct Preflight<'a> {
    pub(super) target: &'a Target,
    pub(super) run_options: RunOptions,
    pub(super) hosts: &'a Connections<'a>,
    pub(super) store: &'a Store<'a>,
    pub(super) memory: &'a Mutex<Memory>,
}

/// The checks that are made once in a run.
#[derive(Default)]
pub(super) struct Memory {
    /// What the checks on a host's daemon, ports and paths found.
    network_checks: BTreeMap<HostId, Vec<Diagnostic>>,
    /// What its peers found when they dialled a listener there.
    firewall_checks: BTreeMap<HostId, Vec<Diagnostic>>,
}

impl<'a> Preflight<'a> {
    /// Fills in the obstacles of each host that may get a new member.
    pub async fn find_obstacles(&self, observed: &mut Observed) {
        let nodes = NodeViews::new(&self.target.spec, observed);
        let is_candidate = |node: &&NodeView| preflight::may_get_a_member(node, &self.target.spec.settings, observed);
        let candidates: Vec<_> = nodes.in_file().filter(is_candidate).collect();
        let (nodes, seen) = (&nodes, &*observed);
        let found = join_all(candidates.into_iter().map(|node| async move {
            let host = self.hosts.get(&node.id).ok()?;
            let failures = |findings: Vec<Finding>| {
                findings.into_iter().filter_map(|(_, result)| result.err()).collect::<Vec<_>>()
            };
            let known = lock(self.memory).network_checks.get(&node.id).cloned();
            let mut diagnostics = if let Some(diagnostics) = known {
                diagnostics
            } else {
                let (daemon, network) = tokio::join!(host.check_daemon(), self.check_network(&host, node, nodes, seen));
                failures([vec![daemon], network].concat())
            };
            lock(self.memory).network_checks.insert(node.id.clone(), diagnostics.clone());
            diagnostics.extend(failures([vec![host.check_clock()], host.check_data()].concat()));
            // Only a run that holds the lock starts a container, and by then the host has the image.
            let image = node.host.ok().and_then(|it| it.images.keys().next()).filter(|_| host.docker.has_locked());
            if let Some(image) = image.filter(|_| diagnostics.is_empty()) {
                diagnostics = self.check_firewall(node, nodes, seen, image).boxed().await;
            }
            Some((node.id.clone(), diagnostics))
        }));
        for (id, diagnostics) in found.await.into_iter().flatten() {
            if let Some(Ok(host)) = observed.hosts.get_mut(&id) {
                host.obstacles = diagnostics;
            }
        }
        // Without the CA's key, a host can get only the certificates that were made for it.
        let Some(keys) = observed.state.as_ref().and_then(|_| self.store.keys().ok()) else { return };
        for node in &self.target.spec.nodes {
            if let Some(Ok(host)) = observed.hosts.get_mut(&node.access.id()) {
                let obstacle = keys.authority().and_then(|_| keys.finished_for(&node.peer_address)).err();
                // Whoever applies a plan that was made without the sealed keys will have them.
                host.obstacles.extend(obstacle.filter(|it| it.code != Code::NoIdentity));
            }
        }
    }

    /// Fills in what the planner needs to tell whether each host has room for a copy of data.
    pub async fn measure_for_copies(&self, observed: &mut Observed) {
        let hosts =
            observed.hosts.iter_mut().filter_map(|(id, it)| Some((self.hosts.get(id).ok()?, it.as_mut().ok()?)));
        let measuring: Vec<_> =
            hosts.map(|(host, it)| async move { host.measure_for_copies(it).await }.boxed()).collect();
        let _ = tokio::time::timeout(self.run_options.timeout(), join_all(measuring)).await;
    }

    /// Every check on one of the file's hosts, for `doctor`.
    pub async fn examine(
        &self,
        node: &NodeView<'_>,
        nodes: &NodeViews<'_>,
        observed: &Observed,
        image: &Image,
    ) -> Vec<Finding> {
        let (host, host_status) =
            match self.hosts.get(&node.id).and_then(|host| Ok((host, node.host.map_err(Diagnostic::clone)?))) {
                Ok(reached) => reached,
                Err(diagnostic) if matches!(diagnostic.code, Code::Unreachable | Code::HostKey) => {
                    return vec![(Check::Login, Err(diagnostic))];
                }
                Err(diagnostic) => {
                    return vec![(Check::Login, Ok("logged in".to_owned())), (Check::Docker, Err(diagnostic))];
                }
            };
        let (version, network) =
            tokio::join!(self.fetch_image(&host, image), self.check_network(&host, node, nodes, observed));
        let mut findings = vec![
            (Check::Login, Ok("logged in".to_owned())),
            host.check_daemon().await,
            (Check::Image, version.map(|version| format!("etcd {version} from {image} runs on this CPU"))),
            host.check_clock(),
        ];
        findings.extend(network);
        findings.extend(match &host_status.other_cluster {
            Some(other) => {
                let diagnostic = Diagnostic::new(Code::OtherCluster, format!("it belongs to cluster {other}"));
                vec![(
                    Check::Data,
                    Err(diagnostic.hint("check the addresses in the file, and `--config` and `--state-dir`")),
                )]
            }
            None => host.check_data(),
        });
        if findings.iter().all(|(_, result)| result.is_ok()) {
            let turned_away = self.check_firewall(node, nodes, observed, image).boxed().await;
            findings.retain(|(check, _)| *check != Check::Peers || turned_away.is_empty());
            findings.extend(turned_away.into_iter().map(|diagnostic| (Check::Peers, Err(diagnostic))));
        }
        findings.sort_by_key(|(check, _)| *check);
        findings
    }

    /// With this machine's clock far ahead, a sound CA looks expired, and what it issues is valid on no host.
    pub fn check_clocks(&self) -> Result<(), Diagnostic> {
        let hosts = self.hosts.working();
        if hosts.is_empty() {
            return Err(Diagnostic::new(Code::Unreachable, "no host answers, to compare this machine's clock with"));
        }
        hosts.iter().try_for_each(|(id, host)| host.check_clock().1.map(drop).map_err(|diagnostic| diagnostic.at(id)))
    }

    pub fn image_sources(&self) -> ImageSources<'a> {
        let spec = &self.target.spec;
        ImageSources { archive: spec.image_archive.as_deref(), registries: &spec.registries }
    }

    pub async fn fetch_image(&self, host: &Host, image: &Image) -> Result<EtcdVersion, Diagnostic> {
        if let Some(version) = host.fetched_version(image) {
            return Ok(version);
        }
        let version = host.docker.fetch_image(image, self.image_sources(), self.run_options.timeout()).await?;
        host.has_fetched(image, version);
        Ok(version)
    }

    async fn check_network(
        &self,
        host: &Host,
        node: &NodeView<'_>,
        nodes: &NodeViews<'_>,
        observed: &Observed,
    ) -> Vec<Finding> {
        let settings = &self.target.spec.settings;
        if self.run_options.port_checks == PortChecks::Skip {
            return vec![host.check_forwarding(settings).await];
        }
        let ports = async {
            match node.current() {
                Some(container) if container.run != quorate_core::model::Run::Stopped => {
                    vec![(Check::Ports, Ok("its member has them".to_owned()))]
                }
                _ => host.check_ports(node.spec, settings).await,
            }
        };
        let (forwarding, ports, paths) =
            tokio::join!(host.check_forwarding(settings), ports, self.check_paths(host, node, nodes, observed));
        // Without forwarding, the other two have seen nothing.
        if forwarding.1.is_err() { vec![forwarding] } else { [vec![forwarding], ports, paths].concat() }
    }

    /// Fails unless each other voter that works can dial a member at the peer URL that it has just moved to.
    pub async fn check_move(&self, id: &HostId, observed: &Observed) -> Result<(), Diagnostic> {
        let nodes = NodeViews::new(&self.target.spec, observed);
        let Some(node) =
            nodes.iter().find(|node| node.id == *id).filter(|_| self.run_options.port_checks == PortChecks::Run)
        else {
            return Ok(());
        };
        let url = &self.target.spec.settings.peer_url(node.spec);
        let peers = nodes.iter().filter(|peer| peer.id != *id && peer.member.is_some_and(|it| observed.serves(it.id)));
        let peers: Vec<_> = peers.filter_map(|peer| Some((peer.name(), self.hosts.get(&peer.id).ok()?))).collect();
        join_all(peers.iter().map(|(peer, host)| host.check_path(peer, node.name(), url, true)))
            .await
            .into_iter()
            .collect()
    }

    /// Dials both ways between a host and each peer that works. Before there is a cluster, all are peers.
    async fn check_paths(
        &self,
        host: &Host,
        node: &NodeView<'_>,
        nodes: &NodeViews<'_>,
        observed: &Observed,
    ) -> Vec<Finding> {
        let settings = &self.target.spec.settings;
        let peers = preflight::peers(node, nodes, settings, observed).into_iter();
        let peers =
            peers.filter_map(|it| Some((it.node.name(), it.url, it.is_serving, self.hosts.get(&it.node.id).ok()?)));
        let peers: Vec<_> = peers.collect();
        let (name, own_url) = (node.name(), &settings.peer_url(node.spec));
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
            .map(|diagnostic| (Check::Peers, Err(diagnostic)))
            .collect();
        if failed.is_empty() {
            vec![(Check::Peers, Ok(format!("reaches {} of its peers", peers.len())))]
        } else {
            failed
        }
    }
}
