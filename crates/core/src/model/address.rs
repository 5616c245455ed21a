//! An IP address or DNS name, as it goes into URLs and certificates.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

/// An IP address, or a lower-case DNS name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    Ip(IpAddr),
    Name(String),
}

impl Address {
    pub const LOOPBACK: Self = Self::Ip(IpAddr::V4(Ipv4Addr::LOCALHOST));

    /// The HTTPS URL of a port at this address.
    pub fn url(&self, port: u16) -> String {
        match self {
            Self::Ip(IpAddr::V6(ip)) => format!("https://[{ip}]:{port}"),
            other => format!("https://{other}:{port}"),
        }
    }

    /// The address and port of a URL such as etcd lists for a member.
    pub fn of_url(url: &str) -> Option<(Self, u16)> {
        let (host, port) = url.split_once("://")?.1.rsplit_once(':')?;
        Some((host.parse().ok()?, port.parse().ok()?))
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        if let Ok(ip) = bare.unwrap_or(text).parse() {
            return Ok(Self::Ip(ip));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && !label.ends_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let looks_numeric = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if name.len() <= 253 && !looks_numeric && name.split('.').all(is_label) {
            Ok(Self::Name(name))
        } else {
            Err("not an IP address or a DNS name")
        }
    }
}

super::stored_as_text!(Address);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(ip) => ip.fmt(f),
            Self::Name(name) => f.write_str(name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_round_trip() {
        for (text, url) in [
            ("192.0.2.1", "https://192.0.2.1:2380"),
            ("2001:DB8:0::1", "https://[2001:db8::1]:2380"),
            ("[2001:db8::1]", "https://[2001:db8::1]:2380"),
            ("Node1.Example.Test.", "https://node1.example.test:2380"),
        ] {
            let address: Address = text.parse().unwrap();
            assert_eq!(address.url(2380), url);
            assert_eq!(Address::of_url(url), Some((address, 2380)));
        }
    }

    #[test]
    fn whatever_is_accepted_survives_a_url() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["192.0.2", "1", "0", ".", ".", ":", "::", "[", "]", "a", "F", "-", "_", "%", "/", " ", "é"];
        for _ in 0..20_000 {
            let text: String = (0..rng.usize(..7)).map(|_| rng.choice(pieces).unwrap()).collect();
            let Ok(address) = text.parse::<Address>() else { continue };
            assert!(!text.contains(['%', '/', ' ', 'é']), "{text}");
            assert_eq!(Address::of_url(&address.url(1)), Some((address, 1)), "{text}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "192.0.2", "192.0.2.256", "a b", "-oProxyCommand=x", "$(id)", "a..b", "a:22"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }
}
