//! The checks on a host that is about to get a member. `doctor` lists them, and `up` refuses on any failure.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quorate_adapters::etcd::forwarding_prohibited;
use quorate_adapters::net::{Connector, TcpError};
use quorate_adapters::pki::BACKDATE;
use quorate_adapters::util::lock;
use quorate_core::model::{Address, Code, Diagnostic, Image, Listen, Node, Settings};

use super::Host;

/// Long enough for one lost packet to be sent again.
const CONNECT_TIME: Duration = Duration::from_secs(3);
const LISTEN_TIME: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
/// Docker gives the time in whole seconds.
const NOTABLE_SKEW: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Check {
    Login,
    Docker,
    Forwarding,
    Image,
    Ports,
    Peers,
    Clock,
    Data,
}

impl Check {
    pub fn word(self) -> &'static str {
        self.into()
    }
}

/// What a check saw, or what is wrong and how to fix it.
pub type Finding = (Check, Result<String, Diagnostic>);

fn not_ready(message: String, hint: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Code::HostsNotReady, message).hint(hint)
}

impl Host {
    async fn knock(&self, address: &Address, port: u16) -> Result<(), TcpError> {
        match tokio::time::timeout(CONNECT_TIME, self.link.open_tcp(&address.to_string(), port)).await {
            Ok(result) => result.map(drop),
            Err(_) => Err(TcpError::Failed(format!("no answer in {}s", CONNECT_TIME.as_secs()))),
        }
    }

    pub async fn check_daemon(&self) -> Finding {
        let checking = self.docker.with_helpers(|| self.docker.check_daemon());
        (Check::Docker, checking.await.map(|()| self.docker.server.clone()))
    }

    pub async fn check_forwarding(&self, settings: &Settings) -> Finding {
        let result = match self.knock(&Address::LOOPBACK, settings.client_port).await {
            Err(TcpError::Prohibited) => Err(forwarding_prohibited()),
            _ => Ok("etcd's port can be reached through the connection".to_owned()),
        };
        (Check::Forwarding, result)
    }

    /// Each port that something listens on already.
    pub async fn check_ports(&self, node: &Node, settings: &Settings) -> Vec<Finding> {
        let has_orphans = {
            let listing = &lock(&self.memory).listing;
            !listing.orphans.is_empty() && listing.locked_by.is_none()
        };
        // A killed run's listener holds the peer port for some seconds more.
        if has_orphans {
            let _ = self.docker.end_listener().await;
        }
        let metrics = settings.metrics_urls.iter().flat_map(|urls| urls.split(',')).filter_map(Address::of_url);
        let is_default = settings.metrics_urls.is_none() && !settings.is_set("listen-metrics-urls");
        let metrics = metrics.map(|(_, port)| port).chain(is_default.then(|| settings.default_metrics_port()));
        let mut ports: Vec<_> = [settings.client_port, settings.peer_port].into_iter().chain(metrics).collect();
        ports.dedup();
        let taken = join_all(ports.iter().map(|port| async move {
            let (inside, outside) =
                tokio::join!(self.knock(&Address::LOOPBACK, *port), self.knock(&node.peer_address, *port));
            let hint = "stop what listens there (`ss -ltnp` names it), or choose other ports under services.etcd";
            (inside.is_ok() || outside.is_ok())
                .then(|| (Check::Ports, Err(not_ready(format!("port {port} is in use"), hint))))
        }));
        let (taken, own) = tokio::join!(taken, self.addresses());
        if let (Listen::PeerAddress, Address::Ip(ip)) = (node.listen, &node.peer_address)
            && !ip.is_loopback()
            && (1..super::addresses::MOST).contains(&own.len())
            && !own.contains(&node.peer_address)
        {
            let message = format!("etcd can't listen on {ip}, which is not an address of this host");
            return vec![(
                Check::Ports,
                Err(not_ready(message, "set internal_address to one that `ip address` lists")),
            )];
        }
        if let Some(diagnostic) = self.check_host_name(node, settings.peer_port, &own).await {
            return vec![(Check::Ports, Err(diagnostic))];
        }
        let taken: Vec<_> = taken.into_iter().flatten().collect();
        let free: Vec<_> = ports.iter().map(u16::to_string).collect();
        if taken.is_empty() { vec![(Check::Ports, Ok(format!("{} are free", free.join(", "))))] } else { taken }
    }

