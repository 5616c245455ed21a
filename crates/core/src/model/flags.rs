//! A member's etcd flags and environment, for a given etcd version.

use std::collections::BTreeMap;

use super::{Address, Definition, EtcdVersion, Fate, MemberInstance, Node, Secret, Settings, Successor};

/// The paths in a host's key folder that flags point to.
pub struct KeyPaths<'a>(pub &'a str);

impl KeyPaths<'_> {
    /// The symlink to the set of leaves in use. etcd follows it at each handshake.
    pub const LINK: &'static str = "keys";
    /// The leaf for the scheduler and `quorate etcdctl`, which etcd's own authentication takes for root.
    ///
    /// The server's can't be that: the JSON gateway dials with it, on behalf of any client.
    pub const CLIENT: &'static str = "client";
    /// The revocation list, which lies beside the leaves.
    pub const CRL: &'static str = "crl.der";
    /// The key that signs etcd's tokens, which lies there too.
    pub const TOKEN_KEY: &'static str = "jwt.key";

    /// A bundle is named by its digest, because etcd reads it only when it starts.
    pub fn trust_name(trust: &str) -> String {
        format!("trust-{trust}.pem")
    }

    fn trust(&self, trust: &str) -> String {
        format!("{}/{}", self.0, Self::trust_name(trust))
    }

    pub fn leaf(&self, file: &str) -> String {
        format!("{}/{}/{file}", self.0, Self::LINK)
    }
}

/// A member's flags under definition 1, but for `initial-cluster*`, sorted by name.
pub fn flags(
    settings: &Settings,
    node: &Node,
    life: &MemberInstance,
    trust: &str,
    version: EtcdVersion,
) -> Vec<String> {
    let keys = KeyPaths(&life.keys_dir);
    let mut ours = vec![
        ("name", node.name.clone()),
        ("data-dir", life.data_dir.clone()),
        ("listen-client-urls", settings.listen_client_urls(node).join(",")),
        ("advertise-client-urls", settings.client_url(node)),
        ("listen-peer-urls", settings.listen_peer_urls(node).join(",")),
        ("initial-advertise-peer-urls", settings.peer_url(node)),
        ("client-cert-auth", "true".to_owned()),
        ("trusted-ca-file", keys.trust(trust)),
        ("cert-file", keys.leaf("server.pem")),
        ("key-file", keys.leaf("server-key.pem")),
        ("peer-client-cert-auth", "true".to_owned()),
        ("peer-trusted-ca-file", keys.trust(trust)),
        ("peer-cert-file", keys.leaf("peer.pem")),
        ("peer-key-file", keys.leaf("peer-key.pem")),
    ];
    ours.extend(life.wal_dir.is_some().then(|| ("wal-dir", life.wal_path())));
    ours.extend(settings.metrics_urls.clone().map(|urls| ("listen-metrics-urls", urls)));
    // Our retention would mean something else under the user's mode, so the two go together.
    if !settings.sets_compaction() {
        if version.minor() >= (3, 3) {
            ours.push(("auto-compaction-mode", "periodic".to_owned()));
            ours.push(("auto-compaction-retention", "1h".to_owned()));
        } else {
            ours.push(("auto-compaction-retention", "1".to_owned()));
        }
    }
    // Later versions have it on already. Without it, a member that returns can depose the leader.
    if version.minor() == (3, 4) {
        ours.push(("pre-vote", "true".to_owned()));
    }

    let mut all = settings.args.clone();
    let unset = ours.into_iter().filter(|(name, _)| !settings.is_set(name));
    all.extend(unset.map(|(name, value)| (name.to_owned(), vec![value])));
    all.iter().flat_map(|(name, values)| values.iter().map(move |value| ["--", name, "=", value].concat())).collect()
}

/// The user's variables, and those that make `docker exec etcd etcdctl` work with no flags.
pub fn environment(
    settings: &Settings,
    life: &MemberInstance,
    trust: &str,
    definition: Definition,
    version: EtcdVersion,
) -> BTreeMap<String, Secret> {
    let keys = KeyPaths(&life.keys_dir);
    let ours = [
        ("ETCDCTL_ENDPOINTS", Address::LOOPBACK.url(settings.client_port)),
        ("ETCDCTL_CACERT", keys.trust(trust)),
        ("ETCDCTL_CERT", keys.leaf("server.pem")),
        ("ETCDCTL_KEY", keys.leaf("server-key.pem")),
    ];
    // From 3.4 on it is the default, and later releases warn of it.
    let api = (definition.number < 2 || version.minor() < (3, 4)).then(|| ("ETCDCTL_API", "3".to_owned()));
    ours.into_iter()
        .chain(api)
        .map(|(name, value)| (name.to_owned(), Secret::new(value)))
        .chain(settings.env.clone())
        .collect()
}

