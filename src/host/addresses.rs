//! Finds all of a host's addresses. A peer checks the source address of a connection against its certificate.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use quorate_core::model::Address;

/// Hosts that proxy Kubernetes services can have thousands.
pub const MOST: usize = 64;
pub const COMMAND: &str = "cat /proc/net/fib_trie /proc/net/if_inet6";

/// Reads what [`COMMAND`] prints.
pub fn parse(tables: &str) -> BTreeSet<Address> {
    let lines = || tables.lines().map(str::trim);
    let v4 = lines().zip(lines().skip(1)).filter(|(_, next)| *next == "/32 host LOCAL");
    let v4 = v4.filter_map(|(line, _)| line.strip_prefix("|-- ")?.parse::<IpAddr>().ok());
    let v6 = lines().filter_map(|line| line.split_whitespace().next().filter(|word| word.len() == 32));
    let v6 = v6.filter_map(|word| u128::from_str_radix(word, 16).ok().map(Ipv6Addr::from));
    let all: BTreeSet<_> = v4.chain(v6.filter(|ip| !ip.is_unicast_link_local()).map(IpAddr::V6)).collect();
    all.into_iter().filter(|ip| !ip.is_loopback()).take(MOST).map(Address::Ip).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_local_addresses_of_both_families() {
        let tables = "Main:\n  +-- 0.0.0.0/0 3 0 5\n     |-- 127.0.0.1\n        /32 host LOCAL\n     |-- 192.0.2.0\n        \
                      /24 link UNICAST\n     |-- 192.0.2.7\n        /32 host LOCAL\n\
                      20010db8000000000000000000000007 02 40 00 80 eth0\n\
                      fe800000000000000000000000000007 02 40 20 80 eth0\n";
        assert_eq!(parse(tables).iter().map(Address::to_string).collect::<Vec<_>>(), ["192.0.2.7", "2001:db8::7"]);
        assert!(parse("This account is currently not available.").is_empty());
    }

    #[test]
    fn other_output_hides_no_address() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["\n", "\r\n", " ", "|-- ", "/32 host LOCAL", "127.0.0.1", "fe80000000000000", "é", "+"];
        for _ in 0..2000 {
            let mut noise = || (0..rng.usize(..20)).map(|_| rng.choice(pieces).unwrap()).collect::<String>();
            let tables = format!("{}\n|-- 192.0.2.7\n/32 host LOCAL\n{}", noise(), noise());
            assert_eq!(parse(&tables), ["192.0.2.7".parse().unwrap()].into(), "{tables:?}");
        }
    }
}
