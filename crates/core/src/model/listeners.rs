//! The addresses on which a member accepts connections.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::{Address, Listen, Node, Settings};

/// Where an adopted member listened, for each port on which the file alone would open it wider.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listeners {
    pub client: BTreeSet<Address>,
    pub peer: BTreeSet<Address>,
}

impl Node {
    fn listen_address(&self) -> Address {
        Address::Ip(match (&self.peer_address, self.listen) {
            (Address::Ip(ip), Listen::PeerAddress) => *ip,
            (Address::Ip(IpAddr::V6(_)), Listen::Everywhere) => Ipv6Addr::UNSPECIFIED.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        })
    }

    /// The addresses of these listen URLs, if the node's own would reach further. Otherwise none.
    pub fn narrower<'a>(&self, urls: impl Iterator<Item = &'a str>) -> BTreeSet<Address> {
        // The only name that etcd listens on is localhost.
        let bound = |(address, _)| if matches!(address, Address::Name(_)) { Address::LOOPBACK } else { address };
        let addresses: BTreeSet<_> = urls.filter_map(Address::of_url).map(bound).collect();
        let is_as_wide = addresses.iter().any(|it| is_everywhere(it) || *it == self.listen_address());
        if is_as_wide { BTreeSet::new() } else { addresses }
    }
}

fn is_everywhere(address: &Address) -> bool {
    matches!(address, Address::Ip(ip) if ip.is_unspecified())
}

impl Settings {
    fn listen_addresses(&self, node: &Node, port: fn(&Listeners) -> &BTreeSet<Address>) -> Vec<Address> {
        let kept = self.listeners.get(&node.peer_address).map(port).filter(|kept| !kept.is_empty());
        kept.map_or_else(|| vec![node.listen_address()], |kept| kept.iter().cloned().collect())
    }

    /// Loopback is always covered, since that is where Quorate asks.
    fn client_addresses(&self, node: &Node) -> Vec<Address> {
        let mut addresses = self.listen_addresses(node, |kept| &kept.client);
        if !addresses.iter().any(|it| is_everywhere(it) || *it == Address::LOOPBACK) {
            addresses.push(Address::LOOPBACK);
        }
        addresses
    }

    pub fn listen_client_urls(&self, node: &Node) -> Vec<String> {
        self.client_addresses(node).iter().map(|address| address.url(self.client_port)).collect()
    }

    /// The port after the peers', which with the usual ports is the 2381 that kubeadm uses too.
    pub fn default_metrics_port(&self) -> u16 {
        let mut above = (self.peer_port..=u16::MAX).chain(2381..u16::MAX);
        above.find(|port| ![self.client_port, self.peer_port].contains(port)).unwrap_or(2381)
    }

    /// Metrics and health in plain HTTP, on the addresses that take clients.
    pub(super) fn default_metrics_urls(&self, node: &Node) -> Vec<String> {
        let urls = self.client_addresses(node).into_iter().map(|address| address.url(self.default_metrics_port()));
        urls.map(|url| url.replacen("https", "http", 1)).collect()
    }

    pub fn listen_peer_urls(&self, node: &Node) -> Vec<String> {
        self.listen_addresses(node, |kept| &kept.peer).iter().map(|address| address.url(self.peer_port)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Access;

    #[test]
    fn an_adopted_member_listens_no_wider_than_it_did() {
        for (address, listen, before, after) in [
            ("192.0.2.1", Listen::Everywhere, "192.0.2.1", "192.0.2.1 127.0.0.1"),
            ("192.0.2.1", Listen::Everywhere, "0.0.0.0", "0.0.0.0"),
            ("a.example.test", Listen::PeerAddress, "192.0.2.7 localhost", "127.0.0.1 192.0.2.7"),
            ("192.0.2.1", Listen::PeerAddress, "localhost", "127.0.0.1"),
            ("192.0.2.1", Listen::PeerAddress, "0.0.0.0", "192.0.2.1 127.0.0.1"),
        ] {
            let urls = |hosts: &str| hosts.split(' ').map(|host| format!("https://{host}:2379")).collect::<Vec<_>>();
            let peer_address: Address = address.parse().unwrap();
            let node = Node { name: "a".into(), access: Access::default(), peer_address: peer_address.clone(), listen };
            let kept = Listeners { client: node.narrower(urls(before).iter().map(|it| &**it)), ..Listeners::default() };
            let settings = Settings { listeners: [(peer_address, kept)].into(), ..Settings::default() };
            assert_eq!(settings.listen_client_urls(&node), urls(after), "{before}");
        }
    }
}
