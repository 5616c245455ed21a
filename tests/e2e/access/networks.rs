//! IPv6-only hosts, DNS names, and hosts with several addresses.

use super::kit::{image, list_nodes};
use crate::support::Lab;

pub fn node(host: usize, address: &str, keys: &str) -> String {
    format!("address: '{address}', hostname_override: h{host}, user: lab, {keys}")
}

mod full {
    use super::*;

    #[test]
    fn hosts_need_no_ipv4() {
        let lab = Lab::up(3);
        let address = |host| lab.fact(&format!("H{host}_ADDRESS6"));
        for host in lab.hosts() {
            lab.on(host, &format!("docker pull -q {}; ip -4 address flush dev eth0", image(&lab)));
            lab.on(host, &format!("echo '{} six.lab.test' >>/etc/hosts", address(3)));
        }
        let nodes = [
            node(1, address(1), ""),
            node(2, &format!("[{}]", address(2)), ""),
            node(3, address(3), "internal_address: six.lab.test"),
        ];
        list_nodes(&lab, &nodes[..2], "");
        lab.quorate(&["up"]).ok().says(&format!("https://[{}]:2379", address(2)));
        lab.assert_members(&[1, 2]);
        list_nodes(&lab, &nodes, "");
        assert_eq!(lab.up_as_planned(&[]), ["join etcd-h3"]);
        lab.quorate(&["status"]).ok().says("3 voters");
    }

    #[test]
    fn peers_may_have_names_and_connect_from_any_of_their_addresses() {
        let lab = Lab::up(3);
        let internal = |host| lab.fact(&format!("H{host}_INTERNAL"));
        // Hosts 2 and 3 reach their peers from an address that the file never names.
        for host in [2, 3] {
            let source = format!("{}{host}", internal(1));
            let routes = [lab.address(1), internal(2), internal(3)].into_iter().filter(|peer| *peer != internal(host));
            lab.on(host, &format!("ip address add {source}/24 dev eth0"));
            routes.for_each(|peer| drop(lab.on(host, &format!("ip route add {peer} dev eth0 src {source}"))));
        }
        let inside = |host| node(host, lab.address(host), &format!("internal_address: {}", internal(host)));
        let nodes = [node(1, lab.fact("H1_DNS"), ""), inside(2), inside(3)];
        list_nodes(&lab, &nodes[..2], "");
        lab.quorate(&["up"]).ok().says(&format!("https://{}:2379", lab.fact("H1_DNS")));
        list_nodes(&lab, &nodes, "");
        assert_eq!(lab.up_as_planned(&[]), ["join etcd-h3"]);
        lab.assert_members(&[1, 2, 3]);

        let listeners = lab.on(3, "ss -Hltn 'sport = :2379 or sport = :2380' | awk '{print $4}' | sort");
        assert_eq!(listeners, format!("{0}:2379\n{0}:2380\n127.0.0.1:2379", internal(3)));
    }
}