/// The variable that etcd reads in place of a flag.
pub fn variable(flag: &str) -> String {
    format!("ETCD_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

/// The flag that a variable stands for.
pub fn flag_of(variable: &str) -> Option<String> {
    Some(variable.strip_prefix("ETCD_")?.to_ascii_lowercase().replace('_', "-"))
}

impl Settings {
    /// The user's value of an option, given as a flag or as a variable.
    pub fn value(&self, flag: &str) -> Option<&str> {
        let as_flag = self.args.get(flag).and_then(|values| values.last()).map(String::as_str);
        as_flag.or_else(|| self.env.get(&variable(flag)).map(Secret::expose))
    }

    pub(super) fn sets_compaction(&self) -> bool {
        self.is_set("auto-compaction-mode") || self.is_set("auto-compaction-retention")
    }

    /// etcd refuses an option that is given both as a flag and as a variable.
    pub fn is_set(&self, flag: &str) -> bool {
        self.args.contains_key(flag) || (!self.env.is_empty() && self.env.contains_key(&variable(flag)))
    }

    /// These settings for a release other than the one that they were written for. An option that it lacks is left out,
    /// or given under the name that it knows.
    pub fn fitted_to(&self, version: EtcdVersion) -> Self {
        let rename = |option: &str, spell: fn(&str) -> String| match version.flag_fate(option) {
            Fate::Accepted => Some(option.to_owned()),
            Fate::NotYet { earlier: Some(name), .. }
            | Fate::Dropped { successor: Some(Successor::Renamed(name)), .. } => {
                (!self.is_set(name)).then(|| spell(name))
            }
            Fate::NotYet { .. } | Fate::Dropped { .. } => None,
        };
        let args = self
            .args
            .iter()
            .chain(&self.lapsing_args)
            .filter_map(|(name, values)| Some((rename(name, str::to_owned)?, values.clone())));
        let env = self.env.iter().chain(&self.lapsing_env).filter_map(|(name, value)| {
            Some((if name.starts_with("ETCD_") { rename(name, variable)? } else { name.clone() }, value.clone()))
        });
        Self { args: args.collect(), env: env.collect(), ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Access, ClusterId, Listen, MemberId};

    fn flags_of(settings: &Settings, address: &str, listen: Listen, version: &str) -> Vec<String> {
        let node =
            Node { name: "etcd-a".into(), access: Access::default(), peer_address: address.parse().unwrap(), listen };
        flags(
            settings,
            &node,
            &MemberInstance::new(ClusterId(1), MemberId(2), settings),
            "ca",
            version.parse().unwrap(),
        )
    }

    fn values<'a>(flags: &'a [String], name: &str) -> Vec<&'a str> {
        flags.iter().filter_map(|flag| flag.strip_prefix(&format!("--{name}="))).collect()
    }

    #[test]
    fn listens_in_the_family_of_the_address_and_always_on_loopback() {
        for (address, listen, urls) in [
            ("192.0.2.1", Listen::Everywhere, "https://0.0.0.0:2379"),
            ("2001:db8::1", Listen::Everywhere, "https://[::]:2379"),
            ("192.0.2.1", Listen::PeerAddress, "https://192.0.2.1:2379,https://127.0.0.1:2379"),
            ("a.example.test", Listen::PeerAddress, "https://0.0.0.0:2379"),
            ("127.0.0.1", Listen::PeerAddress, "https://127.0.0.1:2379"),
        ] {
            assert_eq!(
                values(&flags_of(&Settings::default(), address, listen, "3.5.33"), "listen-client-urls"),
                [urls]
            );
        }
    }

    #[test]
    fn a_release_on_the_way_gets_the_options_that_it_knows() {
        let mut settings = Settings::default();
        for name in ["log-outputs", "log-level", "snapshot-count"] {
            settings.args.insert(name.into(), vec!["1".into()]);
        }
        for name in ["ETCD_EXPERIMENTAL_BACKEND_BBOLT_FREELIST_TYPE", "DEBUG"] {
            settings.env.insert(name.into(), Secret::new("map"));
        }
        let names = |version: &str| {
            let fitted = settings.fitted_to(version.parse().unwrap());
            fitted.args.into_keys().chain(fitted.env.into_keys()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names("3.3.27"), "log-output snapshot-count DEBUG");
        assert_eq!(names("3.5.33"), "log-level log-outputs snapshot-count DEBUG ETCD_BACKEND_BBOLT_FREELIST_TYPE");
    }

    #[test]
    fn the_users_options_replace_ours() {
        let mut settings = Settings::default();
        let flags = flags_of(&settings, "192.0.2.1", Listen::Everywhere, "3.4.23");
        assert_eq!(values(&flags, "auto-compaction-retention"), ["1h"]);
        assert_eq!(values(&flags, "pre-vote"), ["true"]);

        settings.args.insert("auto-compaction-mode".into(), vec!["revision".into()]);
        settings.env.insert("ETCD_PRE_VOTE".into(), Secret::new("false"));
        let flags = flags_of(&settings, "192.0.2.1", Listen::Everywhere, "3.4.23");
        assert_eq!(values(&flags, "auto-compaction-mode"), ["revision"]);
        assert!(values(&flags, "auto-compaction-retention").is_empty());
        assert!(values(&flags, "pre-vote").is_empty());
    }
}