    /// A `HostName` from `ssh_config` goes into the member's URLs, but may be an id that only a `ProxyCommand` knows.
    async fn check_host_name(&self, node: &Node, port: u16, own: &BTreeSet<Address>) -> Option<Diagnostic> {
        let Address::Name(name) = &node.peer_address else { return None };
        crate::ssh::host_name(&node.access.address).filter(|host_name| host_name.eq_ignore_ascii_case(name))?;
        let TcpError::Failed(why) = self.knock(&node.peer_address, port).await.err()? else { return None };
        let own: Vec<_> = own.iter().map(|address| format!(", such as {address}")).take(1).collect();
        Some(not_ready(
            format!(
                "its address would be {name}, the HostName in ssh_config, where the host can't reach itself: {why}"
            ),
            format!("set internal_address to the address at which members and clients reach it{}", own.concat()),
        ))
    }

    /// Dials a peer from this host's own network. A refusal proves the path unless the peer should be listening.
    pub async fn check_path(
        &self,
        source: &str,
        target: &str,
        peer_url: &str,
        is_listening: bool,
    ) -> Result<(), Diagnostic> {
        let Some((address, port)) = Address::of_url(peer_url) else { return Ok(()) };
        match self.knock(&address, port).await {
            Ok(()) | Err(TcpError::Prohibited) => Ok(()),
            Err(TcpError::Refused) if !is_listening => Ok(()),
            Err(why) => Err(not_ready(
                format!("{source} can't reach {target} at {address} port {port}: {why}"),
                format!("open TCP port {port} between the hosts, and check each node's internal_address"),
            )),
        }
    }

    /// What `dial` finds while a port here is held open. Nothing, if the port wasn't open throughout.
    pub async fn while_listening<F: Future<Output = Vec<Diagnostic>>>(
        &self,
        image: &Image,
        port: u16,
        dial: impl Fn() -> F,
    ) -> Vec<Diagnostic> {
        let listens = || self.knock(&Address::LOOPBACK, port);
        let checking = async {
            self.docker.start_listener(image, port).await.ok()?;
            let (began, mut was_open) = (Instant::now(), false);
            // Dials that get through need no proof that the port was open.
            while was_open || began.elapsed() < LISTEN_TIME {
                let (diagnostics, is_open) = tokio::join!(dial(), listens());
                if diagnostics.is_empty() || was_open {
                    return (!diagnostics.is_empty() && listens().await.is_ok()).then_some(diagnostics);
                }
                was_open = is_open.is_ok();
                tokio::time::sleep(POLL).await;
            }
            None
        };
        let diagnostics = checking.await.unwrap_or_default();
        self.docker.end_listener_soon();
        diagnostics
    }

    /// A skew that is worth a warning.
    pub fn clock_skew(&self) -> Option<String> {
        let ahead = self.docker.clock_ahead;
        let side = if ahead > 0 { "ahead of" } else { "behind" };
        let span = jiff::SignedDuration::from_secs(ahead.saturating_abs());
        (ahead.unsigned_abs() >= NOTABLE_SKEW).then(|| format!("its clock is {span:#} {side} this machine's"))
    }

    /// Fails only where the host would take a new certificate for one that isn't valid yet.
    pub fn check_clock(&self) -> Finding {
        let result = match self.clock_skew() {
            Some(skew) if -self.docker.clock_ahead > BACKDATE.whole_seconds() - 600 => {
                Err(not_ready(skew, "set the clocks right, here and on the host, and keep them so with NTP"))
            }
            Some(skew) => Ok(format!("{skew}; keep both in step with NTP")),
            None => Ok("agrees with this machine's".to_owned()),
        };
        (Check::Clock, result)
    }

    /// A container or data of an etcd that this cluster didn't make.
    pub fn check_data(&self) -> Vec<Finding> {
        let memory = lock(&self.memory);
        let containers = memory.listing.unmanaged().map(|(slot, _)| {
            let name = self.docker.name(slot);
            let hint = format!("if nothing needs it, run `docker rm -f {name}` on the host; else choose another host");
            not_ready(format!("it has a container {name} that Quorate didn't make"), hint)
                .hint("to take over the cluster that runs there, run `quorate adopt`")
        });
        let data = memory.files.iter().flat_map(|(_, files)| &files.foreign_data).map(|path| {
            let hint = format!("move {path} away on the host if nothing needs it; else choose another host");
            not_ready(format!("{path} holds the data of another etcd"), hint)
                .hint("if a service of systemd's runs on it, `quorate adopt` takes that cluster over")
        });
        let found: Vec<_> = containers.chain(data).map(|diagnostic| (Check::Data, Err(diagnostic))).collect();
        if found.is_empty() { vec![(Check::Data, Ok("no other etcd's container or data".to_owned()))] } else { found }
    }
}
